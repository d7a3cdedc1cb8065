"""Runs on each worker: a cell's load, and the messages to and from the master."""
