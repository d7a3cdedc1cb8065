"""All that is concluded about each curve, and where the curve came from."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from locust_llm_core.runfolder.keys import CurveKey
from locust_llm_core.slo import Slo, parse_slo
from locust_llm_reports.advice.autoscaling.thresholds import Thresholds, derive_thresholds
from locust_llm_reports.advice.capacity import (
    SafeRate,
    add_replicas,
    add_unit_costs,
    carried_rate,
    find_safe_rate,
    planning_cell,
    replicas_for,
)
from locust_llm_reports.cells.summary import CellSummary
from locust_llm_reports.curves.curve import Curve, group_curves, normalize
from locust_llm_reports.curves.safety import obstacle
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

    @cached_property
    def thresholds(self) -> Thresholds | None:
        """The admission limit and the autoscaler's thresholds, where the curve has a cap."""
        if not (cap := self.shape.at_cap):
            return None
        options = self.source.options
        usable_rate = self.safe_rate and self.safe_rate * (1 - options.headroom)
        return derive_thresholds(self.curve, cap, self.slo, options.replicas, usable_rate)

    @cached_property
    def sizing(self) -> SafeRate | None:
        """What a replica can be given, and how that is known. It may take a replay."""
        planned = self.planned
        return find_safe_rate(self.source, self.curve, self.slo, planned) if planned else None

    @property
    def safe_rate(self) -> float | None:
        """The requests a second that one replica takes within the SLO, arriving at random."""
        return (self.sizing.per_replica or None) if self.sizing else None

    @property
    def replicas_needed(self) -> int | None:
        """The replicas that carry the target rate, with the headroom."""
        return self._replicas_at(self.safe_rate) if self.source.options.target_rate else None

    @property
    def replicas_between(self) -> tuple[int, int] | None:
        """The fewest and the most that the measured levels on both sides of the cap allow."""
        span, needed, safe = self.shape.cap_between, self.replicas_needed, self.safe_rate
        if not (span and needed and safe and self.planned):
            return None
        replicas = self.source.options.replicas
        low, high = ((carried_rate(c) or 0) / replicas for c in map(self.curve.at, span) if c)
        if safe < (carried_rate(self.planned) or 0) / replicas:
            high = safe  # it is the random arrivals that hold the rate down, not the levels
        return self._replicas_at(max(high, safe)) or needed, self._replicas_at(min(low, safe)) or 1

    def _replicas_at(self, per_replica: float | None) -> int | None:
        target, headroom = self.source.options.target_rate, self.source.options.headroom
        return replicas_for(target, per_replica, headroom) if target and per_replica else None

    @property
    def replicas_are_at_most(self) -> bool:
        """Whether the sweep ended before anything stopped it, so that fewer replicas may do."""
        is_open = self.shape.cap is None and self.shape.kind != "saturated"
        return is_open and self.replicas_needed != 1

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
        if self._only_confirms:
            return ()
        return tuple(level for level in self.shape.next_levels if level < limit)

    @property
    def on_either_axis(self) -> tuple[str, CurveKey]:
        """What a curve of users and a curve of rates share, if they are of one workload."""
        return self.curve.label, self.curve.key._replace(axis="users")

    @property
    def slo_is_unchecked(self) -> bool:
        """Whether every level lacks a figure that the SLO limits, and has no other obstacle."""
        return {obstacle(cell, self.slo) for cell in self.curve.points} == {"slo_unmeasured"}

    @property
    def _only_confirms(self) -> bool:
        """Whether this is a safe rate beside a curve of users, which has the cap already."""
        if self.curve.key.axis != "rate" or self.shape.cap or not self.planned:
            return False
        own = self.on_either_axis
        curves = group_curves(c for c in self.source.cells if (c.label, c.key.curve) == own)
        return any(curve_shape(curve, self.slo).cap for curve in curves)

    @property
    def misses_gate(self) -> bool:
        return bool(self.source.options.slo and self.slo) and self.shape.highest_within_slo is None


def analyze(sources: Sequence[Source], baseline_label: str | None = None) -> list[CurveResult]:
    """Read every curve, and add normalized throughput, replicas and cost to its cells."""
    origins = {curve: source for source in sources for curve in group_curves(source.cells)}
    baselines = normalize(list(origins), baseline_label)
    results = []
    for curve, source in origins.items():
        own_slo = curve.cells[-1].slo
        slo = source.options.slo or (parse_slo(own_slo, f"{source.path}: slo") if own_slo else None)
        slo = slo and slo.applying_to(curve.cells[-1])
        shape = curve_shape(curve, slo)
        planned = planning_cell(curve, shape, slo)
        result = CurveResult(source, curve, slo, shape, baselines.get(curve), planned)
        _add_capacity_figures(result)
        results.append(result)
    return results


def _add_capacity_figures(result: CurveResult) -> None:
    options, planned = result.source.options, result.planned
    for cell in (*result.curve.cells, *filter(None, [planned])):
        add_unit_costs(cell, options)
        if options.target_rate and (total := carried_rate(cell)):
            rate, sizing = total / options.replicas, result.sizing
            if sizing and (cell is planned or sizing.basis == "replay"):
                rate = sizing.per_replica if cell is planned else min(rate, sizing.per_replica)
            add_replicas(cell, rate, options)
