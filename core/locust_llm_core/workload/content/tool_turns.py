"""The messages that follow a turn in which the model is to call a tool."""

import json
from collections.abc import Callable
from typing import Any


def call_and_results(
    said: dict[str, Any], tool_name: str, turn: int, result: Callable[[int], str], tokens: int
) -> list[dict[str, Any]]:
    """Return the model's message, and a result for each of its calls, of `tokens` in all.

    Where it called nothing, its text is kept, and a call of `tool_name` is added.
    """
    functions = [call["function"] for call in said.get("tool_calls") or [{"function": {}}]]
    ids = [call["id"] for call in said.get("tool_calls", ())] or [""]
    calls = [
        {
            # Mistral's templates take only ids of nine letters and digits.
            "id": own_id or f"call{(turn * 100 + index) % 100_000:05}",
            "type": "function",
            "function": {
                "name": function.get("name") or tool_name,
                "arguments": _as_object(function.get("arguments") or "{}"),
            },
        }
        for index, (own_id, function) in enumerate(zip(ids, functions, strict=True))
    ]
    results = [
        {
            "role": "tool",
            "tool_call_id": call["id"],
            "content": result(max(1, (tokens + index) // len(calls))),
        }
        for index, call in enumerate(calls)
    ]
    return [{"role": "assistant", "content": said["content"], "tool_calls": calls}, *results]


def _as_object(arguments: str) -> str:
    """Return arguments that a server can parse, though the token limit may have cut them."""
    try:
        if isinstance(json.loads(arguments), dict):
            return arguments
    except (ValueError, RecursionError):
        pass
    return json.dumps({"text": arguments}, ensure_ascii=False)
