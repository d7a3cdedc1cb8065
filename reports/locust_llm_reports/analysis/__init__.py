"""From rows to figures, verdicts and advice."""
