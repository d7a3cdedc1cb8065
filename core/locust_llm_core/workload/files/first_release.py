"""A dataset as the first release read it, so that a run begun then resumes with its prompts.

That release sent one field of each record, and no passage, system prompt or tool beside it. What
is read here is used only if its digest is the one in run.json, so nothing is checked twice.
Do not improve it.
"""

import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec

from locust_llm_core.errors import InputError
from locust_llm_core.json_records import flatten
from locust_llm_core.tables import column_key
from locust_llm_core.units import parse_count
from locust_llm_core.workload.files.data_file import DataFile
from locust_llm_core.workload.files.datasets import dataset_records
from locust_llm_core.workload.workload import DatasetRow, Message

_PROMPT_KEYS = (
    *("messages", "conversations", "conversation", "bodymessages", "prompt", "bodyprompt"),
    *("instruction", "question", "text", "input", "query", "content"),
)
_OUTPUT_KEYS = (
    *("outputtokens", "outputlength", "maxtokens", "maxcompletiontokens"),
    *("bodymaxtokens", "bodymaxcompletiontokens"),
)
_ROLES = {
    "human": "user",
    **dict.fromkeys(("gpt", "chatgpt", "bing", "bard", "model"), "assistant"),
}


def read_first_dataset(path: Path, columns: Sequence[str]) -> list[DatasetRow]:
    file = DataFile(path)
    unreadable = InputError(f"{path} is not a dataset that the first release read.")
    if file.large:
        raise unreadable
    keys = list(map(column_key, columns)) or _PROMPT_KEYS
    try:
        rows = [_row(record, keys) for _, record in dataset_records(file, columns)]
        msgspec.msgpack.encode(rows)  # as the digest will
    except (LookupError, TypeError, AttributeError, UnicodeError, OverflowError, RecursionError):
        raise unreadable from None
    if not (rows := [row for row in rows if row.messages]):
        raise unreadable
    return rows


def _row(record: Any, keys: Sequence[str]) -> DatasetRow:
    output_tokens = None
    if isinstance(record, dict):
        values = {column_key(name): value for name, value in flatten(record).items()}
        key = [key for key in keys if key in values][0]  # noqa: RUF015
        record = values[key]
        if key == "instruction" and len(keys) > 1 and values.get("input"):
            record = f"{record}\n\n{values['input']}"
        if length := next((values[key] for key in _OUTPUT_KEYS if key in values), None):
            output_tokens = parse_count(length, "output length")
    if isinstance(record, str):
        record = [{"role": "user", "content": record.strip()}] if record.strip() else []
    messages = list(map(_message, record))
    if messages and "role" not in map(str.lower, record[0]):
        messages = list(itertools.dropwhile(lambda m: m["role"] == "assistant", messages))
    while messages and messages[-1]["role"] not in ("user", "tool"):
        messages.pop()
    return DatasetRow(messages, output_tokens)


def _message(message: Message) -> Message:
    message = {key.lower(): value for key, value in message.items()}
    if "from" in message:
        message = {"role": message["from"], "content": message.get("value")}
    role = str(message["role"]).strip().lower()
    return message | {"role": _ROLES.get(role, role)}
