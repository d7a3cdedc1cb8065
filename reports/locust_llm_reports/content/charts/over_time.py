"""A run's load and results by the clock."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from locust_llm_core.slo import Slo
from locust_llm_reports.content import wording as say
from locust_llm_reports.content.charts.lines import slo_lines
from locust_llm_reports.content.document import Chart, Line, Panel, Period
from locust_llm_reports.over_time.timeline import Timeline
from locust_llm_reports.sources.source import Source

_STYLES = {"measured": 0, "p95": 1, "p50": 2, "waiting": 3, "running": 4, "asked for": 11}
_TITLES = {
    "ttft": "Time to first token",
    "e2e": "End to end",
    "tpot": "Time for each output token",
    "total": "Throughput",
    "failed": "Failures",
}


def timeline_chart(source: Source, suffix: str, slos: Sequence[Slo | None]) -> Chart | None:
    if not (timeline := source.timeline):
        return None
    levels = [
        Period(say.exact(each.key.level), start, end) for each, start, end in timeline.windows
    ]
    outages = (outage for course in source.courses for outage in course.outages)
    spans = (timeline.clock(np.array([outage.start, outage.end])).tolist() for outage in outages)
    troubles = [Period("", start, end, is_trouble=True) for start, end in spans]
    panels = [
        replace(panel, periods=[*levels, *troubles])
        for panel in _panels(timeline, slos)
        if panel.lines
    ]
    caption = (
        f"Each point covers {say.elapsed(timeline.step_s)}. Latencies and failures stand where "
        "their requests were sent."
    )
    if levels:
        caption += " A grey band is the window that was measured, under its level of load."
    if troubles:
        caption += f" Red is {'outside the SLO' if any(slos) else 'a stretch of failures'}."
    if timeline.has_cut_pauses:
        caption += " Pauses of over a minute are cut out."
    title = f"{source.labels[0]} over time"
    return Chart(f"over_time{suffix}", title, caption, panels, source.simulated)


def split_off_main_panels(chart: Chart, source: Source) -> tuple[Chart, Chart]:
    """Return two panels for the first screen, with any that drifted, and then the rest."""
    drifted = (trend.figure for cell in source.cells for trend in cell.trends if trend.is_drift)
    wanted = [_TITLES[figure.split("_")[0]] for figure in drifted]
    wanted += ["Load" if source.courses else _TITLES["total"], _TITLES["ttft"], _TITLES["e2e"]]
    ranked = [
        panel for title in dict.fromkeys(wanted) for panel in chart.panels if panel.title == title
    ]
    main = ranked[:2]
    rest = [panel for panel in chart.panels if all(panel is not each for each in main)]
    return replace(chart, panels=main), replace(chart, name=f"{chart.name}-more", panels=rest)


def _panels(timeline: Timeline, slos: Sequence[Slo | None]) -> Iterator[Panel]:
    def lines(scale: float = 1.0, **figures: str) -> list[Line]:
        return [
            Line(name, timeline.times_s, [scale * value for value in values], _STYLES[name])
            for name, figure in figures.items()
            if (values := timeline.series.get(figure))
        ]

    def panel(title: str, unit: str, lines: list[Line]) -> Panel:
        return Panel(title, "Time since the start", unit, lines, levels=False, time="elapsed")

    def latency(metric: str, unit: str) -> Panel:
        scale = 1.0 if unit == "ms" else 1e-3
        medians = [replace(line, dashes=1) for line in lines(scale, p50=f"{metric}_p50_ms")]
        own = [*medians, *lines(scale, p95=f"{metric}_p95_ms")]
        limits = {name: 1e3 * scale * s for name, s in slo_lines(slos, metric).items()}
        plain = panel(_TITLES[metric], f"{metric.upper()} ({unit})", own)
        short = f"{metric.upper()} p95 ({unit})"
        return replace(plain, log_y=True, limits=limits, short_y_label=short)

    loads = []
    for axis, points in timeline.asked.items():
        times, levels = map(list, zip(*points, strict=True))
        asked = Line("asked for", times, levels, _STYLES["asked for"], dashes=1)
        if axis == "rate":
            loads.append(panel("Load", "Arrivals/s", [*lines(measured="sent_per_s"), asked]))
        else:
            unit = "Requests in flight, and users"
            loads.append(panel("Load", unit, [*lines(measured="in_flight"), asked]))
    first, *others = loads or [panel("Load", "Requests in flight", lines(measured="in_flight"))]
    yield first
    has_first_token = "ttft_p50_ms" in timeline.series
    if has_first_token:
        yield latency("ttft", "s")
    if not has_first_token or slo_lines(slos, "e2e"):
        yield latency("e2e", "s")
    yield from others
    yield panel(_TITLES["total"], "Tokens/s", lines(measured="total_tokens_per_s"))
    yield latency("tpot", "ms")
    yield panel(_TITLES["failed"], "Of the requests (%)", lines(100, measured="failed_share"))
    yield panel("In the server", "Requests", lines(running="running", waiting="waiting"))
    yield panel("KV cache", "In use (%)", lines(100, measured="kv_usage"))
