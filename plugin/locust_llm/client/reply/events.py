"""Server-sent events from bytes. No I/O. Any split of the same bytes gives the same events."""

import re
from collections.abc import Iterator

EVENT_LIMIT_BYTES = 4 * 2**20

_LINE_END = re.compile(rb"\r\n|\r|\n")
_BOM = b"\xef\xbb\xbf"


class TooLargeError(Exception):
    pass


class EventSplitter:
    """Yields (name, data). A line that is no SSE field comes as an event named `stray`."""

    def __init__(self) -> None:
        self.between_events = True  # nothing is held back, so a caller may take a short cut
        self._line = bytearray()
        self._data = bytearray()
        self._name = b""
        self._after_cr = False

    def feed(self, chunk: bytes) -> Iterator[tuple[bytes, bytes]]:
        if not chunk:
            return
        self.between_events = False
        *ended, rest = _LINE_END.split(chunk.removeprefix(b"\n") if self._after_cr else chunk)
        self._after_cr = chunk.endswith(b"\r")
        for piece in ended:
            self._hold(piece)
            line = bytes(self._line).removeprefix(_BOM)
            self._line.clear()
            if event := self._take(line):
                yield event
        self._hold(rest)
        self.between_events = not (self._line or self._data or self._name or self._after_cr)

    def _hold(self, piece: bytes) -> None:
        if len(self._line) + len(self._data) + len(piece) > EVENT_LIMIT_BYTES:
            raise TooLargeError
        self._line += piece

    def _take(self, line: bytes) -> tuple[bytes, bytes] | None:
        field, _, value = line.partition(b":")
        if not line:
            name, data = self._name, bytes(self._data).strip()
            self._name = b""
            self._data.clear()
            return (name, data) if data else None
        if field == b"data":
            self._data += value + b"\n"
        elif field == b"event":
            self._name = value.strip()
        elif field == b"error":  # llama.cpp's older way
            return b"error", value
        elif field not in (b"", b"id", b"retry"):
            return b"stray", line
        return None
