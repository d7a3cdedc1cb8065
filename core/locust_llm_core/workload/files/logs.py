"""Logs of real requests, as CSV or JSONL: what a trace replays and a profile is fitted to."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from locust_llm_core.errors import InputError
from locust_llm_core.json_records import flatten, is_json, json_records
from locust_llm_core.tables import TABLE_LIMIT_BYTES, Table, column_key, parse_table
from locust_llm_core.text_files import read_text
from locust_llm_core.workload.distributions import MOST_TOKENS
from locust_llm_core.workload.files.times import read_times

# Each in order of preference.
INPUT_COLUMNS = (
    *("input_tokens", "prompt_tokens", "context_tokens", "request_tokens", "num_prompt_tokens"),
    *("input_length", "input_len", "prompt_length", "prompt_len", "tokens_in", "isl"),
)
OUTPUT_COLUMNS = (
    *("output_tokens", "completion_tokens", "generated_tokens", "response_tokens"),
    *("num_output_tokens", "output_length", "output_len", "tokens_out", "osl"),
)
TIME_COLUMNS = (
    *("sent_at", "arrival_time", "arrived_at", "start_time", "started_at", "timestamp"),
    *("created_at", "created", "datetime", "time", "ts", "date"),
)
_STATUS_COLUMNS = ("status", "status_code", "http_status")
_FAILED = re.compile(r"[45]\d\d\b.*|.*(error|fail|timeout|cancel|abort).*|cut|empty")
_UNITS_S = {
    "": None,
    **dict.fromkeys(("s", "sec", "seconds"), 1.0),
    "ms": 1e-3,
    "us": 1e-6,
    "ns": 1e-9,
    "days": 86400.0,
}
_MOONCAKE_KEY = "hashids"  # marks a trace in Mooncake's format, whose timestamp is in ms
_TIME_KEYS = {column_key(n) + unit: s for n in TIME_COLUMNS for unit, s in _UNITS_S.items()}
_INPUT_KEYS = [column_key(name) for name in INPUT_COLUMNS]
_OUTPUT_KEYS = [column_key(name) for name in OUTPUT_COLUMNS]
_KEYS = {*_INPUT_KEYS, *_OUTPUT_KEYS, *_TIME_KEYS}
_WANTED = "a column such as timestamp, input_tokens or output_tokens"


@dataclass(frozen=True)
class Log:
    """One entry per request in each list. A list is empty if the log has no such column."""

    at_s: list[float]
    input_tokens: list[int | None]  # None for a request that failed or was not counted
    output_tokens: list[int | None]
    cells: int  # above 1 for a sweep's requests.csv, whose times mix several loads


def read_log(path: Path) -> Log:
    text = read_text(path, TABLE_LIMIT_BYTES)
    if is_json(path, text):
        table = _json_table(path, text)
    else:
        table = parse_table(text, path, lambda row: any(_key(c) in _KEYS for c in row), _WANTED)
    status = _find(table, [column_key(name) for name in _STATUS_COLUMNS])
    statuses = [""] * len(table.rows) if status is None else table.texts(status)
    failed = [bool(_FAILED.fullmatch(text.lower())) for text in statuses]
    cell = _find(table, ["cell"])
    return Log(
        _times(table),
        _lengths(table, _find(table, _INPUT_KEYS), failed),
        _lengths(table, _find(table, _OUTPUT_KEYS), failed),
        1 if cell is None else len(set(table.texts(cell))),
    )


def _key(name: str) -> str:
    """usage.prompt_tokens counts as prompt_tokens."""
    return whole if (whole := column_key(name)) in _KEYS else column_key(name.rpartition(".")[2])


def _json_table(path: Path, text: str) -> Table:
    wanted = _KEYS | {"cell", _MOONCAKE_KEY, *map(column_key, _STATUS_COLUMNS)}
    keys: dict[str, str] = {}
    records, lines = [], []
    for line, record in json_records(path, text):
        if not isinstance(record, dict):
            raise InputError(f"{path}, line {line}: expected an object, one for each request.")
        values: dict[str, str] = {}
        for name, value in flatten(record).items():
            key = keys.get(name) or keys.setdefault(name, _key(name))
            if key in wanted and value is not None and not isinstance(value, dict):
                values.setdefault(key, str(value))
        records.append(values)
        lines.append(line)
    names = {key: name for name, key in reversed(keys.items()) if key in wanted}
    if _KEYS.isdisjoint(names):
        raise InputError(f"{path}: no record has {_WANTED}.")
    rows = [[values.get(key, "") for key in names] for values in records]
    return Table(path, ",", list(names.values()), rows, lines)


def _find(table: Table, keys: Sequence[str]) -> int | None:
    header = [_key(name) for name in table.header]
    for key in keys:
        if header.count(key) > 1:
            twice = " and ".join(repr(name) for name in table.header if _key(name) == key)
            raise InputError(f"{table.path}: the columns {twice} mean the same. Remove one.")
        if key in header and any(table.texts(header.index(key))):
            return header.index(key)
    return None


def _lengths(table: Table, column: int | None, failed: list[bool]) -> list[int | None]:
    if column is None:
        return []
    lengths = table.numbers(column, whole=True)
    for row, length in enumerate(lengths):
        if length and not failed[row] and not (length.is_integer() and 0 < length <= MOST_TOKENS):
            raise InputError(
                f"{table.where(row, column)}: {length:g} is not a count of tokens from 0 to "
                f"{MOST_TOKENS:,}. Correct it, or remove the row."
            )
    return [int(n) if n and not bad else None for n, bad in zip(lengths, failed, strict=True)]


def _times(table: Table) -> list[float]:
    if (column := _find(table, list(_TIME_KEYS))) is None:
        return []
    unit_s = _TIME_KEYS[_key(table.header[column])]
    if not unit_s and _MOONCAKE_KEY in map(_key, table.header):
        unit_s = 1e-3
    return read_times(table, column, unit_s, _find(table, ["date"]))
