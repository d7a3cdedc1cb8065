"""A server in virtual time that is described by what a client can see of it.

It serves up to `seats` requests at once and queues the rest. Those that it serves may slow each
other down, and their prompts may have to take turns.
"""

import heapq
import itertools
import math
from collections import Counter, deque
from collections.abc import Callable
from dataclasses import dataclass

from locust_llm_core.model.server import Job
from locust_llm_core.runfolder.histogram import bucket_of

_TOO_MANY_REQUESTS = 429


def _no_slowdown(_: int) -> float:
    return 1.0


@dataclass(frozen=True, kw_only=True)
class QueueTraits:
    seats: float = math.inf
    longest_queue: float = math.inf  # past it, requests are refused
    # A lone request's seconds to its first token, and from there to its end.
    idle_seconds: Callable[[Job], tuple[float, float]]
    # How many times longer each of the two takes with this many requests being served.
    first_token_slowdown: Callable[[int], float] = _no_slowdown
    decode_slowdown: Callable[[int], float] = _no_slowdown
    exclusive_share: float = 0.0  # of a lone first token's time, the part that prompts take in turn


class QueueServer:
    def __init__(self, traits: QueueTraits) -> None:
        self.now = 0.0
        self.traits = traits
        self._waiting: deque[Job] = deque()
        self._served = 0
        self._order = itertools.count()
        self._prefilling: list[tuple[float, int, float, Job]] = []  # by their first token's time
        self._prompts_free_at = 0.0
        # All decodes move alike, so one count of the idle seconds done so far serves for them all.
        self._decoded_s = 0.0
        self._decoding: list[tuple[float, int, float, Job]] = []  # by that count at their end
        self._gaps: Counter[int] = Counter()

    def submit(self, job: Job) -> None:
        if self._served < self.traits.seats:
            self._seat(job)
        elif len(self._waiting) < self.traits.longest_queue:
            self._waiting.append(job)
        else:
            job.refused_with = _TOO_MANY_REQUESTS

    def run_until(self, at: float) -> list[Job]:
        prefilling, decoding = self._prefilling, self._decoding
        slowdown = self.traits.decode_slowdown(self._served) if self._served else 1.0
        while True:
            first_at = prefilling[0][0] if prefilling else math.inf
            ends_at = math.inf
            if decoding:
                ends_at = self.now + max(0.0, decoding[0][0] - self._decoded_s) * slowdown
            then = min(at, first_at, ends_at)
            self._decoded_s += (then - self.now) / slowdown
            self.now = then
            if then == ends_at:
                return [self._end(heapq.heappop(decoding)[-1])]
            if then != first_at:
                return []
            _, order, decode_s, job = heapq.heappop(prefilling)
            job.first_token_at = then
            heapq.heappush(decoding, (self._decoded_s + decode_s, order, decode_s, job))

    def abort_all(self) -> None:
        for *_, job in self._decoding:
            job.generated = self.generated(job)
        self._waiting.clear()
        self._prefilling, self._decoding, self._served = [], [], 0
        self._prompts_free_at = self.now

    def generated(self, job: Job) -> int:
        for ends_s, _, decode_s, decoding in self._decoding:
            if decoding is job and decode_s:
                left = (ends_s - self._decoded_s) / decode_s
                return 1 + int((job.max_tokens - 1) * (1 - left))
        return job.generated

    def take_gaps(self) -> Counter[int]:
        gaps, self._gaps = self._gaps, Counter()
        return gaps

    def sample(self) -> None:
        return None

    def _seat(self, job: Job) -> None:
        traits = self.traits
        self._served += 1
        job.scheduled_at = self.now
        first_s, decode_s = traits.idle_seconds(job)
        first_at = self.now + first_s * traits.first_token_slowdown(self._served)
        if traits.exclusive_share:
            turn_at = max(self.now, self._prompts_free_at)
            self._prompts_free_at = turn_at + first_s * traits.exclusive_share
            first_at = max(first_at, turn_at + first_s)
        heapq.heappush(self._prefilling, (first_at, next(self._order), decode_s, job))

    def _end(self, job: Job) -> Job:
        job.ended_at, job.generated = self.now, job.max_tokens
        if gaps := job.max_tokens - 1:
            self._gaps[bucket_of((self.now - (job.first_token_at or 0.0)) / gaps)] += gaps
        self._served -= 1
        while self._waiting and self._served < self.traits.seats:
            self._seat(self._waiting.popleft())
        return job
