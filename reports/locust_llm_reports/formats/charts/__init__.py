"""Draws charts: as PNG files, as SVG for the page, and in characters for a terminal."""
