# An agent that calls tools until it can answer, with a context that grows.
# vLLM needs --enable-auto-tool-choice and a --tool-call-parser, or else add `tool_choice: none`.
name: agent
system_prompt: Use the tools to find what you need, and then answer.
input_tokens: 1000  # the first request, with the tools' definitions
tools:
  - name: search
    description: Find documents that match a query.
    parameters:
      type: object
      properties: {query: {type: string}}
      required: [query]
  - name: read
    description: Return the text of a document.
    parameters:
      type: object
      properties: {path: {type: string}}
      required: [path]
tool_calls: {distribution: uniform, min: 2, max: 5}  # each is a request, and then comes the answer
tool_call_tokens: 60  # a limit
tool_time: {min: 200ms, max: 1s}
tool_result_tokens: {distribution: lognormal, median: 200, p95: 450, max: 500}
output_tokens: 200  # the answer
slo: ttft_p95<1.2s
