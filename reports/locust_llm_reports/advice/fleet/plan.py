"""The plan for one curve: the autoscaler that meets the SLO at the least cost, beside others."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from locust_llm_reports.advice.autoscaling.thresholds import derive_thresholds
from locust_llm_reports.advice.capacity import replicas_for
from locust_llm_reports.advice.fleet.options import FleetOptions
from locust_llm_reports.advice.fleet.replica import model_replica
from locust_llm_reports.advice.fleet.search import Search
from locust_llm_reports.advice.fleet.trial import HOURS_A_MONTH, Demand, Trial
from locust_llm_reports.advice.results import CurveResult


@dataclass(frozen=True)
class Sizing:
    safe_rate: float
    replicas_at_peak: int
    fixed: Trial  # `replicas_at_peak`, all day
    fixed_for_spike: Trial | None  # the fewest that carry the spike all day, where that is more
    cold: Trial | None  # the cheapest for the traffic alone, with no spike and no spare
    warm: Trial | None  # the cheapest for the traffic and the spike
    with_spare: Trial | None  # the cheapest that can also lose `spare` replicas at any hour
    spare: int
    chosen: Trial  # or the whole quota, where nothing meets the SLO
    meets_slo: bool
    fewest_that_do: int  # at the height of the spike, or at the peak with the spare


@dataclass(frozen=True, eq=False)
class Plan:
    result: CurveResult
    sizing: Sizing | None  # None where no rate is known to be safe

    @property
    def meets_slo(self) -> bool:
        return self.sizing is not None and self.sizing.meets_slo

    def monthly_cost(self, trial: Trial) -> float | None:
        price = self.result.source.options.price_per_hour
        return price * HOURS_A_MONTH * trial.mean_replicas if price else None


def one_for_each_workload(results: Sequence[CurveResult]) -> list[CurveResult]:
    """Of a curve of users and one of rates, keep the one that says more about a full replica."""

    def worth(result: CurveResult) -> tuple[bool, float]:
        # A curve of users that ends before its cap only gives the least that a replica can take.
        has_cap = result.curve.key.axis == "users" and result.shape.cap is not None
        return bool(has_cap and result.safe_rate), result.safe_rate or 0.0

    rivals: dict[object, list[CurveResult]] = {}
    for result in results:
        rivals.setdefault(result.on_either_axis, []).append(result)
    return [max(each, key=worth) for each in rivals.values()]


def make_plan(result: CurveResult, demand: Demand, options: FleetOptions) -> Plan:
    advice, peak = result.source.options, demand.traffic.peak
    safe_rate, cap = result.safe_rate, result.planned
    thresholds = cap and derive_thresholds(result.curve, cap, result.slo, advice.replicas, None)
    if not (safe_rate and cap and thresholds):
        return Plan(result, None)
    spare = max(1, options.spare)
    most = replicas_for(options.spike * peak, safe_rate, advice.headroom) + spare
    most = min(most, options.max_replicas or most)
    admitted = thresholds.admission.requests
    search = Search(
        model_replica(result.curve, cap, advice.replicas, admitted, safe_rate),
        thresholds,
        demand,
        startup_s=options.startup,
        headroom=advice.headroom,
        max_replicas=most,
    )

    def stricter(found: Trial | None, passes: Callable[[Trial], bool]) -> Trial | None:
        return search.cheapest(passes) if found and not passes(found) else found

    cold = search.cheapest(lambda trial: not trial.minutes_outside_slo())
    warm = stricter(cold, lambda trial: not trial.minutes_outside_slo() and trial.carries_spikes())
    with_spare = stricter(warm, lambda t: not t.minutes_outside_slo(spare) and t.carries_spikes())
    chosen = with_spare if options.spare else warm
    at_peak = replicas_for(peak, safe_rate, advice.headroom)
    in_spike = replicas_for(options.spike * peak, safe_rate, 0)
    sizing = Sizing(
        safe_rate,
        at_peak,
        search.fixed(at_peak),
        search.fixed(in_spike) if at_peak < in_spike <= most else None,
        cold,
        warm,
        with_spare,
        spare,
        chosen=chosen or search.fixed(most),
        meets_slo=chosen is not None,
        fewest_that_do=max(in_spike, replicas_for(peak, safe_rate, 0) + options.spare),
    )
    return Plan(result, sizing)


def best_plan(plans: Sequence[Plan]) -> Plan | None:
    """Return the cheapest that meets the SLO, or the smallest if one has no price."""
    meeting = {plan: plan.sizing.chosen for plan in plans if plan.sizing and plan.meets_slo}
    costs = {plan: plan.monthly_cost(trial) for plan, trial in meeting.items()}
    if all(costs.values()):
        return min(meeting, key=lambda plan: costs[plan] or 0, default=None)
    return min(meeting, key=lambda plan: meeting[plan].mean_replicas)
