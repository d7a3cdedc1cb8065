"""What the simulated model says: words, JSON that follows a schema, a tool's call, or vectors."""

import base64
import itertools
import json
import re
import struct
import uuid
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import msgspec

from locust_llm.simulator.openai_format import Body, Function, Tool, words
from locust_llm_core.workload.content.schemas import referred

_DIMENSIONS = 768
_STRING_WORDS = 8
_DEEPEST, _MOST_ITEMS, _MOST_VALUES = 12, 16, 1000


@dataclass(frozen=True)
class Speech:
    """A reply of words up to the limit, or else of given tokens."""

    tokens: list[str] | None = None
    tool: str = ""  # whose arguments the tokens are

    def delta(self, start: int, end: int) -> dict[str, Any]:
        text = words(start, end) if self.tokens is None else "".join(self.tokens[start:end])
        if not self.tool:
            return {"content": text}
        call: dict[str, Any] = {"index": 0, "function": {"arguments": text}}
        if not start:
            call |= {"id": f"call_{uuid.uuid4().hex[:16]}", "type": "function"}
            call["function"]["name"] = self.tool
        return {"tool_calls": [call]}

    def finish_reason(self, generated: int) -> str:
        if self.tokens is None or generated < len(self.tokens):
            return "length"
        return "tool_calls" if self.tool else "stop"


def speech_for(body: Body) -> Speech:
    """Return the reply. Raise ValueError if the request's schema cannot be followed."""
    if function := _called(body):
        return Speech(_json_tokens(function.parameters or {}), function.name)
    wanted = body.response_format or {}
    if wanted.get("type", "text") == "text":
        return Speech()
    wrapped = wanted.get("json_schema")
    return Speech(_json_tokens(wrapped.get("schema", {}) if isinstance(wrapped, dict) else {}))


def _called(body: Body) -> Function | None:
    """Return the tool that must be called. With a free choice, none is."""
    if not (body.messages and body.tools):
        return None
    functions = [tool.function for tool in body.tools]
    if isinstance(choice := body.tool_choice, Tool):
        return next((each for each in functions if each.name == choice.function.name), None)
    calls = sum(1 for message in body.messages if message.tool_calls)
    return functions[calls % len(functions)] if choice == "required" else None


def _json_tokens(schema: Any) -> list[str]:
    try:
        return re.findall(r" ?[^ ]+", json.dumps(_example(schema, schema, itertools.count(), 0)))
    except (AttributeError, LookupError, TypeError):
        raise ValueError("The schema is not valid.") from None


def _example(schema: Any, root: Any, values: Iterator[int], depth: int) -> Any:
    """Return a value of the schema's shape. Patterns and formats are not followed."""
    if not isinstance(schema, dict) or depth > _DEEPEST or next(values) > _MOST_VALUES:
        return None

    def inner(each: Any) -> Any:
        return _example(each, root, values, depth + 1)

    if "$ref" in schema:
        return inner(referred(schema["$ref"], root))
    if "const" in schema or "enum" in schema:
        return schema.get("enum", [schema.get("const")])[0]
    if options := schema.get("anyOf") or schema.get("oneOf") or schema.get("allOf"):
        return inner(options[0])
    kind = schema.get("type", "object")
    match kind[0] if isinstance(kind, list) else kind:
        case "object":
            return {name: inner(each) for name, each in schema.get("properties", {}).items()}
        case "array":
            count = min(schema.get("minItems", 1), _MOST_ITEMS)
            return [inner(schema.get("items", {"type": "string"})) for _ in range(count)]
        case "string":
            return words(0, _STRING_WORDS).strip()[: schema.get("maxLength")].strip()
        case "integer" | "number":
            return schema.get("minimum", schema.get("maximum", 1))
        case "boolean":
            return True
    return None


def embeddings(body: Body, model: str, count: int, tokens: int) -> bytes:
    """Return a reply of the real size, whose vectors are all alike."""
    size = body.dimensions or _DIMENSIONS
    vector: object = [size**-0.5] * size
    if body.encoding_format == "base64":
        vector = base64.b64encode(struct.pack("<f", size**-0.5) * size).decode()
    encoded = msgspec.Raw(msgspec.json.encode(vector))
    data = [{"index": n, "object": "embedding", "embedding": encoded} for n in range(count)]
    usage = {"prompt_tokens": tokens, "total_tokens": tokens}
    return msgspec.json.encode({"object": "list", "model": model, "data": data, "usage": usage})
