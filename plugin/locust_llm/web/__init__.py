"""The LLM tab in Locust's web UI."""
