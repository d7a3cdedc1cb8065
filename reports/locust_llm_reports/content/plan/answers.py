"""A plan in sentences: what to run, what it costs, and what a spike or a lost replica does."""

from collections.abc import Iterator, Sequence

from locust_llm_core.flags import flag
from locust_llm_core.workload.timing.traffic import DAY_S, Traffic
from locust_llm_reports.advice.autoscaling.autoscaler import STEP_S
from locust_llm_reports.advice.capacity import replicas_for
from locust_llm_reports.advice.fleet.options import FleetOptions
from locust_llm_reports.advice.fleet.plan import Plan, Sizing, best_plan
from locust_llm_reports.advice.fleet.trial import Spike, Trial
from locust_llm_reports.content import wording as say
from locust_llm_reports.content.document import Answer
from locust_llm_reports.curves.safety import obstacle

_LONGEST_IN_MINUTES_S = 3 * 3600
_NOTABLE_REFUSALS = 0.001
_NOTABLE_FLOOR = 1.5  # times the replicas of the quietest time
_ALIKE = 1.03  # in cost; a safe rate is known no better


def time_span(seconds: float) -> str:
    if seconds > _LONGEST_IN_MINUTES_S:
        return f"{say.exact(round(seconds / 3600, 1))} h"
    return f"{seconds:.0f} s" if seconds < 120 else f"{say.exact(round(seconds / 60, 1))} min"


def moment(seconds: float, traffic: Traffic) -> str:
    if traffic.is_daily:
        return f"{seconds // 3600:02.0f}:{seconds % 3600 // 60:02.0f}"
    if traffic.seconds > 2 * DAY_S:
        return f"{seconds // DAY_S:.0f} d {seconds % DAY_S / 3600:.1f} h"
    return f"{seconds / 3600:.1f} h" if seconds >= 7200 else time_span(seconds)


def replica_range(trial: Trial) -> str:
    fewest, most = trial.autoscaler.min_replicas, trial.autoscaler.max_replicas
    return f"{fewest:,}" if fewest == most else f"{fewest:,} to {most:,}"


def _cost(plan: Plan, trial: Trial) -> str:
    if cost := plan.monthly_cost(trial):
        return f"{say.number(cost)} a month"
    return f"{say.number(trial.mean_replicas)} replicas on average"


def _extra(plan: Plan, trial: Trial, cheaper: Trial) -> str:
    more = f"{say.number(trial.mean_replicas - cheaper.mean_replicas)} more replicas on average"
    cost, less = plan.monthly_cost(trial), plan.monthly_cost(cheaper)
    return f"{more}, for {say.number(cost - less)} a month" if cost and less else more


def pick(plans: Sequence[Plan]) -> Answer:
    """Choose among the plans of several models for one workload."""
    subject = f"The choice for {say.workload_name(plans[0].result.curve.key)}"
    if not (best := best_plan(plans)) or not best.sizing:
        return Answer(subject, "No model has a plan that meets the SLO.", [])
    label, chosen = best.result.curve.label, best.sizing.chosen
    rivals = {p: p.sizing.chosen for p in plans if p is not best and p.sizing and p.meets_slo}
    if not rivals:
        return Answer(subject, f"Pick {label}: no other model has a plan that meets the SLO.", [])
    if any(p.result.slo != best.result.slo for p in rivals):
        return Answer(subject, f"No pick, as their SLOs differ; give {flag('slo')}.", [])
    trials = {best: chosen, **rivals}
    prices = {plan: plan.monthly_cost(trial) or 0 for plan, trial in trials.items()}
    priced = all(prices.values())
    sizes = prices if priced else {plan: trial.mean_replicas for plan, trial in trials.items()}
    second = min(rivals, key=lambda plan: sizes[plan])
    rival = second.result.curve.label
    if sizes[second] < _ALIKE * sizes[best]:
        alike = "cost about the same" if priced else "take about as many replicas"
        return Answer(subject, f"{label} and {rival} {alike}.", [])
    saving = say.percent(1 - sizes[best] / sizes[second])
    lead = f"costs the least: {saving} less" if priced else f"takes {saving} fewer replicas"
    headline = f"{label} {lead} than {rival}."
    if second.result.replicas_are_at_most:
        headline += f" But {rival} was not measured up to its cap, and may need fewer."
    return Answer(subject, headline, [])


def plan_answer(plan: Plan, traffic: Traffic, options: FleetOptions) -> Answer:
    subject, result = say.subject(plan.result), plan.result
    if not (sizing := plan.sizing):
        return Answer(subject, "No plan meets the SLO.", [_why_no_rate(plan)], leading=1)
    sentences = [
        f"The peak of {say.number(traffic.peak)} requests/s takes "
        f"{say.counted(sizing.replicas_at_peak, 'replica')}, with "
        f"{say.percent(result.source.options.headroom)} headroom on the "
        f"{say.number(sizing.safe_rate)} that each can take. Kept all day, that is "
        f"{_cost(plan, sizing.fixed)}."
    ]
    if not sizing.meets_slo:
        quota = say.counted(sizing.chosen.autoscaler.max_replicas, "replica")
        headline = f"No plan meets the SLO with at most {quota}."
        sentences.insert(0, _shortfall(sizing, traffic, options))
        return Answer(subject, headline, sentences, leading=len(sentences))
    chosen = sizing.chosen
    at_most = "at most " if result.replicas_are_at_most else ""
    headline = f"Run {replica_range(chosen)} replicas: {at_most}{_cost(plan, chosen)}"
    headline += f"{_warm_share(sizing, options)}."
    sentences += _steep_rise(plan, sizing, traffic)
    sentences += [*_spike(plan, sizing, traffic, options), _lost_replica(plan, sizing, options)]
    if (refused := chosen.fleet.refused_share(chosen.course)) >= _NOTABLE_REFUSALS:
        sentences.append(
            f"Chance bursts on one replica pass its limit of "
            f"{chosen.autoscaler.thresholds.admission.requests:,} in flight, so about "
            f"{say.percent(refused)} of requests get a 503. Retry them, or use gateway.yaml."
        )
    return Answer(subject, headline, sentences, leading=len(sentences))


def _warm_share(sizing: Sizing, options: FleetOptions) -> str:
    cold, warm = sizing.cold, sizing.warm
    if not (cold and warm) or warm.mean_replicas <= cold.mean_replicas:
        return ""
    share = (warm.mean_replicas - cold.mean_replicas) / sizing.chosen.mean_replicas
    return f", {say.percent(share)} of it to be ready for a {say.exact(options.spike)}x spike"


def _why_no_rate(plan: Plan) -> str:
    result = plan.result
    unmeasured = [c for c in result.curve.points if obstacle(c, result.slo) == "slo_unmeasured"]
    if unmeasured and not result.planned:
        return (
            f"At {say.load_of(unmeasured[-1])}, a figure that the SLO limits was not measured, and "
            f"no other level is safe. Limit a figure that the results have, or run again with this "
            f"{flag('slo')}, so that there are enough requests for its percentiles."
        )
    if not result.planned:
        return f"There is no level to plan with: {result.shape.cap_reason}."
    if not result.sizing:
        return "The results do not give requests a second. Add that column, or the lengths."
    if not result.safe_rate:
        return "Requests that arrive at random break the SLO at any rate. Loosen the SLO."
    return "The results do not tell how many requests were in flight. Add users, or the mean E2E."


def _shortfall(sizing: Sizing, traffic: Traffic, options: FleetOptions) -> str:
    trial = sizing.chosen
    sentence = f"That takes {sizing.fewest_that_do:,} or more: raise {flag('max_replicas')}."
    if minutes := trial.minutes_outside_slo():
        return (
            f"{sentence} With all of the quota, {say.exact(round(minutes, 1))} min a day are "
            f"outside the SLO, and {trial.shed_a_day:,.0f} requests are shed."
        )
    if (spike := trial.worst_spike) and spike.minutes_outside_slo:
        return f"{sentence} With all of the quota, {_harm(spike, traffic)}"
    return f"{sentence} The quota leaves no room for {flag('spare')} {options.spare}."


def _harm(spike: Spike, traffic: Traffic) -> str:
    recovery = "It does not recover before the spike ends."
    if spike.recovery_minutes is not None:
        recovery = f"It recovers {time_span(spike.recovery_minutes * 60)} after the first breach."
    return (
        f"a spike at {moment(spike.starts_at_s, traffic)} is outside the SLO for "
        f"{time_span(spike.minutes_outside_slo * 60)} and sheds {spike.shed:,.0f} requests. "
        + recovery
    )


def _steep_rise(plan: Plan, sizing: Sizing, traffic: Traffic) -> Iterator[str]:
    """Say so where the traffic itself, with no spike, holds the fewest replicas up."""
    if not (cold := sizing.cold):
        return
    fewest, rates = cold.autoscaler.min_replicas, cold.course.rates
    headroom = plan.result.source.options.headroom
    quietest = max(1, replicas_for(min(rates), sizing.safe_rate, headroom))
    if fewest <= max(quietest + 1, _NOTABLE_FLOOR * quietest):
        return
    on_the_floor = (step for step, ready in enumerate(cold.course.ready) if ready == fewest)
    if (step := max(on_the_floor, key=rates.__getitem__, default=None)) is not None:
        yield (
            f"The traffic's own rise at {moment(step * STEP_S, traffic)} comes before new replicas "
            f"do, so {fewest:,} must stay, where the quietest time needs {quietest:,}. If it comes "
            "at a known time, raising the minimum on a schedule costs less."
        )


def _spike(plan: Plan, sizing: Sizing, traffic: Traffic, options: FleetOptions) -> Iterator[str]:
    cold, warm, spike = sizing.cold, sizing.warm, f"A {say.exact(options.spike)}x spike"
    if not (cold and warm and cold.worst_spike):
        yield f"No spike was planned for. To carry one, give {flag('spike')}, like 2."
    elif not cold.worst_spike.minutes_outside_slo:
        yield f"{spike} at any hour stays within the SLO, with no extra replica kept warm."
    else:
        yield (
            f"{spike} comes before new replicas do, with {time_span(options.startup)} to start "
            f"one. So the plan keeps {_extra(plan, warm, cold)}. Without them, "
            + _harm(cold.worst_spike, traffic)
        )


def _lost_replica(plan: Plan, sizing: Sizing, options: FleetOptions) -> str:
    lost, chosen = say.counted(sizing.spare, "replica"), sizing.chosen
    if not (minutes := chosen.minutes_outside_slo(sizing.spare)):
        return f"It can lose {lost} at any hour, outside a spike, and still meet the SLO."
    risk = (
        f"For {say.percent(min(1, minutes / 1440))} of the day, losing {lost} would break the SLO."
    )
    if not sizing.with_spare:
        return f"{risk} {flag('max_replicas')} leaves no room for a spare."
    return f"{risk} A spare ({flag('spare')} 1) takes {_extra(plan, sizing.with_spare, chosen)}."
