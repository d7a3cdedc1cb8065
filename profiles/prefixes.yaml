# A made-up trace of sessions that share prefixes, replayed once.
# Put your own trace in its place. --rate changes its speed.
name: prefixes
# The trace has Mooncake's format. Each of its hash_ids stands for one fixed block of 512 tokens,
# so the server's prefix cache can get the trace's hit rate.
arrivals: {process: trace, path: prefixes.jsonl, columns: {time_ms: timestamp}}
