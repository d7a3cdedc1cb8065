"""A model of the measured server: fitting it, checking it, and asking it questions."""
