"""Locust glue: users, options, the sweep and its recording."""
