"""When a log's requests arrived, in seconds from the first, however the times are written."""

import re
from collections.abc import Callable
from datetime import UTC, datetime
from functools import partial

from locust_llm_core.errors import InputError
from locust_llm_core.tables import MISSING, Table

_SPREADSHEET_DAYS = (40_000, 55_000)  # the years 2009 to 2050, as spreadsheets count them
_DATE = re.compile(r"(\d\d?)[-/.](\d\d?)[-/.](\d{4}|\d\d),? +(.+)")
_NAMED_DATE = re.compile(r"(\d\d?)[-/ ]([a-z]{3})[a-z]*[-/ ](\d{4}|\d\d),?[ :]+(.+)", re.I)
_CLOCK = re.compile(r"(\d\d?)(:[\d:.,]+)\s*([ap]m)?\s*(.*)", re.I)
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")


def read_times(table: Table, column: int, unit_s: float | None, dates: int | None) -> list[float]:
    """`dates` is a column that holds the day, for times that have none."""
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
    """Day and month may come in either order, if one order is impossible or both agree."""
    readings, bad_row = [], 0
    for day_first in (True, False) if _DATE.fullmatch(texts[0]) else (True,):
        moments = list(map(partial(_moment, day_first=day_first), texts))
        if None in moments:
            bad_row = max(bad_row, moments.index(None))
            continue
        known = list(filter(None, moments))
        earliest = min(known)
        readings.append([(moment - earliest).total_seconds() for moment in known])
    if readings and readings[0] == readings[-1]:
        return readings[0]
    problem = "may have the day or the month first" if readings else "is not a date and time"
    raise InputError(
        f"{blame(bad_row)} {problem}. Write it like 2025-03-01T14:05:09.250, or as Unix time."
    )


def _moment(text: str, day_first: bool) -> datetime | None:
    text = text.removesuffix(" UTC")
    try:
        if match := _NAMED_DATE.fullmatch(text):
            text = _iso(match[3], _MONTHS.index(match[2].lower()) + 1, int(match[1]), match[4])
        elif match := _DATE.fullmatch(text):
            day, month = (match[1], match[2]) if day_first else (match[2], match[1])
            text = _iso(match[3], int(month), int(day), match[4])
        moment = datetime.fromisoformat(text.replace("/", "-"))
    except ValueError:
        return None
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


def _iso(year: str, month: int, day: int, clock: str) -> str:
    if match := _CLOCK.fullmatch(clock):
        hour = int(match[1]) % 12 + 12 * (match[3].lower() == "pm") if match[3] else int(match[1])
        clock = f"{hour:02}{match[2]}{match[4]}"
    return f"{year if len(year) == 4 else '20' + year}-{month:02}-{day:02}T{clock}"
