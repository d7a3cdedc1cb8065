"""Logs of real requests, which a trace replays and a profile is fitted to."""
