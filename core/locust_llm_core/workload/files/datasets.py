"""The user's own prompts: the rows that a run takes of a file, and a note on all that it leaves."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec

from locust_llm_core.errors import InputError
from locust_llm_core.tables import MISSING, Table, is_number
from locust_llm_core.text import counted
from locust_llm_core.workload.files.data_file import START_BYTES, WHOLE_BYTES, DataFile
from locust_llm_core.workload.files.dataset_rows import (
    OUTPUT_KEYS,
    PROMPT_KEYS,
    SETTING_KEYS,
    USUAL_KEYS,
    RowReader,
    key_of,
)
from locust_llm_core.workload.workload import DatasetRow

START_ROWS = 100_000  # with START_BYTES of prompts, what is taken of a large file

# Lists that hold a file's rows. SQuAD nests three: data, paragraphs and qas.
_ROW_LISTS = ("data", "rows", "examples", "requests", "prompts", "questions", "paragraphs", "qas")
_MOST_NAMES = 12


def read_dataset(
    path: Path, reader: RowReader | None = None, most_rows: int | None = None
) -> tuple[list[DatasetRow], list[str]]:
    """Return the rows, and notes on what was added to their prompts, skipped or left unread."""
    reader = reader or RowReader()
    file = DataFile(path, WHOLE_BYTES if most_rows else START_BYTES)
    room = WHOLE_BYTES
    if file.large and not most_rows:
        room, most_rows = START_BYTES, START_ROWS
    rows: list[DatasetRow] = []
    added, unsent, promptless = Counter[str](), Counter[str](), 0
    for number, record in _rows_in(dataset_records(file, reader.columns)):
        file.refuse_if_hopeless(len(rows))
        if len(rows) == most_rows or room <= 0:
            file.cut = True
            break
        try:
            read = reader.read(record)
            room -= len(msgspec.msgpack.encode(read.row))
        except InputError as error:
            file.skip(InputError(f"{file.place(number)}: {error}"))
        except (UnicodeError, OverflowError, RecursionError):
            broken = "holds a broken character or value. Remove it."
            file.skip(InputError(f"{file.place(number)}: {broken}"))
        else:
            if read.row.messages:
                rows.append(read.row)
            else:
                promptless += 1
            added.update(read.added)
            unsent.update(read.unsent)
    file.settle(len(rows))
    if not rows:
        raise InputError(f"{path} holds no prompts. Add some, or name another file.")
    if promptless:
        file.note(f"skipped {counted(promptless, 'row')} with no message from a user.")
    if file.cut:
        file.note(
            f"took only its first {counted(len(rows), 'row')}. dataset: {{path: ..., rows: N}} "
            f"sets how many, up to {WHOLE_BYTES / 1e6:g} MB of prompts."
        )
    if added:
        file.note(f"sent with the prompts: {_listed(added, len(rows))}.")
    settings = Counter({name: n for name, n in unsent.items() if key_of(name) in SETTING_KEYS})
    if settings:
        file.note(
            f"not sent: {_listed(settings, len(rows))}. To send the same with every row, use the "
            "profile's sampling or extra_body."
        )
    if others := unsent - settings:
        file.note(
            f"not sent: {_listed(others, len(rows))}. To make a prompt of several fields, write "
            "dataset: {path: ..., column: [passage, question]}."
        )
    if pictures := [name for name in unsent if key_of(name).startswith("image")]:
        file.note(f"to send its images, add images: {{column: {pictures[0]:.40}}} to the profile.")
    return rows, file.notes


def _listed(names: Counter[str], rows: int) -> str:
    shown = [
        f"{name!r:.40}" if count == rows else f"{name!r:.40} (in {counted(count, 'row')})"
        for name, count in names.most_common(_MOST_NAMES)
    ]
    more = f" and {len(names) - len(shown):,} more" if len(names) > len(shown) else ""
    return ", ".join(shown) + more


def dataset_records(file: DataFile, columns: Sequence[str]) -> Iterator[tuple[int, Any]]:
    """Yield each record with its line: a value of JSON, a table's row or a line of text."""
    if file.has_records:
        return file.records()
    if not columns and file.suffix not in (".csv", ".tsv"):
        return file.lines()
    if columns:
        keys, rare = {key_of(columns[0])}, {key_of(columns[0].partition(".")[0])}
        wanted = f"the column {columns[0]!r}"
    else:
        keys, rare = set(USUAL_KEYS), {*PROMPT_KEYS, "data"}
        wanted = "a column such as prompt; name another with dataset: {path: ..., column: ...}"
    table = file.table(
        lambda names: not keys.isdisjoint(map(key_of, names)),
        lambda names: not rare.isdisjoint(map(key_of, names)),
        wanted,
    )
    header = [key_of(name) for name in table.header]
    if twice := [key for key in header if key in keys and header.count(key) > 1]:
        raise InputError(f"{file.path}: two columns are named {twice[0]}. Rename one.")
    return _table_records(table)


def _table_records(table: Table) -> Iterator[tuple[int, Any]]:
    lengths = {
        name: _lengths(table, column)
        for column, name in enumerate(table.header)
        if key_of(name) in OUTPUT_KEYS
    }
    for index, (line, row) in enumerate(zip(table.lines, table.rows, strict=True)):
        cells = dict(zip(table.header, row, strict=True))
        yield line, cells | {name: values[index] for name, values in lengths.items()}


def _lengths(table: Table, column: int) -> list[float | str | None]:
    """Return a column of counts. A cell that is no number stays text, and spoils only its row."""
    cells = table.texts(column)
    readable = [cell.lower() in MISSING or is_number(cell) for cell in cells]
    numbers = iter(table.only(readable).numbers(column, whole=True))
    return [next(numbers) if good else cell for cell, good in zip(cells, readable, strict=True)]


def _rows_in(records: Iterator[tuple[int, Any]]) -> Iterator[tuple[int, Any]]:
    for number, record in records:
        for row in _expanded(record):
            yield number, row


def _expanded(record: Any, depth: int = 0) -> Iterator[Any]:
    """Yield a record, or the rows that it lists, each with the fields that they share."""
    name = _row_list(record) if isinstance(record, dict) and depth < len(_ROW_LISTS) else None
    if name is None:
        yield record
        return
    shared = {key: value for key, value in record.items() if key not in (name, "version")}
    for item in record[name]:
        if isinstance(item, dict):
            row = item["row"] if isinstance(item.get("row"), dict) else item  # Hugging Face's API
            yield from _expanded(shared | row, depth + 1)
        else:
            yield shared | {"prompt": item}


def _row_list(record: Mapping[str, Any]) -> str | None:
    name = next((name for name in _ROW_LISTS if isinstance(record.get(name), list)), None)
    if name is None or any(key_of(key) in PROMPT_KEYS for key in record):
        return None
    is_ultrachat = name == "data" and "id" in record  # one conversation, not rows
    return None if is_ultrachat else name
