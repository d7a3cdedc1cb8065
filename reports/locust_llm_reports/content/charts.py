"""Chooses what each chart shows. A chart with no line of two points is not made."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from locust_llm_reports.advice.results import CurveResult
from locust_llm_reports.cells.summary import CellSummary
from locust_llm_reports.content import wording as say
from locust_llm_reports.content.document import Chart, HeatMap, Line, Panel
from locust_llm_reports.curves.curve import Curve
from locust_llm_reports.curves.shape import interactive_limits
from locust_llm_reports.sources.source import Source

_BANDS = "Bands and bars are 95% intervals where known, and hollow points are suspect cells."
_MOST_LINES_WITH_MEDIANS = 3


def _line(
    name: str,
    style: int,
    cells: Iterable[CellSummary],
    figure: str,
    x: Callable[[CellSummary], float] = lambda cell: cell.level,
) -> Line:
    cells = [cell for cell in cells if figure in cell.figures]
    scale = 1e-3 if figure.endswith("_ms") else 1.0
    bounds = [cell.intervals.get(figure, (math.nan, math.nan)) for cell in cells]
    return Line(
        name,
        [x(cell) for cell in cells],
        [cell.figures[figure] * scale for cell in cells],
        style,
        [(low * scale, high * scale) for low, high in bounds],
        [cell.verdict == "suspect" for cell in cells],
    )


def _chart(
    name: str, title: str, caption: str, panels: Iterable[Panel], results: Sequence[CurveResult]
) -> Chart | None:
    drawn = [panel for panel in panels if any(len(line.x) > 1 for line in panel.lines)]
    simulated = any(result.source.simulated for result in results)
    return Chart(name, title, caption, drawn, simulated) if drawn else None


def _limits(results: Sequence[CurveResult], metric: str) -> dict[str, float]:
    limits = (limit for f in results if f.slo for limit in f.slo.limits if limit.metric == metric)
    return {
        f"SLO: {say.figure_name(each.column)} {say.duration(each.limit_ms)}": each.limit_ms / 1e3
        for each in limits
    }


def _latency_panel(
    title: str, metric: str, results: Sequence[CurveResult], names: dict[Curve, str]
) -> Panel:
    cells = [cell for result in results for cell in result.curve.points]
    tail, middle = (say.latency_column(cells, metric, first) for first in ("p95", "p50"))
    few = len(results) <= _MOST_LINES_WITH_MEDIANS
    if few and any(f"{metric}_p95_ms" in cell.figures for cell in cells):
        tail = f"{metric}_p95_ms"
    columns = list(dict.fromkeys(filter(None, (tail, middle) if few else (tail,))))
    lines = []
    for result in results:
        for dashes, column in enumerate(columns):
            style = list(names).index(result.curve)
            line = _line(names[result.curve], style, result.curve.points, column)
            lines.append(replace(line, dashes=dashes))
    statistics = [column.split("_")[1] for column in columns]
    y_label = f"{metric.upper()} {' and, dashed, '.join(statistics)} (s)"
    x_label = say.AXES[results[0].curve.key.axis]
    return Panel(title, x_label, y_label, lines, log_y=True, limits=_limits(results, metric))


def annotated(result: CurveResult, name: str) -> Chart | None:
    curve, shape = result.curve, result.shape
    if not curve.points:
        return None
    marks: dict[float, list[str]] = {}
    for term, level in (("knee", shape.knee), ("cap", shape.cap)):
        if level:
            marks.setdefault(level, []).append(term)
    avoided = (shape.avoid_from, curve.points[-1].level) if shape.avoid_from else None
    spans = {"interactive": shape.interactive, "batch": shape.batch, "avoid": avoided}
    rates = replace(_line(curve.label, 0, curve.points, curve.figure), knee=shape.knee)
    unit, x_label = say.UNITS[curve.figure].capitalize(), say.AXES[curve.key.axis]
    waits = _latency_panel("Time to first token", "ttft", [result], {curve: curve.label})
    if not waits.limits:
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
    return _chart(name, say.subject(result), _BANDS, panels, [result])


def scaling(results: Sequence[CurveResult]) -> list[Chart]:
    """The charts that all curves with one kind of load share."""
    results = [result for result in results if len(result.curve.points) > 1]
    charts = []
    for axis in say.AXES:
        if shared := [f for f in results if f.curve.key.axis == axis]:
            names = say.short_names([result.curve for result in shared])
            suffix = "" if axis == results[0].curve.key.axis else f"_by_{axis}"
            for make in (_normalized, _throughput, _latency, _trade_off):
                if chart := make(shared, names):
                    charts.append(replace(chart, name=chart.name + suffix))
    return charts


def _by_profile(results: Sequence[CurveResult]) -> dict[str, list[CurveResult]]:
    groups: dict[str, list[CurveResult]] = {}
    for result in results:
        groups.setdefault(result.curve.key.profile, []).append(result)
    return groups


def _normalized(results: Sequence[CurveResult], names: dict[Curve, str]) -> Chart | None:
    lines, baselines = [], []
    for style, result in enumerate(results):
        curve, base = result.curve, result.baseline
        if base:
            line = _line(names[curve], style, curve.points, curve.figure)
            unit = base.figures[curve.figure]
            bounds = [(low / unit, high / unit) for low, high in line.bounds]
            y = [value / unit for value in line.y]
            lines.append(replace(line, y=y, bounds=bounds, knee=result.shape.knee))
            baselines.append((base, base.label == curve.label))
    if not lines:
        return None
    lenders = dict.fromkeys(base.label for base, own in baselines if not own)
    whose = f"that of {say.listed(lenders)}" if lenders else "its own"
    first = baselines[0][0]
    common = all(base.level == first.level for base, _ in baselines)
    where = say.load_of(first) if common else "the lowest level"
    y_label = f"Throughput over {whose} at {where}"
    panel = Panel(
        "", say.AXES[first.axis], y_label, lines, linear_from=first.level if common else None
    )
    caption = f"Each curve's throughput over {whose} at {where}. A ring marks a knee. {_BANDS}"
    chart = _chart("normalized_throughput", "How throughput scales", caption, [panel], results)
    return chart and replace(chart, in_terminal=True)


def _throughput(results: Sequence[CurveResult], names: dict[Curve, str]) -> Chart | None:
    if len(results) == 1:
        return None  # the answer's own chart shows it
    panels = []
    for profile, group in _by_profile(results).items():
        for figure in dict.fromkeys(result.curve.figure for result in group):
            lines = [
                replace(
                    _line(names[f.curve], results.index(f), f.curve.points, figure),
                    knee=f.shape.knee,
                )
                for f in group
                if f.curve.figure == figure
            ]
            x_label = say.AXES[group[0].curve.key.axis]
            panels.append(Panel(profile, x_label, say.UNITS[figure].capitalize(), lines))
    return _chart("throughput", "Throughput", f"A ring marks a knee. {_BANDS}", panels, results)


def _latency(results: Sequence[CurveResult], names: dict[Curve, str]) -> Chart | None:
    panels = (
        _latency_panel(f"{profile}: {title}", metric, group, names)
        for profile, group in _by_profile(results).items()
        for metric, title in (("ttft", "time to first token"), ("e2e", "end to end"))
    )
    return _chart("latency", "Latency", _BANDS, panels, results)


def _trade_off(results: Sequence[CurveResult], names: dict[Curve, str]) -> Chart | None:
    panels = []
    for profile, group in _by_profile(results).items():
        figure = group[0].curve.figure
        group = [result for result in group if result.curve.figure == figure]
        cells = [cell for result in group for cell in result.curve.points]
        if not (column := say.latency_column(cells, "e2e") or say.latency_column(cells, "ttft")):
            continue
        lines = []
        for result in group:
            curve = result.curve
            line = _line(
                names[curve], results.index(result), curve.points, column, curve.throughput
            )
            tags = [say.exact(cell.level) for cell in curve.points if column in cell.figures]
            lines.append(replace(line, bounds=[], tags=tags if len(group) <= 3 else []))
        labels = say.UNITS[figure].capitalize(), f"{say.figure_name(column)} (s)"
        limits = _limits(group, column.split("_")[0])
        panels.append(Panel(profile, *labels, lines, levels=False, log_y=True, limits=limits))
    caption = (
        "Each point is a level of load. Lower and further right is better: where a line turns up, "
        "load buys only waiting."
    )
    return _chart(
        "latency_against_throughput", "What throughput costs in latency", caption, panels, results
    )


def parts(result: CurveResult, name: str) -> Chart | None:
    cells = [part for cell in result.curve.points for part in cell.parts]
    names = list(dict.fromkeys(part.profile for part in cells))
    panels = []
    for metric, title in (("ttft", "Time to first token"), ("itl", "Gap between tokens")):
        if column := say.latency_column(cells, metric):
            lines = [
                _line(part, style, (cell for cell in cells if cell.profile == part), column)
                for style, part in enumerate(names)
            ]
            labels = say.AXES[result.curve.key.axis], f"{say.figure_name(column)} (s)"
            panels.append(Panel(title, *labels, lines, log_y=True))
    caption = f"Long prefills of one part show as gaps between another's tokens. {_BANDS}"
    return _chart(f"parts-{name}", f"The parts of {say.subject(result)}", caption, panels, [result])


def context(results: Sequence[CurveResult], suffix: str) -> list[Chart]:
    """For the curves of one label and profile that differ in their prompts' length."""
    cells = [cell for result in results for cell in result.curve.points]
    cells.sort(key=lambda cell: (cell.level, _length(cell)))
    loads = {cell.level: say.load_of(cell) for cell in cells}
    ttft = say.latency_column(cells, "ttft", first="p50") or "ttft_mean_ms"
    curve, x_label = results[0].curve, "Input tokens"
    panels, maps = [], []
    for figure, title, unit in (
        (ttft, "Time to first token", f"{say.figure_name(ttft)} (s)"),
        ("input_tokens_per_s", "Prefill", "Prefill tokens/s"),
    ):
        lines = {
            level: _line(load, style, (c for c in cells if c.level == level), figure, _length)
            for style, (level, load) in enumerate(loads.items())
        }
        panels.append(Panel(title, x_label, unit, list(lines.values()), log_y=figure == ttft))
        values = {
            (x, level): y
            for level, line in lines.items()
            for x, y in zip(line.x, line.y, strict=True)
        }
        suspect = {(_length(cell), cell.level) for cell in cells if cell.verdict == "suspect"}
        if any(values.values()) and len(loads) > 1:
            maps.append(HeatMap(unit, x_label, say.AXES[curve.key.axis], values, suspect))
    title = f"{say.on(curve.label, curve.key.profile)}, by prompt length"
    chart = _chart(f"context{suffix}", title, _BANDS, panels, results)
    charts = [replace(chart, in_terminal=True)] if chart else []
    if maps:
        caption = "A star marks a suspect cell. A blank one is invalid or was not run."
        charts.append(Chart(f"heat_map{suffix}", title, caption, maps, results[0].source.simulated))
    return charts


def _length(cell: CellSummary) -> float:
    return cell.input_tokens or 0


def server(source: Source, name: str) -> Chart | None:
    def lines(**scales: float) -> list[Line]:
        return [
            Line(
                key.replace("kv_usage", "KV cache"),
                source.server["time_s"],
                [v * scale for v in values],
                style,
            )
            for style, (key, values) in enumerate(source.server.items(), start=-1)
            if (scale := scales.get(key))
        ]

    x_label = "Seconds since the run began"
    panels = [
        Panel("Requests in the server", x_label, "Requests", lines(running=1, waiting=1), False),
        Panel("KV cache", x_label, "In use (%)", lines(kv_usage=100), False),
    ]
    caption = "From the server's own metrics, over all replicas. Warm-ups are included."
    chart = _chart(f"server-{name}", f"Inside {source.labels[0]}", caption, panels, [])
    return chart and replace(chart, simulated=source.simulated)
