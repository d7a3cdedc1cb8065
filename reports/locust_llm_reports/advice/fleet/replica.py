"""One replica behind its admission limit, at any rate of random arrivals.

With n requests in flight it completes what the curve gives at n. That makes the number in flight a
birth-death chain, whose steady state is a product. The chain takes completions to be as irregular
as arrivals, so it errs towards more waiting and more refusals.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from locust_llm_reports.advice.autoscaling.in_flight import in_flight, waiting
from locust_llm_reports.cells.summary import CellSummary
from locust_llm_reports.curves.between import gap_above
from locust_llm_reports.curves.curve import Curve

_STATES = 600
_HIGHEST_LOAD = 3  # times its capacity; past that a replica is simply full


class SteadyState(NamedTuple):
    in_flight: float
    waiting: float
    completed_per_s: float
    refused_share: float


@dataclass(frozen=True)
class Replica:
    safe_rate: float  # the most requests a second at which it meets the SLO
    capacity: float  # what it completes when it is full
    states: list[SteadyState]  # at evenly spaced rates, up to _HIGHEST_LOAD

    def at(self, rate: float) -> SteadyState:
        place = int(rate / self.capacity * (_STATES / _HIGHEST_LOAD))
        return self.states[place if place < _STATES else -1]

    def e2e_s(self, rate: float) -> float:
        state = self.at(rate)
        return state.in_flight / state.completed_per_s


def model_replica(
    curve: Curve, cap: CellSummary, replicas: int, admitted: int, safe_rate: float
) -> Replica:
    """Return one of the `replicas` that the curve was measured on."""
    cells = sorted(_telling_cells(curve, cap), key=in_flight)
    idle = next(cell for cell in curve.points if curve.throughput(cell))
    counts = np.arange(admitted + 1)

    def by_count(values: list[float]) -> np.ndarray:
        known = [0, *map(in_flight, cells)]
        return np.asarray(np.interp(counts * replicas, known, [0, *values])) / replicas

    completing = by_count([cell.figures["requests_per_s"] for cell in cells])
    queued = by_count([waiting(cell, idle) for cell in cells])
    capacity = max(safe_rate, float(completing[-1]))
    rates = (np.arange(_STATES) + 0.5) * capacity * _HIGHEST_LOAD / _STATES
    logs = np.outer(np.log(rates), counts) - np.append(0, np.log(completing[1:]).cumsum())
    chances = np.exp(logs - logs.max(axis=1, keepdims=True))
    chances /= chances.sum(axis=1, keepdims=True)
    columns = chances @ counts, chances @ queued, chances @ completing, chances[:, -1]
    states = [SteadyState(*row) for row in np.column_stack(columns).tolist()]
    return Replica(safe_rate, capacity, states)


def _telling_cells(curve: Curve, cap: CellSummary) -> list[CellSummary]:
    """Return the measured cells, the cap, and an estimate wherever the server fills between two."""
    gaps = filter(None, (gap_above(curve, cell) for cell in curve.points))
    cells = [*curve.points, cap, *(gap.cell_at(round(gap.full_at)) for gap in gaps)]
    return [cell for cell in cells if in_flight(cell) and cell.figures.get("requests_per_s")]
