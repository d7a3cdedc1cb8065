"""Ready-made locustfiles."""
