# A short brief in, a long text out: bound by decode memory bandwidth.
name: generation
input_tokens: 500
output_tokens: 1000  # held with ignore_eos, so every reply is this long
