"""Chooses what each chart shows. A chart with no line of two points is not made."""
