"""The charts of one curve: its throughput and wait, and the parts of a mix."""

from dataclasses import replace

from locust_llm_reports.advice.results import CurveResult
from locust_llm_reports.content import wording as say
from locust_llm_reports.content.charts.lines import (
    BANDS,
    LATENCY_TITLES,
    chart_of,
    latency_panel,
    line_of,
)
from locust_llm_reports.content.document import Chart, Panel
from locust_llm_reports.curves.shape import interactive_limits


def annotated(result: CurveResult, name: str) -> Chart | None:
    curve, shape = result.curve, result.shape
    if not curve.points:
        return None
    marks: dict[float, list[str]] = {}
    cap = "cap" if shape.cap_measured else "estimated cap"
    knee = shape.knee if shape.cap_measured or shape.cap_blocked_by else None
    for term, level in (("knee", knee), (cap, shape.cap)):
        if level:
            marks.setdefault(level, []).append(term)
    avoided = (shape.avoid_from, curve.points[-1].level) if shape.avoid_from else None
    spans = {"interactive": shape.interactive, "batch": shape.batch, "avoid": avoided}
    look = curve.label, 0
    rates = replace(line_of(look, curve.points, curve.figure), knee=shape.knee)
    unit, x_label = say.UNITS[curve.figure].capitalize(), say.AXES[curve.key.axis]
    metric = curve.points[-1].wait_metric
    waits = latency_panel(LATENCY_TITLES[metric], metric, {result: look})
    if not waits.limits and metric == "ttft":
        (limit,) = interactive_limits(curve.points[-1], None).values()
        if any(y > limit / 4e3 for line in waits.lines for y in line.y):
            waits = replace(waits, limits={f"interactive limit, {limit / 1e3:g} s": limit / 1e3})
    panels = [
        replace(
            panel,
            marks={f"{' and '.join(terms)}: {say.exact(x)}": x for x, terms in marks.items()},
            ranges={term: span for term, span in spans.items() if span},
        )
        for panel in (Panel("Throughput", x_label, unit, [rates]), waits)
    ]
    return chart_of(name, say.subject(result), BANDS, panels, [result])


def parts(result: CurveResult, name: str) -> Chart | None:
    cells = [part for cell in result.curve.points for part in cell.parts]
    names = list(dict.fromkeys(part.profile for part in cells))
    panels = []
    titles = {"ttft": LATENCY_TITLES["ttft"], "itl": "Gap between tokens"}
    if not all(cell.has_first_token for cell in cells):
        titles["e2e"] = LATENCY_TITLES["e2e"]
    for metric, title in titles.items():
        if column := say.latency_column(cells, metric):
            lines = [
                line_of((part, style), (cell for cell in cells if cell.profile == part), column)
                for style, part in enumerate(names)
            ]
            labels = say.AXES[result.curve.key.axis], f"{say.figure_name(column)} (s)"
            panels.append(Panel(title, *labels, lines, log_y=True))
    caption = BANDS
    if any(cell.has_first_token for cell in cells):
        caption = f"Long prefills of one part show as gaps between another's tokens. {BANDS}"
    title = f"The parts of {say.subject(result)}"
    return chart_of(f"parts-{name}", title, caption, panels, [result])
