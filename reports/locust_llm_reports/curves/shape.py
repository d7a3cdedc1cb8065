"""Reads one curve: peak, knee, cap and ranges. Invalid cells take no part."""

import math
from dataclasses import dataclass
from itertools import takewhile

from locust_llm_core.slo import Slo
from locust_llm_reports.cells.summary import CellSummary
from locust_llm_reports.curves.cap import Cap, find_cap, safe_cells
from locust_llm_reports.curves.curve import Curve
from locust_llm_reports.curves.drift import slowdown
from locust_llm_reports.curves.knee import (
    BEYOND_KNEE,
    PRECISION,
    Bend,
    Kind,
    Span,
    find_bend,
    knee_between,
    share_of,
)
from locust_llm_reports.curves.next_levels import next_levels
from locust_llm_reports.curves.safety import MOST_FAILURES, failure_share, is_unsafe, obstacle

INTERACTIVE_TTFT_MS = 1200.0
_WORTHWHILE_GAIN = 1.05  # per doubling of load
_INVERSION_SHARE = 0.95
_QUEUEING_GROWTH = 2  # TTFT that grows this much faster than the load is time in a queue

_OBSTACLES = {
    "failures": "failures: 1% or more of the requests fail",
    "overload": "overload: the server falls behind the arrivals",
    "slo": "the SLO: it is broken",
    "not_established": "too little evidence: the server was not shown to keep up",
    "slo_unmeasured": "the SLO: a figure that it limits was not measured",
}
_NO_KNEE = {
    "still_scaling": "no knee: throughput is still scaling at the highest level",
    "saturated": "no knee: the server was saturated from the lowest level",
    "unclear": "no knee: the differences lie inside the error bars",
    "one_level": "no knee: one level is too few",
    "no_data": "no valid cell has a request that succeeded",
}


@dataclass(frozen=True)
class CurveShape:
    """Numbers are load levels. All but the cap, the estimate and the batch range were measured."""

    kind: Kind
    cap_reason: str
    peak: float | None = None
    knee: float | None = None
    knee_between: Span | None = None
    knee_estimate: float | None = None
    at_cap: CellSummary | None = None
    cap_measured: bool | None = None
    cap_between: Span | None = None  # the last safe level and the next, if the cap may lie between
    cap_blocked_by: CellSummary | None = None  # the level that keeps the cap under the knee
    interactive: Span | None = None
    batch: Span | None = None
    avoid_from: float | None = None
    inversion: float | None = None
    highest_within_slo: float | None = None
    next_levels: tuple[float, ...] = ()
    falls_behind: bool = False  # throughput rose to the last level, but less than the arrivals

    @property
    def cap(self) -> float | None:
        return self.at_cap.level if self.at_cap else None


def curve_shape(curve: Curve, slo: Slo | None) -> CurveShape:
    if not any(map(curve.throughput, curve.points)):
        return CurveShape("no_data", _NO_KNEE["no_data"])
    bend = find_bend(curve)
    cap = find_cap(curve, slo, bend)
    safe = [cell.level for cell in safe_cells(curve, slo)]
    has_knee = bend.kind == "knee"
    most_interactive = bend.cell.level if bend.kind == "saturated" else math.inf
    batch = _batch_range(curve, bend) if has_knee else None
    after_batch = (cell.level for cell in curve.points if batch and cell.level > batch[1])
    behind = obstacle(curve.points[-1], None) == "overload"
    return CurveShape(
        bend.kind,
        _cap_reason(curve, slo, bend, cap),
        peak=bend.peak.level,
        knee=bend.cell.level if has_knee else None,
        knee_between=knee_between(curve, bend) if has_knee else None,
        knee_estimate=bend.estimate if has_knee else None,
        at_cap=cap.cell if cap else None,
        cap_measured=cap.measured if cap else None,
        cap_between=_cap_between(curve, cap) if cap else None,
        cap_blocked_by=cap.blocked_by if cap else None,
        interactive=_interactive(curve, slo, cap.cell.level if cap else most_interactive)
        if safe
        else None,
        batch=batch,
        avoid_from=next(after_batch, None),
        inversion=_inversion(curve, bend.peak),
        highest_within_slo=max(safe, default=None) if slo else None,
        next_levels=next_levels(curve, slo, bend, cap),
        falls_behind=bend.kind == "still_scaling" and behind,
    )


def _cap_between(curve: Curve, cap: Cap) -> Span | None:
    if cap.measured and not cap.blocked_by:
        return None
    low = (cap.last_safe or cap.cell).level
    return low, next(cell.level for cell in curve.points if cell.level > low)


def _cap_reason(curve: Curve, slo: Slo | None, bend: Bend, cap: Cap | None) -> str:
    if cap and cap.blocked_by:
        return f"{_OBSTACLES[obstacle(cap.blocked_by, slo) or 'overload']} at the next level"
    if cap:
        return "the knee: more load adds waiting and little throughput"
    lowest = obstacle(curve.points[0], slo)
    if lowest and (bend.kind == "knee" or not safe_cells(curve, slo)):
        return f"no level is safe, because of {_OBSTACLES[lowest]} at the lowest level"
    return _NO_KNEE[bend.kind]


def interactive_limits(cell: CellSummary, slo: Slo | None) -> dict[str, float]:
    """The TTFT figures that decide whether a level is interactive, with their limits."""
    own = [limit for limit in (slo.on_whole if slo else ()) if limit.metric == "ttft"]
    column = "ttft_p95_ms" if "ttft_p95_ms" in cell.figures else "ttft_mean_ms"
    return {limit.column: limit.limit_ms for limit in own} or {column: INTERACTIVE_TTFT_MS}


def _interactive(curve: Curve, slo: Slo | None, highest: float) -> Span | None:
    def is_quick(cell: CellSummary) -> bool:
        limits = interactive_limits(cell, slo).items()
        # Low levels often have too few requests for the SLO's percentile; the mean stands in.
        mean = cell.figures.get("ttft_mean_ms", math.inf)
        within = all(cell.figures.get(column, mean) < limit for column, limit in limits)
        return within and cell.level <= highest and not is_unsafe(cell, None)

    def is_telling(cell: CellSummary) -> bool:
        return any(name.startswith("ttft") for name in cell.figures) or is_unsafe(cell, None)

    quick = list(takewhile(is_quick, filter(is_telling, curve.points)))
    return (quick[0].level, quick[-1].level) if quick else None


def is_worthwhile(curve: Curve, lower: CellSummary, higher: CellSummary) -> bool:
    needed: float = _WORTHWHILE_GAIN ** math.log2(higher.level / lower.level)
    return share_of(curve, higher, lower).value >= needed


def _batch_range(curve: Curve, bend: Bend) -> Span | None:
    """Return the levels from the knee on that gain throughput, and waste no work for it."""
    knee, gap = bend.cell, bend.gap
    start = knee.level if knee.level <= PRECISION * bend.estimate else bend.estimate
    if gap and failure_share(gap.low) >= MOST_FAILURES:
        return None
    if _wastes_work(knee) or (gap and knee.level > BEYOND_KNEE * gap.full_at):
        if not gap or start == knee.level:
            return None if failure_share(knee) >= MOST_FAILURES else (start, start)
        if failure_share(knee) >= MOST_FAILURES and not knee.refused:
            return None
        if _preempts(knee):  # nothing tells where in the gap that begins
            return start, start
        return start, max(start, min(round(gap.full_at), knee.level - 1))
    last = knee
    for cell in curve.points:
        if cell.level < BEYOND_KNEE * last.level:
            continue
        if not is_worthwhile(curve, last, cell) or _wastes_work(cell) or _only_waits(last, cell):
            break
        last = cell
    return start, last.level


def _wastes_work(cell: CellSummary) -> bool:
    """Tell whether requests fail, or are preempted and so computed twice."""
    return _preempts(cell) or failure_share(cell) >= MOST_FAILURES


def _preempts(cell: CellSummary) -> bool:
    preempted = cell.figures.get("server_preemptions", 0)
    return preempted > MOST_FAILURES * cell.figures.get("requests", 0)


def _only_waits(lower: CellSummary, higher: CellSummary) -> bool:
    before, after = (cell.figures.get("ttft_mean_ms", 0) for cell in (lower, higher))
    return bool(before) and after / before > _QUEUEING_GROWTH * higher.level / lower.level


def _inversion(curve: Curve, peak: CellSummary) -> float | None:
    for cell in curve.points:
        share, steady = share_of(curve, cell, peak), slowdown(cell)
        fell = share.value < _INVERSION_SHARE * steady and share.high < steady
        if cell.level > peak.level and fell:
            return cell.level
    return None
