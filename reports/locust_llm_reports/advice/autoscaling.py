"""An autoscaler's thresholds for one replica, from the measured curve.

Latency is a mean, because Prometheus computes that exactly. Its percentiles are interpolated
inside vLLM's wide buckets, and can be off by half.
"""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from locust_llm_reports.cells.summary import CellSummary
from locust_llm_reports.curves.curve import Curve

IN_FLIGHT_SHARE = 0.8  # of the limit; the HPA lets a metric stray 10% before it acts
# The HPA goes from two replicas to one only when every metric is at half of its target or less.
IDLE_CLEARANCE = 2.2
_NEVER_IDLE = 0.98  # users with no think time fall this short only between two requests
_LEAST_QUEUE_SHARE = 0.1  # of the limit, so that a passing request or two adds no replica


@dataclass(frozen=True)
class LatencyTrigger:
    metric: Literal["e2e", "ttft"]  # TTFT only for imported results that give no E2E
    idle_s: float
    at_cap_s: float

    @property
    def threshold_s(self) -> float:
        return round(max(self.at_cap_s, IDLE_CLEARANCE * self.idle_s, 0.001), 3)


@dataclass(frozen=True)
class Thresholds:
    limit: int  # requests in flight on one replica
    in_flight_at_cap: float
    fluctuates: bool  # as with arrivals or think time, so that the limit is passed in bursts
    in_flight: float
    waiting_at_cap: float
    waiting_measured: bool  # by the server; else estimated from TTFT
    waiting: int
    latency: LatencyTrigger | None
    requests_per_s: float | None  # what a replica completes with `in_flight` requests


def derive_thresholds(curve: Curve, cap: CellSummary, replicas: int) -> Thresholds | None:
    """None when nothing tells how many requests were in flight."""
    if not (total := _in_flight(cap)):
        return None
    in_flight = total / replicas
    idle = next(cell for cell in curve.points if curve.throughput(cell))
    waiting = _waiting(cap, idle, total) / replicas
    return Thresholds(
        limit=max(1, round(in_flight)),
        in_flight_at_cap=in_flight,
        fluctuates=total != cap.users,
        in_flight=max(0.1, round(IN_FLIGHT_SHARE * in_flight, 1)),
        waiting_at_cap=waiting,
        waiting_measured="server_waiting_mean" in cap.figures,
        waiting=math.ceil(max(waiting, _LEAST_QUEUE_SHARE * in_flight)),
        latency=_latency(cap, idle),
        requests_per_s=_requests_per_s(curve, cap, IN_FLIGHT_SHARE * total, replicas),
    )


def _in_flight(cell: CellSummary) -> float | None:
    figures = cell.figures
    by_littles_law = figures.get("requests_per_s", 0) * figures.get("e2e_mean_ms", 0) / 1e3
    measured = figures.get("mean_in_flight")
    if cell.users and (not measured or measured >= _NEVER_IDLE * cell.users):
        return cell.users
    return measured or by_littles_law


def _requests_per_s(
    curve: Curve, cap: CellSummary, in_flight: float, replicas: int
) -> float | None:
    """Near the knee, one replica fewer adds far more than its share of requests in flight.

    On that metric alone the HPA would drop a replica and add it back for ever. The rate is linear
    in the number of replicas, so it lets one go only when the rest can carry the traffic.
    """
    below = (cell for cell in curve.points if cell.level <= cap.level)
    known = sorted((_in_flight(c) or 0, c.figures.get("requests_per_s", 0)) for c in below)
    loads, rates = zip((0, 0), *known, strict=True)
    rate = float(np.interp(in_flight, loads, rates)) / replicas
    return max(0.001, round(float(f"{rate:.3g}"), 3)) if rate else None


def _mean_e2e_s(cell: CellSummary) -> float | None:
    if "e2e_mean_ms" in cell.figures:
        return cell.figures["e2e_mean_ms"] / 1e3
    in_flight, requests_per_s = _in_flight(cell), cell.figures.get("requests_per_s")
    return in_flight / requests_per_s if in_flight and requests_per_s else None


def _mean_ttft_s(cell: CellSummary) -> float:
    return cell.figures.get("ttft_mean_ms", 0) / 1e3


def _latency(cap: CellSummary, idle: CellSummary) -> LatencyTrigger | None:
    if (idle_s := _mean_e2e_s(idle)) and (at_cap_s := _mean_e2e_s(cap)):
        return LatencyTrigger("e2e", idle_s, at_cap_s)
    if (idle_s := _mean_ttft_s(idle)) and (at_cap_s := _mean_ttft_s(cap)):
        return LatencyTrigger("ttft", idle_s, at_cap_s)
    return None


def _waiting(cap: CellSummary, idle: CellSummary, in_flight: float) -> float:
    """The server's own count, or else the share of a request's time that load added to TTFT."""
    if "server_waiting_mean" in cap.figures:
        return cap.figures["server_waiting_mean"]
    added_s = max(0.0, _mean_ttft_s(cap) - _mean_ttft_s(idle))
    return added_s and in_flight * min(1.0, added_s / (_mean_e2e_s(cap) or _mean_ttft_s(cap)))
