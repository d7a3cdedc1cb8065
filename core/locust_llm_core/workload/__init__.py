"""What to send and when. Only files/ does any I/O."""
