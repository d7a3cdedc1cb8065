# A starter profile: change the lengths, and uncomment what you need.
name: NAME

# A number, or a distribution. The input includes the chat template and any prefix.
input_tokens: 1200
output_tokens: 150
#   {distribution: uniform, min: 500, max: 2k}
#   {distribution: normal, mean: 1200, stddev: 300, min: 400, max: 4k}
#   {distribution: lognormal, median: 1200, p95: 4k, min: 400, max: 8k}
#   {distribution: histogram, bins: {400-999: 3, 1000-4000: 1}}

# To send your own prompts, replace input_tokens with `dataset: prompts.jsonl`.

# What requests have in common, which a prefix cache can serve:
# system_prompt: You are a support agent. Answer briefly.
# shared_prefix: {tokens: 256, count: 4}

# Conversations, which carry the model's real replies forward:
# turns: {distribution: uniform, min: 1, max: 4}
# followup_tokens: 50
# think_time: {min: 2s, max: 10s}

# Longer prompts can get shorter replies, or longer ones. `profile from` fits this table:
# length_tie: [[1, 9], [9, 1]]

# Images, and a model or adapter of its own:
# images: {count: 1, width: 896, height: 896}
# model: my-adapter

# An agent. For a schema or embeddings, see `locust-llm profile show structured` or `embeddings`.
# tools: [{name: search}]
# tool_choice: required
# tool_calls: 3
# tool_call_tokens: 100
# tool_time: 500ms
# tool_result_tokens: 200

# How requests arrive under --rate (constant, poisson, gamma, all_at_once or trace):
# arrivals: {process: gamma, cv: 2}

# The rest of the request:
# endpoint: chat
# ignore_eos: true
# sampling: {temperature: 0.7, top_p: 0.95}
# extra_body: {chat_template_kwargs: {enable_thinking: false}}
# headers: {X-Tenant: load-test}

# The latency that this workload must keep:
# slo: ttft_p95<1.2s,e2e_p99<30s
