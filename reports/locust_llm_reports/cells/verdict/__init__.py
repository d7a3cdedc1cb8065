"""The checks that raise a cell's warnings."""
