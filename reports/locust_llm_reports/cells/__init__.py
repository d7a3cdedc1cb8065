"""One cell: from its rows to figures, intervals and warnings."""
