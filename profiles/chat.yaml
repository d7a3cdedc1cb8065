# Conversations of several turns, with pauses to read and type.
name: chat
system_prompt: You are a helpful assistant. Answer clearly and briefly.
# The first request. Each later one also carries all that was said, the real replies included.
input_tokens: {distribution: lognormal, median: 200, p95: 600, min: 80, max: 1000}
followup_tokens: {distribution: uniform, min: 10, max: 80}
output_tokens: {distribution: lognormal, median: 150, p95: 400, max: 500}
turns: {distribution: uniform, min: 2, max: 5}
# While users think they send nothing, so there are fewer requests in flight than users.
think_time: {min: 2s, max: 8s}
sampling: {temperature: 0.7}
slo: ttft_p95<1.2s,tpot_p95<100ms
