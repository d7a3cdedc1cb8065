"""The charts that all curves share: a panel for each workload, and a colour for each model."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from locust_llm_reports.advice.results import CurveResult
from locust_llm_reports.cells.summary import CellSummary
from locust_llm_reports.content import wording as say
from locust_llm_reports.content.charts.lines import (
    BANDS,
    LATENCY_TITLES,
    Look,
    chart_of,
    latency_panel,
    line_of,
    slo_lines,
)
from locust_llm_reports.content.document import Chart, Line, Panel
from locust_llm_reports.curves.curve import THROUGHPUTS

_MOST_LINES_WITH_TAGS = 3
_UNIT_COSTS = {
    "cost_per_million_tokens": "Cost of a million tokens",
    "cost_per_million_output_tokens": "Cost of a million output tokens",
    "cost_per_million_input_tokens": "Cost of a million input tokens",
    "cost_per_thousand_requests": "Cost of a thousand requests",
}


@dataclass(frozen=True)
class _Workload:
    """The curves of one panel."""

    title: str
    figure: str  # a throughput that all of them have
    looks: dict[CurveResult, Look]

    @property
    def x_label(self) -> str:
        return say.AXES[next(iter(self.looks)).curve.key.axis]

    @property
    def cells(self) -> list[CellSummary]:
        return [cell for result in self.looks for cell in result.curve.points]


def side_by_side(results: Sequence[CurveResult]) -> list[Chart]:
    """Return the charts of each kind of load, with the one that compares throughput first."""
    results = [result for result in results if len(result.curve.points) > 1]
    charts: list[Chart] = []
    for axis in dict.fromkeys(result.curve.key.axis for result in results):
        shared = [result for result in results if result.curve.key.axis == axis]
        workloads = list(_workloads(shared))
        suffix = f"_by_{axis}" if charts else ""
        for name, title, caption, panels_of in _CHARTS:
            if name == "throughput" and len(shared) == 1:
                continue  # the curve's own chart shows it
            panels = (panel for workload in workloads for panel in panels_of(workload))
            if chart := chart_of(name + suffix, title, caption, panels, shared):
                charts.append(chart)
    return charts


def _workloads(results: Sequence[CurveResult]) -> Iterator[_Workload]:
    styles: dict[str, int] = {}
    for profile in dict.fromkeys(result.curve.key.profile for result in results):
        group = [result for result in results if result.curve.key.profile == profile]
        names = say.short_names([result.curve for result in group])
        cells = [cell for result in group for cell in result.curve.points]
        common = next((f for f in THROUGHPUTS if all(f in c.figures for c in cells)), None)
        by_figure: dict[str, dict[CurveResult, Look]] = {}
        for result in group:
            name = names[result.curve]
            look = name, styles.setdefault(name, len(styles))
            by_figure.setdefault(common or result.curve.figure, {})[result] = look
        yield from (_Workload(profile, figure, looks) for figure, looks in by_figure.items())


def _with_safe_load(
    result: CurveResult,
    look: Look,
    figure: str,
    x: Callable[[CellSummary], float] = lambda cell: cell.level,
    scale: float = 1.0,
    needs: str = "",
) -> Line:
    """Return a curve's line with its safe load marked. `needs` is the figure that `x` reads."""

    def line(cells: Sequence[CellSummary | None]) -> Line:
        usable = (cell for cell in cells if cell and (not needs or cell.figures.get(needs)))
        return line_of(look, usable, figure, x, scale)

    safe = line([result.planned])
    return replace(line(result.curve.points), safe=(safe.x[0], safe.y[0]) if safe.x else None)


def _on_one_baseline(workload: _Workload) -> Iterator[Panel]:
    """Divide every line by the same cell. Over its own, a slow model would be drawn on top."""
    bases = (result.baseline for result in workload.looks)
    base = next((cell for cell in bases if cell and cell.figures.get(workload.figure)), None)
    if base is None:
        return
    unit = base.figures[workload.figure]
    lines = [
        _with_safe_load(result, look, workload.figure, scale=1 / unit)
        for result, look in workload.looks.items()
    ]
    short = f"Multiples of {say.number(unit)} {say.UNITS[workload.figure]}"
    labels = workload.title, workload.x_label, f"{short} ({base.label} at {say.load_of(base)})"
    yield Panel(*labels, lines, linear_from=base.level, short_y_label=short)


def _throughput(workload: _Workload) -> Iterator[Panel]:
    lines = [
        replace(_with_safe_load(result, look, workload.figure), knee=result.shape.knee)
        for result, look in workload.looks.items()
    ]
    yield Panel(workload.title, workload.x_label, say.UNITS[workload.figure].capitalize(), lines)


def _latency(workload: _Workload) -> Iterator[Panel]:
    for metric, title in LATENCY_TITLES.items():
        yield latency_panel(f"{workload.title}: {title.lower()}", metric, workload.looks)


def _tagged(line: Line, cells: Sequence[CellSummary], workload: _Workload) -> Line:
    """Name the load of each point, on a line whose x is another figure."""
    few = len(workload.looks) <= _MOST_LINES_WITH_TAGS
    tags = [say.exact(cell.level) for cell in cells] if few else []
    return replace(line, bounds=[], tags=tags, loads=list(map(say.load_of, cells)))


def _trade_off(workload: _Workload) -> Iterator[Panel]:
    cells, figure = workload.cells, workload.figure
    if not (column := say.latency_column(cells, "e2e") or say.latency_column(cells, "ttft")):
        return
    lines = []
    for result, look in workload.looks.items():
        timed = [c for c in result.curve.points if column in c.figures and c.figures.get(figure)]
        line = _with_safe_load(result, look, column, lambda c: c.figures[figure], needs=figure)
        lines.append(_tagged(line, timed, workload))
    labels = say.UNITS[figure].capitalize(), f"{say.figure_name(column)} (s)"
    limits = slo_lines((result.slo for result in workload.looks), column.split("_")[0])
    yield Panel(workload.title, *labels, lines, levels=False, log_y=True, limits=limits)


def _speed_for_each_user(workload: _Workload) -> Iterator[Panel]:
    if not (tpot := say.latency_column(workload.cells, "tpot", first="mean")):
        return
    by_chip = all(result.source.options.hardware for result in workload.looks)
    lines = []
    for result, look in workload.looks.items():
        options = result.source.options
        chips = options.hardware.chips if by_chip and options.hardware else 1
        scale = 1 / (options.replicas * chips)
        line = _with_safe_load(
            result, look, workload.figure, lambda cell: 1e3 / cell.figures[tpot], scale, tpot
        )
        timed = [cell for cell in result.curve.points if cell.figures.get(tpot)]
        lines.append(_tagged(line, timed, workload))
    unit = say.UNITS[workload.figure].capitalize()
    y_label = f"{unit} for each {'chip' if by_chip else 'replica'}"
    yield Panel(workload.title, "Output tokens/s for each user", y_label, lines, levels=False)


def _cost(workload: _Workload) -> Iterator[Panel]:
    priced = [result for result in workload.looks if result.source.options.price_per_hour]
    for figure, y_label in _UNIT_COSTS.items():
        if priced and all(any(figure in c.figures for c in r.curve.points) for r in priced):
            lines = [_with_safe_load(result, workload.looks[result], figure) for result in priced]
            yield Panel(workload.title, workload.x_label, y_label, lines, log_y=True)
            return


_CHARTS: tuple[tuple[str, str, str, Callable[[_Workload], Iterator[Panel]]], ...] = (
    (
        "normalized_throughput",
        "How throughput scales",
        f"The lines of a panel share one baseline, so the higher one is the faster. {BANDS}",
        _on_one_baseline,
    ),
    ("throughput", "Throughput", f"A ring marks a knee. {BANDS}", _throughput),
    ("latency", "Latency", BANDS, _latency),
    (
        "latency_against_throughput",
        "What throughput costs in latency",
        "Each point is a level of load. Lower and further right is better: where a line turns up, "
        "load buys only waiting.",
        _trade_off,
    ),
    (
        "speed_against_throughput",
        "Speed for each user against throughput",
        "Each point is a level of load. Higher is cheaper, and further right a reply streams "
        "faster. A user's speed is 1 over TPOT, so it leaves out the wait for the first token.",
        _speed_for_each_user,
    ),
    (
        "cost",
        "Cost against load",
        "For replicas that are fully used at that load, in the currency of the price.",
        _cost,
    ),
)
