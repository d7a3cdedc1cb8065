"""How many replicas carry a given traffic, and what the work costs."""

import math
from dataclasses import dataclass
from typing import Literal

from locust_llm_core.slo import Slo
from locust_llm_reports.advice.fitted_queue import fit_queue
from locust_llm_reports.advice.random_arrivals import safe_rate
from locust_llm_reports.cells.summary import CellSummary
from locust_llm_reports.curves.cap import safe_cells
from locust_llm_reports.curves.curve import Curve, group_curves
from locust_llm_reports.curves.safety import is_unsafe, only_sheds
from locust_llm_reports.curves.shape import CurveShape
from locust_llm_reports.options import AdviceOptions
from locust_llm_reports.sources.source import Source

_AS_GOOD = 0.99  # on a plateau, chance picks the peak, and the lowest level has the least wait
_UNDER_UNSAFE = 0.8  # of a rate that was tried and was not safe


@dataclass(frozen=True)
class SafeRate:
    """The requests a second that one replica can be given."""

    per_replica: float
    # Measured under random arrivals, estimated by replaying them, or just what was completed.
    basis: Literal["measured", "replay", "throughput"]


def planning_cell(curve: Curve, shape: CurveShape, slo: Slo | None) -> CellSummary | None:
    """Return the level to plan with: the cap, or failing that the best that was seen to be safe."""
    if shape.at_cap:
        return shape.at_cap
    highest = curve.points[0].level if shape.kind == "saturated" else math.inf
    safe = [c for c in safe_cells(curve, slo) if c.level <= highest and curve.throughput(c)]
    enough = _AS_GOOD * max(map(curve.throughput, safe), default=0)
    return next((cell for cell in safe if curve.throughput(cell) >= enough), None)


def carried_rate(cell: CellSummary) -> float | None:
    """Return a cell's requests a second. For a rate that was kept up with, that is the rate."""
    if cell.rate and cell.kept_up and not cell.has_turns:
        return cell.rate
    return cell.figures.get("requests_per_s")


def find_safe_rate(
    source: Source, curve: Curve, slo: Slo | None, planned: CellSummary
) -> SafeRate | None:
    """Return None where the results do not tell requests a second."""
    options = source.options
    if not (total := carried_rate(planned)):
        return None
    ceiling = total / options.replicas
    if _had_random_arrivals(source, curve):
        return SafeRate(ceiling, "measured")
    may_suffer = slo or any(map(only_sheds, curve.points))
    queue = fit_queue(curve, options.replicas) if may_suffer and not planned.key.finite else None
    if not queue:
        return _checked(SafeRate(ceiling, "throughput"), source, curve, slo)
    rate = safe_rate(queue, slo, ceiling)
    if rate and (cv := _arrivals_cv(source, curve)) > 1:
        # Spread at random over several replicas, bursts even out towards a Poisson process.
        sharing = math.ceil((options.target_rate or rate) / rate)
        rate = safe_rate(queue, slo, rate, math.sqrt(1 + (cv**2 - 1) / sharing))
    return _checked(SafeRate(rate, "replay"), source, curve, slo)


def _had_random_arrivals(source: Source, curve: Curve) -> bool:
    if curve.key.axis != "rate":
        return False
    if source.info is None:
        return all(cell.arrivals != "constant" for cell in curve.points)
    # The generator shares its load among several hosts more evenly than a Service does.
    return "," not in source.info.server.host and _arrivals_cv(source, curve) >= 1


def _arrivals_cv(source: Source, curve: Curve) -> float:
    arrivals = source.profile_of(curve.key).get("arrivals", {})
    return 0.0 if arrivals.get("process") == "constant" else float(arrivals.get("cv", 1.0))


def _checked(estimate: SafeRate, source: Source, curve: Curve, slo: Slo | None) -> SafeRate:
    """Let rates that the same run measured overrule an estimate."""
    own = curve.label, curve.key._replace(axis="rate")
    rates = group_curves(c for c in source.cells if (c.label, c.key.curve) == own)
    if not rates or not _had_random_arrivals(source, rates[0]):
        return estimate
    replicas = source.options.replicas
    safe = max((carried_rate(c) or 0 for c in safe_cells(rates[0], slo)), default=0) / replicas
    unsafe = [c for c in rates[0].points if is_unsafe(c, slo)]
    offered = (max(c.level, c.figures.get("requests_per_s", 0)) / replicas for c in unsafe)
    too_much = min((each for each in offered if each > safe), default=math.inf)
    # The rate to confirm an estimate is rounded, so it may fall a little short of it.
    refuted = too_much * _AS_GOOD <= estimate.per_replica
    if safe >= _AS_GOOD * estimate.per_replica or (safe and refuted):
        return SafeRate(safe, "measured")
    if refuted:
        return SafeRate(_UNDER_UNSAFE * too_much, estimate.basis)
    return estimate


def replicas_for(target_rate: float, per_replica: float, headroom: float) -> int:
    return max(1, math.ceil(round(target_rate / (per_replica * (1 - headroom)), 9)))


def add_replicas(cell: CellSummary, per_replica: float, options: AdviceOptions) -> None:
    if options.target_rate and per_replica:
        needed = replicas_for(options.target_rate, per_replica, options.headroom)
        cell.figures["replicas_needed"] = needed
        if options.price_per_hour:
            cell.figures["cost_per_hour"] = needed * options.price_per_hour


def add_unit_costs(cell: CellSummary, options: AdviceOptions) -> None:
    figures, price = cell.figures, options.price_per_hour
    for name, figure, amount in (
        ("cost_per_million_tokens", "total_tokens_per_s", 1e6),
        ("cost_per_million_input_tokens", "input_tokens_per_s", 1e6),
        ("cost_per_million_output_tokens", "output_tokens_per_s", 1e6),
        ("cost_per_thousand_requests", "requests_per_s", 1e3),
    ):
        if price and figures.get(figure):
            figures[name] = price * options.replicas / 3600 / figures[figure] * amount
