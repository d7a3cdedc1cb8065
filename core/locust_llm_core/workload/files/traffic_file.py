"""Reads a traffic file: a table of times and rates, or a log of requests."""

import bisect
import itertools
import math
import operator
import re
import statistics
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from locust_llm_core.errors import InputError
from locust_llm_core.tables import MISSING, Table, column_key, is_number
from locust_llm_core.text import counted
from locust_llm_core.units import parse_seconds
from locust_llm_core.workload.files.data_file import DataFile
from locust_llm_core.workload.files.logs.columns import LogColumns, wraps_measures
from locust_llm_core.workload.files.logs.reading import read_log
from locust_llm_core.workload.files.logs.time_units import SPREADSHEET_DAYS, unix_unit_s
from locust_llm_core.workload.files.logs.times import DATE_FIX, holds_dates, read_dates, rounding_s
from locust_llm_core.workload.timing.traffic import DAY_S, Traffic

MOST_DAYS = 31
MOST_POINTS = 200_000
HIGHEST_RATE = 1e6

_WANTED = "the columns time and rate, or a request log's timestamp"
_UNITS_S = {
    "ms": 1e-3,
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1.0),
    **dict.fromkeys(("m", "min", "mins", "minute", "minutes"), 60.0),
    **dict.fromkeys(("h", "hr", "hour", "hours"), 3600.0),
}
_UNIT = "|".join(_UNITS_S)
_TIME = re.compile(
    rf"(?:timestamp|datetime|timeofday|time|clock|elapsed|offset|ts|t)?(?:utc|(?:in)?({_UNIT}))?"
)
_REQUESTS = "(?:requests?|reqs?|queries|arrivals?|r|q)"
_DAILY_TOTAL = re.compile(rf"{_REQUESTS}(?:per|p|a)?day|daily{_REQUESTS}")
_RATE = re.compile(rf"{_REQUESTS}?rate|(?:{_REQUESTS}?rate)?{_REQUESTS}?(?:per|p)?({_UNIT})")
# Columns that would make a table of amounts pass for a log, with one request in each row.
_AMOUNT = re.compile(
    r"(num|total)?(requests?|reqs?|calls|count|hits|users|load|traffic|value|volume)(count|total)?"
)
_CLOCK = re.compile(
    r"(\d\d?)(?:[:h.](\d\d)(?::(\d\d(?:[.,]\d+)?))?|(?=\s*[ap]))\s*(?:([ap])\.?m\.?)?(?:z| utc)?"
)
_DAY_NAMES = ("date", "day", "weekday", "dayofweek")
_WEEKDAYS = {"mon": 0.0, "tue": 1.0, "wed": 2.0, "thu": 3.0, "fri": 4.0, "sat": 5.0, "sun": 6.0}
_LONG_GAP_S = 6 * 3600
_BIN_WIDTHS_S = (1, 2, 5, 10, 30, 60, 120, 300, 600, 900)
_BUSIEST_BIN = 400  # requests, so that chance moves the peak by about 5%
_MOST_BINS = 1500
_FEWEST_REQUESTS = 10
_SCHEDULE_GAP_S = 5  # rows this far apart, and evenly, are readings and no requests

Point = tuple[float, float]  # a time in seconds, and a rate


def read_traffic(path: Path) -> Traffic:
    """Return the rate over time that the file gives. Raise InputError for one that gives none."""
    file = DataFile(path)
    table = _rate_table(file)
    traffic = _from_table(file, table) if table else _from_log(path)
    if traffic.seconds > MOST_DAYS * DAY_S:
        raise InputError(
            f"{path} spans {traffic.seconds / DAY_S:,.0f} days, and the limit is {MOST_DAYS}. "
            "Check its first and last times, or use a part of it."
        )
    if not traffic.requests:
        raise InputError(f"{path}: every rate is 0. Give the requests a second at each time.")
    return traffic


def _time_columns(names: Sequence[str]) -> list[int]:
    keys = list(map(column_key, names))
    found = [column for column, key in enumerate(keys) if key and _TIME.fullmatch(key)]
    return found or [column for column, key in enumerate(keys) if key == "date"]


def _rate_columns(names: Sequence[str]) -> list[int]:
    keys = enumerate(map(column_key, names))
    named = (column for column, key in keys if _RATE.fullmatch(key) and key not in _UNITS_S)
    # "Requests" and "queries" end as "requests/s" does, once the slash is gone.
    return [column for column in named if not _is_amount(names[column])]


def _is_amount(name: str) -> bool:
    return bool(_AMOUNT.fullmatch(column_key(name))) and "/" not in name


def _rate_table(file: DataFile) -> Table | None:
    """Return the file's table of rates, or None if it is a log."""

    def gives_amounts(names: list[str]) -> bool:
        return bool(_time_columns(names) and (_rate_columns(names) or any(map(_is_amount, names))))

    def is_log(names: list[str]) -> bool:
        return LogColumns({}).measures(names) or wraps_measures(names)

    if file.has_records:
        records = ((n, each) for n, each in file.records() if isinstance(each, dict))
        line, first = next(records, (0, {}))
        if not gives_amounts(header := list(first)):
            return None
        numbered = [(line, first), *itertools.islice(records, MOST_POINTS)]
        rows = [[str(record.get(name, "")) for name in header] for _, record in numbered]
        table = Table(file.path, ",", header, rows, [line for line, _ in numbered])
    else:
        table = file.table(gives_amounts, is_log, _WANTED)
    if _rate_columns(table.header) and _time_columns(table.header):
        return table
    for column, name in enumerate(table.header):
        if _DAILY_TOTAL.fullmatch(column_key(name)):
            raise InputError(
                f"{file.path}: the column {name!r:.60} hides each day's peak, which sizes a fleet. "
                "Give requests_per_hour for each hour, or a finer rate."
            )
        if _is_amount(name) and is_number(table.texts(column)[0]):
            raise InputError(
                f"{file.path}: the column {name!r:.60} does not say in how long a time. Name it "
                "rate if it holds requests a second, or else requests_per_minute or "
                "requests_per_hour. If each row is one request, remove it."
            )
    times = _time_columns(table.header)
    if len(times) == 1 and not _days(table) and _clock_s(table.texts(times[0])[0]) is not None:
        raise InputError(
            f"{file.path} has clock times and no column named rate. Give that name to the "
            "requests a second. A log of requests needs dates with its times."
        )
    return None


def _days(table: Table) -> list[int]:
    return [n for n, name in enumerate(table.header) if column_key(name) in _DAY_NAMES]


def _only(table: Table, columns: list[int], role: str) -> int:
    if len(columns) > 1:
        names = " and ".join(repr(table.header[column]) for column in columns)
        raise InputError(f"{table.path}: the columns {names} each give the {role}. Keep one.")
    return columns[0]


def _from_table(file: DataFile, table: Table) -> Traffic:
    if len(table.rows) > MOST_POINTS or file.cut:
        raise InputError(
            f"{table.path} has over {MOST_POINTS:,} rates. Give one a minute, or fewer days."
        )
    time = _only(table, _time_columns(table.header), "time")
    rate = _only(table, _rate_columns(table.header), "rate")
    has_rate = [text.lower() not in MISSING for text in table.texts(rate)]
    for row in (row for row, given in enumerate(has_rate) if not given):
        file.skip(InputError(f"{table.where(row, rate)}: the rate is missing. Fill it in."))
    file.settle(sum(has_rate))
    table = table.only(has_rate)
    rates = _rates(table, rate)
    times, is_daily = _times(table, time, file)
    points = _in_order(table, time, list(zip(times, rates, strict=True)), is_daily)
    _note_long_gap(file, [at for at, _ in points], is_daily)
    if is_daily:
        points = _from_midnight(table.path, points)
    elif points[-1][0] - points[0][0] < 1:
        raise InputError(
            f"{table.path}: its times span less than a second. Give two or more, as seconds or "
            "like 09:30. In a spreadsheet, format them as times before you save."
        )
    times_s = tuple(at - points[0][0] for at, _ in points)
    return Traffic(table.path, times_s, tuple(r for _, r in points), is_daily, tuple(file.notes))


def _note_long_gap(file: DataFile, times: list[float], is_daily: bool) -> None:
    """Say where the straight line between two rows stands in for a night or an outage."""
    ends = [*times, times[0] + DAY_S] if is_daily else times
    gaps = [after - before for before, after in itertools.pairwise(ends) if after > before]
    if len(gaps) > 2 and max(gaps) >= max(_LONG_GAP_S, 3 * statistics.median_low(gaps)):
        file.note(
            f"it has no row for {max(gaps) / 3600:.3g} hours, so the rate there is a "
            "straight line between the rows on either side. If it is not, add rows."
        )


def _rates(table: Table, column: int) -> list[float]:
    named = _RATE.fullmatch(column_key(table.header[column]))
    unit_s = _UNITS_S[named[1]] if named and named[1] else 1.0
    rates = [(number or 0.0) / unit_s for number in table.numbers(column)]
    for row, rate in enumerate(rates):
        if not 0 <= rate <= HIGHEST_RATE:
            raise InputError(
                f"{table.where(row, column)}: {table.texts(column)[row]} is out of range. Use 0 "
                f"to {HIGHEST_RATE:,.0f} requests a second."
            )
    return rates


def _times(table: Table, column: int, file: DataFile) -> tuple[list[float], bool]:
    """Return each row's time in seconds, and whether they are times of day."""
    texts = table.texts(column)
    for row, text in enumerate(texts):
        if text.lower() in MISSING:
            raise InputError(f"{table.where(row, column)}: the time is missing. Fill it in.")
    days = next(iter(_days(table)), None)
    within_day = None
    if is_number(texts[0]) and not holds_dates(texts):
        numbered, is_daily = _numbered_times(table, column, file)
        if not is_daily:
            return numbered, False
        within_day = numbered
    elif _clock_s(texts[0]) is not None:
        within_day = _all_read(table, column, list(map(_clock_s, texts)), "Write it like 09:30.")
    if within_day:
        if days is None or len(set(table.texts(days))) == 1:
            return within_day, True
        return list(map(operator.add, _midnights(table, days), within_day)), False
    if holds_dates(texts):
        return _all_read(table, column, read_dates(table, column, days), DATE_FIX), False
    places = (table.where(row, column) for row in range(len(texts)))
    return [parse_seconds(*pair, zero=True) for pair in zip(texts, places, strict=True)], False


def _midnights(table: Table, column: int) -> list[float]:
    """Return when each row's day begins, from dates, numbers of days or names of weekdays."""
    texts = table.texts(column)
    if holds_dates(texts):
        return _all_read(table, column, read_dates(table, column, None), DATE_FIX)
    if is_number(texts[0]):
        days = table.numbers(column, whole=True)
        return [day * DAY_S for day in _all_read(table, column, days, "Number every day.")]
    named = [_WEEKDAYS.get(text[:3].lower()) for text in texts]
    weekdays = _all_read(table, column, named, "Write a date, or a day like Mon.")
    return [(day - weekdays[0]) % 7 * DAY_S for day in weekdays]


def _numbered_times(table: Table, column: int, file: DataFile) -> tuple[list[float], bool]:
    texts, name = table.texts(column), table.header[column]
    named = _TIME.fullmatch(column_key(name))
    unit_s = _UNITS_S[named[1]] if named and named[1] else None
    if not all(map(is_number, texts)) and not unit_s:  # 0, 30s, 5m
        places = (table.where(row, column) for row in range(len(texts)))
        return [parse_seconds(*pair, zero=True) for pair in zip(texts, places, strict=True)], False
    numbers = [number or 0.0 for number in table.numbers(column)]
    if column_key(name) == "hour" and 0 <= min(numbers) <= max(numbers) <= 24:
        return [number * 3600 for number in numbers], True
    if not unit_s and SPREADSHEET_DAYS[0] <= min(numbers) <= max(numbers) <= SPREADSHEET_DAYS[1]:
        raise InputError(
            f"{table.where(0, column)}: {texts[0]} may be seconds, or days as a spreadsheet counts "
            "them. Format the column as dates before you save, or name it seconds."
        )
    if not unit_s and max(numbers) in (23, 24):
        file.note(f"{name!r} was read as seconds. If it holds hours of the day, name it hour.")
    unit_s = unit_s or unix_unit_s(max(numbers))
    return [number * unit_s for number in numbers], False


def _all_read(table: Table, column: int, times: list[float | None], fix: str) -> list[float]:
    if None in times:
        row = times.index(None)
        raise InputError(
            f"{table.where(row, column)}: {table.texts(column)[row]!r:.60} is not a time like "
            f"the others. {fix}"
        )
    return [time or 0.0 for time in times]


def _clock_s(text: str) -> float | None:
    """Return the seconds since midnight of `9:30`, `09:30:15` or `9 pm`."""
    if not (match := _CLOCK.fullmatch(text.lower())):
        return None
    hours, minutes, seconds = (float((n or "0").replace(",", ".")) for n in match.groups()[:3])
    if match[4]:
        hours = hours % 12 + (12 if match[4] == "p" else 0) if hours <= 12 else math.inf
    total = hours * 3600 + minutes * 60 + seconds
    return total if minutes < 60 and seconds < 60 and total <= DAY_S else None


def _in_order(table: Table, column: int, points: list[Point], is_daily: bool) -> list[Point]:
    times = [at for at, _ in points]
    falls = [row for row in range(1, len(times)) if times[row] < times[row - 1]]
    if is_daily and len(falls) == 1 and times[-1] <= times[0]:  # it runs past midnight
        times[falls[0] :] = [at + DAY_S for at in times[falls[0] :]]
    uses = Counter(times)
    is_two_series = len(uses) > 1 and uses[min(times)] == uses[max(times)] == 2
    first_rows: dict[float, int] = {}
    for row, at in enumerate(times):
        if row - first_rows.setdefault(at, row) > (0 if is_two_series else 1):
            raise InputError(
                f"{table.where(row, column)}: {table.texts(column)[row]} is also on line "
                f"{table.lines[first_rows[at]]}. Give one rate for each time: add up several "
                "services, and write dates for several days."
            )
    points = [(at, rate) for at, (_, rate) in zip(times, points, strict=True)]
    newest_first = times == sorted(times, reverse=True)
    return sorted(points[::-1] if newest_first else points, key=lambda point: point[0])


def _from_midnight(path: Path, points: list[Point]) -> list[Point]:
    """Return a day whose last row is joined to the next day's first."""
    repeated = [(at + days * DAY_S, rate) for days in (-2, -1, 0, 1) for at, rate in points]
    times, rates = zip(*repeated, strict=True)
    line = Traffic(path, times, rates)
    closing = bisect.bisect_left(times, DAY_S)
    at_end = rates[closing] if times[closing] == DAY_S else line.rate_at(DAY_S)
    inside = [point for point in repeated if 0 < point[0] < DAY_S]
    return [(0.0, line.rate_at(0.0)), *inside, (DAY_S, at_end)]


def _from_log(path: Path) -> Traffic:
    log = read_log(
        path, say_column=lambda meaning, _: f"the column the name {meaning}", wanted=_WANTED
    )
    times = sorted(log.at_s)
    if not times:
        raise InputError(f"{path} has no times. It needs {_WANTED}.")
    if log.cells > 1:
        raise InputError(f"{path} holds the requests of a sweep. Give a log of real traffic.")
    gaps = Counter(round(after - before, 1) for before, after in itertools.pairwise(times))
    gap_s, alike = max(gaps.items(), key=lambda item: item[1], default=(0.0, 0))
    is_schedule = gap_s >= _SCHEDULE_GAP_S and 2 * alike > len(times)
    if is_schedule or len(times) < _FEWEST_REQUESTS or times[-1] < 1:
        raise InputError(
            f"{path} has no column named rate, and {counted(len(times), 'row')} in "
            f"{times[-1]:,.0f} s do not look like a log of requests. Name the column that holds "
            "requests a second rate, or give a longer log."
        )
    traffic, width_s = _counted_in_bins(path, times)
    note = (
        f"{path.name}: read as a log of {counted(len(times), 'request')}, counted every "
        f"{width_s:,.0f} s. A burst shorter than that is smoothed."
    )
    return replace(
        traffic,
        notes=(*log.notes, note),
        input_tokens=_mean_length(log.input_tokens),
        output_tokens=_mean_length(log.output_tokens),
    )


def _mean_length(lengths: list[int | None]) -> float | None:
    known = list(filter(None, lengths))
    return statistics.fmean(known) if known else None


def _counted_in_bins(path: Path, times: list[float]) -> tuple[Traffic, float]:
    """Return the rate in the narrowest bins whose peak is not just chance, and their width."""
    step_s = rounding_s(times)
    span_s = times[-1] + (step_s or times[-1] / (len(times) - 1))
    narrowest_s = span_s / _MOST_BINS
    for wanted_s in [float(w) for w in _BIN_WIDTHS_S if w >= narrowest_s] or [narrowest_s]:
        # A bin holds whole ticks of a coarse clock, or the counts would alternate.
        width_s = math.ceil(round(wanted_s / step_s, 3)) * step_s if step_s else wanted_s
        edges = [n * width_s for n in range(max(1, round(span_s / width_s)))] + [span_s]
        before = [bisect.bisect_left(times, edge - (step_s or 0) / 2) for edge in edges]
        counts = [after - first for first, after in itertools.pairwise(before)]
        if max(counts) >= _BUSIEST_BIN:
            break
    bins = list(itertools.pairwise(edges))
    rates = [count / (end - start) for count, (start, end) in zip(counts, bins, strict=True)]
    times_s = (0.0, *((start + end) / 2 for start, end in bins), span_s)
    return Traffic(path, times_s, (rates[0], *rates, rates[-1])), min(width_s, span_s)
