"""The first screen's table of safe load, replicas and cost, and its list of warnings."""

from collections.abc import Callable, Iterator, Sequence

from locust_llm_core.flags import flag
from locust_llm_reports.advice.fleet.trial import HOURS_A_MONTH
from locust_llm_reports.advice.results import CurveResult
from locust_llm_reports.cells.summary import CellSummary
from locust_llm_reports.cells.warnings import CellWarning
from locust_llm_reports.content import wording as say
from locust_llm_reports.content.document import Column, Doubt, ReportTable
from locust_llm_reports.content.replicas import why_no_replicas
from locust_llm_reports.content.tables import NOTHING, filled

_UNIT_COSTS = {
    "cost_per_million_tokens": "Per 1M tokens",
    "cost_per_million_output_tokens": "Per 1M output tokens",
    "cost_per_million_input_tokens": "Per 1M input tokens",
    "cost_per_thousand_requests": "Per 1,000 requests",
}


def deciding(results: Sequence[CurveResult]) -> list[CurveResult]:
    """Leave out a lone user beside a sweep of rates: it only shows an idle server."""
    swept = {result.on_either_axis for result in results if len(result.curve.points) > 1}
    return [
        result
        for result in results
        if [cell.users for cell in result.curve.cells] != [1] or result.on_either_axis not in swept
    ]


def decision_table(results: Sequence[CurveResult]) -> ReportTable | None:
    """Return a row for each curve, at the level that replicas and cost are quoted at."""
    if not any(result.curve.points for result in results):
        return None
    workloads = list(dict.fromkeys(result.curve.key for result in results))
    results = sorted(results, key=lambda result: workloads.index(result.curve.key))
    planned = [result.planned for result in results]
    cells = [cell for cell in planned if cell]

    def column(heading: str, name: str | None, show: Callable[[float], str]) -> Column:
        figures = [cell.figures.get(name or "") if cell else None for cell in planned]
        return Column(heading, [NOTHING if each is None else show(each) for each in figures])

    waits = (say.latency_column(cells, metric) for metric in _wait_metrics(cells))
    latencies = [column(say.figure_name(wait), wait, say.duration) for wait in waits if wait]
    unit_cost = next((n for n in _UNIT_COSTS if all(n in c.figures for c in cells)), None)
    throughputs = dict.fromkeys([*(result.curve.figure for result in results), "inputs_per_s"])
    verdicts = [cell.verdict if cell else NOTHING for cell in planned]
    columns = filled(
        Column("Model", [result.curve.label for result in results], numeric=False),
        Column("Workload", _workload_names(results), numeric=False),
        Column("Safe load", list(map(_safe_load, results))),
        *(
            Column(say.UNITS[name].capitalize(), column("", name, say.number).values, detail=True)
            for name in throughputs
        ),
        *{each.heading: each for each in (*latencies, *_limited_columns(results))}.values(),
        Column("Replicas", list(map(_replicas, results))),
        column("Cost a month", "cost_per_hour", lambda cost: say.number(cost * HOURS_A_MONTH)),
        column(_UNIT_COSTS.get(unit_cost or "", ""), unit_cost, say.money),
        Column("Limited by", list(map(_cause, results)), numeric=False, detail=True),
        Column("Verdict", verdicts if "suspect" in verdicts else [], numeric=False),
    )
    simulated = any(result.source.simulated for result in results)
    title = "Safe load, replicas and cost" + (", simulated" if simulated else "")
    return ReportTable(title, columns, " ".join(dict.fromkeys(_table_notes(results))))


def _limited_columns(results: Sequence[CurveResult]) -> list[Column]:
    """Return each figure that an SLO limits, at the safe load."""
    limits = (limit for result in results if result.slo for limit in result.slo.limits)
    columns = []
    for limit in {limit.figure_name: limit for limit in limits}.values():
        values = [say.limited(limit, result.planned) or NOTHING for result in results]
        columns.append(Column(limit.figure_name, values))
    return columns


def _wait_metrics(cells: Sequence[CellSummary]) -> list[str]:
    """Return TTFT, and E2E if some cell has no TTFT."""
    lacking = any(say.latency_column([cell], "ttft") is None for cell in cells)
    return ["ttft", "e2e"] if lacking else ["ttft"]


def _workload_names(results: Sequence[CurveResult]) -> list[str]:
    keys = [result.curve.key for result in results]
    if len({key.profile for key in keys}) == len({key._replace(axis="users") for key in keys}):
        return [key.profile for key in keys]
    return list(map(say.workload_name, keys))


def _safe_load(result: CurveResult) -> str:
    if not (cell := result.planned):
        return "none found"
    if not result.shape.cap:
        return f"{say.load_of(cell)}*"
    return say.load_of(cell) if result.shape.cap_measured else f"about {say.load_of(cell)}"


def _replicas(result: CurveResult) -> str:
    if not (needed := result.replicas_needed):
        return NOTHING
    return f"at most {needed:,}" if result.replicas_are_at_most else f"{needed:,}"


def _cause(result: CurveResult) -> str:
    beyond = (cell for cell in result.curve.points if cell.level >= (result.shape.knee or 0))
    return next((cell.diagnosis.cause for cell in beyond if cell.diagnosis), NOTHING)


def _table_notes(results: Sequence[CurveResult]) -> Iterator[str]:
    settings = {(result.source.options.replicas, result.slo) for result in results}
    replicas, slo = next(iter(settings))
    if len({count for count, _ in settings}) > 1:
        yield "Safe load is for all the replicas that each run measured, which differ in number."
    else:
        whose = "one replica" if replicas == 1 else f"the {replicas} replicas together"
        within = f", within {slo}" if slo and len(settings) == 1 else ""
        yield f"Safe load is for {whose}{within}."
    if any(result.planned and not result.shape.cap for result in results):
        yield "* No cap was found: this is the best level that was seen to be safe."
    if any(result.shape.cap_measured is False for result in results):
        yield '"About" marks a load, and its figures, estimated between two measured levels.'
    if any(r.replicas_needed and r.sizing and r.sizing.basis != "measured" for r in results):
        yield "Replicas are an estimate."
    for result in (result for result in results if result.planned):
        options = result.source.options
        if options.target_rate and not result.replicas_needed:
            yield why_no_replicas(result)
        elif options.target_rate:
            yield (
                f"Replicas carry {say.exact(options.target_rate)} requests/s with "
                f"{say.exact(options.headroom * 100)}% headroom."
            )
        missing = [name for name in ("target_rate", "price_per_hour") if not getattr(options, name)]
        if missing:
            wanted = "cost" if options.target_rate else "replicas and their cost"
            yield f"For {wanted}, give {say.listed(map(flag, missing))}."
    prices = {result.source.options.price_per_hour for result in results}
    if len(prices) == 1 and (price := prices.pop()):
        yield f"A replica costs {say.money(price)} an hour."


def doubts(cells: Sequence[CellSummary]) -> list[Doubt]:
    """Return each kind of warning once, the invalid first, with the last such cell's evidence."""
    kinds: dict[tuple[str, str], list[tuple[CellSummary, CellWarning]]] = {}
    for cell in cells:
        for warning in cell.warnings:
            if warning.code != "server_drift":  # it has a headline of its own
                kinds.setdefault((warning.severity, warning.code), []).append((cell, warning))
    several = len({(cell.label, cell.key.curve) for cell in cells}) > 1
    found = []
    for (severity, code), cases in sorted(kinds.items(), key=lambda kind: kind[0][0]):
        cell, warning = cases[-1]
        where = say.load_of(cell)
        if several:
            where = f"{say.on(cell.label, cell.profile)} at {where}"
        if (count := len({id(cell) for cell, _ in cases})) > 1:
            where = f"{count} cells, such as {where}"
        found.append(Doubt(code, severity, where, f"{warning.evidence} {warning.fix}"))
    return found
