"""What to send and when. Pure: no files, sockets or clocks."""
