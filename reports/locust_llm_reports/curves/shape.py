"""Reads one curve: peak, knee, cap and ranges. Invalid cells take no part."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import Literal

from locust_llm_core.slo import Slo
from locust_llm_reports.cells.stopping import KEPT_UP_SHARE
from locust_llm_reports.cells.summary import CellSummary
from locust_llm_reports.curves.curve import Curve, Ratio, ratio
from locust_llm_reports.curves.drift import slowdown

KNEE_SHARE = 0.9  # of the peak
BEYOND_KNEE = 1.5  # how far a sweep must go past a level to show that the curve is flat there
INTERACTIVE_TTFT_MS = 1200.0
MOST_FAILURES = 0.01
_WORTHWHILE_GAIN = 1.05  # per doubling of load
_INVERSION_SHARE = 0.95
_HIDDEN_GAIN = 1.25  # error bars that could hide this much growth past a knee do not show one

Shape = Literal["knee", "still_scaling", "saturated", "unclear", "one_level", "no_data"]
Obstacle = Literal["failures", "overload", "slo", "slo_unmeasured"]
Span = tuple[float, float]

_OBSTACLES = {
    "failures": "failures: 1% or more of the requests fail",
    "overload": "overload: the server falls behind the arrivals",
    "slo": "the SLO: it is broken",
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
    """All values are load levels."""

    kind: Shape
    cap_reason: str
    peak: float | None = None
    knee: float | None = None
    knee_bounds: Span | None = None  # where the error bars would also allow it
    cap: float | None = None
    interactive: Span | None = None
    batch: Span | None = None
    avoid_from: float | None = None
    inversion: float | None = None
    highest_within_slo: float | None = None
    next_levels: tuple[float, ...] = ()
    falls_behind: bool = False  # throughput rose to the last level, but less than the arrivals


def curve_shape(curve: Curve, slo: Slo | None) -> CurveShape:
    if not any(map(curve.throughput, curve.points)):
        return CurveShape("no_data", _NO_KNEE["no_data"])
    peak, bend = peak_and_bend(curve)
    shape = _shape(curve, peak, bend)
    cap, cap_reason = _cap(curve, slo, shape, bend)
    passing = [cell.level for cell in curve.points if not obstacle(cell, slo)]
    interactive_limit = cap or (bend.level if shape == "saturated" else math.inf)
    batch = _throughput_range(curve, bend) if shape == "knee" else None
    after_batch = (cell.level for cell in curve.points if batch and cell.level > batch[1])
    return CurveShape(
        shape,
        cap_reason,
        peak=peak.level,
        knee=bend.level if shape == "knee" else None,
        knee_bounds=_knee_bounds(curve, peak) if shape == "knee" else None,
        cap=cap,
        interactive=_interactive(curve, slo, interactive_limit) if passing else None,
        batch=batch,
        avoid_from=next(after_batch, None),
        inversion=_inversion(curve, peak),
        highest_within_slo=max(passing, default=None) if slo else None,
        next_levels=_next_levels(curve, shape, bend),
        falls_behind=shape == "still_scaling" and obstacle(curve.points[-1], None) == "overload",
    )


def peak_and_bend(curve: Curve) -> tuple[CellSummary, CellSummary]:
    """The bend is the knee, if the rest of the curve bears it out."""
    peak = max(curve.points, key=curve.throughput)
    enough = KNEE_SHARE * curve.throughput(peak)
    return peak, next(cell for cell in curve.points if curve.throughput(cell) >= enough)


def failure_share(cell: CellSummary) -> float:
    """An imported count of failures that comes with no total is taken at its worst."""
    failed = cell.figures.get("failed", 0)
    return cell.figures.get("failed_share", failed / (cell.figures.get("requests") or failed or 1))


def obstacle(cell: CellSummary, slo: Slo | None) -> Obstacle | None:
    """Why one should not run at this cell's level."""
    if failure_share(cell) >= MOST_FAILURES or cell.figures.get("requests_per_s") == 0:
        return "failures"
    if _fell_behind(cell):
        return "overload"
    met = slo.met_in(cell) if slo else True
    return None if met else "slo_unmeasured" if met is None else "slo"


def interactive_limits(cell: CellSummary, slo: Slo | None) -> dict[str, float]:
    """The TTFT figures that decide whether a level is interactive, with their limits."""
    own = [limit for limit in (slo.on_whole if slo else ()) if limit.metric == "ttft"]
    column = "ttft_p95_ms" if "ttft_p95_ms" in cell.figures else "ttft_mean_ms"
    return {limit.column: limit.limit_ms for limit in own} or {column: INTERACTIVE_TTFT_MS}


def _fell_behind(cell: CellSummary) -> bool:
    if any(warning.code == "overloaded" for warning in cell.warnings):
        return True
    figures = cell.figures
    if cell.rate is None or cell.users is not None or "window_s" not in figures:
        return False
    arrived = figures["requests"] / figures["window_s"]
    _, done = cell.intervals.get("requests_per_s", (0, figures["requests_per_s"]))
    return done < KEPT_UP_SHARE * arrived


def _share(curve: Curve, cell: CellSummary, reference: CellSummary) -> Ratio:
    share = ratio(cell, reference, curve.figure) if cell is not reference else None
    return share or Ratio(1.0, 1.0, 1.0)


def _shape(curve: Curve, peak: CellSummary, bend: CellSummary) -> Shape:
    points = curve.points
    if len(points) == 1:
        return "one_level"
    if points[-1].level < BEYOND_KNEE * bend.level:
        return "still_scaling"
    beyond = [cell for cell in points if cell.level >= BEYOND_KNEE * bend.level]
    if min(_share(curve, cell, bend).high for cell in beyond) >= _HIDDEN_GAIN:
        return "unclear"
    if bend is points[0]:
        return "saturated"
    return "knee" if _share(curve, points[0], peak).high < 1 else "unclear"


def _knee_bounds(curve: Curve, peak: CellSummary) -> Span:
    shares = {cell.level: _share(curve, cell, peak) for cell in curve.points}
    return (
        next(level for level, share in shares.items() if share.high >= KNEE_SHARE),
        next(level for level, share in shares.items() if share.low >= KNEE_SHARE),
    )


def _cap(
    curve: Curve, slo: Slo | None, shape: Shape, bend: CellSummary
) -> tuple[float | None, str]:
    """With no knee there can still be a cap: where the curve meets an obstacle on its way up."""
    rising = shape in ("still_scaling", "one_level")
    cells = [cell for cell in curve.points if rising or cell.level <= bend.level]
    obstacles = [obstacle(cell, slo) for cell in cells]
    if None not in obstacles:
        lowest = obstacles[0] or ""
        return None, f"no level is safe, because of {_OBSTACLES[lowest]} at the lowest level"
    best = max(index for index, found in enumerate(obstacles) if found is None)
    above = next(iter(obstacles[best + 1 :]), None)
    if above and (shape == "knee" or above != "slo_unmeasured"):
        return cells[best].level, f"{_OBSTACLES[above]} at the next level"
    if shape == "knee":
        return bend.level, "the knee: more load adds waiting and little throughput"
    return None, _NO_KNEE[shape]


def _interactive(curve: Curve, slo: Slo | None, highest: float) -> Span | None:
    def is_quick(cell: CellSummary) -> bool:
        limits = interactive_limits(cell, slo).items()
        # Low levels often have too few requests for the SLO's percentile; the mean stands in.
        mean = cell.figures.get("ttft_mean_ms", math.inf)
        within = all(cell.figures.get(column, mean) < limit for column, limit in limits)
        return within and cell.level <= highest and not obstacle(cell, None)

    def is_telling(cell: CellSummary) -> bool:
        return any(name.startswith("ttft") for name in cell.figures) or bool(obstacle(cell, None))

    quick = list(takewhile(is_quick, filter(is_telling, curve.points)))
    return (quick[0].level, quick[-1].level) if quick else None


def is_worthwhile(curve: Curve, lower: CellSummary, higher: CellSummary) -> bool:
    needed: float = _WORTHWHILE_GAIN ** math.log2(higher.level / lower.level)
    return _share(curve, higher, lower).value >= needed


def _throughput_range(curve: Curve, knee: CellSummary) -> Span:
    last = knee
    for cell in curve.points:
        if cell.level < BEYOND_KNEE * last.level:
            continue
        if not is_worthwhile(curve, last, cell) or failure_share(cell) >= MOST_FAILURES:
            break
        last = cell
    return knee.level, last.level


def _inversion(curve: Curve, peak: CellSummary) -> float | None:
    for cell in curve.points:
        share = _share(curve, cell, peak)
        steady = slowdown(cell)
        if (
            cell.level > peak.level
            and share.value < _INVERSION_SHARE * steady
            and share.high < steady
        ):
            return cell.level
    return None


def _next_levels(curve: Curve, shape: Shape, bend: CellSummary) -> tuple[float, ...]:
    lowest, highest = curve.points[0].level, curve.points[-1].level
    wanted: dict[Shape, Sequence[float]] = {
        "still_scaling": () if _fell_behind(curve.points[-1]) else (highest * 2, highest * 4),
        "saturated": (lowest / 8, lowest / 4, lowest / 2),
        "one_level": (lowest / 4, lowest / 2, lowest * 2, lowest * 4),
        "unclear": (bend.level / 2, bend.level, bend.level * 2),
    }
    levels = wanted.get(shape, ())
    if curve.key.axis == "users":
        levels = [max(1, int(level)) for level in levels]
    else:
        levels = [float(f"{level:.3g}") for level in levels]
    return tuple(sorted({level for level in levels if shape == "unclear" or not curve.at(level)}))
