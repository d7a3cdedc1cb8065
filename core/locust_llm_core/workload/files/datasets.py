"""The user's own prompts, from JSONL, JSON, CSV or text."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec

from locust_llm_core.errors import InputError, did_you_mean
from locust_llm_core.json_records import flatten, is_json, json_records
from locust_llm_core.tables import TABLE_LIMIT_BYTES, column_key, parse_table
from locust_llm_core.text_files import read_text
from locust_llm_core.units import parse_count
from locust_llm_core.workload.distributions import MOST_TOKENS
from locust_llm_core.workload.workload import DatasetRow, Message

PROMPT_COLUMNS = (
    *("messages", "conversations", "conversation", "body.messages", "prompt", "body.prompt"),
    *("instruction", "question", "text", "input", "query", "content"),
)
OUTPUT_COLUMNS = (
    *("output_tokens", "output_length", "max_tokens", "max_completion_tokens"),
    *("body.max_tokens", "body.max_completion_tokens"),
)
_ROLES = {
    **{role: role for role in ("system", "developer", "user", "assistant", "tool")},
    **dict.fromkeys(("gpt", "chatgpt", "bing", "bard", "model"), "assistant"),
    "human": "user",
}


def read_dataset(path: Path, column: str | None = None) -> list[DatasetRow]:
    text = read_text(path, TABLE_LIMIT_BYTES)
    names = [column] if column else PROMPT_COLUMNS
    if is_json(path, text):
        records = json_records(path, text)
    elif column or path.suffix.lower() in (".csv", ".tsv"):
        records = _table_records(path, text, names)
    else:
        records = ((line, prompt) for line, prompt in enumerate(text.split("\n"), 1))
    rows = [_row(record, names, f"{path}, line {line}") for line, record in records]
    if not (rows := [row for row in rows if row.messages]):
        raise InputError(f"{path} holds no prompts. Add some, or name another file.")
    return rows


def _table_records(path: Path, text: str, names: Sequence[str]) -> Iterator[tuple[int, Any]]:
    keys = set(map(column_key, names))
    usual = "a column such as prompt; name another with dataset: {path: ..., column: ...}"
    wanted = f"the column {names[0]!r}" if len(names) == 1 else usual
    table = parse_table(text, path, lambda row: not keys.isdisjoint(map(column_key, row)), wanted)
    header = [column_key(name) for name in table.header]
    if twice := [key for key in keys if header.count(key) > 1]:
        raise InputError(f"{path}: two columns are named {twice[0]}. Rename one.")
    lengths = {
        table.header[index]: table.numbers(index, whole=True)
        for index, key in enumerate(header)
        if key in map(column_key, OUTPUT_COLUMNS)
    }
    for index, (line, row) in enumerate(zip(table.lines, table.rows, strict=True)):
        cells = dict(zip(table.header, row, strict=True))
        yield line, cells | {name: values[index] for name, values in lengths.items()}


def _row(record: Any, names: Sequence[str], where: str) -> DatasetRow:
    output_tokens = None
    if isinstance(record, dict):
        values = {column_key(name): value for name, value in flatten(record).items()}
        if (name := _first(names, values)) is None:
            raise InputError(
                f"{where}: no field is named {names[0] if len(names) == 1 else 'prompt'}."
                f"{did_you_mean(names[0], record)} Name the one that holds the prompts, with "
                "dataset: {path: ..., column: ...}."
            )
        record = values[name]
        if name == "instruction" and len(names) > 1 and values.get("input"):
            record = f"{record}\n\n{values['input']}"
        if (name := _first(OUTPUT_COLUMNS, values)) and values[name] is not None:
            output_tokens = parse_count(values[name], f"{where}: output length", high=MOST_TOKENS)
    if isinstance(record, str):
        record = [{"role": "user", "content": record.strip()}] if record.strip() else []
    if not isinstance(record, list):
        raise InputError(f"{where}: a prompt must be text or a list of messages.")
    messages = [_message(message, where) for message in record]
    if messages and "role" not in map(str.lower, record[0]):
        # ShareGPT's long conversations are cut in pieces. Templates refuse one that opens mid-way.
        messages = list(itertools.dropwhile(lambda m: m["role"] == "assistant", messages))
    while messages and messages[-1]["role"] not in ("user", "tool"):
        messages.pop()  # the recorded answer: the server is to write its own
    try:
        msgspec.msgpack.encode(messages)
    except (UnicodeError, OverflowError, RecursionError):
        raise InputError(f"{where}: holds a broken character or value. Remove it.") from None
    return DatasetRow(messages, output_tokens)


def _first(names: Sequence[str], values: Mapping[str, Any]) -> str | None:
    return next((key for key in map(column_key, names) if key in values), None)


def _message(message: Any, where: str) -> Message:
    if isinstance(message, dict):
        message = {key.lower(): value for key, value in message.items()}
        if "from" in message:  # ShareGPT
            message = {"role": message["from"], "content": message.get("value")}
        role = _ROLES.get(str(message.get("role")).strip().lower())
        if role and (isinstance(message.get("content"), str | list) or "tool_calls" in message):
            return {**message, "role": role}
    raise InputError(
        f"{where}: each message needs role and content, or from and value, with a role of "
        "system, user or assistant."
    )
