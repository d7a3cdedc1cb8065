"""One module for each rendering."""
