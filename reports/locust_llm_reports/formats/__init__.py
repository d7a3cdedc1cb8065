"""One module for each format. None of them decides anything."""
