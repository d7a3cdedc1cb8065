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
FENCE = re.compile(r"^ *```\w* *$", re.MULTILINE)  # Markdown's, around text that was pasted

_SEPARATORS = ("\0", ",", ";", "\t", "|")  # no text holds the first, which gives one column
_LAST_LINE = "\0\0"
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
    """Return `inputtokens` for `Input Tokens`, `input-tokens` and `inputTokens` alike."""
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
        """Return the same table with just the rows whose flag is true."""
        kept = [index for index, flag in enumerate(keep) if flag]
        rows, lines = [self.rows[i] for i in kept], [self.lines[i] for i in kept]
        return Table(self.path, self.separator, self.header, rows, lines)

    def numbers(self, column: int, *, whole: bool = False) -> list[float | None]:
        """Return a column's numbers, and None where one is missing.

        In a `whole` column of counts, 1,234 can only be 1234.
        """
        cells = self.texts(column)
        plain = {cell: _plain(cell) for cell in cells if cell.lower() not in MISSING}
        marks = _decimal_marks(plain.values())
        if not marks and any("," in text or "." in text for text in plain.values()):
            marks = self._marks_by_context(plain.values(), whole)
        values: dict[str, float] = {}
        for cell, text in plain.items():
            readings = {_read(text, mark) for mark in marks or ".,"}
            if len(readings) > 1 or (value := readings.pop()) is None:
                place = self.where(cells.index(cell), column)
                raise InputError(f"{place}: {cell!r:.60} {_why_unreadable(text)}")
            values[cell] = value
        return [values.get(cell) for cell in cells]

    def _marks_by_context(self, texts: Iterable[str], whole: bool) -> set[str]:
        """Return the decimal mark of a column whose marks could all group thousands."""
        if whole:
            fitting = {m for m in ".," if all((_read(t, m) or 0.0).is_integer() for t in texts)}
            if len(fitting) == 1:
                return fitting
        marks = _decimal_marks(_plain(c.strip()) for r in self.rows[:_EVIDENCE_ROWS] for c in r)
        if len(marks) == 1:
            return marks
        if any("," in text for text in texts):
            return {"."} if whole else set()
        return {"."} if self.separator == "," else set()


def is_number(cell: str) -> bool:
    """Tell whether a cell reads as a number, with either decimal mark."""
    return any(_read(_plain(cell), mark) is not None for mark in ".,")


def _why_unreadable(text: str) -> str:
    if not is_number(text):
        return "is not a number. Correct it, or remove the row."
    return (
        "is ambiguous: the file does not show whether its decimal mark is a point or a comma. "
        "Save it with decimal points and no thousands separators."
    )


def _plain(cell: str) -> str:
    return _SPACING.sub("", cell.removeprefix("'").replace("\u2212", "-"))


def _read(text: str, mark: str) -> float | None:
    if len(text) > 60 or not _WRITTEN_WITH[mark].fullmatch(text):
        return None
    value = float(text.replace("," if mark == "." else ".", "").replace(",", "."))
    return value if math.isfinite(value) else None


def _decimal_marks(texts: Iterable[str]) -> set[str]:
    """Return the marks that some number proves, by reading in one way only."""
    proven = set()
    for text in texts:
        if not text.isdigit():
            fitting = [mark for mark in ".," if _read(text, mark) is not None]
            if len(fitting) == 1:
                proven.add(fitting[0])
    return proven


def parse_table(
    text: str,
    path: Path,
    is_header: Callable[[list[str]], bool],
    wanted: str = "the columns",
    skip: Callable[[InputError], None] | None = None,
) -> Table:
    """Return the table under the first row that `is_header` accepts. Errors name `wanted`.

    A row with too many values raises InputError, or is passed to `skip`.
    """
    csv.field_size_limit(TABLE_LIMIT_BYTES)
    separator, header_line, header = _find_header(text, path, is_header, wanted)
    rows, lines, width = [], [], len(header)
    is_fenced = has_ended = False
    for line, cells in _rows(text, separator):
        if cells[-1].endswith(_LAST_LINE):
            raise InputError(f'{path}, line {line}: a quote (") is never closed. Close it.')
        if (is_fenced or line < header_line) and len(cells) == 1 and FENCE.fullmatch(cells[0]):
            is_fenced, has_ended = True, line > header_line and not has_ended
            continue
        if line <= header_line or [cell.strip() for cell in cells[:width]] == header:
            continue
        if has_ended or any(cell.strip() for cell in cells[width:]):
            fault = (
                "this is after the ``` that ends the table. Remove it."
                if has_ended
                else f"the row has {len(cells)} values and the header has {width}. Put quotes "
                f"around values that hold {separator!r}."
            )
            refusal = InputError(f"{path}, line {line}: {fault}")
            if not skip:
                raise refusal
            skip(refusal)
            continue
        rows.append(cells[:width] + [""] * (width - len(cells)))
        lines.append(line)
    if not rows:
        raise InputError(f"{path} has a header and no rows under it.")
    return Table(path, separator, header, rows, lines)


def _find_header(
    text: str, path: Path, is_header: Callable[[list[str]], bool], wanted: str
) -> tuple[str, int, list[str]]:
    """Return the separator that gives the widest header, with that header's line and names.

    csv.Sniffer cannot stand in: titles, decimal commas and commas in prompts all mislead it.
    """
    opening = text[:1_000_000]
    found = [header for each in _SEPARATORS if (header := _header(opening, each, is_header))]
    if not found:
        first = text.lstrip().partition("\n")[0]
        opens = f"It opens with {first!r:.120}." if first else "The file is empty."
        raise InputError(
            f"{path}: none of its first {_HEADER_WITHIN_ROWS} rows names {wanted}. {opens}"
        )
    return max(found, key=lambda header: len(header[2]))


def _header(
    text: str, separator: str, is_header: Callable[[list[str]], bool]
) -> tuple[str, int, list[str]] | None:
    for line, cells in itertools.islice(_rows(text, separator), _HEADER_WITHIN_ROWS):
        if is_header(names := [cell.strip() for cell in cells]):
            return separator, line, names
    return None


def _rows(text: str, separator: str) -> Iterator[tuple[int, list[str]]]:
    """Yield the rows that hold something. One with an open quote swallows `_LAST_LINE`."""
    lines = itertools.chain(io.StringIO(text), [_LAST_LINE])
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    line = 1
    for cells in reader:
        if cells != [_LAST_LINE] and any(cell.strip() for cell in cells):
            yield line, cells
        line = reader.line_num + 1
