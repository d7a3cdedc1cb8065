"""What the web page shows of a run: the report's own answers, charts and tables."""

from typing import Any

from locust_llm_reports.advice.results import CurveResult, analyze
from locust_llm_reports.content import tables
from locust_llm_reports.content.answer import curve_answer
from locust_llm_reports.content.charts.curve import annotated
from locust_llm_reports.content.workloads import workload_tables
from locust_llm_reports.curves.safety import is_unsafe
from locust_llm_reports.sources.source import Source


def curves_of(source: Source) -> list[dict[str, Any]]:
    return [_curve(result) for result in analyze([source])]


def _curve(result: CurveResult) -> dict[str, Any]:
    cells, chart = result.curve.cells, annotated(result, "")
    return {
        "answer": curve_answer(result),
        "panels": chart.panels if chart else [],
        "table": tables.figures(result),
        "more_tables": list(filter(None, [tables.parts(result), *workload_tables(result)])),
        "unsafe_levels": [cell.level for cell in cells if is_unsafe(cell, result.slo)],
        "warnings": [[f"{each.evidence} {each.fix}" for each in cell.warnings] for cell in cells],
    }
