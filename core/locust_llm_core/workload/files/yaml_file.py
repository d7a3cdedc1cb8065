"""Reads a profile's YAML into plain values that remember their lines. No tag builds an object.

Scalars stay text, for each field to read in its own way: YAML's own rules would turn `0400` into
256 and `no` into false. Only the fields that are sent as JSON have their types inferred.
"""

import re
from pathlib import Path
from typing import Any

import yaml

from locust_llm_core.errors import InputError
from locust_llm_core.text_files import read_text
from locust_llm_core.workload.fields import Field, FieldPath

LIMIT_BYTES = 1_000_000
MOST_LEVELS = 32
MOST_VALUES = 20_000  # with aliases expanded
MOST_CHARACTERS = 10_000_000

_JSON_FIELDS = frozenset(("extra_body", "response_format", "tools"))
_NULLS = ("", "~", "null", "Null", "NULL")
_JSON_NUMBER = re.compile(r"[-+]?(?=\.?\d)(0|[1-9][\d_]{0,40})?(\.\d*)?([eE][-+]?\d+)?", re.ASCII)
_Pair = tuple[yaml.Node, yaml.Node]


def read_yaml(path: Path, *, is_json: bool = False) -> Field:
    """Read a profile, or with `is_json` a file whose whole content is to be sent as JSON."""
    text = read_text(path, LIMIT_BYTES)
    if is_json and text.lstrip().startswith(("{", "[")):
        text = text.replace("\t", " ")  # which JSON allows, and YAML does not
    reader = _Reader(path, is_json)
    try:
        reader.check_events(text)
        roots = [root for root in yaml.compose_all(text, yaml.BaseLoader) if root.value]
    except yaml.MarkedYAMLError as error:
        raise _syntax_error(path, text, error) from None
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, error.position) + 1
        raise InputError(f"{path}, line {line}: remove the control character.") from None
    except InputError:
        raise
    except (ValueError, OverflowError):
        raise InputError(f"{path}: a \\U escape names no character. Correct it.") from None
    if not roots and is_json:
        raise InputError(f"{path} is empty. Name another file.")
    if not roots:
        raise InputError(f"{path} is empty. `locust-llm profile new NAME` writes a starter.")
    if len(roots) > 1:
        raise reader.error(roots[1], "a second profile starts here. Give each its own file.")
    return Field(reader.value(roots[0], ()), reader.locate)


def _syntax_error(path: Path, text: str, error: yaml.MarkedYAMLError) -> InputError:
    """Return the error without PyYAML's quotation of the line, which may hold a secret."""
    lines = text.split("\n")
    marks = [mark.line for mark in (error.context_mark, error.problem_mark) if mark]
    near = "".join(line for mark in marks for line in lines[mark : mark + 1])
    if "\t" in near:
        fix = "Use spaces, not tabs."
    elif odd := [number for number, line in enumerate(lines, 1) if ":\xa0" in line]:
        fix = f"Line {odd[0]} has a no-break space after its colon. Type a plain space."
    elif near.startswith("```"):
        fix = "Remove the ``` lines."
    elif any(line.lstrip().startswith("//") for line in lines) and path.suffix == ".json":
        fix = "Remove the // comments."
    elif "escape" in str(error.problem):
        fix = "Put text with backslashes in single quotes."
    else:
        fix = "Check indentation and brackets, and put text that holds ': ' in quotes."
    began = f" ({error.context} from line {marks[0] + 1})" if marks[0] != marks[-1] else ""
    form = "JSON" if path.suffix == ".json" else "YAML"
    return InputError(f"{path}, line {marks[-1] + 1}: not {form}: {error.problem}{began}. {fix}")


class _Reader:
    def __init__(self, path: Path, is_json: bool) -> None:
        self._path, self._is_json = path, is_json
        self._lines: dict[FieldPath, int] = {}
        self._values = self._characters = 0

    def locate(self, field: FieldPath) -> str:
        while field and field not in self._lines:
            field = field[:-1]
        return f"{self._path}, line {self._lines[field]}" if field else str(self._path)

    def error(self, place: yaml.Node | yaml.Event, problem: str) -> InputError:
        line = place.start_mark.line + 1 if place.start_mark else 1
        return InputError(f"{self._path}, line {line}: {problem}")

    def check_events(self, text: str) -> None:
        """Apply the limits before PyYAML recurses."""
        depth = 0
        for count, event in enumerate(yaml.parse(text, yaml.BaseLoader)):
            if isinstance(event, yaml.CollectionStartEvent):
                depth += 1
            elif isinstance(event, yaml.CollectionEndEvent):
                depth -= 1
            self._check_limits(event, depth, count)
            if getattr(event, "tag", None):
                raise self.error(event, "YAML tags (!) are not allowed. Write a plain value.")

    def _check_limits(self, place: yaml.Node | yaml.Event, depth: int, values: int) -> None:
        if depth > MOST_LEVELS:
            raise self.error(place, f"nested past the limit of {MOST_LEVELS} levels.")
        if values > MOST_VALUES or self._characters > MOST_CHARACTERS:
            raise self.error(
                place,
                f"over the limit of {MOST_VALUES:,} values or {MOST_CHARACTERS:,} characters, "
                "with aliases expanded.",
            )

    def value(self, node: yaml.Node, field: FieldPath, merges: int = 0) -> Any:
        self._values += 1
        self._check_limits(node, len(field) + merges, self._values)
        if isinstance(node, yaml.ScalarNode):
            self._characters += len(node.value)
            is_json = self._is_json or not _JSON_FIELDS.isdisjoint(field)
            return _joined_pairs(node.value) if node.style else _plain_scalar(node.value, is_json)
        if isinstance(node, yaml.SequenceNode):
            items = {(*field, str(number)): item for number, item in enumerate(node.value, 1)}
            self._lines |= {place: item.start_mark.line + 1 for place, item in items.items()}
            return [self.value(item, place, merges) for place, item in items.items()]
        merged: dict[str, Any] = {}
        mapping: dict[str, Any] = {}
        for key, item in _rejoin_thousands(node.value):
            if not isinstance(key, yaml.ScalarNode):
                raise self.error(key, "a field's name must be plain text.")
            self._characters += len(key.value)
            if key.value == "<<" and isinstance(item, yaml.MappingNode):
                merged |= self.value(item, field, merges + 1)
                continue
            place = (*field, key.value)
            if key.value in mapping:
                first = self._lines[place]
                raise self.error(key, f"{key.value!r:.60} is set on line {first} too. Keep one.")
            self._lines[place] = key.start_mark.line + 1
            mapping[key.value] = self.value(item, place, merges)
        return merged | mapping


def _joined_pairs(text: str) -> str:
    """Return it with each surrogate pair as one character, which is how JSON escapes an emoji."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass")


def _plain_scalar(text: str, infer_type: bool) -> Any:
    if text in _NULLS:
        return None
    if infer_type and text.lower() in ("true", "false"):
        return text.lower() == "true"
    if infer_type and _JSON_NUMBER.fullmatch(text):
        digits = text.replace("_", "")
        return int(digits) if digits.lstrip("+-").isdigit() else float(digits)
    return text


def _rejoin_thousands(pairs: list[_Pair]) -> list[_Pair]:
    """Mend {max: 4,000}, which YAML reads as max: 4 and 000, since a comma ends a value."""
    joined: list[_Pair] = []
    for key, value in pairs:
        last_key, last_value = joined[-1] if joined else (key, key)
        if _cut_at_comma(last_value, key) and value.value == "":
            joined[-1] = last_key, _join(last_value, key)
        elif last_value.value == "" and _cut_at_comma(last_key, key):
            joined[-1] = _join(last_key, key), value
        else:
            joined.append((key, value))
    return joined


def _cut_at_comma(before: yaml.Node, after: yaml.Node) -> bool:
    return (
        isinstance(before.value, str)
        and isinstance(after.value, str)
        and before.value[-1:].isdigit()
        and after.value[:1].isdigit()
        and after.start_mark.index == before.end_mark.index + 1
    )


def _join(before: yaml.Node, after: yaml.Node) -> yaml.Node:
    text = f"{before.value},{after.value}"
    return yaml.ScalarNode(before.tag, text, before.start_mark, after.end_mark)
