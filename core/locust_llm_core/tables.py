"""Tables as Windows, editors and spreadsheets save them."""

import csv
import io
import itertools
import math
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from locust_llm_core.errors import InputError

TABLE_LIMIT_BYTES = 200_000_000
MISSING = frozenset({"", "-", "\u2013", "\u2014", "na", "n/a", "#n/a", "nan", "null", "none"})

_ONE_COLUMN = "\0"  # a separator that no text holds
_HEADER_WITHIN_ROWS = 50
_EVIDENCE_ROWS = 2000
_SPACING = re.compile(r"(?<=\d)[ _'\u2019\u00a0\u2009\u202f](?=\d{3}(?!\d))")
_WRITTEN_WITH = {
    mark: re.compile(
        rf"[-+]?(?=\{mark}?\d)(\d*|[1-9]\d{{0,2}}(\{group}\d\d)*(\{group}\d{{3}})+)"
        rf"(\{mark}\d*)?([eE][-+]?\d+)?",
        re.ASCII,
    )
    for mark, group in (".,", ",.")
}


def column_key(name: str) -> str:
    """`Input Tokens`, `input-tokens` and `inputTokens` all give `inputtokens`."""
    return re.sub(r"[\W_]+", "", name.casefold())


@dataclass(frozen=True)
class Table:
    path: Path
    separator: str
    header: list[str]
    rows: list[list[str]]  # each as wide as the header
    lines: list[int]  # where each row starts in the file, from 1

    def texts(self, column: int) -> list[str]:
        return [row[column].strip() for row in self.rows]

    def where(self, row: int, column: int) -> str:
        return f"{self.path}, line {self.lines[row]}, column {self.header[column]!r:.60}"

    def only(self, keep: Iterable[bool]) -> "Table":
        """The same table with just the rows whose flag is true."""
        kept = [index for index, flag in enumerate(keep) if flag]
        rows, lines = [self.rows[i] for i in kept], [self.lines[i] for i in kept]
        return Table(self.path, self.separator, self.header, rows, lines)

    def numbers(self, column: int, *, whole: bool = False) -> list[float | None]:
        """None where a value is missing. In a `whole` column of counts, 1,234 can only be 1234."""
        cells = self.texts(column)
        plain = {cell: _plain(cell) for cell in cells if cell.lower() not in MISSING}
        marks = _decimal_marks(plain.values())
        if not marks and any("," in text or "." in text for text in plain.values()):
            marks = self._marks_by_context(plain.values(), whole)
        values: dict[str, float] = {}
        for cell, text in plain.items():
            readings = {_read(text, mark) for mark in marks or ".,"}
            if len(readings) > 1 or (value := readings.pop()) is None:
                known = any(_read(text, mark) is not None for mark in ".,")
                raise InputError(
                    f"{self.where(cells.index(cell), column)}: {cell!r:.60} "
                    + (
                        "is ambiguous: the file does not show whether its decimal mark is a point "
                        "or a comma. Save it with decimal points and no thousands separators."
                        if known
                        else "is not a number. Correct it, or remove the row."
                    )
                )
            values[cell] = value
        return [values.get(cell) for cell in cells]

    def _marks_by_context(self, texts: Iterable[str], whole: bool) -> set[str]:
        """For a column whose every mark could group thousands, as in 1,234."""
        if whole:
            fitting = {m for m in ".," if all((_read(t, m) or 0.0).is_integer() for t in texts)}
            if len(fitting) == 1:
                return fitting
        marks = _decimal_marks(_plain(c.strip()) for r in self.rows[:_EVIDENCE_ROWS] for c in r)
        if len(marks) == 1:
            return marks
        has_commas = any("," in text for text in texts)
        return {"."} if (whole if has_commas else self.separator == ",") else set()


def _plain(cell: str) -> str:
    return _SPACING.sub("", cell.removeprefix("'").replace("\u2212", "-"))


def _read(text: str, mark: str) -> float | None:
    if len(text) > 60 or not _WRITTEN_WITH[mark].fullmatch(text):
        return None
    value = float(text.replace("," if mark == "." else ".", "").replace(",", "."))
    return value if math.isfinite(value) else None


def _decimal_marks(texts: Iterable[str]) -> set[str]:
    """The marks that some number proves, by reading in one way only."""
    proven = set()
    for text in texts:
        if not text.isdigit():
            fitting = [mark for mark in ".," if _read(text, mark) is not None]
            if len(fitting) == 1:
                proven.add(fitting[0])
    return proven


def parse_table(
    text: str, path: Path, is_header: Callable[[list[str]], bool], wanted: str = "the columns"
) -> Table:
    """The table under the first row that `is_header` accepts. `wanted` goes in the message."""
    csv.field_size_limit(TABLE_LIMIT_BYTES)
    separator, header_line, header = _find_header(text, path, is_header, wanted)
    rows, lines, width = [], [], len(header)
    for line, cells in _rows(text, separator, path):
        if line <= header_line or [cell.strip() for cell in cells[:width]] == header:
            continue
        if any(cell.strip() for cell in cells[width:]):
            raise InputError(
                f"{path}, line {line}: the row has {len(cells)} values and the header has "
                f"{width}. Put quotes around values that hold {separator!r}."
            )
        rows.append(cells[:width] + [""] * (width - len(cells)))
        lines.append(line)
    if not rows:
        raise InputError(f"{path} has a header and no rows under it.")
    return Table(path, separator, header, rows, lines)


def _find_header(
    text: str, path: Path, is_header: Callable[[list[str]], bool], wanted: str
) -> tuple[str, int, list[str]]:
    found, opening = [], text[:1_000_000]
    for separator in (_ONE_COLUMN, ",", ";", "\t", "|"):
        for line, cells in itertools.islice(_rows(opening, separator), _HEADER_WITHIN_ROWS):
            names = [cell.strip() for cell in cells]
            if is_header(names):
                found.append((separator, line, names))
                break
    if not found:
        first = text.lstrip().partition("\n")[0]
        raise InputError(
            f"{path}: none of its first {_HEADER_WITHIN_ROWS} rows names {wanted}. "
            + (f"It opens with {first!r:.120}." if first else "The file is empty.")
        )
    return max(found, key=lambda candidate: len(candidate[2]))


def _rows(text: str, separator: str, path: Path | None = None) -> Iterator[tuple[int, list[str]]]:
    """Rows that hold something. Given a `path` to blame, a quote left open is an error."""
    # An open quote would swallow the rest of the file, this last line included.
    end = "\0\0"
    source = itertools.chain(io.StringIO(text), [end])
    reader = csv.reader(source, delimiter=separator, skipinitialspace=True)
    line = 1
    for cells in reader:
        if cells and cells[-1].endswith(end):
            if cells != [end] and path:
                raise InputError(f'{path}, line {line}: a quote (") is never closed. Close it.')
        elif any(cell.strip() for cell in cells):
            yield line, cells
        line = reader.line_num + 1
