"""The most requests that one replica should hold, running and waiting together.

An overloaded replica that refuses past N requests is a closed loop of N users. So the limit is the
most requests in flight at which the measured curve still meets the SLO. But a sweep's users are
spread out, and an overload's requests bunch up, so a second limit bounds the prompts that wait.
"""

import math
from dataclasses import dataclass
from typing import Literal

from locust_llm_core.slo import Slo
from locust_llm_reports.advice.autoscaling.in_flight import in_flight, mean_e2e_s, mean_ttft_s
from locust_llm_reports.cells.summary import CellSummary
from locust_llm_reports.curves.curve import Curve
from locust_llm_reports.curves.safety import MOST_FAILURES, failure_share

SLO_SHARE = 0.9  # of each limit; the rest is for a gateway's queue and for error between levels
UNROUTING_S = 10  # until every load balancer has stopped sending to a pod that is to go

_KEPT_THROUGHPUT = 0.9  # of the cap's
_BURST_DEVIATIONS = 1.64  # as far as a p95 looks
_PROMPT_DEVIATIONS = 3  # so that the limit on prompts refuses next to nothing at the cap
_SMALL_QUEUE = 8  # requests that chance alone brings to a replica that serves one at a time
_STANDING_QUEUE = 0.1  # of the requests in flight
_EQUALLY_LONG = 1.1  # E2E's p95 over its median
_SHORTEST_DRAIN_S = 30
_GATEWAY_WAIT_MS = 1000  # with no limit on waiting

Reason = Literal["slo", "last_level", "next_level", "seats", "bursts", "no_limit"]


@dataclass(frozen=True)
class Admission:
    requests: int
    reason: Reason
    prompt_tokens: int | None  # of requests with no first token yet; None with no limit on TTFT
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
    seats = _seats(curve, math.ceil(most), replicas)
    if seats + 1 <= most and _may_wait_too_long_for_a_seat(cap, slo):
        most, reason = seats, "seats"
    if (bursts := at_cap + _BURST_DEVIATIONS * _deviation(curve, cap, replicas)) > max(
        most, at_cap
    ):
        most, reason = math.ceil(bursts), "bursts"
    requests = max(1, round(at_cap), math.floor(most))
    slowest_s = _slowest_s(nearest) * max(1.0, requests * replicas / in_flight(nearest))
    return Admission(
        requests,
        reason,
        prompt_tokens=_prompt_tokens(curve, cap, slo, replicas),
        running=min(requests, max(1, round(at_cap), _seats(curve, requests, replicas))),
        gateway_wait_ms=math.ceil((1 - SLO_SHARE) * min(waits_ms))
        if waits_ms
        else _GATEWAY_WAIT_MS,
        slowest_s=slowest_s,
    )


def _prompt_tokens(curve: Curve, cap: CellSummary, slo: Slo | None, replicas: int) -> int | None:
    """Return what a replica reads within the limit on TTFT, and at least what waits at the cap."""
    limit_s, prompt = _ttft_limit_s(slo), _mean_prompt(cap)
    if not (limit_s and prompt and mean_ttft_s(cap)):
        return None
    # Each of these is at most the speed of prefill.
    speeds = [cell.figures.get("input_tokens_per_s", 0) / replicas for cell in curve.points]
    for cell in curve.points:
        if prefill_s := cell.figures.get("prefill_mean_ms", 0) / 1e3 or mean_ttft_s(cell):
            speeds.append(_mean_prompt(cell) / prefill_s)
    own_s = min(filter(None, map(mean_ttft_s, (*curve.points, cap))))
    within_slo = (SLO_SHARE * limit_s - own_s) * max(speeds)
    unanswered = cap.figures["requests_per_s"] * mean_ttft_s(cap) / replicas
    at_cap = (1 + unanswered + _PROMPT_DEVIATIONS * math.sqrt(unanswered)) * prompt
    return math.ceil(max(within_slo, at_cap))


def _ttft_limit_s(slo: Slo | None) -> float | None:
    limits = slo.limits if slo else ()
    return min((each.limit_ms / 1e3 for each in limits if each.metric == "ttft"), default=None)


def _may_wait_too_long_for_a_seat(cap: CellSummary, slo: Slo | None) -> bool:
    """Equally long replies that began together end together, so a seat can take a whole reply."""
    usual_ms, slow_ms = (cap.figures.get(f"e2e_{name}_ms") for name in ("p50", "p95"))
    limit_s = _ttft_limit_s(slo)
    if not (usual_ms and slow_ms and limit_s):
        return False
    return slow_ms < _EQUALLY_LONG * usual_ms and limit_s < usual_ms / 1e3


def _mean_prompt(cell: CellSummary) -> float:
    rate = cell.figures.get("requests_per_s")
    return cell.figures.get("input_tokens_per_s", 0) / rate if rate else 0.0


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
