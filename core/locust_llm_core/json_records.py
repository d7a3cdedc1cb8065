"""The JSON that datasets and logs come in: one record to a line, or one array of them."""

import json
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from locust_llm_core.errors import InputError

_BETWEEN = re.compile(r"[\s,]*")


def is_json(path: Path, text: str) -> bool:
    suffix = path.suffix.lower()
    return suffix in (".json", ".jsonl", ".ndjson") or bool(re.match(r'\s*(\[\s*)?\{\s*"', text))


def json_records(path: Path, text: str) -> Iterator[tuple[int, Any]]:
    """Each record with the line on which it starts."""
    decoder = json.JSONDecoder()
    text = text.rstrip()
    position, counted, line = len(text) - len(text.lstrip()), 0, 1
    end = len(text)
    # Lines that are each an array open and end as one array does.
    if text.startswith("[", position) and not re.search(r"\]\s*\n\s*\[", text):
        if not text.endswith("]"):
            raise InputError(f"{path}: its JSON array is never closed. The file may be cut short.")
        position, end = position + 1, end - 1
    while (gap := _BETWEEN.match(text, position)) and (start := gap.end()) < end:
        line += text.count("\n", counted, start)
        counted = start
        try:
            record, position = decoder.raw_decode(text, start)
        except (ValueError, RecursionError) as error:
            cause = getattr(error, "msg", "too deep or too long").removesuffix(" at")
            raise InputError(
                f"{path}, line {line}: not JSON ({cause}). Correct or remove the record."
            ) from None
        yield line, record


def flatten(record: Mapping[str, Any]) -> dict[str, Any]:
    """Adds nested values under dotted names, as in usage.prompt_tokens, three levels deep."""
    flat = dict(record)
    level = flat
    for _ in range(2):
        level = {
            f"{name}.{key}": value
            for name, inner in level.items()
            if isinstance(inner, dict)
            for key, value in inner.items()
        }
        flat |= level
    return flat
