"""Inference servers in virtual time: the scheduler, step times and the replay."""
