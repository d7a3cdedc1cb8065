"""From measured cells to a twin."""
