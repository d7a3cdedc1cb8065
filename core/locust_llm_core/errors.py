"""The one error that users are meant to see."""

import difflib
from collections.abc import Iterable


class InputError(ValueError):
    """Bad input or a failed preflight. The message names the file, field or flag, and the fix."""


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """A sentence that names the nearest known word, with a leading space, or nothing."""
    nearest = difflib.get_close_matches(word.lower(), list(known), n=1)
    return f" Did you mean {nearest[0]}?" if nearest else ""
