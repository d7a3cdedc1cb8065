"""The server under test: preflight, metrics, liveness and launching. It runs on the master."""
