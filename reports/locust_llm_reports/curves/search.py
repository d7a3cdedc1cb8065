"""Chooses the levels of `run --users auto`: long strides up, then a bracket that narrows."""

import math
from collections.abc import Sequence

from locust_llm_core.slo import Slo
from locust_llm_reports.cells.summary import CellSummary
from locust_llm_reports.curves.curve import Curve, group_curves
from locust_llm_reports.curves.shape import (
    BEYOND_KNEE,
    KNEE_SHARE,
    is_worthwhile,
    obstacle,
    peak_and_bend,
)

FIRST_LEVEL = 1  # an idle server: the baseline, and the floor under the autoscaler's thresholds
MOST_USERS = 8192
MOST_CELLS = 10
_PRECISION = 1.15
_CELLS_TO_NARROW = 3


def next_level(cells: Sequence[CellSummary], slo: Slo | None) -> int | None:
    """The number of users to try after these cells of one curve, or None when done."""
    curve = group_curves(cells)[0]
    if len(cells) >= MOST_CELLS or not any(map(curve.throughput, curve.points)):
        return None
    level = _choose(curve, slo)
    # The generator could not hold an invalid level, and would not hold a higher one.
    invalid = (cell.level for cell in cells if cell.verdict == "invalid")
    ceiling = min((each for each in invalid if each > curve.points[-1].level), default=math.inf)
    if level is not None and level >= ceiling:
        level = _between(curve.points[-1].level, ceiling)
    return None if any(cell.level == level for cell in cells) else level


def _choose(curve: Curve, slo: Slo | None) -> int | None:
    points = curve.points
    _, bend = peak_and_bend(curve)
    top = points[-1].level
    blocked = [cell for cell in points if obstacle(cell, slo) not in (None, "slo_unmeasured")]
    flat = top >= BEYOND_KNEE * bend.level
    if blocked and not (flat and bend.level < blocked[0].level):
        below = [cell.level for cell in points if cell.level < blocked[0].level]
        return _between(below[-1], blocked[0].level) if below else None
    if bend is points[0]:
        return None if flat else _stride(curve)
    if not blocked and _gains_at_top(curve, bend):
        return min(MOST_USERS, int(top * 3))
    guess = _guess_knee(curve, bend)
    if not flat and guess * 2 > top:
        return _stride(curve)
    return _between(points[points.index(bend) - 1].level, bend.level, guess)


def _gains_at_top(curve: Curve, bend: CellSummary) -> bool:
    """A curve that bends slowly has a higher peak, and so a higher knee, than was seen so far."""
    top = curve.points[-1]
    past = [cell for cell in curve.points if bend.level <= cell.level <= top.level / BEYOND_KNEE]
    room = top.level < MOST_USERS and len(curve.cells) <= MOST_CELLS - _CELLS_TO_NARROW
    return room and bool(past) and is_worthwhile(curve, past[-1], top)


def _stride(curve: Curve) -> int | None:
    """The closer to linear the last stride scaled, the longer the next."""
    last = curve.points[-1]
    slope = 1.0
    if len(curve.points) > 1 and curve.throughput(before := curve.points[-2]):
        gain = curve.throughput(last) / curve.throughput(before)
        slope = math.log(gain) / math.log(last.level / before.level)
    factor = 2 if slope < 0.3 else 4 if slope < 0.8 or last.level > 8 else 8
    return min(MOST_USERS, int(last.level * factor)) if last.level < MOST_USERS else None


def _guess_knee(curve: Curve, bend: CellSummary) -> float:
    """Where throughput reaches the knee's share of the peak.

    Below saturation the time per token (users over throughput) grows about linearly with users,
    so the two levels under the bend are extended until they reach that throughput.
    """
    wanted = KNEE_SHARE * max(map(curve.throughput, curve.points))
    under = [cell for cell in curve.points if cell.level < bend.level and curve.throughput(cell)]
    if not under:
        return bend.level
    low = under[-1]
    far = next((cell for cell in reversed(under) if cell.level * 2 <= low.level), None)

    def pace(cell: CellSummary) -> float:
        return cell.level / curve.throughput(cell)

    def reach(other: CellSummary | None) -> float:
        slope = max(0.0, (pace(other) - pace(low)) / (other.level - low.level)) if other else 0.0
        room = 1 - wanted * slope
        return wanted * (pace(low) - slope * low.level) / room if room > 0 else math.inf

    # The chord to the bend overshoots a sharp knee, so it bounds the guess from above.
    return min(reach(far), reach(bend))


def _between(low: float, high: float, guess: float | None = None) -> int | None:
    """A level inside the bracket that closes it if the guess is right; None once it is narrow."""
    if high <= max(low * _PRECISION, low + 1):
        return None
    if guess is None or high <= low * _PRECISION**2:
        level = round(math.sqrt(low * high))
    elif guess * _PRECISION >= high:
        level = math.ceil(high / _PRECISION)
    else:
        level = int(max(low * _PRECISION, guess * math.sqrt(_PRECISION)))
    return int(min(max(level, low + 1), high - 1))
