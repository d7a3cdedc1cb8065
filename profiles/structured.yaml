# A classifier that answers in JSON.
name: structured
system_prompt: Classify the ticket. Answer in JSON.
input_tokens: {distribution: lognormal, median: 600, p95: 2000, min: 100, max: 3000}
output_tokens: 64  # a limit: a reply ends where its JSON does, so ignore_eos is off
response_format:  # a JSON Schema, or the name of its file
  type: object
  properties:
    label: {enum: [billing, shipping, account, other]}
    urgent: {type: boolean}
  required: [label, urgent]
  additionalProperties: false
slo: e2e_p95<2s
