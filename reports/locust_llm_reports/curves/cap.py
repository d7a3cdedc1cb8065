"""The most load to give a server: its knee, lowered to what is safe."""

from dataclasses import dataclass

from locust_llm_core.slo import Slo
from locust_llm_reports.cells.summary import CellSummary
from locust_llm_reports.curves.between import Gap, gap_above
from locust_llm_reports.curves.curve import Curve
from locust_llm_reports.curves.knee import KNEE_SHARE, PRECISION, Bend, share_of
from locust_llm_reports.curves.occupancy import occupancy
from locust_llm_reports.curves.safety import is_unsafe, obstacle, only_sheds

_NEARLY_KNEE = KNEE_SHARE - 0.02  # no measurement tells this share of the peak from the knee's
_NOT_YET_FULL = 0.97  # of the peak
_FEW_WAITING = 0.15  # of the users


@dataclass(frozen=True)
class Cap:
    cell: CellSummary  # measured, or estimated between two levels
    measured: bool = True
    blocked_by: CellSummary | None = None  # the next level, if it is that and not the knee
    last_safe: CellSummary | None = None  # under an estimate


def find_cap(curve: Curve, slo: Slo | None, bend: Bend) -> Cap | None:
    """With no knee there can still be a cap: where the curve meets an obstacle on its way up."""
    rising = bend.kind in ("still_scaling", "one_level")
    safe = [cell for cell in safe_cells(curve, slo) if rising or cell.level <= bend.cell.level]
    if not safe:
        return None
    best = safe[-1]
    above = next((cell for cell in curve.points if cell.level > best.level), None)
    if best is bend.cell and not rising:
        return _at_knee(curve, slo, bend, above)
    if above is None or (bend.kind != "knee" and obstacle(above, slo) == "slo_unmeasured"):
        return None
    gap = gap_above(curve, best)
    if not gap or any(is_unsafe(c, slo) for c in curve.points if c.level < best.level):
        return Cap(best, blocked_by=above)
    level = highest_safe(gap, slo)
    if bend.kind == "knee" and above is bend.cell and bend.estimate <= level:
        return _estimated(gap, bend.estimate, None, bend)
    return _estimated(gap, level, above, bend)


def safe_cells(curve: Curve, slo: Slo | None) -> list[CellSummary]:
    """Return the safe levels. No rate is safe above one that the server fell behind at."""
    safe = []
    for cell in curve.points:
        if (found := obstacle(cell, slo)) == "overload" and cell.axis == "rate":
            break
        if found is None:
            safe.append(cell)
    return safe


def _at_knee(curve: Curve, slo: Slo | None, bend: Bend, above: CellSummary | None) -> Cap | None:
    if bend.kind == "saturated":
        return Cap(bend.cell) if above and _is_near_knee(curve, bend, above) else None
    if bend.kind != "knee":
        return None
    gap = bend.gap
    if not gap or bend.cell.level <= PRECISION * bend.estimate or is_unsafe(gap.low, slo):
        return Cap(bend.cell)
    return _estimated(gap, bend.estimate, None, bend)


def _is_near_knee(curve: Curve, bend: Bend, above: CellSummary) -> bool:
    """Tell whether the lowest level, which has most of the peak, is not far past the knee."""
    lowest = bend.cell
    if lowest.axis == "rate" or lowest.level == 1 or only_sheds(above):
        return True
    if share_of(curve, lowest, bend.peak).high < _NOT_YET_FULL:
        return True
    own, higher = occupancy(lowest, lowest), occupancy(above, lowest)
    if not (own and higher and higher.has_queue):
        return False
    # Whoever waits there waits for the first token, and more users did not widen the batch.
    return own.first_token_s <= _FEW_WAITING * own.e2e_s and higher.served <= PRECISION * own.served


def highest_safe(gap: Gap, slo: Slo | None) -> int:
    """Estimate the last safe level in a gap whose lower end is safe and whose higher is not."""
    low, high = int(gap.low.level), int(gap.high.level)
    highest = high - 1
    match obstacle(gap.high, slo):
        case "failures" if only_sheds(gap.high):
            highest = min(highest, round(gap.refuses_from))
        case "slo":
            pass
        case _:  # nothing tells where the trouble begins
            return low
    if slo:
        highest = min(highest, gap.first_level(lambda n: not slo.met_in(gap.cell_at(n))) - 1)
    return max(low, highest)


def _estimated(gap: Gap, level: float, blocked_by: CellSummary | None, bend: Bend) -> Cap:
    """Return a cap at `level`, or at the measured level below if that is as good."""
    as_good = gap.curve.throughput(gap.low) >= _NEARLY_KNEE * gap.curve.throughput(bend.peak)
    if level <= gap.low.level or (as_good and not blocked_by):
        return Cap(gap.low, blocked_by=blocked_by)
    return Cap(gap.cell_at(int(level)), False, blocked_by, gap.low)
