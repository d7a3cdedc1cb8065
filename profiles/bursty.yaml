# Requests that come in bursts and lulls. Run it with --rate.
name: bursty
input_tokens: {distribution: lognormal, median: 800, p95: 2400, min: 100, max: 3500}
output_tokens: {distribution: lognormal, median: 120, p95: 400, max: 500}
# cv is the gaps' standard deviation over their mean: 1 is Poisson, and more is burstier.
arrivals: {process: gamma, cv: 3}
slo: ttft_p99<2s
