"""A worker's requests. Each is open until it becomes exactly one row, for the next report."""

import errno
from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import Any

import gevent

from locust_llm.client import clock
from locust_llm.client.exchange import Exchange
from locust_llm.worker.protocol import SLOT_S
from locust_llm_core.runfolder.measurement import Measurement

_OWN_LIMITS = (errno.EMFILE, errno.ENFILE, errno.EADDRNOTAVAIL)


@dataclass(frozen=True)
class Watermarks:
    """Times are those of `clock.now`."""

    ended_before: float
    answered_before: float
    last_token_at: float
    input_tokens: int
    frames: int


class InFlight:
    def __init__(self) -> None:
        self.open: dict[Exchange, Any] = {}  # oldest first, each with the greenlet that waits
        self.rows_so_far = 0
        self.fault = ""
        self._rows: list[Measurement] = []
        self._gaps: defaultdict[tuple[int, str], Counter[int]] = defaultdict(Counter)
        self._input_tokens = self._frames = 0
        self._last_token_at = 0.0

    def begin(self, exchange: Exchange) -> None:
        self.open[exchange] = gevent.getcurrent()

    def close(self, exchange: Exchange, row: Measurement) -> None:
        del self.open[exchange]
        self._rows.append(row)
        self.rows_so_far += 1
        if row.frames or exchange.reply.last_at:  # embeddings have no frames
            self._frames += row.frames
            self._input_tokens += row.asked_input_tokens or row.input_tokens or 0
            self._last_token_at = max(self._last_token_at, exchange.reply.last_at or 0.0)
        if row.status == "ok" and row.itl_weight:
            histogram = self._gaps[int(row.sent_at // SLOT_S), row.profile]
            for bucket, count in exchange.reply.gaps.items():
                histogram[bucket] += count * row.itl_weight
        elif exchange.errno in _OWN_LIMITS:
            self.fault = f"ran out of sockets ({row.error}); raise ulimit -n or add workers"

    def take(self) -> tuple[list[Measurement], list[tuple[int, str, dict[int, int]]]]:
        rows, self._rows = self._rows, []
        gaps = [(slot, profile, dict(counts)) for (slot, profile), counts in self._gaps.items()]
        self._gaps.clear()
        return rows, gaps

    def watermarks(self) -> Watermarks:
        now = answered_before = clock.now()
        last_token_at, input_tokens, frames = self._last_token_at, self._input_tokens, self._frames
        for exchange in self.open:
            if at := exchange.reply.last_at:
                frames += exchange.reply.frames
                input_tokens += exchange.request.asked_input_tokens or 0
                if at > last_token_at:
                    last_token_at = at
            elif exchange.began_at < answered_before:
                answered_before = exchange.began_at
        ended_before = next(iter(self.open)).began_at if self.open else now
        return Watermarks(ended_before, answered_before, last_token_at, input_tokens, frames)
