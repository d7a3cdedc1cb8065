"""A plan's tables: the models side by side, each one's choices, and its replicas by the hour."""

import math
from collections.abc import Callable, Sequence

from locust_llm_core.workload.timing.traffic import DAY_S, Traffic
from locust_llm_reports.advice.autoscaling.autoscaler import STEP_S
from locust_llm_reports.advice.fleet.options import FleetOptions
from locust_llm_reports.advice.fleet.plan import Plan, Sizing
from locust_llm_reports.advice.fleet.trial import Spike, Trial
from locust_llm_reports.content import wording as say
from locust_llm_reports.content.document import Column, ReportTable
from locust_llm_reports.content.plan.answers import moment, replica_range, time_span
from locust_llm_reports.content.tables import NOTHING, filled

_ROWS = 24
_OUTSIDE = "Minutes outside SLO, "


def _money(cost: float | None) -> str:
    return say.number(cost) if cost else NOTHING


def _minutes(minutes: float) -> str:
    return say.exact(round(minutes, 1))


def overview(plans: Sequence[Plan], options: FleetOptions) -> ReportTable:
    def column(heading: str, show: Callable[[Plan, Sizing], str], detail: bool = False) -> Column:
        values = [show(plan, plan.sizing) if plan.sizing else NOTHING for plan in plans]
        return Column(heading, values, detail=detail)

    def in_spike(_: Plan, sizing: Sizing) -> str:
        spike = sizing.chosen.worst_spike
        return _minutes(spike.minutes_outside_slo) if spike else NOTHING

    def fixed_for_spike(plan: Plan, sizing: Sizing) -> str:
        trial = sizing.fixed_for_spike
        return _money(plan.monthly_cost(trial)) if trial else NOTHING

    def autoscaled(plan: Plan, sizing: Sizing) -> str:
        return _money(plan.monthly_cost(sizing.chosen)) if sizing.meets_slo else "misses the SLO"

    workloads = [say.workload_name(plan.result.curve.key) for plan in plans]
    columns = filled(
        Column("Model", [plan.result.curve.label for plan in plans], numeric=False),
        Column("Workload", workloads if len(set(workloads)) > 1 else [], numeric=False),
        column("Safe requests/s", lambda _, s: say.number(s.safe_rate)),
        column("Replicas at peak", lambda _, s: f"{s.replicas_at_peak:,}"),
        column("Fixed, a month", lambda p, s: _money(p.monthly_cost(s.fixed))),
        column("Fixed for the spike, a month", fixed_for_spike),
        column("Autoscaled replicas", lambda _, s: replica_range(s.chosen)),
        column("Mean replicas", lambda _, s: say.number(s.chosen.mean_replicas), detail=True),
        column("Autoscaled, a month", autoscaled),
        column(_OUTSIDE + "a day", lambda _, s: _minutes(s.chosen.minutes_outside_slo()), True),
        column(_OUTSIDE + "a spike", in_spike, detail=True),
    )
    note = (
        f"Estimated by replay, for {_terms(plans, options)}. The autoscaled fleet is billed for "
        "replicas that are starting, warm or draining."
    )
    spikes = (plan.sizing.fixed.worst_spike for plan in plans if plan.sizing)
    if any(spike and spike.minutes_outside_slo for spike in spikes):
        note += " A fleet that is fixed for the peak alone misses the SLO in the spike."
    simulated = any(plan.result.source.simulated for plan in plans)
    return ReportTable("Replicas and cost" + (", simulated" if simulated else ""), columns, note)


def _terms(plans: Sequence[Plan], options: FleetOptions) -> str:
    """Return what the figures rest on: the start-up time, and the SLO and price if all agree."""
    slos = {str(plan.result.slo or "") for plan in plans}
    prices = {plan.result.source.options.price_per_hour for plan in plans}
    terms = f"replicas that start in {time_span(options.startup)}"
    if len(prices) == 1 and (price := prices.pop()):
        terms += f" and cost {say.money(price)} an hour"
    if len(slos) == 1 and (slo := slos.pop()):
        terms += f", within {slo}"
    return terms


def choices(plan: Plan, sizing: Sizing) -> ReportTable:
    """Return the plan beside the fleets that it was weighed against."""
    named = {
        "Fixed at the peak": sizing.fixed,
        "Fixed for the spike": sizing.fixed_for_spike,
        "Autoscaled for the traffic": sizing.cold,
        "Kept warm for the spike": sizing.warm,
        "With a spare": sizing.with_spare,
        "All of the quota": sizing.chosen,
    }
    names: dict[Trial, str] = {}
    for name, trial in named.items():
        if trial:
            names.setdefault(trial, f"{name} (the plan)" if trial is sizing.chosen else name)

    def in_spike(heading: str, show: Callable[[Spike], str]) -> Column:
        return Column(heading, [show(t.worst_spike) if t.worst_spike else NOTHING for t in names])

    def recovery(spike: Spike) -> str:
        minutes = spike.recovery_minutes
        return "not while it lasts" if minutes is None else time_span(minutes * 60)

    columns = filled(
        Column("Fleet", list(names.values()), numeric=False),
        Column("Replicas", list(map(replica_range, names))),
        Column("Mean replicas", [say.number(trial.mean_replicas) for trial in names]),
        Column("A month", [_money(plan.monthly_cost(trial)) for trial in names]),
        Column(_OUTSIDE + "a day", [_minutes(t.minutes_outside_slo()) for t in names]),
        Column("Shed, a day", [f"{trial.shed_a_day:,.0f}" for trial in names]),
        in_spike(_OUTSIDE + "worst spike", lambda s: _minutes(s.minutes_outside_slo)),
        in_spike("Shed in it", lambda spike: f"{spike.shed:,.0f}"),
        in_spike("Recovery", recovery),
    )
    return ReportTable(f"{say.subject(plan.result)}: the choices", columns)


def by_the_hour(plans: Sequence[Plan], traffic: Traffic) -> ReportTable | None:
    courses = {plan: plan.sizing.chosen.course for plan in plans if plan.sizing}
    if not courses:
        return None
    rates = next(iter(courses.values())).rates
    size = math.ceil(len(rates) / _ROWS)
    if traffic.seconds > _ROWS / 4 * DAY_S:
        size = round(DAY_S / STEP_S)
    starts = range(0, len(rates), size)
    names = say.short_names([plan.result.curve for plan in courses])
    columns = [
        Column("From", [moment(start * STEP_S, traffic) for start in starts], numeric=False),
        Column("Requests/s", [say.number(max(rates[n : n + size])) for n in starts]),
        *(
            Column(names[plan.result.curve], [f"{max(c.replicas[n : n + size]):,}" for n in starts])
            for plan, c in courses.items()
        ),
    ]
    return ReportTable("Replicas over time", columns, "Each figure is the most in its stretch.")
