"""An autoscaler's thresholds for one replica, from the measured curve.

Latency is a mean, because Prometheus computes that exactly. Its percentiles are interpolated
inside vLLM's wide buckets, and can be off by half.
"""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from locust_llm_core.slo import Slo
from locust_llm_reports.advice.autoscaling.admission import Admission, derive_admission
from locust_llm_reports.advice.autoscaling.in_flight import (
    in_flight,
    mean_e2e_s,
    mean_ttft_s,
    waiting,
)
from locust_llm_reports.cells.summary import CellSummary
from locust_llm_reports.curves.curve import Curve

IN_FLIGHT_SHARE = 0.8  # of the cap's; the HPA lets a metric stray 10% before it acts
# The HPA goes from two replicas to one only when every metric is at half of its target or less.
IDLE_CLEARANCE = 2.2
_LEAST_QUEUE_SHARE = 0.1  # of those in flight, so that a passing request or two adds no replica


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
    admission: Admission
    in_flight_at_cap: float  # on one replica, as are all that follow
    in_flight: float
    waiting_at_cap: float
    waiting_measured: bool  # by the server; else estimated from TTFT
    latency: LatencyTrigger | None
    requests_per_s: float | None
    rate_is_safe_rate: bool  # with its headroom; else it is the curve's rate with `in_flight`

    @property
    def limit(self) -> int:
        return max(1, round(self.in_flight_at_cap))

    @property
    def waiting(self) -> int:
        return math.ceil(max(self.waiting_at_cap, _LEAST_QUEUE_SHARE * self.in_flight_at_cap))


def derive_thresholds(
    curve: Curve, cap: CellSummary, slo: Slo | None, replicas: int, usable_rate: float | None
) -> Thresholds | None:
    """Return them, or None when nothing tells how many requests were in flight.

    `usable_rate` is a replica's safe rate under random arrivals, less the headroom.
    """
    if not (total := in_flight(cap)):
        return None
    idle = next(cell for cell in curve.points if curve.throughput(cell))
    on_curve = _requests_per_s(curve, cap, IN_FLIGHT_SHARE * total) / replicas
    rate = min(filter(None, (on_curve, usable_rate)), default=None)
    return Thresholds(
        admission=derive_admission(curve, cap, slo, replicas),
        in_flight_at_cap=total / replicas,
        in_flight=max(0.1, round(IN_FLIGHT_SHARE * total / replicas, 1)),
        waiting_at_cap=waiting(cap, idle) / replicas,
        waiting_measured="server_waiting_mean" in cap.figures,
        latency=_latency(cap, idle),
        requests_per_s=rounded_rate(rate) if rate else None,
        rate_is_safe_rate=rate != on_curve,
    )


def rounded_rate(rate: float) -> float:
    """Return it to three digits, and in the thousandths that Kubernetes counts in."""
    return max(0.001, round(float(f"{rate:.3g}"), 3))


def _requests_per_s(curve: Curve, cap: CellSummary, requests: float) -> float:
    """Return what the curve completes with this many requests in flight.

    Near the knee, one replica fewer adds far more than its share of requests in flight. On that
    metric alone the HPA would drop a replica and add it back for ever. The rate is linear in the
    number of replicas, so it lets one go only when the rest can carry the traffic.
    """
    below = [*(cell for cell in curve.points if cell.level < cap.level), cap]
    known = sorted((in_flight(cell), cell.figures.get("requests_per_s", 0)) for cell in below)
    loads, rates = zip((0, 0), *known, strict=True)
    return float(np.interp(requests, loads, rates))


def _latency(cap: CellSummary, idle: CellSummary) -> LatencyTrigger | None:
    if (idle_s := mean_e2e_s(idle)) and (at_cap_s := mean_e2e_s(cap)):
        return LatencyTrigger("e2e", idle_s, at_cap_s)
    if (idle_s := mean_ttft_s(idle)) and (at_cap_s := mean_ttft_s(cap)):
        return LatencyTrigger("ttft", idle_s, at_cap_s)
    return None
