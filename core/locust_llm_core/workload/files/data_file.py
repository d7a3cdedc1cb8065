"""A dataset or a log on disk: JSON, Parquet, a table or lines of text, of any size."""

import contextlib
import itertools
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from locust_llm_core.errors import InputError
from locust_llm_core.json_records import is_json, json_records
from locust_llm_core.tables import FENCE, TABLE_LIMIT_BYTES, Table, parse_table
from locust_llm_core.text import counted, one_line
from locust_llm_core.text_files import (
    PIECE_CHARACTERS,
    decode_file,
    is_larger,
    open_bytes,
    utf8_pieces,
)

WHOLE_BYTES = TABLE_LIMIT_BYTES  # a larger file is read only from its start
START_BYTES = 50_000_000

IsHeader = Callable[[list[str]], bool]

_FEW_ROWS, _FEW_SHARE = 5, 0.05
_HOPELESS_ROWS = 1000
_PARQUET_BATCH_ROWS = 256


class DataFile:
    """Gives a file's rows, and keeps count of the bad ones and of all that must be said."""

    def __init__(self, path: Path, start_bytes: int | None = None) -> None:
        """`start_bytes` is how much to take of a large table or text."""
        self.path = path
        self.suffix = Path(path.name.lower().removesuffix(".gz")).suffix
        self.notes: list[str] = []
        self.cut = False  # rows were left unread
        self._start_bytes = start_bytes or START_BYTES
        self._bad_rows, self._first_bad = 0, ""
        self._parquet = _is_parquet(path)
        self._text = ""  # all of it, or the opening of a large file
        if self._parquet:
            self.large = _parquet_bytes(path) > WHOLE_BYTES
        elif is_larger(path, WHOLE_BYTES):
            self.large, self._text = True, next(utf8_pieces(path))
        else:
            self.large, (self._text, encoding) = False, decode_file(path, WHOLE_BYTES)
            self._text = _without_fences(self._text)
            if encoding and not self._text.isascii():
                self.note(f"it is not UTF-8, and was read as {encoding}.")

    @property
    def has_records(self) -> bool:
        return self._parquet or is_json(Path(f"file{self.suffix}"), self._text)

    def place(self, number: int) -> str:
        return f"{self.path}, {'row' if self._parquet else 'line'} {number}"

    def records(self) -> Iterator[tuple[int, Any]]:
        """Yield each record of JSON or Parquet, with its line or row."""
        if self._parquet:
            return enumerate(_parquet_rows(self.path), 1)
        text = utf8_pieces(self.path) if self.large else self._text
        return json_records(self.path, text, self.skip)

    def table(self, usual: IsHeader, rare: IsHeader, wanted: str) -> Table:
        """Return the table. A `rare` header could be a title, so it yields to a `usual` one."""
        text = self._whole_lines()
        if self.cut:
            text = _without_open_quote(text)
        with contextlib.suppress(InputError):
            return parse_table(text, self.path, usual, wanted, self.skip)
        self._bad_rows, self._first_bad = 0, ""
        return parse_table(text, self.path, lambda n: usual(n) or rare(n), wanted, self.skip)

    def lines(self) -> Iterator[tuple[int, str]]:
        """Yield each line that holds something, with its number."""
        numbered = enumerate(self._whole_lines().split("\n"), 1)
        return ((number, line) for number, line in numbered if line.strip())

    def _whole_lines(self) -> str:
        if not self.large:
            return self._text
        self.cut = True
        pieces = max(1, self._start_bytes // PIECE_CHARACTERS)
        start = "".join(itertools.islice(utf8_pieces(self.path), pieces))
        return start[: start.rfind("\n") + 1]

    def note(self, sentence: str) -> None:
        self.notes.append(one_line(f"{self.path.name}: {sentence}"))

    def skip(self, error: InputError) -> None:
        self._bad_rows += 1
        self._first_bad = self._first_bad or str(error)

    def refuse_if_hopeless(self, good_rows: int) -> None:
        """Stop early on a file that is plainly of another shape."""
        if self._bad_rows > max(_HOPELESS_ROWS, good_rows):
            self.settle(good_rows)

    def settle(self, good_rows: int) -> None:
        """Note the bad rows if they are few. Many mean that the file is misread, so raise."""
        bad, rows = self._bad_rows, self._bad_rows + good_rows
        if not bad:
            return
        if bad >= good_rows or bad > max(_FEW_ROWS, _FEW_SHARE * rows):
            many = f" {bad:,} of {rows:,} rows are bad, too many to skip." if bad > 1 else ""
            raise InputError(self._first_bad + many)
        self.note(f"skipped {counted(bad, 'bad row')} of {rows:,}. The first: {self._first_bad}")


def _without_fences(text: str) -> str:
    """Return a text that is one Markdown code block with those two lines left empty."""
    opening = FENCE.match(text)
    if opening and (inside := text[opening.end() :].rstrip()).endswith("\n```"):
        return inside.removesuffix("```")
    return text


def _without_open_quote(text: str) -> str:
    """Return the text less its last row, if that was cut inside a quoted cell."""
    end, quotes = len(text), text.count('"')
    while quotes % 2:
        start = text.rfind("\n", 0, end - 1) + 1
        end, quotes = start, quotes - text.count('"', start, end)
    return text[:end]


def _is_parquet(path: Path) -> bool:
    if not os.path.isfile(path):  # a pipe can be read only once
        return False
    with open_bytes(path) as file:
        return file.read(4) == b"PAR1"


def _open_parquet(path: Path) -> Any:
    try:
        from pyarrow import parquet
    except ImportError:
        raise InputError(
            f"{path} is Parquet, which takes an extra: pip install 'locust-llm[parquet]'."
        ) from None
    # The buffer keeps a row group of gigabytes from being read at once.
    return parquet.ParquetFile(path, buffer_size=2**20, pre_buffer=False)


@contextlib.contextmanager
def _parquet_file(path: Path) -> Iterator[Any]:
    try:
        with _open_parquet(path) as file:
            yield file
    except InputError:
        raise
    except (OSError, ValueError, NotImplementedError) as error:
        raise InputError(
            f"{path} cannot be read as Parquet, and may be cut short: {one_line(str(error)):.200}"
        ) from None


def _parquet_bytes(path: Path) -> int:
    with _parquet_file(path) as file:
        return sum(file.metadata.row_group(n).total_byte_size for n in range(file.num_row_groups))


def _parquet_rows(path: Path) -> Iterator[Any]:
    with _parquet_file(path) as file:
        for batch in file.iter_batches(_PARQUET_BATCH_ROWS, use_threads=False):
            yield from map(_as_json, batch.to_pylist(maps_as_pydicts="lossy"))


def _as_json(value: Any) -> Any:
    """Return a value as JSON would hold it. Parquet pads each struct with its column's keys."""
    if isinstance(value, dict):
        return {str(key): _as_json(item) for key, item in value.items() if item is not None}
    if isinstance(value, list):
        return list(map(_as_json, value))
    if isinstance(value, bytes):
        return value.decode("utf-8", "surrogateescape")
    return value if value is None or isinstance(value, str | int | float) else str(value)
