"""All that is concluded about each curve, and where the curve came from."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from locust_llm_core.slo import Slo, parse_slo
from locust_llm_reports.advice.autoscaling import Thresholds, derive_thresholds
from locust_llm_reports.advice.capacity import add_capacity_figures, planning_cell
from locust_llm_reports.cells.summary import CellSummary
from locust_llm_reports.curves.curve import Curve, group_curves, normalize
from locust_llm_reports.curves.shape import CurveShape, curve_shape
from locust_llm_reports.sources.source import Source


@dataclass(frozen=True, eq=False)
class CurveResult:
    source: Source
    curve: Curve
    slo: Slo | None
    shape: CurveShape
    baseline: CellSummary | None
    planned: CellSummary | None  # the level that replicas and cost are quoted at
    thresholds: Thresholds | None

    @property
    def failed_levels(self) -> list[float]:
        own = self.curve.label, self.curve.key
        lost = self.source.never_measured
        return sorted(cell.level for cell in lost if (cell.label, cell.key.curve) == own)

    @property
    def failed_above(self) -> float | None:
        """The first level past the curve's end that was tried in vain."""
        top = self.curve.cells[-1].level
        return next((level for level in self.failed_levels if level > top), None)

    @property
    def next_levels(self) -> tuple[float, ...]:
        """None at or past a level that has been tried in vain."""
        limit = self.failed_above or math.inf
        return tuple(level for level in self.shape.next_levels if level < limit)

    @property
    def misses_gate(self) -> bool:
        return bool(self.source.options.slo and self.slo) and self.shape.highest_within_slo is None


def analyze(sources: Sequence[Source], baseline_label: str | None = None) -> list[CurveResult]:
    """Read every curve, and add normalized throughput, replicas and cost to its cells."""
    origins = {curve: source for source in sources for curve in group_curves(source.cells)}
    baselines = normalize(list(origins), baseline_label)
    results = []
    for curve, source in origins.items():
        for cell in curve.cells:
            add_capacity_figures(cell, source.options)
        own_slo = curve.cells[-1].slo
        slo = source.options.slo or (parse_slo(own_slo, f"{source.path}: slo") if own_slo else None)
        slo = slo and slo.applying_to(curve.cells[-1])
        shape = curve_shape(curve, slo)
        cap = curve.at(shape.cap)
        thresholds = derive_thresholds(curve, cap, source.options.replicas) if cap else None
        planned = planning_cell(curve, shape, slo)
        results.append(
            CurveResult(source, curve, slo, shape, baselines.get(curve), planned, thresholds)
        )
    return results
