"""Chooses levels while a run goes on: long strides up, then a bracket that narrows."""

import math
from collections.abc import Sequence

from locust_llm_core.slo import Slo
from locust_llm_reports.cells.summary import CellSummary
from locust_llm_reports.curves.cap import find_cap, safe_cells
from locust_llm_reports.curves.curve import Curve, group_curves
from locust_llm_reports.curves.knee import (
    KNEE_SHARE,
    PRECISION,
    Bend,
    find_bend,
    is_narrow,
)
from locust_llm_reports.curves.next_levels import completed_rate
from locust_llm_reports.curves.safety import is_unsafe, obstacle, only_sheds
from locust_llm_reports.curves.shape import is_worthwhile

MOST_USERS = 8192
_CELLS_TO_NARROW = 3
_RATE_PRECISION = 1.1
_UNDER_CAPACITY = 0.88  # nearer to capacity, it takes long to show that a server keeps up
_CROWDED = 1.3  # requests that take this much longer than at the lowest rate


def next_level(
    cells: Sequence[CellSummary], slo: Slo | None, cells_left: int, *, seeks_peak: bool = True
) -> float | None:
    """Return the users or the rate to try after these cells of one curve, or None when done.

    Without `seeks_peak`, it goes no higher once the curve has bent.
    """
    curve = group_curves(cells)[0]
    if cells_left <= 0 or not any(map(curve.throughput, curve.points)):
        return None
    by_users, top = curve.key.axis == "users", curve.points[-1].level
    seeks_peak = seeks_peak and cells_left >= _CELLS_TO_NARROW
    level = _choose_users(curve, slo, seeks_peak) if by_users else _choose_rate(curve, slo)
    # The generator could not hold an invalid level, and would not hold a higher one.
    invalid = (cell.level for cell in cells if cell.verdict == "invalid")
    ceiling = min((each for each in invalid if each > top), default=math.inf)
    if level is not None and level >= ceiling:
        level = _users_between(top, ceiling) if by_users else _rate_between(top, ceiling)
    return None if any(cell.level == level for cell in cells) else level


def _choose_users(curve: Curve, slo: Slo | None, seeks_peak: bool) -> float | None:
    points, bend = curve.points, find_bend(curve)
    blocked = [cell for cell in points if is_unsafe(cell, slo)]
    flat = bend.kind not in ("still_scaling", "one_level")
    if blocked and not (flat and bend.cell.level < blocked[0].level):
        if not (below := [cell.level for cell in points if cell.level < blocked[0].level]):
            return None
        cap = find_cap(curve, slo, bend)
        guess = cap.cell.level if cap and not cap.measured else None
        return _users_between(below[-1], blocked[0].level, guess)
    if bend.cell is points[0]:
        return None if flat else _stride(curve)
    if not blocked and seeks_peak and _gains_at_top(curve, bend):
        return min(MOST_USERS, int(points[-1].level * 3))
    if not flat:
        return _stride(curve)
    under = points[points.index(bend.cell) - 1]
    return _users_between(under.level, bend.cell.level, _likely_knee(curve, bend))


def _likely_knee(curve: Curve, bend: Bend) -> float:
    """With no sign of a queue the estimate is the highest that the knee can be: aim lower."""
    gap, enough = bend.gap, KNEE_SHARE * curve.throughput(bend.peak)
    if not gap or gap.full_at < gap.high.level:
        return bend.estimate
    lowest = gap.first_level(lambda level: gap.most_throughput(level) >= enough)
    return math.sqrt(lowest * bend.estimate)


def _gains_at_top(curve: Curve, bend: Bend) -> bool:
    """A curve that bends slowly has a higher peak, and so a higher knee, than was seen so far."""
    top = curve.points[-1]
    past = [c for c in curve.points if bend.cell.level <= c.level < top.level / PRECISION]
    return top.level < MOST_USERS and bool(past) and is_worthwhile(curve, past[-1], top)


def _stride(curve: Curve) -> int | None:
    """The closer to linear the last stride scaled, the longer the next."""
    last = curve.points[-1]
    slope = 1.0
    if len(curve.points) > 1 and curve.throughput(before := curve.points[-2]):
        gain = curve.throughput(last) / curve.throughput(before)
        slope = math.log(gain) / math.log(last.level / before.level)
    factor = 2 if slope < 0.3 else 4 if slope < 0.8 or last.level > 8 else 8
    return min(MOST_USERS, int(last.level * factor)) if last.level < MOST_USERS else None


def _users_between(low: float, high: float, guess: float | None = None) -> int | None:
    """Return a level that closes the bracket if the guess is right, or None once it is narrow."""
    if is_narrow(low, high, whole=True):
        return None
    if guess is None or high <= low * PRECISION**2:
        level = round(math.sqrt(low * high))
    elif guess * PRECISION >= high:
        level = math.ceil(high / PRECISION)
    else:
        level = int(max(low * PRECISION, guess * math.sqrt(PRECISION)))
    return int(min(max(level, low + 1), high - 1))


def _choose_rate(curve: Curve, slo: Slo | None) -> float | None:
    lowest, top = curve.points[0], curve.points[-1]
    blocked = [c for c in curve.points if obstacle(c, slo) not in (None, "slo_unmeasured")]
    if not blocked:
        slowed = top.figures.get("e2e_mean_ms", 0) / lowest.figures.get("e2e_mean_ms", math.inf)
        return _rounded(top.level * (1.5 if slowed > _CROWDED else 3))
    ceiling = min(blocked[0].level, completed_rate(curve))
    below = [cell.level for cell in curve.points if cell.level < blocked[0].level]
    if not below:
        if obstacle(lowest, slo) == "failures" and not only_sheds(lowest):
            return None
        if safe_cells(curve, slo):  # by chance the lowest was not, and a higher one is
            return None
        return _rounded(ceiling / 2)
    if ceiling < blocked[0].level and _UNDER_CAPACITY * ceiling > _RATE_PRECISION * below[-1]:
        return _rounded(_UNDER_CAPACITY * ceiling)
    return _rate_between(below[-1], ceiling)


def _rate_between(low: float, high: float) -> float | None:
    return _rounded(math.sqrt(low * high)) if high > _RATE_PRECISION * low else None


def _rounded(rate: float) -> float:
    return float(f"{rate:.3g}")
