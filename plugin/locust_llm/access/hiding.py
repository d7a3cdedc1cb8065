"""Takes known secrets out of text, however the text has escaped them."""

import base64
import contextlib
import re
from collections.abc import Collection

HIDDEN = "***"
_SHORT = 8  # a shorter secret is hidden only as a whole word: "k" is in every line
_TELLING = 16  # this much of a secret is hidden even where the rest was cut off


def hide(text: str, secrets: Collection[str]) -> str:
    return pattern_of(secrets).sub(HIDDEN, text)


def pattern_of(secrets: Collection[str]) -> re.Pattern[str]:
    """Return a pattern for any of the secrets, the longest first."""
    patterns = []
    for secret in sorted(set(filter(None, secrets)), key=len, reverse=True):
        if len(secret) < _SHORT:
            patterns.append(rf"(?<![\w.-]){_spellings(secret)}(?![\w-])")
        else:
            patterns.append(_spellings(secret))
    starts = {secret[:_TELLING] for secret in secrets if len(secret) > _TELLING}
    patterns += [rf"{_spellings(start)}[^\s\"']*" for start in starts]
    return re.compile("|".join(patterns) or "(?!)")


def _spellings(secret: str) -> str:
    return "".join(map(_spellings_of_one, re.sub(r"\s+", " ", secret)))


def _spellings_of_one(character: str) -> str:
    """Return a pattern for it as it is, or escaped for JSON (even twice), a URL or HTML."""
    if character.isalnum():
        return character
    code = ord(character)
    escaped = rf"\\{{1,4}}(?i:u{code:04x})|(?i:%{code:02x})|&#?\w{{2,6}};"
    if character == " ":
        return rf"(?:{escaped}|\s+|\+)"
    return rf"(?:{escaped}|\\{{0,3}}{re.escape(character)})"


def parts_of(header_value: str) -> list[str]:
    """Return the value, and each piece of it that a server may echo alone."""
    pieces = [piece for piece in re.split(r"[\s;,=\"]+", header_value) if len(piece) >= _SHORT]
    scheme, _, token = header_value.partition(" ")
    if scheme.lower() in ("basic", "bearer"):
        pieces.append(token.strip())
    if scheme.lower() == "basic":
        with contextlib.suppress(ValueError):
            login = base64.b64decode(token).decode()
            pieces += [login, login.partition(":")[2]]
    return [header_value, *pieces]
