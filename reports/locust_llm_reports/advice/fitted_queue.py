"""A queueing model of one replica, read off its curve: seats, and how a crowd slows each."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from locust_llm_reports.cells.rows import Floats
from locust_llm_reports.cells.summary import CellSummary
from locust_llm_reports.curves.curve import Curve
from locust_llm_reports.curves.occupancy import Occupancy, occupancy
from locust_llm_reports.curves.safety import only_sheds

_DEVIATIONS = {"p95": 1.645, "p90": 1.282, "p99": 2.326}  # of a normal distribution, from its p50
_FULL = 0.9  # of the seats
_BUSIEST_PREFILL = 0.98


@dataclass(frozen=True)
class FittedQueue:
    seats: int
    longest_queue: float  # past it, requests are refused
    # A request's mean seconds to its first token, and from there on, with this many being served.
    served: Floats
    first_token_s: Floats
    decode_s: Floats
    prompt_turn_s: float  # how long a prompt keeps the others waiting
    first_token_spread: float  # the sigma of a lognormal distribution
    decode_spread: float
    unqueued: list[tuple[CellSummary, float]]  # cells with free seats, each with its count served
    full: list[tuple[CellSummary, float]]  # with every seat taken, and still no queue

    def first_token_at(self, served: float) -> float:
        return float(np.interp(served, self.served, self.first_token_s))

    def decode_at(self, served: float) -> float:
        return float(np.interp(served, self.served, self.decode_s))

    @property
    def most_requests_per_s(self) -> float:
        return self.seats / float(self.first_token_s[-1] + self.decode_s[-1])


def fit_queue(curve: Curve, replicas: int) -> FittedQueue | None:
    """Return the model, or None if the curve does not say how long a request takes.

    Nothing is assumed past the peak: a curve that still rises has as many seats as were used.
    """
    if not (found := _occupancies(curve)):
        return None
    _, top = max(found, key=lambda pair: pair[1].requests_per_s)
    seats = max(1, round(top.served / replicas))
    # With seats to spare, what looks like a wait is the prompts' taking turns.
    roomy = [(cell, o) for cell, o in found if o.in_flight / replicas < _FULL * seats]
    roomy.sort(key=lambda pair: pair[1].in_flight)
    stretch = seats * replicas / top.served  # keeps the capacity, now that the seats are whole
    served = [*(o.in_flight / replicas for _, o in roomy), seats]
    first_s = [*(o.wait_s + o.first_token_s for _, o in roomy), top.first_token_s * stretch]
    decode_s = [*(o.decode_s for _, o in roomy), top.decode_s * stretch]
    # Each further request slows the rest by at least the time for which its prompt has the engine.
    slowing_s = first_s[-1] + decode_s[-1] - first_s[0] - decode_s[0]
    turn_s = min(
        first_s[0],
        max(0.0, slowing_s) / max(1.0, seats - served[0]),
        _BUSIEST_PREFILL * replicas / top.requests_per_s,
    )
    waiting = (o.in_flight - top.served for cell, o in found if only_sheds(cell))
    longest_queue = max((max(0, round(each / replicas)) for each in waiting), default=math.inf)
    unqueued = [(cell, o.in_flight / replicas) for cell, o in roomy]
    full: list[tuple[CellSummary, float]] = [(c, seats) for c, o in found if not o.has_queue]
    if len(roomy) < 2:
        unqueued += full
    cells, spare = [cell for cell, _ in unqueued], [cell for cell, _ in full]
    by_requests = sorted(cells, key=lambda cell: -cell.figures.get("requests", 0))
    return FittedQueue(
        seats,
        longest_queue,
        np.array(served, float),
        np.array(first_s),
        np.array(decode_s),
        turn_s,
        _spread(cells + spare, "ttft"),
        _spread(by_requests + spare, "e2e"),
        unqueued,
        full,
    )


def _occupancies(curve: Curve) -> list[tuple[CellSummary, Occupancy]]:
    found, unqueued = [], None
    for cell in curve.points:
        if own := occupancy(cell, unqueued or cell):
            found.append((cell, own))
            if not own.has_queue:
                unqueued = cell
    return found


def _spread(cells: Sequence[CellSummary], metric: str) -> float:
    """Return how much a latency varies, in the first of the cells that has a tail."""
    for cell in cells:
        middle = cell.figures.get(f"{metric}_p50_ms") or cell.figures.get(f"{metric}_mean_ms")
        for name, deviations in _DEVIATIONS.items():
            if middle and (tail := cell.figures.get(f"{metric}_{name}_ms")):
                return max(0.0, math.log(tail / middle) / deviations)
    return 0.0
