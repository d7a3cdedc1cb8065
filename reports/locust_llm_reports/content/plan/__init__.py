"""What the page of a fleet plan says."""
