name: replay
arrivals: {process: trace, path: trace.jsonl}
