# Documents of many sizes in, a few paragraphs out.
name: summarization
system_prompt: Summarize the text in a few paragraphs.
input_tokens:
  distribution: histogram
  bins:  # lengths: weight
    1000-1999: 30
    2000-3999: 45
    4000-7000: 25
output_tokens: {distribution: normal, mean: 300, stddev: 80, min: 50, max: 600}
sampling: {temperature: 0.2}
slo: e2e_p95<30s
