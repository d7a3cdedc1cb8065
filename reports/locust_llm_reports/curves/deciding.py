"""Which levels decide a curve's answer, and so are worth a long window."""

from collections.abc import Collection, Iterator, Sequence

from locust_llm_core.runfolder.keys import CellKey
from locust_llm_core.slo import Slo
from locust_llm_reports.cells.summary import CellSummary
from locust_llm_reports.curves.cap import find_cap
from locust_llm_reports.curves.curve import Curve, group_curves
from locust_llm_reports.curves.knee import find_bend
from locust_llm_reports.curves.safety import is_unsafe, obstacle

_NARROW_ENOUGH = 0.05  # of the throughput, at a level that only bounds the answer
_PLAINLY_BROKEN = 2  # times the limit


def rough_but_deciding(
    cells: Sequence[CellSummary], rough: Collection[CellKey], slo: Slo | None
) -> CellSummary | None:
    """Return a cell of one curve that got a short window, though the answer rests on it."""
    curve = group_curves(cells)[0]
    if not any(map(curve.throughput, curve.points)):
        return None
    return next((cell for cell in _deciding(curve, slo) if cell.key in rough), None)


def _deciding(curve: Curve, slo: Slo | None) -> Iterator[CellSummary]:
    """Yield first those whose longer window could change which the others are."""
    points, bend = curve.points, find_bend(curve)
    unsafe = next((cell for cell in points if is_unsafe(cell, slo)), None)
    if unsafe and _may_be_safe(unsafe, slo):
        yield unsafe
    # The highest level that may be the cap, which has to show that it meets the SLO.
    highest = points[-1].level if bend.kind == "still_scaling" else bend.cell.level
    allowed = [c for c in points if c.level <= highest and not (unsafe and c.level >= unsafe.level)]
    if allowed and obstacle(allowed[-1], slo) == "slo_unmeasured":
        yield allowed[-1]
    cap = find_cap(curve, slo, bend)
    at_cap = (cap.last_safe or cap.cell) if cap else allowed[-1] if allowed else points[0]
    bounds = [cap.blocked_by] if cap and cap.blocked_by else [bend.peak, bend.cell]
    if bend.gap and not (cap and cap.blocked_by):
        bounds.append(bend.gap.low)
    yield from (cell for cell in bounds if _is_wide(curve, cell))
    yield at_cap


def _may_be_safe(cell: CellSummary, slo: Slo | None) -> bool:
    """Tell whether only the SLO is broken, and by no more than chance could do."""
    if not slo or obstacle(cell, slo) != "slo":
        return False
    for limit, share in slo.shares_used(cell).items():
        interval = cell.intervals.get(limit.column) if limit.part is None else None
        if (share or 0.0) >= _PLAINLY_BROKEN or (interval and interval[0] >= limit.limit_ms):
            return False
    return True


def _is_wide(curve: Curve, cell: CellSummary) -> bool:
    _, high = cell.intervals.get(curve.figure, (0.0, 0.0))
    return high > curve.throughput(cell) * (1 + _NARROW_ENOUGH)
