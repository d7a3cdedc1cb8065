"""HTTP's framing around one reply of the fast transport, and when its bytes arrived."""

from collections.abc import Callable
from typing import Any

import httptools
from gevent.event import Event

from locust_llm.client import clock
from locust_llm.client.exchange import Exchange
from locust_llm.client.first_token_poll import FIRST_TOKENS
from locust_llm.client.lag import LagMonitor
from locust_llm.client.skimming import SKIMMER, Skim
from locust_llm.client.stamped_socket import StampedSocket

_HEADER_LIMIT_BYTES = 128 * 1024


class Response:
    """Takes what is read from the socket. httptools calls the `on_` methods."""

    def __init__(
        self,
        exchange: Exchange,
        socket: StampedSocket,
        read: Callable[[], None],
        lag: LagMonitor,
        timeout_s: float,
    ) -> None:
        """`read` reads the socket at once, for those that cannot wait for the loop to."""
        self._exchange, self._reply, self._lag = exchange, exchange.reply, lag
        self._socket, self._read = socket, read
        self._deadline_at = exchange.began_at + timeout_s
        self._chunks: list[bytes] = []
        self.on_body = self._chunks.append  # no Python runs for a chunk
        self._parser: Any = httptools.HttpResponseParser(self)
        self._bodiless_bytes = 0
        self._sized = self._timed = False
        self._encoding = ""
        self._skim: Skim | None = None
        self.at = 0.0
        self.settled = Event()
        self.begun = self.ended = self.clean = self.reusable = self.skimmed = False
        FIRST_TOKENS.add(socket.fileno(), read)

    def take(self, data: bytes) -> None:
        """Take the bytes of one read. This is the hot path."""
        self.at, self.begun = self._socket.arrived_at, True
        reply = self._reply
        frames_before = reply.frames
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade) as error:
            self.reusable = False
            if not self.ended:
                self._feed_chunks()
                reply.fail("stream_error", f"the reply is not HTTP: {error}")
        if len(self._chunks) == 1 and not self.ended:
            self._bodiless_bytes = 0
            reply.feed(self._chunks.pop(), self.at)
        elif not self.ended:
            self._bodiless_bytes = 0 if self._chunks else self._bodiless_bytes + len(data)
            self._feed_chunks()
            if self._bodiless_bytes > _HEADER_LIMIT_BYTES:
                reply.fail("stream_error", f"headers passed {_HEADER_LIMIT_BYTES >> 10} KiB")
        frames = reply.frames - frames_before
        if not self._timed and reply.first_at is not None:
            self._take_first_token()
        if self._skim and self.skimmed:
            SKIMMER.hold(self._skim, len(data), frames)
        elif frames > 1:
            self._exchange.judge_bunch(frames, self._lag.lag_s())
        if reply.over or self.ended:
            if reply.inputs:
                self._exchange.kernel_stamped = self._socket.kernel_stamped
                self._exchange.judge_whole_reply(self.at, self._lag.lag_s())
            self.settled.set()

    def take_close(self) -> None:
        if not self.ended:
            self.ended, self.clean = True, self._reply.http_status is not None and not self._sized
            if not self.clean:
                self.at = clock.now()
        self.settled.set()

    def close(self) -> None:
        """Stop reading. The parser refers back to us, and collecting cycles stalls the loop."""
        self._parser = None
        FIRST_TOKENS.discard(self._socket.fileno())
        if self._skim:
            SKIMMER.end(self._skim, self.at if self.ended or self._reply.over else None)

    def _feed_chunks(self) -> None:
        self._reply.feed_all(self._chunks, self.at)
        self._chunks.clear()

    def _take_first_token(self) -> None:
        exchange, socket = self._exchange, self._socket
        self._timed, exchange.kernel_stamped = True, socket.kernel_stamped
        exchange.judge_first_token(self._lag.lag_s())
        FIRST_TOKENS.discard(socket.fileno())
        self._skim = SKIMMER.begin(exchange, socket, self._read, self._deadline_at)
        self.skimmed = not exchange.itl_weight

    def on_header(self, name: bytes, value: bytes) -> None:
        name = name.lower()
        if name in (b"content-length", b"transfer-encoding"):
            self._sized = True
        elif name == b"content-encoding":
            self._encoding = value.decode("latin-1")

    def on_headers_complete(self) -> None:
        if (status := self._parser.get_status_code()) >= 200 and not self.ended:
            self._reply.begin(status, self._encoding)

    def on_message_complete(self) -> None:
        if self._reply.http_status is None:  # after 100 Continue
            return
        if not self.ended:
            self._feed_chunks()
        self.ended = self.clean = True
        self.reusable = self._parser.should_keep_alive()
