"""The most requests that one replica should hold, running and waiting together.

An overloaded replica that refuses past N requests is a closed loop of N users. So the limit is the
most requests in flight at which the measured curve still meets the SLO.
"""

import math
from dataclasses import dataclass
from typing import Literal

from locust_llm_core.slo import Slo
from locust_llm_reports.advice.autoscaling.in_flight import in_flight, mean_e2e_s
from locust_llm_reports.cells.summary import CellSummary
from locust_llm_reports.curves.curve import Curve
from locust_llm_reports.curves.safety import MOST_FAILURES, failure_share

SLO_SHARE = 0.9  # of each limit; the rest is for a gateway's queue and for error between levels
UNROUTING_S = 10  # until every load balancer has stopped sending to a pod that is to go

_KEPT_THROUGHPUT = 0.9  # of the cap's
_BURST_DEVIATIONS = 1.64  # as far as a p95 looks
_SMALL_QUEUE = 8  # requests that chance alone brings to a replica that serves one at a time
_STANDING_QUEUE = 0.1  # of the requests in flight
_SHORTEST_DRAIN_S = 30
_GATEWAY_WAIT_MS = 1000  # with no limit on waiting

Reason = Literal["slo", "last_level", "next_level", "bursts", "no_limit"]


@dataclass(frozen=True)
class Admission:
    requests: int
    reason: Reason
    running: int  # a bound on the batch that leaves the server as it was measured
    gateway_wait_ms: int
    slowest_s: float  # the highest E2E figure known, with that many in flight

    @property
    def drain_s(self) -> int:
        return max(_SHORTEST_DRAIN_S, math.ceil(2 * self.slowest_s))


def derive_admission(curve: Curve, cap: CellSummary, slo: Slo | None, replicas: int) -> Admission:
    at_cap = in_flight(cap) / replicas
    limits = slo.limits if slo else ()
    waits_ms = [limit.limit_ms for limit in limits if limit.metric in ("ttft", "e2e")]
    total, reason, nearest = _highest_safe(curve, cap, slo)
    most = total / replicas
    ceiling = max(2 * at_cap, at_cap + _SMALL_QUEUE)
    if not waits_ms and (most > ceiling or (not slo and reason == "last_level")):
        most, reason = ceiling, "no_limit"
    if (bursts := at_cap + _BURST_DEVIATIONS * _deviation(curve, cap, replicas)) > max(
        most, at_cap
    ):
        most, reason = math.ceil(bursts), "bursts"
    requests = max(1, round(at_cap), math.floor(most))
    slowest_s = _slowest_s(nearest) * max(1.0, requests * replicas / in_flight(nearest))
    return Admission(
        requests,
        reason,
        running=min(requests, max(1, round(at_cap), _seats(curve, requests, replicas))),
        gateway_wait_ms=math.ceil((1 - SLO_SHARE) * min(waits_ms))
        if waits_ms
        else _GATEWAY_WAIT_MS,
        slowest_s=slowest_s,
    )


def _highest_safe(
    curve: Curve, cap: CellSummary, slo: Slo | None
) -> tuple[float, Reason, CellSummary]:
    """Return the requests in flight, what stops them there, and the last cell that is safe."""
    low = cap
    for high in curve.points:
        if high.level <= cap.level or in_flight(high) <= in_flight(low):
            continue
        shares = slo.shares_used(high) if slo else {}
        slower = curve.throughput(high) < _KEPT_THROUGHPUT * curve.throughput(cap)
        if None in shares.values() or slower or failure_share(high) >= MOST_FAILURES:
            return in_flight(low), "next_level", low
        before = slo.shares_used(low) if slo else {}
        ways = [
            _way_to_limit(before.get(limit), share)
            for limit, share in shares.items()
            if share and share > SLO_SHARE
        ]
        if ways:
            return in_flight(low) + min(ways) * (in_flight(high) - in_flight(low)), "slo", low
        low = high
    return in_flight(low), "last_level", low


def _way_to_limit(low: float | None, high: float) -> float:
    """Latency bends upwards between two levels, so a straight line errs on the safe side."""
    return 0.0 if low is None or low >= SLO_SHARE else (SLO_SHARE - low) / (high - low)


def _deviation(curve: Curve, cap: CellSummary, replicas: int) -> float:
    """Return the standard deviation of one replica's requests in flight at the cap."""
    mean = in_flight(cap)
    if cap.users:
        return math.sqrt(mean / replicas * max(0.0, 1 - mean / cap.users))
    # Under random arrivals the variance is the rate times the slope of the mean.
    lower = [cell for cell in curve.points if cell.level < cap.level]
    slope = (mean - in_flight(lower[-1])) / (cap.level - lower[-1].level) if lower else 0.0
    return math.sqrt(max(mean, cap.level * slope) / replicas)


def _seats(curve: Curve, requests: int, replicas: int) -> int:
    """Return the most that the server was seen to run while others queued, or else `requests`."""
    queued = [
        in_flight(cell) - waiting / cell.inputs_per_request
        for cell in curve.points
        if cell.users
        and (waiting := cell.figures.get("server_waiting_mean", 0))
        > _STANDING_QUEUE * in_flight(cell) * cell.inputs_per_request
    ]
    return math.ceil(max(queued) / replicas) if queued else requests


def _slowest_s(cell: CellSummary) -> float:
    known = (ms for name, ms in cell.figures.items() if name.startswith("e2e_"))
    return max(max(known, default=0) / 1e3, mean_e2e_s(cell) or 0)
