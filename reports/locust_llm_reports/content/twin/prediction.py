"""Adds the twin and its ranges to the report of a prediction."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from locust_llm_reports.advice.results import CurveResult
from locust_llm_reports.cells.summary import CellSummary
from locust_llm_reports.content import wording as say
from locust_llm_reports.content.document import Column, Document, ReportTable, Section
from locust_llm_reports.content.tables import NOTHING, filled
from locust_llm_reports.content.twin.description import twin_section
from locust_llm_reports.twin.predicting import Prediction

_ADVICE: dict[str, tuple[str, Callable[[CurveResult], float | None]]] = {
    "cap": ("Cap", lambda result: result.shape.cap),
    "safe_rate": ("Safe requests/s", lambda result: result.safe_rate),
    "replicas_needed": ("Replicas", lambda result: result.replicas_needed),
    "cost_per_hour": (
        "Cost an hour",
        lambda result: result.planned.figures.get("cost_per_hour") if result.planned else None,
    ),
}


def with_twin(
    document: Document, prediction: Prediction, results: Sequence[CurveResult]
) -> Document:
    advice = _advice_table(prediction, results)
    ranges = [Section("Ranges", [advice], in_terminal=True)] if advice.columns[1:] else []
    levels = Section("Ranges at each level", list(map(_levels_table, results)))
    sections = [twin_section(prediction.twin), *ranges, levels, *document.sections]
    return replace(document, sections=sections)


def _advice_table(prediction: Prediction, results: Sequence[CurveResult]) -> ReportTable:
    def entry(result: CurveResult, read: Callable[[CurveResult], float | None]) -> str:
        if not (value := read(result)):
            return NOTHING
        ends = [read(end) for end in prediction.at_ends if end.curve.key == result.curve.key]
        known = [value, *filter(None, ends)]
        text = f"{_short(value)} ({_short(min(known))} to {_short(max(known))}"
        return f"{text})" if all(ends) else f"{text}, or none)"

    columns = filled(
        Column("Workload", [say.workload_name(result.curve.key) for result in results], False),
        *(
            Column(heading, [entry(result, read) for result in results])
            for heading, read in _ADVICE.values()
        ),
    )
    note = (
        "In brackets: the same advice from the slowest and the fastest twin that its errors allow."
    )
    return ReportTable("Predicted advice, with its ranges", columns, note)


def _short(value: float) -> str:
    return say.exact(value) if value == int(value) else say.number(value)


def _levels_table(result: CurveResult) -> ReportTable:
    cells = result.curve.cells

    def entry(cell: CellSummary, name: str) -> str:
        if name not in cell.ranges or name not in cell.figures:
            return NOTHING
        show = say.duration if name.endswith("_ms") else say.number
        low, high = map(show, cell.ranges[name])
        return f"{show(cell.figures[name])} ({low} to {high})"

    names = ("total_tokens_per_s", "ttft_p95_ms", "tpot_mean_ms", "e2e_p95_ms")
    columns = filled(
        Column("Load", list(map(say.load_of, cells))),
        *(Column(say.figure_name(name), [entry(cell, name) for cell in cells]) for name in names),
    )
    return ReportTable(say.subject(result), columns, "summary.csv has the range of every figure.")
