"""Reads a run folder into data frames, whatever state a crash left it in."""

import io
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from locust_llm_core.errors import InputError
from locust_llm_core.runfolder.measurement import COLUMNS
from locust_llm_core.runfolder.records import RunInfo, read_run_info
from locust_llm_core.runfolder.server_samples import SERVER_FILE
from locust_llm_core.runfolder.writer import ITL_FILE, REQUESTS_FILE, whole_rows_size

_REQUEST_TYPES = (
    dict.fromkeys(COLUMNS, "float64")
    | {"request_id": "str"}
    | dict.fromkeys(("profile", "status", "error", "finish_reason"), "category")
    | dict.fromkeys(("cell", "attempt", "turn", "worker", "frames", "untimed_frames"), "int32")
    | dict.fromkeys(("estimated", "mistimed", "resent", "repeated"), "bool")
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
    """`from_byte` skips the requests before a row's start, to read just the latest cell."""
    return RunData(
        folder,
        read_run_info(folder),
        _read_table(folder / REQUESTS_FILE, _REQUEST_TYPES, from_byte),
        _read_table(folder / ITL_FILE, _ITL_TYPES),
        _read_table(folder / SERVER_FILE, {}),
    )


def _read_table(path: Path, types: Mapping[str, str], from_byte: int = 0) -> pd.DataFrame:
    try:
        content = _whole_rows(path, from_byte)
        if not content:
            return pd.DataFrame({name: pd.Series(dtype=kind) for name, kind in types.items()})
        header = content[: content.index(b"\n")].decode("utf-8-sig").strip().split(",")
        if missing := [name for name in types if name not in header]:
            raise ValueError(f"its first line names no comma-separated column {missing[0]}")
        table = pd.read_csv(
            io.BytesIO(content), dtype=dict(types), keep_default_na=False, na_values=[""]
        )
    except (OSError, ValueError, OverflowError) as error:
        raise InputError(
            f"{path} cannot be read: {error}. Restore the file as the run wrote it."
        ) from None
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
