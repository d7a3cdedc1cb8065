# Retrieved passages after one of a few shared, cacheable openings.
name: rag
input_tokens: {distribution: lognormal, median: 3000, p95: 8000, min: 1200, max: 16000}
output_tokens: 250
# Part of input_tokens. All that follows it is unique to the request.
shared_prefix: {tokens: 1000, count: 8}
slo: ttft_p95<1.2s
