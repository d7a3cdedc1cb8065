"""Reads a log of real requests: their times, lengths and hash_ids."""

import re
import statistics
import zlib
from array import array
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from locust_llm_core.errors import InputError
from locust_llm_core.tables import MISSING, Table, is_number
from locust_llm_core.text import counted
from locust_llm_core.workload.content.prefixes import BAILIAN_BLOCK, MOONCAKE_BLOCK
from locust_llm_core.workload.distributions import MOST_TOKENS
from locust_llm_core.workload.files.data_file import DataFile
from locust_llm_core.workload.files.logs.columns import LogColumns, wraps_measures
from locust_llm_core.workload.files.logs.time_units import (
    BAILIAN_KEY,
    MOONCAKE_KEY,
    TimeUnit,
    time_unit,
    unix_reach,
    unix_unit_s,
)
from locust_llm_core.workload.files.logs.times import DATE_FIX, holds_dates, read_dates

START_ROWS = 1_000_000  # what is taken of a large file of records

_TEN_YEARS_S = 10 * 365 * 86400
_WANTED = "a column such as timestamp, input_tokens or output_tokens"
_FAILED = re.compile(r"[45]\d\d\b.*|.*(error|fail|timeout|cancel|abort).*|cut|empty")
_REFUSED = re.compile(r".*(denied|refused|throttl|rate.?limit|unavailable|timed.out).*")
_NO_ERROR = MISSING | {"0", "0.0", "false", "no", "ok", "success", "no error", "{}", "[]"}
_NO_SUCCESS = ("false", "0", "0.0", "no")

# How the user would say that a column, the second argument, holds the first.
SayColumn = Callable[[str, str], str]


@dataclass(frozen=True)
class Log:
    """One entry per request in each list. A list is empty if the log has no such column."""

    path: Path
    at_s: list[float]
    input_tokens: list[int | None]  # None for a request that failed or was not counted
    output_tokens: list[int | None]
    failed: list[bool]  # by its status, or because it has no output
    cells: int  # above 1 for a sweep's requests.csv, whose times mix several loads
    unit_is_doubtful: bool
    notes: list[str]
    hash_ids: list[bytes]  # packed
    usual_block_tokens: int  # that an id stands for, in a trace of this format


def read_log(
    path: Path,
    chosen: Mapping[str, str] | None = None,
    say_column: SayColumn = lambda meaning, heading: f"columns: {{{meaning}: {heading}}}",
    *,
    wanted: str | None = None,
    first_release: bool = False,
) -> Log:
    """Read a log. `first_release` judges failures and units as it did, to resume its runs."""
    columns, file = LogColumns(chosen or {}, look_deep=not first_release), DataFile(path)
    wanted = wanted or f"{_WANTED} (name others like {say_column('input_tokens', 'NAME')})"
    table = _table(file, columns, wanted)
    if not columns.measures(table.header):
        file.settle(len(table.rows))
        raise InputError(f"{path}: no record has {wanted}.")
    return _LogReader(file, table, columns, first_release).read(say_column)


def _table(file: DataFile, columns: LogColumns, wanted: str) -> Table:
    if file.has_records:
        return _records_table(file, columns, file.records(), ",")
    table = file.table(columns.measures, wraps_measures, wanted)
    holds_json = any(cell.startswith("{") for row in table.rows[:100] for cell in row)
    if not (holds_json and columns.lacks_a_measure(table.header)):
        return table
    records = (dict(zip(table.header, row, strict=True)) for row in table.rows)
    return _records_table(file, columns, zip(table.lines, records, strict=True), table.separator)


def _records_table(
    file: DataFile, columns: LogColumns, records: Iterable[tuple[int, Any]], separator: str
) -> Table:
    places: dict[str, int] = {}
    table = Table(file.path, separator, [], [], [])
    for line, record in records:
        file.refuse_if_hopeless(len(table.rows))
        if file.large and len(table.rows) == START_ROWS:
            file.cut = True
            break
        if not isinstance(record, dict):
            file.skip(InputError(f"{file.place(line)}: expected an object, one for each request."))
            continue
        row = [""] * len(places)
        for key, (name, text) in columns.cells(record).items():
            if key not in places:
                places[key] = len(places)
                table.header.append(name)
                row.append("")
            row[places[key]] = text
        table.rows.append(row)
        table.lines.append(line)
    for row in table.rows:
        row += [""] * (len(places) - len(row))
    return table


def _packed_ids(text: str) -> bytes:
    """Return the ids in a list, however a table wrote it. A long hash is made a number."""
    try:
        return array("q", msgspec.json.decode(text, type=list[int])).tobytes()
    except (msgspec.DecodeError, OverflowError, UnicodeError):
        words = [word.removesuffix(".0") for word in re.findall(r"[^\s,;|'\"\[\]()]+", text)]
    if not all(re.fullmatch(r"-?\d+|(0x)?[\da-fA-F]{4,}", word) for word in words):
        return b""
    numbers = (
        int(word)
        if re.fullmatch(r"-?\d{1,18}", word)
        else zlib.crc32(word.encode()) << 31 ^ zlib.crc32(word[::-1].encode())
        for word in words
    )
    return array("q", numbers).tobytes()


class _LogReader:
    """Reads a column at a time, and drops the rows that one spoils."""

    def __init__(
        self, file: DataFile, table: Table, columns: LogColumns, first_release: bool
    ) -> None:
        self._file, self._table, self._columns = file, table, columns
        self._first_release = first_release
        self._bad: set[int] = set()

    def read(self, say_column: SayColumn) -> Log:
        file, table = self._file, self._table
        failed = self._failures()
        inputs, outputs = (self._lengths(r, failed) for r in ("input_tokens", "output_tokens"))
        if not self._first_release:
            self._refuse_sums(inputs)
            inputs = self._with_cached(inputs, failed)
            outputs = self._with_thoughts(outputs, failed)
            if any(outputs):
                failed = [bad or not tokens for bad, tokens in zip(failed, outputs, strict=True)]
        times, unit = self._times(say_column)
        hash_ids = self._hash_ids()
        kept = [row for row in range(len(table.rows)) if row not in self._bad]
        file.settle(len(kept))
        if unit.note:
            file.note(unit.note)
        if file.cut:
            file.note(f"it is large, so only its first {counted(len(kept), 'row')} were read.")

        def lengths(column: list[int | None]) -> list[int | None]:
            return [None if failed[row] else column[row] for row in kept] if column else []

        kept_times = [times[row] or 0.0 for row in kept] if times else []
        first = min(kept_times, default=0.0)
        cell = self._column("cell")
        return Log(
            path=file.path,
            at_s=[(time - first) * unit.seconds for time in kept_times],
            input_tokens=lengths(inputs),
            output_tokens=lengths(outputs),
            failed=[failed[row] for row in kept],
            cells=1 if cell is None else len(set(table.texts(cell))),
            unit_is_doubtful=unit.doubtful,
            notes=file.notes,
            hash_ids=[hash_ids[row] for row in kept] if any(hash_ids) else [],
            usual_block_tokens=MOONCAKE_BLOCK
            if self._column(BAILIAN_KEY) is None
            else BAILIAN_BLOCK,
        )

    def _hash_ids(self) -> list[bytes]:
        if self._first_release or (column := self._column(MOONCAKE_KEY)) is None:
            return []
        packed = []
        for row, text in enumerate(self._table.texts(column)):
            packed.append(ids := _packed_ids(text))
            if not ids and text.strip("[] ").lower() not in MISSING:
                self._spoil(row, column, f"{text!r:.60} is not a list of ids, like [7, 8, 21].")
        return packed

    def _column(self, key: str) -> int | None:
        keys = list(map(self._columns.key, self._table.header))
        return keys.index(key) if key in keys else None

    def _spoil(self, row: int, column: int, problem: str) -> None:
        if row not in self._bad:
            self._bad.add(row)
            self._file.skip(InputError(f"{self._table.where(row, column)}: {problem}"))

    def _failures(self) -> list[bool]:
        table = self._table
        tests: dict[str, Callable[[str], object]] = {
            "status": lambda text: _FAILED.fullmatch(text) or _REFUSED.fullmatch(text),
            "error": lambda text: text not in _NO_ERROR,
            "success": lambda text: text in _NO_SUCCESS,
        }
        judged = [(c, tests[role]) for role in tests for c in self._columns.find_all(table, role)]
        if self._first_release:
            named = map(self._column, ("status", "statuscode", "httpstatus"))
            judged = [
                (c, _FAILED.fullmatch) for c in named if c is not None and any(table.texts(c))
            ]
            judged = judged[:1]
        failed = [False] * len(table.rows)
        for column, test in judged:
            texts = table.texts(column)
            failures = {text for text in set(texts) if test(text.lower())}
            failed = [bad or text in failures for bad, text in zip(failed, texts, strict=True)]
        return failed

    def _numbers(self, column: int, spared: list[bool], *, whole: bool) -> list[float | None]:
        """Return a column's numbers. Any other text spoils its row, unless that is `spared`."""
        texts = self._table.texts(column)
        unusual = (text for text in set(texts) if not (text.isascii() and text.isdigit()))
        odd = {text for text in unusual if text.lower() not in MISSING and not is_number(text)}
        if not odd:
            return self._table.numbers(column, whole=whole)
        for row, text in enumerate(texts):
            if text in odd and not spared[row]:
                self._spoil(
                    row, column, f"{text!r:.60} is not a number. Correct or remove the row."
                )
        numbers = iter(self._table.only(t not in odd for t in texts).numbers(column, whole=whole))
        return [None if text in odd else next(numbers) for text in texts]

    def _lengths(self, role: str, failed: list[bool]) -> list[int | None]:
        column = self._columns.find(self._table, role)
        return [] if column is None else self._counts(column, failed)

    def _counts(self, column: int, failed: list[bool]) -> list[int | None]:
        counts: list[int | None] = []
        for row, number in enumerate(self._numbers(column, failed, whole=True)):
            is_count = number and number.is_integer() and 0 < number <= MOST_TOKENS
            counts.append(int(number) if number and is_count and not failed[row] else None)
            if number and not is_count and not failed[row]:
                self._spoil(
                    row,
                    column,
                    f"{number:g} is not a count of tokens from 0 to {MOST_TOKENS:,}. Correct it, "
                    "or remove the row.",
                )
        return counts

    def _with_cached(self, inputs: list[int | None], failed: list[bool]) -> list[int | None]:
        """Add the cached tokens where the input leaves them out, as Anthropic's usage does."""
        found = self._columns.find_all(self._table, "cached")
        if not (inputs and found):
            return inputs
        counts = zip(*(self._counts(column, failed) for column in found), strict=True)
        pairs = list(zip(inputs, (sum(filter(None, row)) for row in counts), strict=True))
        if not any(own and own < cached for own, cached in pairs):
            return inputs
        self._file.note("its inputs leave out the tokens that were cached, so those were added.")
        return [(own or 0) + cached or None for own, cached in pairs]

    def _with_thoughts(self, outputs: list[int | None], failed: list[bool]) -> list[int | None]:
        """Add the reasoning that Gemini's usage counts apart from the reply."""
        if not outputs or not any(thoughts := self._lengths("thoughts", failed)):
            return outputs
        self._file.note("its outputs leave out the tokens of reasoning, so those were added.")
        return [
            (own or 0) + (more or 0) or None for own, more in zip(outputs, thoughts, strict=True)
        ]

    def _refuse_sums(self, inputs: list[int | None]) -> None:
        """Refuse a usage export, whose tokens are those of a minute or a day of requests."""
        if (column := self._columns.find(self._table, "requests")) is None or not inputs:
            return
        for row, text in enumerate(self._table.texts(column)):
            if is_number(text) and text not in ("0", "1", "0.0", "1.0"):
                raise InputError(
                    f"{self._table.where(row, column)}: this row seems to add up {text} requests. "
                    "Give a log with one row for each request. If it is one, remove that column."
                )

    def _times(self, say_column: SayColumn) -> tuple[list[float | None], TimeUnit]:
        table = self._table
        if (column := self._columns.find(table, "time")) is None:
            return [], TimeUnit(1.0)
        texts = table.texts(column)
        for row, text in enumerate(texts):
            if text.lower() in MISSING:
                self._spoil(row, column, "the time is missing. Fill it in, or remove the row.")
        if holds_dates(texts):
            dates = read_dates(table, column, self._column("date"))
            for row in (row for row, date in enumerate(dates) if date is None):
                self._spoil(row, column, f"{texts[row]!r:.60} is not a date and time. {DATE_FIX}")
            self._spoil_strays(column, dates, lambda _: _TEN_YEARS_S)
            return dates, TimeUnit(1.0)
        times = self._numbers(column, [False] * len(texts), whole=False)
        if not self._columns.named_unit_s(table.header[column]):
            self._spoil_strays(column, times, unix_reach)
        known = [
            time for row, time in enumerate(times) if time is not None and row not in self._bad
        ]
        return times, self._unit(column, known or [0.0], say_column)

    def _spoil_strays(
        self, column: int, times: list[float | None], reach: Callable[[float], float]
    ) -> None:
        """Drop times that lie decades from the usual one: a zero that stands for none, say."""
        if self._first_release or not (known := [time for time in times if time is not None]):
            return
        usual = statistics.median_high(known)
        farthest = reach(usual)
        for row, time in enumerate(times):
            if time is not None and abs(time - usual) > farthest:
                self._spoil(row, column, "the time is years from the others. Correct or remove it.")

    def _unit(self, column: int, numbers: list[float], say_column: SayColumn) -> TimeUnit:
        name = self._table.header[column]
        named_s = self._columns.named_unit_s(name)
        keys = set(map(self._columns.key, self._table.header))
        if self._first_release:
            return TimeUnit(
                named_s or (1e-3 if MOONCAKE_KEY in keys else unix_unit_s(max(numbers)))
            )
        try:
            return time_unit(numbers, name, named_s, keys, lambda u: say_column(f"time_{u}", name))
        except InputError as error:
            raise InputError(f"{self._table.where(0, column)}: {error}") from None
