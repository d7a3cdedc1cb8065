"""What chooses the levels: a sweep, a calibration, or Locust."""
