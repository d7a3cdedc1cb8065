"""Holds each of a worker's users back until the ramp gives it its turn to start."""

import gevent
from gevent.lock import Semaphore

from locust_llm.client import clock
from locust_llm.client.exchange import Exchange
from locust_llm_core.workload.pacing import Pilot, Ramp

_SHORTEST_WAIT_S, _LONGEST_WAIT_S = 0.005, 0.05


class Stagger:
    def __init__(self, users: int) -> None:
        self._users = users
        self._turns = Semaphore(1)
        self._pilot: Exchange | None = None
        self._pause_s = 0.0
        self._troubled = False
        self.done_at: float | None = None

    def wait_for_turn(self) -> None:
        if self.done_at is None:
            self._turns.acquire()
            if self.done_at is not None:
                self._turns.release()

    @property
    def needs_pilot(self) -> bool:
        return self.done_at is None and (self._pilot is None or bool(self._pilot.reply.failure))

    def watch(self, exchange: Exchange, pause_s: float) -> None:
        if self.needs_pilot:
            self._troubled |= self._pilot is not None
            self._pilot, self._pause_s = exchange, pause_s
            exchange.watched = True

    def expect_no_pilot(self) -> None:
        self._troubled = True

    def run(self) -> None:
        ramp = Ramp(self._users, clock.now())
        try:
            while not ramp.done:
                pilot = self._progress()
                judged = pilot is not None and pilot.cycle_s is not None
                for _ in range(ramp.advance(clock.now(), pilot, self._troubled)):
                    self._turns.release()
                longest_s = _LONGEST_WAIT_S if judged else _SHORTEST_WAIT_S
                if not ramp.done:
                    gevent.sleep(max(0.0, min(ramp.next_at - clock.now(), longest_s)))
        finally:
            self.done_at = clock.now()
            self._turns.release()

    def _progress(self) -> Pilot | None:
        if (exchange := self._pilot) is None or exchange.reply.failure:
            return None
        reply = exchange.reply
        return Pilot(
            exchange.began_at,
            self._pause_s,
            exchange.request.max_tokens,
            reply.first_at,
            reply.last_at,
            reply.frames,
            exchange.ended_at,
        )
