# Batches of passages to embed, as when an index is built.
# A reply comes in one piece, so its latency is end to end.
name: embeddings
endpoint: embeddings
input_tokens: {distribution: uniform, min: 50, max: 250}  # of each text
batch: 16  # texts in a request
slo: e2e_p95<1s
