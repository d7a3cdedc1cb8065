"""Cells in order of load: the peak, the knee and the levels to run next."""
