name: stored
input_tokens: {distribution: lognormal, median: 300, p95: 500, min: 150, max: 1k}
output_tokens:
  distribution: histogram
  bins: {20-39: 3, 64: 1}
system_prompt: Be brief.
shared_prefix: {tokens: 64, count: 2}
turns: {distribution: uniform, min: 1, max: 2}
followup_tokens: {distribution: normal, mean: 30, stddev: 5}
think_time: {min: 10ms, max: 20ms}
arrivals: {process: gamma, cv: 2}
endpoint: chat
ignore_eos: true
sampling: {temperature: 0.2}
extra_body: {priority: 1}
headers: {X-Tenant: load-test}
slo: ttft_p95<1.2s
