"""Lays a plan out: the decision and its evidence, above the report on the curves."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from locust_llm_core.flags import flag
from locust_llm_core.workload.timing.traffic import DAY_S, Traffic
from locust_llm_reports.advice.fleet.options import FleetOptions
from locust_llm_reports.advice.fleet.plan import Plan
from locust_llm_reports.advice.results import CurveResult
from locust_llm_reports.content import wording as say
from locust_llm_reports.content.document import (
    Answer,
    Block,
    Column,
    Document,
    File,
    ReportTable,
    Section,
)
from locust_llm_reports.content.plan import charts, tables
from locust_llm_reports.content.plan.answers import pick, plan_answer, time_span
from locust_llm_reports.content.tables import thresholds

_MOST_SPIKE_CHARTS = 4
_NEARLY_A_DAY_S = 0.9 * DAY_S
_LIKE_LENGTHS = 1.2  # the ratio that the default headroom about covers


def plan_outline(
    report: Document,
    plans: Sequence[Plan],
    traffic: Traffic,
    options: FleetOptions,
    manifests: Mapping[str, str],
    folders: Mapping[Plan, str],
) -> Document:
    answers = {plan: plan_answer(plan, traffic, options) for plan in plans}
    first_screen = replace(
        report.first_screen,
        decisions=_decisions(answers),
        table=tables.overview(plans, options),
        chart=charts.through_the_day(plans, traffic),
    )
    evidence: list[Block | None] = []
    for number, (plan, answer) in enumerate(answers.items()):
        evidence += [answer] if len(plans) > 1 else []
        if sizing := plan.sizing:
            evidence.append(tables.choices(plan, sizing))
            if number < _MOST_SPIKE_CHARTS:
                evidence.append(charts.worst_spike(plan, sizing, traffic, folders[plan]))
    evidence += [tables.by_the_hour(plans, traffic), _assumptions(traffic, options)]
    chosen = {
        folders[plan]: plan.sizing.chosen.autoscaler.thresholds
        for plan in plans
        if plan.sizing and plan.meets_slo
    }
    own: dict[str, Sequence[Block | None]] = {
        "The plan in full": evidence,
        "Autoscaling": [
            thresholds(chosen),
            *(File(name, text) for name, text in manifests.items()),
        ],
        "One replica": [report.first_screen.table, report.first_screen.chart],
    }
    sections = [Section(title, list(filter(None, blocks))) for title, blocks in own.items()]
    sections += [section for section in report.sections if section.title not in own]
    return Document(
        f"Fleet plan for {traffic.path.name}",
        [*report.cautions, *traffic.notes, *dict.fromkeys(_cautions(plans, traffic))],
        [section for section in sections if section.blocks],
        first_screen,
        report.has_first_token,
    )


def _decisions(answers: Mapping[Plan, Answer]) -> list[Answer]:
    if len(answers) == 1:
        return list(answers.values())
    rivals: dict[object, list[Plan]] = {}
    for plan in answers:
        rivals.setdefault(plan.result.curve.key._replace(axis="users"), []).append(plan)
    return [
        *(pick(plans) for plans in rivals.values() if len(plans) > 1),
        *(replace(answer, leading=0 if plan.meets_slo else 1) for plan, answer in answers.items()),
    ]


def _cautions(plans: Sequence[Plan], traffic: Traffic) -> Iterator[str]:
    if traffic.seconds < _NEARLY_A_DAY_S:
        yield (
            f"The traffic covers only {time_span(traffic.seconds)}. Figures for a day or a month "
            "take that to be typical."
        )
    if len({plan.result.curve.key._replace(axis="users") for plan in plans}) > 1:
        yield (
            f"Each plan takes all the traffic to be its own workload. Name one with "
            f"{flag('profile')}, or measure a mix."
        )
    for result in (plan.result for plan in plans if plan.sizing):
        subject, shape = say.subject(result), result.shape
        yield from _other_lengths(result, traffic)
        if result.planned and result.planned.has_turns:
            yield (
                f"{result.curve.key.profile} has several turns, and the plan takes the traffic's "
                "rates to count every request. If they count conversations, multiply them by the "
                "requests in one."
            )
        if not result.slo:
            yield f"With no {flag('slo')}, a replica is safe up to its cap, however long it waits."
        elif result.sizing and result.sizing.basis == "throughput":
            yield (
                "A safe rate here rests on throughput alone, so requests that arrive at random may "
                "break the SLO. To measure it, use `run --rate auto`."
            )
        if not result.source.options.price_per_hour:
            yield f"For costs, give {flag('price_per_hour')}."
        if result.replicas_are_at_most:
            yield f"{subject} was not measured up to its cap, so fewer replicas may do."
        elif shape.at_cap and shape.cap_between and not shape.cap_measured:
            between = say.span(shape.cap_between, result.curve.unit)
            yield f"The cap of {subject} is an estimate in the range {between}, and so is its plan."


def _other_lengths(result: CurveResult, traffic: Traffic) -> Iterator[str]:
    """Say so where a log's requests are not like those that were measured."""
    if not (cell := result.planned):
        return

    def mean_length(side: str, nominal: int | None) -> float | None:
        tokens, requests = (cell.figures.get(f"{n}_per_s") for n in (f"{side}_tokens", "requests"))
        return tokens / requests if tokens and requests else nominal

    sides = {
        "in": (traffic.input_tokens, mean_length("input", cell.input_tokens)),
        "out": (traffic.output_tokens, mean_length("output", cell.output_tokens)),
    }
    unlike = [
        f"{logged:,.0f} tokens {side} ({cell.profile} has {measured:,.0f})"
        for side, (logged, measured) in sides.items()
        if logged and measured and max(logged / measured, measured / logged) > _LIKE_LENGTHS
    ]
    if unlike:
        yield (
            f"The plan does not hold for {traffic.path.name}, whose requests "
            f"average {', and '.join(unlike)}. Fit a profile to the log with `locust-llm profile "
            "from`, and sweep that."
        )


def _assumptions(traffic: Traffic, options: FleetOptions) -> ReportTable:
    spike = (
        f"{say.exact(options.spike)} times the rate, reached in {time_span(options.spike_ramp)} "
        f"and held for {time_span(options.spike_hold)}"
    )
    facts = {
        "Traffic": f"{traffic.path.name}, with a peak of {say.number(traffic.peak)} requests/s",
        "Start-up": time_span(options.startup),
        "Spike": spike if options.spike > 1 else "none",
        "Spare replicas": str(options.spare),
        "Quota": f"{options.max_replicas:,}" if options.max_replicas else "none",
    }
    columns = [Column("Setting", list(facts), False), Column("Value", list(facts.values()), False)]
    return ReportTable("What the plan assumes", columns)
