"""All that is concluded about each curve, and where the curve came from."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from locust_llm_core.runfolder.records import RunInfo
from locust_llm_core.slo import Slo, parse_slo
from locust_llm_reports.advice.autoscaling import Thresholds, derive_thresholds
from locust_llm_reports.advice.capacity import Deployment, add_capacity_figures, planning_cell
from locust_llm_reports.cells.summary import CellSummary
from locust_llm_reports.curves.curve import Curve, curve_key, group_curves, normalize
from locust_llm_reports.curves.shape import CurveShape, curve_shape


@dataclass(eq=False)
class Source:
    """A run folder, or results that were measured elsewhere."""

    path: Path
    cells: list[CellSummary]
    notes: list[str] = field(default_factory=list)
    info: RunInfo | None = None
    # server.csv summed over replicas: time_s, running, waiting and kv_usage, where given
    server: dict[str, list[float]] = field(default_factory=dict)
    gate: Slo | None = None  # --slo; a profile's own SLO sets no exit code
    deployment: Deployment = field(default_factory=Deployment)
    hardware: str = ""  # what the roofline was checked against
    cautions: list[str] = field(default_factory=list)  # an import's guesses and skipped rows
    # Cells with no figures: an import's failed rows, or where a run broke off.
    lost: list[CellSummary] = field(default_factory=list)

    @property
    def labels(self) -> list[str]:
        own = [self.info.label] if self.info else []
        return list(dict.fromkeys(cell.label for cell in self.cells)) or own

    @property
    def simulated(self) -> bool:
        in_info = self.info is not None and self.info.server.simulated
        return in_info or any(cell.simulated for cell in self.cells)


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
        lost = {cell.level for cell in self.source.lost if (cell.label, curve_key(cell)) == own}
        return sorted(lost - {cell.level for cell in self.curve.cells})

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
        return self.source.gate is not None and self.shape.highest_within_slo is None


def analyze(sources: Sequence[Source], baseline_label: str | None = None) -> list[CurveResult]:
    """Also adds normalized throughput, replicas and cost to the figures of the sources' cells."""
    origins = {curve: source for source in sources for curve in group_curves(source.cells)}
    baselines = normalize(list(origins), baseline_label)
    results = []
    for curve, source in origins.items():
        for cell in curve.cells:
            add_capacity_figures(cell, source.deployment)
        own_slo = curve.cells[-1].slo
        slo = source.gate or (parse_slo(own_slo, f"{source.path}: slo") if own_slo else None)
        shape = curve_shape(curve, slo)
        cap = curve.at(shape.cap)
        thresholds = derive_thresholds(curve, cap, source.deployment.replicas) if cap else None
        planned = planning_cell(curve, shape, slo)
        results.append(
            CurveResult(source, curve, slo, shape, baselines.get(curve), planned, thresholds)
        )
    return results
