"""Counts, numbers and durations as people type them. `what` names the flag or field in errors."""

import math
import re

from locust_llm_core.errors import InputError

_NUMBER = r"(?:\d+\.?\d*|\.\d+)"
_GROUPED = re.compile(r"[1-9]\d{0,2}(?:([,_ ])\d{3})(?:\1\d{3})*")
_SECONDS_IN = {"ms": 1e-3, "s": 1.0, "m": 60.0, "h": 3600.0}
_DURATION_PART = re.compile(rf"({_NUMBER})\s*(ms|s|m|h)\s*")
_LONGEST_TEXT = 40


def _short_text(value: object) -> str:
    text = str(value).strip().lower()
    return text if len(text) <= _LONGEST_TEXT and text.isascii() else ""


def parse_count(value: object, what: str, *, low: int = 1, high: int = 100_000_000) -> int:
    """A whole number; `4k`, `4,000` and `4_000` all mean 4000."""
    text = _short_text(value)
    if _GROUPED.fullmatch(text):
        text = re.sub(r"\D", "", text)
    match = re.fullmatch(rf"(-?{_NUMBER})(k?)", text)
    number = round(float(match[1]) * (1000 if match[2] else 1), 6) if match else math.nan
    if not number.is_integer() or (isinstance(value, str) and re.fullmatch(r"\d+\.\d{3}", text)):
        raise InputError(f"{what}: {value!r:.60} is not a whole number. Write it like 4000 or 4k.")
    if not low <= number <= high:
        raise InputError(f"{what}: {value} is out of range. Use {low:,} to {high:,}.")
    return int(number)


def parse_positive(value: object, what: str, *, high: float = 1e9) -> float:
    """A finite number above zero."""
    try:
        number = float(_short_text(value))
    except ValueError:
        number = math.nan
    if not 0 < number <= high:
        raise InputError(
            f"{what}: {value!r:.60} is not a number above 0 and up to {high:,.0f}. "
            "Write it like 2 or 0.5."
        )
    return number


def parse_seconds(value: object, what: str, *, zero: bool = False) -> float:
    """A bare number of seconds, or a duration like `250ms`, `1.5s` or `2m30s`."""
    text = _short_text(value)
    if re.fullmatch(_NUMBER, text):
        text += "s"
    if not text or _DURATION_PART.sub("", text):
        raise InputError(f"{what}: {value!r:.60} is not a duration. Write it like 30 or 2m30s.")
    seconds = sum(float(n) * _SECONDS_IN[unit] for n, unit in _DURATION_PART.findall(text))
    if not seconds and not zero:
        raise InputError(f"{what}: the duration must be above zero.")
    if seconds > 30 * 86400:
        raise InputError(f"{what}: {value} is longer than the limit of 30 days.")
    return seconds
