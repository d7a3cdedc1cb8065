"""When a log's requests arrived, in seconds from the first, however the times are written."""

import functools
import itertools
import re
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta, timezone

from locust_llm_core.errors import InputError
from locust_llm_core.tables import MISSING, Table

DATE_FIX = "Write it like 2025-03-01T14:05:09.250, or as Unix time."

_DATE = re.compile(r"\d[-/:]\d|\d\.\d\d?\.\d{4}|^20\d\d[01]\d[0-3]\dT?\d{6}Z?$")
_DAY_AND_MONTH = re.compile(r"(\d\d?)[-/.](\d\d?)[-/.]\d\d")
_COLON_AFTER_DATE = re.compile(r"^(\d+[-/ ]\w+[-/ ]\d+):")  # as web servers write it
_NO_DATE = datetime(1, 1, 1, tzinfo=UTC)
_SAMPLE_ROWS = 21


def holds_dates(texts: Sequence[str]) -> bool:
    sample = list(itertools.islice((t for t in texts if t.lower() not in MISSING), _SAMPLE_ROWS))
    return 2 * sum(1 for text in sample if _DATE.search(text)) >= len(sample)


def read_dates(table: Table, column: int, days: int | None) -> list[float | None]:
    """Return seconds from the earliest, and None for what is not a date and time.

    `days` is a column with the day, for times that have none. Day and month may come in either
    order, if the column shows which.
    """
    texts = table.texts(column)
    if days is not None and days != column and re.match(r"\d\d?:", texts[0]):
        texts = [f"{day} {time}" for day, time in zip(table.texts(days), texts, strict=True)]
    numbered = any(map(_DAY_AND_MONTH.match, texts[:_SAMPLE_ROWS]))
    readings = [_seconds(texts, first) for first in ((True, False) if numbered else (True,))]
    best, other = min(readings, key=_unread), min(reversed(readings), key=_unread)
    if best != other:
        raise InputError(
            f"{table.where(0, column)}: {texts[0]!r:.60} may have the day or the month first. "
            + DATE_FIX
        )
    return best


def _unread(reading: list[float | None]) -> int:
    return reading.count(None)


def _seconds(texts: list[str], day_first: bool) -> list[float | None]:
    moments = [_moment(text, day_first) for text in texts]
    earliest = min(filter(None, moments), default=_NO_DATE)
    return [(moment - earliest).total_seconds() if moment else None for moment in moments]


def rounding_s(times: Sequence[float]) -> float | None:
    """Return the step to which sorted times were rounded, if it is large enough to matter."""
    gaps = [after - before for before, after in itertools.pairwise(times) if after > before]
    if not gaps or min(gaps) < 0.1 * (times[-1] - times[0]) / len(times):
        return None
    shortest = min(gaps)
    step = sum(gaps) / sum(round(gap / shortest) for gap in gaps)
    # A clock that ticks every 3 s may log 2,999 and 3,001 ms.
    on_a_step = sum(1 for gap in gaps if abs(gap / step - round(gap / step)) < 0.02)
    return step if on_a_step >= 0.95 * len(gaps) else None


def _moment(text: str, day_first: bool) -> datetime | None:
    try:
        moment = datetime.fromisoformat(text.removesuffix(" UTC"))  # far faster, for the usual form
    except ValueError:
        return _spelt_moment(text, day_first)
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


@functools.lru_cache(maxsize=4)  # a busy log repeats each second
def _spelt_moment(text: str, day_first: bool) -> datetime | None:
    from dateutil import parser

    numbers = _DAY_AND_MONTH.match(text)
    if numbers and int(numbers[2 if day_first else 1]) > 12:
        return None  # the parser would swap the day and the month
    try:
        moment = parser.parse(
            _COLON_AFTER_DATE.sub(r"\1 ", text.removesuffix(" UTC")),
            default=_NO_DATE,
            dayfirst=day_first and bool(numbers),
            tzinfos=_zone,
        )
    except (ValueError, ArithmeticError):
        return None
    return None if moment.year == _NO_DATE.year else moment


def _zone(name: str | None, offset_s: int | None) -> timezone:
    if name and offset_s is None:
        raise ValueError(f"{name} stands for several zones")
    return timezone(timedelta(seconds=offset_s or 0))
