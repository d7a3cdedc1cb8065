name: stored
mix:
  - profile: {name: photo, input_tokens: 100, output_tokens: 9, images: {count: 2, width: 448, height: 224}}
  - profile: {name: index, endpoint: embeddings, input_tokens: 200, batch: 32}
  - profile:
      name: label
      model: tuned
      input_tokens: {distribution: uniform, min: 100, max: 900}
      output_tokens: {distribution: uniform, min: 10, max: 90}
      length_tie: [[1, 9], [9, 1]]
      shared_prefix: {share: 0.4}
      response_format: {type: object, properties: {label: {enum: [a, b]}}}
  - profile:
      name: agent
      input_tokens: 600
      output_tokens: 50
      tools: [{name: search}]
      tool_choice: auto
      tool_calls: 3
      tool_call_tokens: 40
      tool_time: {min: 200ms, max: 2s}
      tool_result_tokens: 400
