"""A run by the clock: its figures step by step, and what a changing load did to the SLO."""
