"""Puts a reply's tool calls together from the pieces in its frames."""

import json
from typing import Any


class ToolCalls:
    def __init__(self) -> None:
        self.size = 0  # about the characters that are kept
        self._calls: list[tuple[dict[str, str], list[str]]] = []  # id and name; arguments
        self._places: dict[int, int] = {}  # by the index that the server gave

    def take(self, pieces: list[Any]) -> None:
        for piece in pieces:
            function = piece.get("function") if isinstance(piece, dict) else None
            if not isinstance(function, dict):
                continue
            given = {"id": piece.get("id"), "name": function.get("name")}
            names = {key: text for key, text in given.items() if text and isinstance(text, str)}
            known, arguments = self._call_for(piece.get("index"), names)
            known |= names
            text = function.get("arguments") or ""
            arguments.append(text if isinstance(text, str) else json.dumps(text))
            self.size += len(arguments[-1]) + sum(map(len, names.values())) + 8

    def _call_for(self, index: object, names: dict[str, str]) -> tuple[dict[str, str], list[str]]:
        """Return the call that a piece is of. Some servers give no index, or 0 to every call."""
        key = index if isinstance(index, int) else 0
        known = self._calls[self._places[key]][0] if key in self._places else None
        other_id = known and names.get("id") not in (None, known.get("id", names.get("id")))
        if known is None or ("name" in names and (index is None or other_id)):
            self._places[key] = len(self._calls)
            self._calls.append(({}, []))
        return self._calls[self._places[key]]

    def whole(self) -> list[dict[str, Any]]:
        """Return them as the API has them in a message."""
        return [
            {
                "id": names.get("id", ""),
                "type": "function",
                "function": {"name": names.get("name", ""), "arguments": "".join(arguments)},
            }
            for names, arguments in self._calls
        ]
