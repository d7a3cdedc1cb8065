# Long prompts and one token out: prefill alone.
# Sweep it with --input-tokens 1024,4096,16384.
name: context
input_tokens: 4096
output_tokens: 1
