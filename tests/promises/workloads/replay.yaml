name: stored
arrivals: {process: trace, path: trace.jsonl, block_tokens: 64}
