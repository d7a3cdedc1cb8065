# A long document in, a short label out: bound by prefill compute.
name: classification
input_tokens: 4000  # as the server counts them, chat template included
output_tokens: 10
