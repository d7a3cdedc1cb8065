"""Reads a reply of embeddings without decoding or keeping its vectors, which may be many megabytes.

Each vector is skipped as it arrives, by a search for its last byte. The rest is small, and is
decoded at the end.
"""

import re
from typing import Any

import msgspec

from locust_llm.client.reply.decoder import ReplyDecoder
from locust_llm.client.reply.frames import NOT_A_FRAME, Usage, message_in

_VECTOR_START = re.compile(rb'"embedding"\s{0,64}:\s{0,64}(["\[])')
_LONGEST_START_BYTES = 160
_REST_LIMIT_BYTES = 1 << 20


class _Item(msgspec.Struct, gc=False):
    embedding: int | None = None  # the size in bytes of what was there


class _Reply(msgspec.Struct, gc=False):
    data: list[_Item] | None = None
    usage: Usage | None = None
    error: Any = None


_decode = msgspec.json.Decoder(_Reply).decode


class EmbeddingsDecoder(ReplyDecoder):
    def __init__(self, inputs: int) -> None:
        super().__init__()
        self.inputs = inputs
        self.size_bytes = 0
        self._rest = bytearray()
        self._unsearched = b""  # the end of the last chunk, where a vector's start may be split
        self._vector_end = b""  # the byte that ends the vector being skipped
        self._vector_bytes = 0

    def _take_bytes(self, chunk: bytes, at: float) -> None:
        if (self.http_status or 0) >= 300:
            super()._take_bytes(chunk, at)
            return
        self.size_bytes += len(chunk)
        chunk, self._unsearched, position = self._unsearched + chunk, b"", 0
        while position < len(chunk):
            if self._vector_end:
                position = self._skip_vector(chunk, position)
            elif start := _VECTOR_START.search(chunk, position):
                self._rest += chunk[position : start.start(1)]
                self._vector_end, position = b"]" if start[1] == b"[" else b'"', start.end()
            else:
                searched = max(position, len(chunk) - _LONGEST_START_BYTES)
                self._rest += chunk[position:searched]
                self._unsearched, position = chunk[searched:], len(chunk)
        if len(self._rest) > _REST_LIMIT_BYTES:
            self.fail("stream_error", f"not a reply of embeddings: {message_in(self._rest[:200])}")

    def _skip_vector(self, chunk: bytes, position: int) -> int:
        if (end := chunk.find(self._vector_end, position)) < 0:
            self._vector_bytes += len(chunk) - position
            return len(chunk)
        self._rest += b"%d" % (self._vector_bytes + end - position)
        self._vector_end, self._vector_bytes = b"", 0
        return end + 1

    def end(self, at: float, *, clean: bool) -> None:
        if self.over or (self.http_status or 0) >= 300:
            self.fail("http_error", "")  # a failure that came first stands
            return
        rest = bytes(self._rest + self._unsearched)
        try:
            reply = _decode(rest)
        except NOT_A_FRAME:
            if not clean or self._vector_end:
                self.fail("cut", "the reply was broken off")
            else:
                self.fail("stream_error", f"not a reply of embeddings: {message_in(rest)}")
            return
        vectors = sum(1 for item in reply.data or () if item.embedding)
        if reply.error or reply.data is None:
            self.fail("stream_error", message_in(rest))
        elif vectors != self.inputs:
            self.fail("stream_error", f"{vectors} vectors came for {self.inputs} inputs")
        else:
            self.finished_at = self.last_at = at
            if reply.usage:
                self.stated.prompt = reply.usage.prompt_tokens or reply.usage.total_tokens
