"""JSON records as tools write them: one to a line, one after another, or in an array.

The standard decoder reads each record. Streaming parsers refuse the NaN and Infinity that Python
programs write, tell no line, and cannot go on after a bad record.
"""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from locust_llm_core.errors import InputError
from locust_llm_core.text_files import PIECE_CHARACTERS

_LONGEST_RECORD = 200_000_000
_RECORD_START = re.compile(r"[^\s,]")
_UNINDENTED_LINE = re.compile(r"\n(?=[^\s\]}])")
_ARRAY_AFTER_ARRAY = re.compile(r"\]\s*\n\s*\[")
_decode = json.JSONDecoder().raw_decode


def is_json(path: Path, text: str) -> bool:
    """Tell from a file's name, or the opening of its text, whether it is JSON."""
    suffix = path.suffix.lower()
    return suffix in (".json", ".jsonl", ".ndjson") or bool(re.match(r'\s*(\[\s*)?\{\s*"', text))


def json_records(
    path: Path, text: str | Iterable[str], skip: Callable[[InputError], None] | None = None
) -> Iterator[tuple[int, Any]]:
    """Yield each record with the line on which it starts. The text may come in pieces.

    An array's items are the records, unless each line is an array. A line that is not JSON raises
    InputError, or is passed to `skip`. Damage inside an array always raises.
    """
    reader = _Reader(_pieces(text) if isinstance(text, str) else iter(text))
    unwrap = reader.seek(_RECORD_START) == "[" and not _ARRAY_AFTER_ARRAY.search(reader.text)
    in_array = False
    while opening := reader.seek(_RECORD_START):
        if unwrap and opening == ("]" if in_array else "["):
            in_array = not in_array
            reader.move_to(reader.position + 1)
            continue
        line = reader.line
        try:
            record = reader.value()
        except (ValueError, RecursionError) as error:
            if in_array and reader.exhausted and not reader.text.rstrip().endswith("]"):
                break
            cause = getattr(error, "msg", "too deep or too long").removesuffix(" at")
            refusal = InputError(
                f"{path}, line {line}: not JSON ({cause}). Correct or remove the record."
            )
            if in_array or not skip:
                raise refusal from None
            skip(refusal)
            reader.seek(_UNINDENTED_LINE)
        else:
            yield line, record
    if in_array:
        raise InputError(f"{path}: its JSON array is never closed. The file may be cut short.")


def _pieces(text: str) -> Iterator[str]:
    return (text[at : at + PIECE_CHARACTERS] for at in range(0, len(text), PIECE_CHARACTERS))


class _Reader:
    """A place in a text, of which little more than the next record is held."""

    def __init__(self, pieces: Iterator[str]) -> None:
        self._pieces = pieces
        self.text, self.position, self.line = "", 0, 1
        self.exhausted = False

    def move_to(self, position: int) -> None:
        self.line += self.text.count("\n", self.position, position)
        self.position = position

    def seek(self, pattern: re.Pattern[str]) -> str:
        """Move to the next match and return its first character, or nothing at the end."""
        while not (match := pattern.search(self.text, self.position)):
            self.move_to(max(self.position, len(self.text) - 1))
            if not self._read_more():
                self.move_to(len(self.text))
                return ""
        self.move_to(match.start())
        return self.text[self.position]

    def value(self) -> Any:
        """Decode the value that starts here, and move past it."""
        while True:
            try:
                value, end = _decode(self.text, self.position)
            except json.JSONDecodeError as error:
                # No token spans lines, so more text cannot mend a fault on a whole line.
                final = self.text.find("\n", error.pos) >= 0 or len(self.text) > _LONGEST_RECORD
                if final or not self._read_more():
                    raise
            else:
                self.move_to(end)
                return value

    def _read_more(self) -> bool:
        """Double what is still unread, and by a piece at least. Return false at the end."""
        unread, added = [self.text[self.position :]], 0
        for piece in self._pieces:
            unread.append(piece)
            added += len(piece)
            if added > len(unread[0]):
                break
        else:
            self.exhausted = True
        self.text, self.position = "".join(unread), 0
        return added > 0


def flatten(record: Mapping[str, Any], levels: int = 3) -> dict[str, Any]:
    """Add nested values under dotted names, as in usage.prompt_tokens, so many levels deep."""
    flat = dict(record)
    level = flat
    for _ in range(levels - 1):
        level = {
            f"{name}.{key}": value
            for name, inner in level.items()
            if isinstance(inner, dict)
            for key, value in inner.items()
        }
        flat |= level
    return flat
