"""The levels that would tell the most, if they were measured next."""

import math
from collections.abc import Iterable

from locust_llm_core.slo import Slo
from locust_llm_reports.curves.cap import Cap, safe_cells
from locust_llm_reports.curves.curve import Curve
from locust_llm_reports.curves.knee import PRECISION, Bend, is_narrow
from locust_llm_reports.curves.safety import is_unsafe, obstacle, only_sheds

_UNDER_CAPACITY = (0.75, 0.85)  # nearer to capacity, it takes long to show that a server keeps up


def next_levels(curve: Curve, slo: Slo | None, bend: Bend, cap: Cap | None) -> tuple[float, ...]:
    if bend.kind == "unclear" and not cap:
        return _rounded(curve, (bend.cell.level * factor for factor in (0.5, 1, 2)))
    wanted = _around_cap(curve, cap) if cap else _towards_cap(curve, slo, bend)
    return tuple(level for level in _rounded(curve, wanted) if not curve.at(level))


def completed_rate(curve: Curve) -> float:
    """Return the arrivals a second that the server got through when it fell behind, if it did."""
    behind = (cell for cell in curve.points if obstacle(cell, None) == "overload")
    # With turns, arrivals are conversations, and nothing says how many of those were completed.
    rates = (c.figures.get("requests_per_s", math.inf) for c in behind if not c.has_turns)
    return max(rates, default=math.inf)


def _towards_cap(curve: Curve, slo: Slo | None, bend: Bend) -> list[float]:
    lowest, highest = curve.points[0], curve.points[-1]
    lower = [lowest.level / 4, lowest.level / 2]
    if not safe_cells(curve, slo) and obstacle(lowest, slo) != "slo_unmeasured":
        if obstacle(lowest, slo) == "failures" and not only_sheds(lowest):
            return []  # the failures come first, and may have nothing to do with the load
        completed = min(lowest.level, completed_rate(curve))
        return [completed * share for share in (0.4, 0.8)] if lowest.axis == "rate" else lower
    higher = [] if is_unsafe(highest, slo) else [highest.level * 2, highest.level * 4]
    match bend.kind:
        case "saturated":
            return [lowest.level / 8, *lower]
        case "one_level":
            return [*lower, *higher]
        case "still_scaling":
            return higher
    return []


def _around_cap(curve: Curve, cap: Cap) -> list[float]:
    level, above = cap.cell.level, cap.blocked_by
    if curve.key.axis == "rate":
        return _higher_rates(curve, cap)
    if cap.last_safe:
        # Measuring both of these leaves a narrow bracket, if the estimate was right.
        lower = min(level - 1, math.ceil(level / math.sqrt(PRECISION)))
        around = [lower, max(level + 1, int(lower * PRECISION))]
        return [each for each in around if each > cap.last_safe.level]
    if not above or is_narrow(level, above.level, whole=True):
        return []
    if obstacle(above, None) == "failures" and not only_sheds(above):
        return [level * (above.level / level) ** share + 0.5 for share in (1 / 3, 2 / 3)]
    return [max(level + 1, level * PRECISION)]


def _higher_rates(curve: Curve, cap: Cap) -> list[float]:
    level = cap.cell.level
    if not cap.blocked_by:
        return []
    ceiling = min(cap.blocked_by.level, completed_rate(curve))
    if is_narrow(level, ceiling, whole=False):
        return []
    near_ceiling = [share * ceiling for share in _UNDER_CAPACITY if share * ceiling > 1.05 * level]
    return near_ceiling or [math.sqrt(level * ceiling)]


def _rounded(curve: Curve, levels: Iterable[float]) -> tuple[float, ...]:
    if curve.key.axis == "users":
        return tuple(sorted({max(1, int(level)) for level in levels}))
    return tuple(sorted({float(f"{level:.3g}") for level in levels}))
