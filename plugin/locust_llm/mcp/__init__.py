"""The Model Context Protocol server. It never imports Locust: a child process does the work."""
