"""The lines and panels that all charts of curves are made of."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace

from locust_llm_core.slo import Slo
from locust_llm_reports.advice.results import CurveResult
from locust_llm_reports.cells.summary import CellSummary
from locust_llm_reports.content import wording as say
from locust_llm_reports.content.document import Chart, Line, Panel

BANDS = "Bands are 95% intervals where known, or a prediction's ranges."
LATENCY_TITLES = {"ttft": "Time to first token", "e2e": "End to end"}
_MOST_LINES_WITH_MEDIANS = 3

Look = tuple[str, int]  # a line's name and style


def line_of(
    look: Look,
    cells: Iterable[CellSummary],
    figure: str,
    x: Callable[[CellSummary], float] = lambda cell: cell.level,
    scale: float = 1.0,
) -> Line:
    """Return one figure of each cell that has it. Latencies are drawn in seconds."""
    cells = [cell for cell in cells if figure in cell.figures]
    if figure.endswith("_ms"):
        scale /= 1e3
    bounds = [(cell.intervals | cell.ranges).get(figure, (math.nan, math.nan)) for cell in cells]
    name, style = look
    return Line(
        name,
        [x(cell) for cell in cells],
        [cell.figures[figure] * scale for cell in cells],
        style,
        [(low * scale, high * scale) for low, high in bounds],
        [cell.verdict == "suspect" for cell in cells],
    )


def chart_of(
    name: str, title: str, caption: str, panels: Iterable[Panel], results: Sequence[CurveResult]
) -> Chart | None:
    drawn = [panel for panel in panels if any(len(line.x) > 1 for line in panel.lines)]
    simulated = any(result.source.simulated for result in results)
    predicted = any(result.source.predicted for result in results)
    return Chart(name, title, caption, drawn, simulated, predicted) if drawn else None


def slo_lines(slos: Iterable[Slo | None], metric: str) -> dict[str, float]:
    limits = (limit for slo in slos if slo for limit in slo.on_whole if limit.metric == metric)
    return {
        f"SLO: {say.figure_name(each.column)} {say.duration(each.limit_ms)}": each.limit_ms / 1e3
        for each in limits
    }


def latency_panel(title: str, metric: str, looks: Mapping[CurveResult, Look]) -> Panel:
    cells = [cell for result in looks for cell in result.curve.points]
    tail, middle = (say.latency_column(cells, metric, first) for first in ("p95", "p50"))
    few = len(looks) <= _MOST_LINES_WITH_MEDIANS
    if few and any(f"{metric}_p95_ms" in cell.figures for cell in cells):
        tail = f"{metric}_p95_ms"
    columns = list(dict.fromkeys(filter(None, (tail, middle) if few else (tail,))))
    statistics = [column.split("_")[1] for column in columns]
    lines = [
        replace(line_of(look, result.curve.points, column), dashes=dashes, statistic=statistic)
        for result, look in looks.items()
        for dashes, (column, statistic) in enumerate(zip(columns, statistics, strict=True))
    ]
    y_label = f"{metric.upper()} {' and, dashed, '.join(statistics)} (s)"
    x_label = say.AXES[next(iter(looks)).curve.key.axis]
    limits = slo_lines((result.slo for result in looks), metric)
    short = f"{say.figure_name(columns[0])} (s)" if columns else ""
    return Panel(title, x_label, y_label, lines, log_y=True, limits=limits, short_y_label=short)
