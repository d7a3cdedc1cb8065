"""Counts, numbers and durations as people type them. `what` names the flag or field in errors."""

import math
import re

from locust_llm_core.errors import InputError

_NUMBER = r"(?:\d+\.?\d*|\.\d+)"
_GROUPED = re.compile(r"[1-9]\d{0,2}(?:([,_ ])\d{3})(?:\1\d{3})*")
_SECONDS_IN = {"ms": 1e-3, "s": 1.0, "m": 60.0, "h": 3600.0}
_DURATION_PART = re.compile(rf"({_NUMBER})\s*(ms|s|m|h)\s*")
_LONGEST_TEXT = 40
_MOST_VALUES = 100


def _short_text(value: object) -> str:
    text = str(value).strip().lower()
    return text if len(text) <= _LONGEST_TEXT and text.isascii() else ""


def parse_count(value: object, what: str, *, low: int = 1, high: int = 100_000_000) -> int:
    """Parse a whole number; `4k`, `4,000` and `4_000` all mean 4000."""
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
    """Parse a finite number above zero."""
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


def parse_share(text: str, what: str) -> float:
    """Parse a percentage: `20` and `20%` both give 0.2."""
    number = text.strip().removesuffix("%").strip()
    if not re.fullmatch(r"\d{1,3}(\.\d{1,6})?", number, re.ASCII) or float(number) >= 100:
        raise InputError(f"{what}: {text!r:.60} is not a percentage below 100. Write it like 10.")
    return float(number) / 100


def split_values(text: str, what: str) -> list[str]:
    """Split a list of values at its commas, refusing commas that seem to group thousands."""
    items = [item.strip() for item in text.split(",") if item.strip()]
    if not 0 < len(items) <= _MOST_VALUES:
        raise InputError(f"{what}: give 1 to {_MOST_VALUES} values, separated by commas.")
    if any(re.fullmatch(r"0\d\d", item) for item in items):
        raise InputError(f"{what}: commas separate the values in {text}. Write 4000 or 4k.")
    # As one number, `64 128` would be 64,128. No value of a list begins as the 096 of `4 096` does.
    words = [word for item in items for word in re.split(r"[\s;]+(?!0\d\d)", item) if word]
    if words != items and all(re.fullmatch(rf"{_NUMBER}k?", word.lower()) for word in words):
        raise InputError(f"{what}: separate the values with commas, like {','.join(words):.200}.")
    return items


def parse_lengths(text: str, what: str) -> tuple[int, ...]:
    """Parse prompt lengths. None is under ten tokens, so `4,000` is one length."""
    grouped = re.fullmatch(r"(\d{1,3})[, ](\d{3})", text)
    if grouped and (len(grouped[1]) == 1 or grouped[2][0] == "0"):
        return (parse_count(text, what),)
    if grouped and (int(grouped[1]) < 20 or int(grouped[1] + grouped[2]).bit_count() == 1):
        raise InputError(
            f"{what}: {text} could be one length or two. Write {grouped[1]}{grouped[2]} or "
            f"'{grouped[1]}, {grouped[2]}'."
        )
    return tuple(sorted({parse_count(item, what) for item in split_values(text, what)}))


def parse_seconds(value: object, what: str, *, zero: bool = False) -> float:
    """Parse a bare number of seconds, or a duration like `250ms`, `1.5s` or `2m30s`."""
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
