"""Unpacks a body that came compressed, though every request asks for it plain."""

import zlib
from collections.abc import Iterator

import brotli  # type: ignore[import-untyped]

_PIECE_BYTES = 65536  # so that a small body cannot unpack into more than the reply's limits
_GZIP_OR_ZLIB = 32 + zlib.MAX_WBITS


class UnpackError(Exception):
    pass


class Unpacker:
    def __init__(self, encoding: str) -> None:
        self._encoding = encoding
        self._zlib = zlib.decompressobj(_GZIP_OR_ZLIB)
        self._brotli = brotli.Decompressor()

    def feed(self, chunk: bytes) -> Iterator[bytes]:
        """Yield what the chunk unpacks to, in pieces of bounded size."""
        try:
            if self._encoding in ("gzip", "x-gzip", "deflate"):
                yield from self._inflate(chunk)
            elif self._encoding == "br":
                while piece := self._brotli.process(chunk, output_buffer_limit=_PIECE_BYTES):
                    chunk = b""
                    yield piece
            else:
                raise self._error("only gzip, deflate and br are read")
        except (zlib.error, brotli.error):
            raise self._error("its bytes are something else") from None

    def _inflate(self, chunk: bytes) -> Iterator[bytes]:
        piece = b""
        while chunk or len(piece) == _PIECE_BYTES:
            if self._zlib.eof:  # some gateways pack each frame apart
                self._zlib = zlib.decompressobj(_GZIP_OR_ZLIB)
            yield (piece := self._zlib.decompress(chunk, _PIECE_BYTES))
            chunk = self._zlib.unused_data if self._zlib.eof else self._zlib.unconsumed_tail

    def _error(self, why: str) -> UnpackError:
        return UnpackError(
            f"the reply has content-encoding: {self._encoding:.40}, but {why}. Turn off "
            "compression in the server or its gateway"
        )
