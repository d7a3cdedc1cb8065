"""From a table of results to figures in our own names and units, checked against each other."""
