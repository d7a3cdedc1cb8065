"""Cells in order of load, and the baseline that puts curves on one scale."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from locust_llm_core.runfolder.keys import CurveKey
from locust_llm_reports.cells.summary import CellSummary

# A curve is read by the first of these that it has: imported results may lack the total.
THROUGHPUTS = ("total_tokens_per_s", "output_tokens_per_s", "input_tokens_per_s", "requests_per_s")
IMPORTED = "imported"  # the profile of imported results that name none


class Ratio(NamedTuple):
    """One cell's figure over another's. Without error bars, low and high equal the value."""

    value: float
    low: float
    high: float


@dataclass(frozen=True, eq=False)
class Curve:
    label: str
    key: CurveKey
    cells: list[CellSummary]  # by level, then in the order in which they were measured

    @cached_property
    def figure(self) -> str:
        """The name of the throughput that the curve is read by."""
        return max(THROUGHPUTS, key=lambda name: sum(name in c.figures for c in self.cells))

    @cached_property
    def points(self) -> list[CellSummary]:
        """The cells that take part: at each level, the latest one that is not invalid."""
        usable = (c for c in self.cells if c.verdict != "invalid" and self.figure in c.figures)
        return list({cell.level: cell for cell in usable}.values())

    @property
    def unit(self) -> str:
        return max(self.cells, key=lambda cell: cell.has_turns).unit

    def at(self, level: float | None) -> CellSummary | None:
        return next((cell for cell in self.points if cell.level == level), None)

    def throughput(self, cell: CellSummary) -> float:
        return cell.figures[self.figure]


def group_curves(cells: Iterable[CellSummary]) -> list[Curve]:
    """Return the curves by label and profile as they first appear, and then by length."""
    groups: dict[tuple[str, CurveKey], list[CellSummary]] = {}
    for cell in cells:
        groups.setdefault((cell.label, cell.key.curve), []).append(cell)
    names = list(dict.fromkeys((label, key.profile) for label, key in groups))

    def order(curve: Curve) -> tuple[int, int, int]:
        key = curve.key
        place = names.index((curve.label, key.profile))
        return place, key.input_tokens or 0, key.output_tokens or 0

    curves = [
        Curve(label, key, sorted(members, key=lambda cell: cell.level))
        for (label, key), members in groups.items()
    ]
    return sorted(curves, key=order)


def ratio(cell: CellSummary, reference: CellSummary, figure: str) -> Ratio | None:
    """Divide one cell's figure by another's. They were measured apart, so errors add as squares."""
    top, bottom = cell.figures.get(figure), reference.figures.get(figure)
    if top is None or not bottom:
        return None
    low, high = cell.intervals.get(figure, (top, top))
    under, over = reference.intervals.get(figure, (bottom, bottom))
    value = top / bottom
    down = math.hypot(top - low, value * (over - bottom)) / bottom
    up = math.hypot(high - top, value * (bottom - under)) / bottom
    return Ratio(value, max(0.0, value - down), value + up)


def normalize(curves: Sequence[Curve], label: str | None = None) -> dict[Curve, CellSummary]:
    """Set every cell's normalized_throughput, and return the cell that each curve is over."""
    baselines = {}
    for curve in curves:
        if not (own := _working_levels(curve)):
            continue
        reference = next((other for other in curves if _can_divide(other, label, curve)), curve)
        shared = _shared_levels(curves, curve.key.axis) & set(own)
        matching = set(own) & set(_working_levels(reference))
        baseline = reference.at(min(shared & matching or matching or _working_levels(reference)))
        assert baseline is not None
        baselines[curve] = baseline
        for cell in curve.cells:
            if multiple := ratio(cell, baseline, curve.figure):
                cell.figures["normalized_throughput"] = multiple.value
    return baselines


def _working_levels(curve: Curve) -> list[float]:
    return [cell.level for cell in curve.points if curve.throughput(cell) > 0]


def _can_divide(other: Curve, label: str | None, curve: Curve) -> bool:
    alike = (other.label, other.key, other.figure) == (label, curve.key, curve.figure)
    return alike and bool(_working_levels(other))


def _shared_levels(curves: Sequence[Curve], axis: str) -> set[float]:
    """Return the levels common to the curves that are drawn on this axis's chart."""
    levels = [set(_working_levels(curve)) for curve in curves if curve.key.axis == axis]
    drawn = [each for each in levels if len(each) > 1]
    return set.intersection(*drawn) if drawn else set()
