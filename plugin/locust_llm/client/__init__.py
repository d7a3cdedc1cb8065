"""Talks to an OpenAI-compatible server. Knows nothing of Locust."""
