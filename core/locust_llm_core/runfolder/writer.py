"""Appends to a run folder as the run goes. It imports nothing slow: the load shares its process."""

import csv
import io
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import msgspec

from locust_llm_core.runfolder.histogram import bucket_ms
from locust_llm_core.runfolder.measurement import COLUMNS, Measurement

REQUESTS_FILE = "requests.csv"
ITL_FILE = "itl.csv"
ITL_COLUMNS = ("cell", "attempt", "profile", "itl_ms", "count")

_FORMULA_OPENERS = ("=", "+", "-", "@", "'")
_CONTROLS = dict.fromkeys([*range(32), *range(127, 160), 0x2028, 0x2029], " ")


def one_line(text: str) -> str:
    """Text with no line breaks or terminal escapes."""
    return text if text.isprintable() else text.translate(_CONTROLS).strip()


def spreadsheet_text(text: str) -> str:
    """One line that a spreadsheet will not run as a formula. Readers drop the apostrophe."""
    text = one_line(text)
    return "'" + text if text.lstrip().startswith(_FORMULA_OPENERS) else text


def append_rows(path: Path, columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """One row is one line, so a crash can tear only the last; it is cut off before appending."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    with path.open("a+b") as file:
        if not _drop_torn_row(file):
            writer.writerow(columns)
        writer.writerows(
            [spreadsheet_text(value) if type(value) is str else value for value in row]
            for row in rows
        )
        file.write(text.getvalue().encode("utf-8", "replace"))


def whole_rows_size(file: io.BufferedIOBase) -> int:
    """The size of the file up to its last line break."""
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
