"""Appends to a run folder as the run goes. It imports nothing slow: the load shares its process."""

import csv
import io
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import msgspec

from locust_llm_core.runfolder.histogram import bucket_ms
from locust_llm_core.runfolder.measurement import COLUMNS, Measurement
from locust_llm_core.text import spreadsheet_text

REQUESTS_FILE = "requests.csv"
ITL_FILE = "itl.csv"
ITL_COLUMNS = ("cell", "attempt", "profile", "itl_ms", "count")


def append_rows(path: Path, columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Append rows under the file's own header, which gains any column that it lacks.

    One row is one line, so a crash can tear only the last; it is cut off before appending.
    """
    header = _prepare(path, columns)
    if header != list(columns):
        by_name = (dict(zip(columns, row, strict=True)) for row in rows)
        rows = ([values.get(name) for name in header] for values in by_name)
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(
        [spreadsheet_text(value) if type(value) is str else value for value in row] for row in rows
    )
    with path.open("ab") as file:
        file.write(text.getvalue().encode("utf-8", "replace"))


def _prepare(path: Path, columns: Sequence[str]) -> list[str]:
    """Leave the file with whole rows under a header that has these columns, and return it."""
    with path.open("a+b") as file:
        if not _drop_torn_row(file):
            file.write(",".join(columns).encode() + b"\n")
        file.seek(0)
        header = parse_header(file.readline())
    if added := [name for name in columns if name not in header]:
        _add_columns(path, added)
    return header + added


def parse_header(line: bytes) -> list[str]:
    return line.decode("utf-8-sig", "replace").strip().split(",")


def _add_columns(path: Path, names: Sequence[str]) -> None:
    """Give an earlier release's file empty columns, in one step, so that a crash loses nothing."""
    draft, padding = path.with_name(f".{path.name}.new"), b"," * len(names)
    with path.open("rb") as old, draft.open("wb") as new:
        new.write(b",".join([old.readline().rstrip(b"\r\n"), *map(str.encode, names)]) + b"\n")
        new.writelines(line.rstrip(b"\r\n") + padding + b"\n" for line in old)
    draft.replace(path)


def whole_rows_size(file: io.BufferedIOBase) -> int:
    """Return the size of the file up to its last line break."""
    end = file.seek(0, os.SEEK_END)
    while end:
        start = file.seek(max(0, end - 4096))
        if (index := file.read(end - start).rfind(b"\n")) >= 0:
            return start + index + 1
        end = start
    return 0


def _drop_torn_row(file: io.BufferedIOBase) -> int:
    size = whole_rows_size(file)
    if size != file.seek(0, os.SEEK_END):
        file.truncate(size)
    return size


def append_requests(folder: Path, measurements: Iterable[Measurement]) -> None:
    append_rows(folder / REQUESTS_FILE, COLUMNS, map(msgspec.structs.astuple, measurements))


def append_itl(
    folder: Path, cell: int, attempt: int, histograms: Mapping[str, Mapping[int, int]]
) -> None:
    rows = (
        (cell, attempt, profile, float(f"{bucket_ms(bucket):.5g}"), count)
        for profile, histogram in histograms.items()
        for bucket, count in sorted(histogram.items())
    )
    append_rows(folder / ITL_FILE, ITL_COLUMNS, rows)
