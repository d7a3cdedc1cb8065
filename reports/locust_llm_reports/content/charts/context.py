"""The charts of a sweep over the prompts' length."""

from collections.abc import Sequence

from locust_llm_reports.advice.results import CurveResult
from locust_llm_reports.cells.summary import CellSummary
from locust_llm_reports.content import wording as say
from locust_llm_reports.content.charts.lines import BANDS, LATENCY_TITLES, chart_of, line_of
from locust_llm_reports.content.document import Chart, HeatMap, Panel


def by_length(results: Sequence[CurveResult], suffix: str) -> list[Chart]:
    """For the curves of one label and profile that differ in their prompts' length."""
    cells = [cell for result in results for cell in result.curve.points]
    cells.sort(key=lambda cell: (cell.level, _length(cell)))
    loads = {cell.level: say.load_of(cell) for cell in cells}
    metric = cells[-1].wait_metric if cells else "ttft"
    wait = say.latency_column(cells, metric, first="p50") or f"{metric}_mean_ms"
    curve, x_label = results[0].curve, "Input tokens"
    panels, maps = [], []
    for figure, title, unit in (
        (wait, LATENCY_TITLES[metric], f"{say.figure_name(wait)} (s)"),
        ("input_tokens_per_s", "Prefill", "Prefill tokens/s"),
    ):
        lines = {
            level: line_of((load, style), (c for c in cells if c.level == level), figure, _length)
            for style, (level, load) in enumerate(loads.items())
        }
        panels.append(Panel(title, x_label, unit, list(lines.values()), log_y=figure == wait))
        values = {
            (x, level): y
            for level, line in lines.items()
            for x, y in zip(line.x, line.y, strict=True)
        }
        suspect = {(_length(cell), cell.level) for cell in cells if cell.verdict == "suspect"}
        if any(values.values()) and len(loads) > 1:
            maps.append(HeatMap(unit, x_label, say.AXES[curve.key.axis], values, suspect))
    title = f"{say.on(curve.label, curve.key.profile)}, by prompt length"
    chart = chart_of(f"context{suffix}", title, BANDS, panels, results)
    charts = [chart] if chart else []
    if maps:
        caption = "A star marks a suspect cell. A blank one is invalid or was not run."
        stamps = results[0].source.simulated, results[0].source.predicted
        charts.append(Chart(f"heat_map{suffix}", title, caption, maps, *stamps))
    return charts


def _length(cell: CellSummary) -> float:
    return cell.input_tokens or 0
