"""The server under test: its metrics and its process."""
