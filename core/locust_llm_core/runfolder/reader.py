"""Reads a run folder into data frames, whichever release wrote it and however it ended."""

import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import pandas as pd

from locust_llm_core.errors import InputError
from locust_llm_core.runfolder.measurement import FIRST_COLUMNS, Measurement
from locust_llm_core.runfolder.records import RunInfo, read_run_info
from locust_llm_core.runfolder.server_samples import SERVER_FILE
from locust_llm_core.runfolder.writer import (
    ITL_FILE,
    REQUESTS_FILE,
    parse_header,
    whole_rows_size,
)

_TYPE_BY_DEFAULT: dict[type, str] = {str: "category", int: "int32", bool: "bool"}
_DEFAULTS = {field.name: field.default for field in msgspec.structs.fields(Measurement)}
_REQUEST_TYPES = {
    name: _TYPE_BY_DEFAULT.get(type(default), "float64") for name, default in _DEFAULTS.items()
} | {"request_id": "str"}
_TIMING_COLUMNS = (
    *("profile", "cell", "attempt", "turn", "status", "sent_at", "ttft_ms", "e2e_ms", "open_ms"),
    *("input_tokens", "output_tokens", "first_tokens", "frames"),
)
_ITL_TYPES = {
    "cell": "int32",
    "attempt": "int32",
    "profile": "category",
    "itl_ms": "float64",
    "count": "int64",
}


@dataclass(frozen=True)
class RunData:
    folder: Path
    info: RunInfo
    requests: pd.DataFrame
    itl: pd.DataFrame
    server: pd.DataFrame  # empty when the server had no metrics


def read_run(folder: Path, from_byte: int = 0) -> RunData:
    """Read all of a run. `from_byte` skips the requests before a row's start."""
    return RunData(
        folder,
        read_run_info(folder),
        read_requests(folder, from_byte),
        _read_table(folder / ITL_FILE, _ITL_TYPES, required=list(_ITL_TYPES)),
        _read_table(folder / SERVER_FILE, {}),
    )


def read_requests(folder: Path, from_byte: int = 0) -> pd.DataFrame:
    """Read requests.csv. A later column has its default in the rows of an earlier release."""
    types = {name: _REQUEST_TYPES[name] for name in FIRST_COLUMNS}
    later = {name: kind for name, kind in _REQUEST_TYPES.items() if name not in types}
    types |= {name: kind for name, kind in later.items() if kind in ("category", "float64")}
    table = _read_table(folder / REQUESTS_FILE, types, FIRST_COLUMNS, from_byte)
    for name, kind in later.items():
        if name not in table or table[name].dtype != kind:
            table[name] = _with_default(table, name, kind)
    return table


def read_timings(folder: Path, from_byte: int) -> pd.DataFrame:
    """Read the columns that say when a running cell has enough, which is asked again and again."""
    types = {name: _REQUEST_TYPES[name] for name in _TIMING_COLUMNS}
    return _read_table(folder / REQUESTS_FILE, types, _TIMING_COLUMNS, from_byte, only_typed=True)


def _with_default(table: pd.DataFrame, name: str, kind: Any) -> "pd.Series[Any]":
    values = table[name] if name in table else pd.Series(None, table.index, object)
    if values.hasnans and _DEFAULTS[name] not in (None, ""):
        values = values.where(values.notna(), _DEFAULTS[name])
    return values.astype(kind)


def _read_table(
    path: Path,
    types: Mapping[str, str],
    required: Sequence[str] = (),
    from_byte: int = 0,
    *,
    only_typed: bool = False,
) -> pd.DataFrame:
    try:
        content = _whole_rows(path, from_byte)
        if not content:
            return pd.DataFrame({name: pd.Series(dtype=kind) for name, kind in types.items()})
        header = parse_header(content[: content.index(b"\n")])
        if missing := [name for name in required if name not in header]:
            raise ValueError(f"its first line names no comma-separated column {missing[0]}")
        table = pd.read_csv(
            io.BytesIO(content),
            usecols=list(types) if only_typed else None,
            dtype=dict(types),
            keep_default_na=False,
            na_values=[""],
        )
    except (OSError, ValueError, OverflowError) as error:
        raise InputError(
            f"{path} cannot be read: {error}. Restore the file as the run wrote it."
        ) from None
    if b"'" in content:
        for name in table.select_dtypes("category"):
            table[name] = table[name].cat.rename_categories(lambda text: text.removeprefix("'"))
    return table


def _whole_rows(path: Path, from_byte: int) -> bytes:
    if not path.exists():
        return b""
    with path.open("rb") as file:
        size = whole_rows_size(file)
        file.seek(0)
        header = file.readline() if from_byte else b""
        file.seek(from_byte)
        return header + file.read(max(0, size - from_byte))
