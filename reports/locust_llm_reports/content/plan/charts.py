"""A plan's charts: replicas through the day, and the worst spike."""

import math
from collections.abc import Sequence
from dataclasses import replace

from locust_llm_core.workload.timing.traffic import DAY_S, Traffic
from locust_llm_reports.advice.autoscaling.autoscaler import STEP_S
from locust_llm_reports.advice.fleet.plan import Plan, Sizing
from locust_llm_reports.content import wording as say
from locust_llm_reports.content.document import Chart, Line, Panel
from locust_llm_reports.content.plan.answers import moment

_MOST_POINTS = 300


def _stairs(name: str, values: Sequence[float], style: int) -> Line:
    changes = [n for n, value in enumerate(values) if not n or value != values[n - 1]]
    x = [float(step * STEP_S) for step in (*changes, len(values))]
    return Line(name, x, [*(values[n] for n in changes), values[-1]], style, steps=True)


def _rates(rates: Sequence[float], style: int) -> Line:
    size = math.ceil(len(rates) / _MOST_POINTS)
    starts = range(0, len(rates), size)
    highest = [max(rates[start : start + size]) for start in starts]
    return Line("Traffic", [float(start * STEP_S) for start in starts], highest, style)


def _in_days(panel: Panel) -> Panel:
    lines = [replace(line, x=[round(at_s / DAY_S, 4) for at_s in line.x]) for line in panel.lines]
    return replace(panel, x_label="Days", lines=lines, time=None)


def _chart(
    name: str, title: str, caption: str, panels: list[Panel], plans: Sequence[Plan]
) -> Chart:
    sources = [plan.result.source for plan in plans]
    simulated = any(source.simulated for source in sources)
    return Chart(name, title, caption, panels, simulated, any(s.predicted for s in sources))


def through_the_day(plans: Sequence[Plan], traffic: Traffic) -> Chart | None:
    courses = {plan: plan.sizing.chosen.course for plan in plans if plan.sizing}
    if not courses:
        return None
    names = say.short_names([plan.result.curve for plan in courses])
    replicas = [
        _stairs(names[plan.result.curve], course.replicas, style)
        for style, (plan, course) in enumerate(courses.items())
    ]
    rates = [_rates(next(iter(courses.values())).rates, len(replicas))]
    x_label = "Time of day" if traffic.is_daily else "Time"
    panels = [
        Panel(
            title, x_label, y, lines, levels=False, time="clock" if traffic.is_daily else "elapsed"
        )
        for title, y, lines in (
            ("Traffic", "Requests/s", rates),
            ("The plan", "Replicas", replicas),
        )
    ]
    if traffic.seconds > 2 * DAY_S:
        panels = list(map(_in_days, panels))
    caption = "Replicas are those billed in the replay, and include the ones that are starting."
    return _chart("plan", "Traffic and replicas", caption, panels, plans)


def worst_spike(plan: Plan, sizing: Sizing, traffic: Traffic, name: str) -> Chart | None:
    trials = {"The plan": sizing.chosen}
    if sizing.cold and sizing.cold is not sizing.chosen:
        trials["With no warm replicas"] = sizing.cold
    panels = []
    for title, trial in trials.items():
        if not (spike := trial.worst_spike):
            return None
        carried = [ready * sizing.safe_rate for ready in spike.course.ready]
        lines = [
            _stairs("Safe rate of the ready replicas", carried, 0),
            _rates(spike.course.rates, 1),
        ]
        where = f"{title}: at {moment(spike.starts_at_s, traffic)}"
        x_label = "Time since the spike began"
        panels.append(Panel(where, x_label, "Requests/s", lines, levels=False, time="elapsed"))
    caption = "Replayed. The SLO is missed wherever the traffic is above the safe rate."
    return _chart(
        f"spike-{name}", f"The worst spike: {say.subject(plan.result)}", caption, panels, [plan]
    )
