"""A stand-in for an inference server. All that it yields is simulated."""
