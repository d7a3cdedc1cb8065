"""Starts users evenly over one request's duration, so that they never move in lockstep.

That duration is not known beforehand, and grows with the load. So one user goes first, and the
others start as its request passes their share of the way.
"""

import math
from time import monotonic

import gevent
from gevent.lock import Semaphore

from locust_llm.client.exchange import Exchange

_STEP_S = 0.005
_FRAMES_TO_JUDGE_BY = 4
_OVERDUE = 0.1  # of a cycle
_LONGEST_S = 300.0
_BLIND_S = 1.0  # when no request succeeds


class Stagger:
    def __init__(self, users: int, phase: float) -> None:
        """`phase`, from 0 to 1, sets this worker's starts between the other workers'."""
        self._users, self._phase = users, phase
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

    def expect_no_pilot(self) -> None:
        self._troubled = True

    def run(self) -> None:
        try:
            if self._users > 1:
                self._release_in_turn()
        finally:
            self.done_at = monotonic()
            self._turns.release()

    def _release_in_turn(self) -> None:
        began_at = monotonic()
        while (cycle_s := self._cycle_s()) is None:
            if monotonic() - began_at > (2 * _BLIND_S if self._troubled else _LONGEST_S):
                cycle_s = _BLIND_S
                break
            gevent.sleep(_STEP_S)
        origin = self._pilot.began_at if self._pilot else began_at
        # The places that the pilot passed while it was being judged are filled on its next round.
        first = math.ceil((monotonic() - origin) / cycle_s * self._users)
        places = [n for n in range(first, first + self._users) if n % self._users]
        for released, place in enumerate(places):
            while True:
                cycle_s = self._cycle_s() or cycle_s
                wait_s = origin + (place + self._phase) / self._users * cycle_s - monotonic()
                if wait_s <= 0:
                    break
                gevent.sleep(min(wait_s, 10 * _STEP_S))
            if -wait_s > _OVERDUE * cycle_s and self._pilot and self._pilot.ended_at:
                self._release_evenly(len(places) - released, cycle_s)
                return
            self._turns.release()

    def _release_evenly(self, users: int, cycle_s: float) -> None:
        """The pilot ended before its time: it stopped early, or its frames held several tokens."""
        origin = monotonic()
        for place in range(users):
            gevent.sleep(max(0.0, origin + (place + self._phase) / users * cycle_s - monotonic()))
            self._turns.release()

    def _cycle_s(self) -> float | None:
        """How long the pilot takes from one request to its next, as far as can be told."""
        pilot = self._pilot
        if pilot is None or pilot.reply.failure:
            return None
        reply, tokens = pilot.reply, pilot.request.max_tokens
        if pilot.ended_at is not None:
            ends_at = pilot.ended_at
        elif reply.first_at and reply.last_at and reply.frames >= _FRAMES_TO_JUDGE_BY and tokens:
            gap_s = (reply.last_at - reply.first_at) / (reply.frames - 1)
            ends_at = reply.first_at + gap_s * (tokens - 1)
        else:
            return None
        return min(_LONGEST_S, max(1e-3, ends_at - pilot.began_at + self._pause_s))
