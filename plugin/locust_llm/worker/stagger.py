"""Holds each of a worker's users back until the ramp gives it its turn to start."""

import math

import gevent
from gevent.lock import Semaphore

from locust_llm.client import clock
from locust_llm.client.exchange import Exchange
from locust_llm_core.workload.timing.pacing import Pilot, Ramp

_SHORTEST_WAIT_S, _LONGEST_WAIT_S = 0.005, 0.05


class Stagger:
    def __init__(self, users: int, shift: float = 0.0) -> None:
        self._users, self._shift = users, shift if users > 0 else 0.0
        self._pilot_user: object = None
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
    def ramped_at(self) -> float | None:
        """When every user had come to its place, the pilot included."""
        if self.done_at is None or (back_at := self._pilot_back_at()) > clock.now():
            return None
        return max(self.done_at, back_at)

    def hold_pilot(self) -> bool:
        """Have the pilot sit out its worker's shift, once: all workers' pilots began together."""
        if gevent.getcurrent() is not self._pilot_user:
            return False
        self._pilot_user = None
        wait_s = self._pilot_back_at() - clock.now()
        if 0 < wait_s < math.inf:
            gevent.sleep(wait_s)
        return wait_s > 0

    def _pilot_back_at(self) -> float:
        if not (self._shift and (pilot := self._progress())):
            return 0.0
        if pilot.ended_at is None or pilot.cycle_s is None:
            return math.inf
        return pilot.began_at + pilot.cycle_s * (1 + self._shift / self._users)

    @property
    def needs_pilot(self) -> bool:
        if self._pilot is None:
            return self.done_at is None or bool(self._shift)
        return self.done_at is None and bool(self._pilot.reply.failure)

    def watch(self, exchange: Exchange, pause_s: float) -> None:
        if self.needs_pilot:
            self._troubled |= self._pilot is not None
            self._pilot, self._pause_s = exchange, pause_s
            self._pilot_user, exchange.watched = gevent.getcurrent(), True

    def expect_no_pilot(self) -> None:
        self._troubled = True

    def run(self) -> None:
        ramp = Ramp(self._users, clock.now(), self._shift)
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
