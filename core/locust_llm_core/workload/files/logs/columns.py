"""Which of a log's columns hold what: by their usual names, or as the user says."""

import contextlib
import functools
import json
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import msgspec

from locust_llm_core.errors import InputError, did_you_mean
from locust_llm_core.json_records import flatten
from locust_llm_core.tables import Table, column_key
from locust_llm_core.workload.files.logs.time_units import BAILIAN_KEY, MOONCAKE_KEY, UNITS_S

_TIMES = (
    *("sent_at", "arrival_time", "arrived_at", "start_time", "started_at", "timestamp"),
    *("created_at", "created", "datetime", "time", "ts", "date", "requested_at", "time_generated"),
)
_TIME_UNITS = {
    column_key(name) + unit: seconds
    for name in _TIMES
    for unit, seconds in {"": None, **UNITS_S}.items()
}
_NAMES = {  # each in order of preference
    "input_tokens": (
        *("input_tokens", "prompt_tokens", "context_tokens", "request_tokens", "num_prompt_tokens"),
        *("input_length", "input_len", "prompt_length", "prompt_len", "tokens_in", "isl"),
        *("num_prefill_tokens", "num_input_tokens", "input_token_count", "prompt_token_count"),
        "prompt_eval_count",
    ),
    "output_tokens": (
        *("output_tokens", "completion_tokens", "generated_tokens", "response_tokens"),
        *("num_output_tokens", "output_length", "output_len", "tokens_out", "osl"),
        *("num_decode_tokens", "output_token_count", "candidates_token_count", "eval_count"),
    ),
    "time": tuple(_TIME_UNITS),
    "status": ("status", "status_code", "http_status", "response_code", "finish_reason"),
    "error": ("error", "error_message", "error_code", "error_str", "exception"),
    "success": ("success", "succeeded"),
    "cached": ("cache_read_input_tokens", "cache_creation_input_tokens"),
    "thoughts": ("thoughts_token_count",),
    "requests": ("requests", "num_requests", "n_requests", "request_count", "num_model_requests"),
    "other": ("cell", MOONCAKE_KEY, BAILIAN_KEY),
}
_KEYS = {role: [column_key(name) for name in names] for role, names in _NAMES.items()}
_ROLES = {key: role for role, keys in _KEYS.items() for key in keys}
_MEASURES = ("input_tokens", "output_tokens", "time")
_CHOOSABLE = (*_MEASURES, "status")
_WRAPPERS = ("usage", "response", "responsebody")  # columns that hold JSON
_USUAL_LEVELS, _MOST_LEVELS = 3, 6


class LogColumns:
    def __init__(self, chosen: Mapping[str, str], look_deep: bool = True) -> None:
        """`chosen` has the user's headings, by what they hold: {"time_ms": "ts"}."""
        self._look_deep = look_deep
        self._chosen: dict[str, str] = {}
        self._chosen_unit_s: float | None = None
        for meaning, heading in chosen.items():
            role = _ROLES.get(column_key(meaning))
            if role not in _CHOOSABLE:
                raise InputError(
                    f"{meaning!r:.60} is not what a log's column can hold."
                    f"{did_you_mean(meaning, _CHOOSABLE)} Use {', '.join(_CHOOSABLE)}, or a time "
                    "with its unit, like time_ms."
                )
            if role in self._chosen:
                raise InputError(f"two columns are named as {role}. Keep one.")
            self._chosen[role] = heading
            if role == "time":
                self._chosen_unit_s = _TIME_UNITS[column_key(meaning)]
        replaced = set(self._chosen)
        if "status" in replaced:
            replaced |= {"error", "success"}
        self._roles = {key: role for key, role in _ROLES.items() if role not in replaced}
        self._roles |= {column_key(heading): role for role, heading in self._chosen.items()}
        self.key = functools.lru_cache(maxsize=4096)(self._key)

    def _key(self, name: str) -> str:
        """Return a column's key. usage.prompt_tokens counts as prompt_tokens."""
        whole = column_key(name)
        return whole if whole in self._roles else column_key(name.rpartition(".")[2])

    def measures(self, names: Iterable[str]) -> bool:
        return any(self._roles.get(self.key(name)) in _MEASURES for name in names)

    def lacks_a_measure(self, names: Iterable[str]) -> bool:
        """Tell whether to look deeper than these names."""
        roles = {self._roles.get(self.key(name)) for name in names}
        return self._look_deep and not roles.issuperset(_MEASURES)

    def cells(self, record: Mapping[str, Any]) -> dict[str, tuple[str, str]]:
        """Return the names and values of a record's fields that we read, by their keys.

        What lies deep, or in JSON inside a text, counts only where nothing nearer says the same.
        """
        cells = self._cells(flatten(record, _USUAL_LEVELS))
        if self.lacks_a_measure(name for name, _ in cells.values()):
            found = {self._roles[key] for key in cells}
            opened = {name: _opened(value) for name, value in record.items()}
            deep = self._cells(flatten(opened, _MOST_LEVELS))
            cells |= {key: cell for key, cell in deep.items() if self._roles[key] not in found}
        return cells

    def _cells(self, fields: Mapping[str, Any]) -> dict[str, tuple[str, str]]:
        cells: dict[str, tuple[str, str]] = {}
        for name, value in fields.items():
            key = self.key(name)
            if key in cells or key not in self._roles or value is None or value == "":
                continue
            if key == MOONCAKE_KEY and isinstance(value, list):
                cells[key] = name, msgspec.json.encode(value).decode()
            elif not isinstance(value, dict | list):
                cells[key] = name, str(value)
            elif self._roles[key] in ("error", "other"):
                cells[key] = name, "given" if value else ""
        return cells

    def find(self, table: Table, role: str) -> int | None:
        """Return the best column that holds something, of those that have this role."""
        header = list(map(self.key, table.header))
        for key in self._keys(table, role):
            if header.count(key) > 1:
                twice = " and ".join(repr(name) for name in table.header if self.key(name) == key)
                raise InputError(f"{table.path}: the columns {twice} mean the same. Remove one.")
            if key in header and any(table.texts(header.index(key))):
                return header.index(key)
        return None

    def find_all(self, table: Table, role: str) -> list[int]:
        keys = self._keys(table, role)
        return [column for column, name in enumerate(table.header) if self.key(name) in keys]

    def _keys(self, table: Table, role: str) -> list[str]:
        keys = [key for key, its_role in self._roles.items() if its_role == role]
        if role in self._chosen and set(keys).isdisjoint(map(self.key, table.header)):
            raise InputError(
                f"{table.path} has no column {self._chosen[role]!r:.60}, which was named as "
                f"{role}.{did_you_mean(self._chosen[role], table.header)}"
            )
        return keys

    def named_unit_s(self, heading: str) -> float | None:
        """Return the unit that the user or the heading gives to the column of times."""
        suffix = re.split(r"[\W_]+", heading.lower().strip(" )]"))[-1]
        return self._chosen_unit_s or _TIME_UNITS.get(self.key(heading), UNITS_S.get(suffix))


def wraps_measures(names: Sequence[str]) -> bool:
    return any(column_key(name) in _WRAPPERS for name in names)


def _opened(value: Any) -> Any:
    if isinstance(value, str) and value.startswith("{"):
        with contextlib.suppress(ValueError, RecursionError):
            return json.loads(value)
    return value
