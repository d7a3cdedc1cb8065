"""Where a curve stops rising, and whether its levels show that it does."""

import math
from dataclasses import dataclass
from typing import Literal

from locust_llm_reports.cells.summary import CellSummary
from locust_llm_reports.curves.between import Gap, gap_below
from locust_llm_reports.curves.curve import Curve, Ratio, ratio

KNEE_SHARE = 0.9  # of the peak
BEYOND_KNEE = 1.5  # how far a sweep must go past a level to show that the curve is flat there
PRECISION = 1.15  # two levels this close stand for each other
_HIDDEN_GAIN = 1.25  # error bars that could hide this much growth past a knee do not show one
_FULL_CACHE = 0.9  # a long prompt is kept waiting before the last block is taken

Kind = Literal["knee", "still_scaling", "saturated", "unclear", "one_level", "no_data"]
Span = tuple[float, float]


@dataclass(frozen=True)
class Bend:
    """A knee, if `kind` says that the rest of the curve bears it out."""

    kind: Kind
    peak: CellSummary
    cell: CellSummary  # the lowest level that has the knee's share of the peak
    gap: Gap | None  # below that cell
    estimate: float  # the same, if every whole level had been measured


def find_bend(curve: Curve) -> Bend:
    peak = max(curve.points, key=curve.throughput)
    enough = KNEE_SHARE * curve.throughput(peak)
    cell = next(cell for cell in curve.points if curve.throughput(cell) >= enough)
    if not (gap := gap_below(curve, cell)):
        return Bend(_kind(curve, peak, cell, cell.level), peak, cell, None, cell.level)
    estimate = gap.first_level(lambda level: gap.throughput(level) >= enough)
    # An estimate ends a sweep only if two lower levels back it. Else assume the smoothest curve.
    smoothest = gap.first_level(lambda level: gap.least_throughput(level) >= enough)
    flat_from = estimate if gap.below and gap.high.intervals else smoothest
    return Bend(_kind(curve, peak, cell, flat_from), peak, cell, gap, estimate)


def share_of(curve: Curve, cell: CellSummary, reference: CellSummary) -> Ratio:
    share = ratio(cell, reference, curve.figure) if cell is not reference else None
    return share or Ratio(1.0, 1.0, 1.0)


def knee_between(curve: Curve, bend: Bend) -> Span:
    """Return the two levels that bracket the knee, however the error bars fall."""
    shares = {cell.level: share_of(curve, cell, bend.peak) for cell in curve.points}
    short = (level for level, share in shares.items() if share.high < KNEE_SHARE)
    under = max((level for level in short if level < bend.cell.level), default=None)
    over = next(level for level, share in shares.items() if share.low >= KNEE_SHARE)
    return under or curve.points[0].level, over


def is_narrow(low: float, high: float, *, whole: bool) -> bool:
    return high <= low * PRECISION or (whole and high <= low + 1)


def _kind(curve: Curve, peak: CellSummary, bend: CellSummary, flat_from: float) -> Kind:
    points = curve.points
    if len(points) == 1:
        return "one_level"
    if points[-1].level < BEYOND_KNEE * flat_from and not _has_no_room(points[-1]):
        return "still_scaling"
    beyond = [cell for cell in points if cell.level >= BEYOND_KNEE * bend.level]
    gains = (share_of(curve, cell, bend).high for cell in beyond)
    if min(gains, default=1.0) >= _HIDDEN_GAIN:
        return "unclear"
    if bend is points[0]:
        return "saturated"
    return "knee" if share_of(curve, points[0], peak).high < 1 else "unclear"


def _has_no_room(cell: CellSummary) -> bool:
    """Tell whether the server itself says that more users would only wait or be refused."""
    if cell.axis != "users":
        return False
    waiting = cell.figures.get("server_waiting_mean", 0)
    is_full = cell.figures.get("server_kv_usage_max", 0) >= _FULL_CACHE and waiting >= 1
    # The gauge also counts those that only wait for the next step. Timed waits tell them apart.
    if (wait_ms := cell.figures.get("queue_wait_mean_ms")) is not None:
        waiting = min(waiting, wait_ms / 1e3 * cell.figures.get("requests_per_s", math.inf))
    return is_full or waiting >= cell.level * (1 - 1 / BEYOND_KNEE)
