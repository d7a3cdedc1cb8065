"""The rate that one replica can take when requests come at random, worked out by replay.

A closed loop never sends more than its users at once. Real traffic comes in bunches, and a
Kubernetes Service passes them on to a replica picked at random, so a replica needs seats to spare.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from locust_llm_core.model.queue_server import QueueServer, QueueTraits
from locust_llm_core.model.server import Job
from locust_llm_core.slo import Limit, Slo
from locust_llm_reports.advice.fitted_queue import FittedQueue
from locust_llm_reports.cells.rows import Floats
from locust_llm_reports.curves.safety import MOST_FAILURES

_FEWEST_REQUESTS, _REQUESTS_A_SEAT, _MOST_REQUESTS = 20_000, 100, 60_000
_SHORT_REPLAY = 0.15  # of the requests: enough to find roughly where the limit lies
_WARM_UP = 0.1  # of the requests
_STEP = 1.07
_MOST_REPLAYS = 12
_MARGIN = 0.98  # for what the model leaves out, and for chance in the replay


class _Outcome(NamedTuple):
    """Seconds for each request that was served."""

    asked: Floats  # the relative length of its prompt
    wait_s: Floats
    first_token_s: Floats
    decode_s: Floats
    decode_slowdown: Floats  # its decode time, over the relative length of its reply
    mean_served: float
    refused_share: float


def safe_rate(queue: FittedQueue, slo: Slo | None, ceiling: float, cv: float = 1.0) -> float:
    """Return the most requests a second, up to `ceiling`, that keep the SLO with few refusals.

    `cv` is the coefficient of variation of the gaps between arrivals. 0 means that no rate does.
    """
    highest = min(ceiling, _MARGIN * queue.most_requests_per_s)
    count = min(_MOST_REQUESTS, max(_FEWEST_REQUESTS, _REQUESTS_A_SEAT * queue.seats))
    short, long = (_Replay(queue, cv, int(count * share)) for share in (_SHORT_REPLAY, 1))
    rate = _roughly_safe(short, slo, highest)
    used = long.share_used(rate, slo) if rate else math.inf
    for _ in range(_MOST_REPLAYS if rate else 0):
        if used < 1 and rate == highest:
            return rate
        other = min(highest, rate * _STEP) if used < 1 else rate / _STEP
        other_used = long.share_used(other, slo)
        if (used < 1) != (other_used < 1):
            # Latency grows about exponentially over so short a stretch.
            here, there = (math.log(max(each, 1e-3)) for each in (used, other_used))
            return _MARGIN * (rate + (other - rate) * here / (here - there))
        rate, used = other, other_used
    return rate if used < 1 else 0.0


def _roughly_safe(replay: "_Replay", slo: Slo | None, highest: float) -> float:
    if replay.share_used(highest, slo) < 1:
        return highest
    low, high = 0.0, highest
    for _ in range(_MOST_REPLAYS):
        rate = (low + high) / 2 if low else 0.7 * high
        low, high = (rate, high) if replay.share_used(rate, slo) < 1 else (low, rate)
        if high <= low * _STEP:
            break
    return low


def _measurement(queue: FittedQueue, limit: Limit) -> tuple[Limit, float, float] | None:
    """Return the figure to pin the model to, the count being served, and its milliseconds.

    Short cells have no percentile, so the mean may have to stand in for the limited figure.
    """
    for figure in (limit, replace(limit, statistic="mean")):
        for cells in (queue.unqueued, queue.full):
            known = [(c, n, ms) for c, n in cells if (ms := figure.figure_ms(c)) is not None]
            if limit.metric != "ttft":  # these vary with the replies' lengths, and need samples
                known.sort(key=lambda each: -each[0].figures.get("requests", 0))
            if known:
                return figure, *known[0][1:]
    return None


class _Replay:
    """The same requests and the same luck at every rate, so that a higher rate is never better."""

    def __init__(self, queue: FittedQueue, cv: float, count: int) -> None:
        self._queue = queue
        chance = np.random.default_rng(0)
        self._arrivals = np.cumsum(_with_mean_one(chance.gamma(1 / cv**2, size=count)))
        self._prompts, self._replies = (
            _with_mean_one(chance.lognormal(0, spread, count))
            for spread in (queue.first_token_spread, queue.decode_spread)
        )

    def share_used(self, rate: float, slo: Slo | None) -> float:
        """Return how much of the tightest limit this rate uses: from 1 on, it is not safe."""
        outcome = self._play(rate)
        limits = slo.limits if slo else ()
        shares = [self._latency_ms(outcome, limit) / limit.limit_ms for limit in limits]
        return max([outcome.refused_share / MOST_FAILURES, *shares])

    def _play(self, rate: float) -> _Outcome:
        queue, counts = self._queue, range(self._queue.seats + 1)
        first_s = max(queue.first_token_at(0), 1e-9)
        lone = zip((self._prompts * first_s).tolist(), self._replies.tolist(), strict=True)
        jobs = {Job(0, 1): seconds for seconds in lone}
        first_slowdowns = [queue.first_token_at(count) / first_s for count in counts]
        decode_slowdowns = [max(queue.decode_at(count), 1e-9) for count in counts]
        server = QueueServer(
            QueueTraits(
                seats=queue.seats,
                longest_queue=queue.longest_queue,
                idle_seconds=jobs.__getitem__,
                first_token_slowdown=first_slowdowns.__getitem__,
                decode_slowdown=decode_slowdowns.__getitem__,
                exclusive_share=queue.prompt_turn_s / first_s,
            )
        )
        for job, at in zip(jobs, (self._arrivals / rate).tolist(), strict=True):
            while server.run_until(at):
                pass
            job.arrived_at = at
            server.submit(job)
        last_arrival = server.now
        for job in jobs:
            while job.ended_at is None and not job.refused_with:
                server.run_until(math.inf)
        times = [(j.arrived_at, j.scheduled_at, j.first_token_at, j.ended_at) for j in jobs]
        arrived, seated, first, ended = np.array(times, float).T
        warm = arrived >= _WARM_UP * last_arrival
        kept = warm & ~np.isnan(ended)
        decode_s = (ended - first)[kept]
        return _Outcome(
            self._prompts[kept],
            (seated - arrived)[kept],
            (first - seated)[kept],
            decode_s,
            decode_s / self._replies[kept],
            rate * float((ended - seated)[kept].mean()),
            float(1 - kept.sum() / warm.sum()),
        )

    def _latency_ms(self, outcome: _Outcome, limit: Limit) -> float:
        """Predict a limited figure, with the model pinned to a cell in which it was measured."""
        queue = self._queue
        if not (measurement := _measurement(queue, limit)):
            to_first_s = outcome.wait_s + outcome.first_token_s
            unpinned = {"ttft": to_first_s, "e2e": to_first_s + outcome.decode_s}.get(limit.metric)
            # No reply streams slower than with every seat taken, as in the cells that met the SLO.
            return 0.0 if unpinned is None else _statistic(unpinned, limit) * 1e3
        pinned, served, measured_ms = measurement
        first_s = self._prompts * queue.first_token_at(served)
        decode_s = max(queue.decode_at(served), 1e-9)
        match limit.metric:
            case "tpot":
                return measured_ms * _statistic(outcome.decode_slowdown, limit) / decode_s
            case "itl":
                return measured_ms * float(outcome.decode_slowdown.mean()) / decode_s
            case "e2e":
                scale = measured_ms / 1e3 / _statistic(first_s + self._replies * decode_s, pinned)
                seconds = scale * (outcome.first_token_s + outcome.decode_s)
            case _:
                scale = measured_ms / 1e3 / max(_statistic(first_s, pinned), 1e-9)
                own_s = outcome.asked * queue.first_token_at(outcome.mean_served)
                # A measured tail may already hold prompts that met, so the two are not added.
                replayed_s = outcome.first_token_s - max(0.0, 1 - scale) * own_s
                seconds = np.maximum(replayed_s, scale * own_s)
        return _statistic(outcome.wait_s + seconds, limit) * 1e3


def _with_mean_one(values: Floats) -> Floats:
    return values / float(values.mean())


def _statistic(values: Floats, limit: Limit) -> float:
    if limit.statistic == "mean":
        return float(values.mean())
    return float(np.percentile(values, int(limit.statistic[1:])))
