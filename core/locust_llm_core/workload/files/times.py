"""When a log's requests arrived, in seconds from the first, however the times are written."""

import functools
import itertools
import re
from collections.abc import Callable
from datetime import UTC, datetime, timedelta, timezone

from locust_llm_core.errors import InputError
from locust_llm_core.tables import MISSING, Table

_SPREADSHEET_DAYS = (40_000, 55_000)  # the years 2009 to 2050, as spreadsheets count them
_DAY_AND_MONTH = re.compile(r"(\d\d?)[-/.](\d\d?)[-/.]\d\d")
_COLON_AFTER_DATE = re.compile(r"^(\d+[-/ ]\w+[-/ ]\d+):")  # as web servers write it
_NO_DATE = datetime(1, 1, 1, tzinfo=UTC)


def read_times(table: Table, column: int, unit_s: float | None, dates: int | None) -> list[float]:
    """Return a column's times. `dates` is a column with the day, for times that have none."""
    texts = table.texts(column)
    for row, text in enumerate(texts):
        if text.lower() in MISSING:
            raise InputError(
                f"{table.where(row, column)}: the time is missing. Fill it in, or remove the row."
            )
    if not re.search(r"\d[-/:]\d|\d\.\d\d?\.\d{4}", texts[0]):
        return _from_numbers(table, column, unit_s)
    if dates not in (None, column) and re.match(r"\d\d?:", texts[0]):
        texts = [f"{day} {time}" for day, time in zip(table.texts(dates or 0), texts, strict=True)]
    return _from_dates(texts, lambda row: f"{table.where(row, column)}: {texts[row]!r:.60}")


def _from_numbers(table: Table, column: int, unit_s: float | None) -> list[float]:
    numbers = [number or 0.0 for number in table.numbers(column)]
    first, last = min(numbers), max(numbers)
    if not unit_s and _SPREADSHEET_DAYS[0] <= first <= last <= _SPREADSHEET_DAYS[1]:
        name = table.header[column]
        raise InputError(
            f"{table.where(0, column)}: {numbers[0]:g} may be seconds, or days as a spreadsheet "
            f"counts them. Rename the column {name}_s or {name}_days."
        )
    # A Unix time shows its unit by its size. Smaller numbers are seconds.
    by_size = 1e-9 if last > 1e17 else 1e-6 if last > 1e14 else 1e-3 if last > 1e11 else 1.0
    return [(number - first) * (unit_s or by_size) for number in numbers]


def _from_dates(texts: list[str], blame: Callable[[int], str]) -> list[float]:
    """Read dates whose day and month may come in either order, if the column shows which."""
    readings, bad_row = [], 0
    for day_first in (True, False) if _DAY_AND_MONTH.match(texts[0]) else (True,):
        moments = (_moment(text, day_first) for text in texts)
        known = list(filter(None, itertools.takewhile(bool, moments)))
        if len(known) < len(texts):
            bad_row = max(bad_row, len(known))
            continue
        earliest = min(known)
        readings.append([(moment - earliest).total_seconds() for moment in known])
    if readings and readings[0] == readings[-1]:
        return readings[0]
    problem = "may have the day or the month first" if readings else "is not a date and time"
    raise InputError(
        f"{blame(bad_row)} {problem}. Write it like 2025-03-01T14:05:09.250, or as Unix time."
    )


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
    try:
        moment = parser.parse(
            _COLON_AFTER_DATE.sub(r"\1 ", text.removesuffix(" UTC")),
            default=_NO_DATE,
            dayfirst=day_first and bool(numbers),
            tzinfos=_zone,
        )
    except (ValueError, ArithmeticError):
        return None
    # The parser supplies a missing date, and swaps a day and month that cannot be as told.
    swapped = numbers and moment.day != int(numbers[1 if day_first else 2])
    return None if swapped or moment.year == _NO_DATE.year else moment


def _zone(name: str | None, offset_s: int | None) -> timezone:
    if name and offset_s is None:
        raise ValueError(f"{name} stands for several zones")
    return timezone(timedelta(seconds=offset_s or 0))
