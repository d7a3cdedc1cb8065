"""What a report is about: run folders and imported results."""
