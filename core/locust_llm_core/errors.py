"""The errors that users are meant to see."""

import difflib
from collections.abc import Iterable


class InputError(ValueError):
    """Bad input or a failed preflight. The message names the file, field or flag, and the fix."""

    exit_code = 2


class RunError(Exception):
    """The run cannot go on, though it can be resumed."""


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """Return a sentence that names the nearest known word, with a leading space, or nothing."""
    nearest = difflib.get_close_matches(word.lower(), list(known), n=1)
    return f" Did you mean {nearest[0]}?" if nearest else ""
