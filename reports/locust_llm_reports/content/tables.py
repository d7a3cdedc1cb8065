"""The report's tables. A column with nothing in it is left out, and so is such a table."""

from collections.abc import Callable, Mapping, Sequence

from locust_llm_core.slo import METRICS, Slo
from locust_llm_reports.advice.autoscaling.thresholds import Thresholds
from locust_llm_reports.advice.results import CurveResult
from locust_llm_reports.cells.summary import CellSummary
from locust_llm_reports.content import wording as say
from locust_llm_reports.content.document import Column, ReportTable
from locust_llm_reports.curves.safety import failure_share, obstacle

NOTHING = "-"
_SLO_RESULTS = {None: "met", "slo_unmeasured": "unknown", "not_established": "not established"}
_SAFETY = _SLO_RESULTS | {None: "yes"}
_COSTS = {
    "cost_per_hour": "Cost per hour",
    "cost_per_million_tokens": "Per 1M tokens",
    "cost_per_million_input_tokens": "Per 1M input tokens",
    "cost_per_million_output_tokens": "Per 1M output tokens",
    "cost_per_thousand_requests": "Per 1,000 requests",
}
_SERVER_FIGURES: dict[str, tuple[str, Callable[[float], str]]] = {
    "server_running_mean": ("Running", say.number),
    "server_waiting_mean": ("Waiting", say.number),
    "server_kv_usage_max": ("Most KV cache", say.percent),
    "server_preemptions": ("Preempted", say.exact),
    "queue_wait_mean_ms": ("Queue wait", say.duration),
    "prefill_mean_ms": ("Prefill", say.duration),
    "compute_share": ("Of compute", say.percent),
    "bandwidth_share": ("Of bandwidth", say.percent),
}
_REPLICA_FIGURES: dict[str, tuple[str, Callable[[float], str]]] = {
    "requests": ("Requests", say.exact),
    "failed": ("Failed", say.exact),
    "ttft_p50_ms": ("TTFT p50", say.duration),
    "tpot_p50_ms": ("TPOT p50", say.duration),
    "e2e_p50_ms": ("E2E p50", say.duration),
    "server_finished": ("Finished", say.exact),
    "server_running_mean": ("Running", say.number),
}

_SERVER_NOTES = {
    "Queue wait": "Queue wait and prefill are the two parts of the mean {wait}.",
    "Of compute": "Shares are of the hardware's published peaks, for bf16.",
    "Server count": "Server count is its tokens/s over ours; a window's edges move it a little.",
}


def filled(*columns: Column) -> list[Column]:
    return [column for column in columns if set(column.values) - {NOTHING}]


def figure_column(
    cells: Sequence[CellSummary],
    heading: str,
    name: str,
    show: Callable[[float], str] = say.number,
    detail: bool = False,
) -> Column:
    values = [show(cell.figures[name]) if name in cell.figures else NOTHING for cell in cells]
    return Column(heading, values, detail=detail)


def levels_column(cells: Sequence[CellSummary]) -> Column:
    heading = "Users" if cells[0].axis == "users" else "Rate"
    return Column(heading, [say.exact(cell.level) for cell in cells])


def _latencies(cells: Sequence[CellSummary], metric: str, detail: bool = False) -> list[Column]:
    """The middle and the tail; a narrow terminal keeps one."""
    middle, tail = (say.latency_column(cells, metric, first) for first in ("p50", "p95"))
    return [
        figure_column(cells, say.figure_name(name), name, say.duration, detail or name != tail)
        for name in dict.fromkeys(filter(None, (middle, tail)))
    ]


def _with_limited(
    columns: list[Column], cells: Sequence[CellSummary], slo: Slo | None
) -> list[Column]:
    """Return the latency columns, with one that is always shown for each figure of the SLO."""
    limited = []
    for limit in slo.limits if slo else ():
        values = [say.limited(limit, cell) or NOTHING for cell in cells]
        limited.append(Column(limit.figure_name, values))
    by_heading = {column.heading: column for column in (*columns, *filled(*limited))}
    return list(by_heading.values())


def _failed(cell: CellSummary) -> str:
    if not cell.figures.keys() & {"failed", "failed_share"}:
        return NOTHING
    if not failure_share(cell):
        return "0"
    count, part = say.exact(cell.figures.get("failed", 0)), say.failed_part(cell)
    return part if count == "0" else f"{count} ({part})" if part else count


def _margin(cell: CellSummary, name: str) -> str:
    if not (bounds := cell.ranges.get(name) or cell.intervals.get(name)):
        return NOTHING
    return f"±{say.percent(bounds[1] / cell.figures[name] - 1)}"


def _differs_from_load(cells: Sequence[CellSummary]) -> bool:
    """With a rate or think time, the load does not say how many requests are in flight."""
    return any(not c.users or c.figures.get("mean_in_flight", 0) < 0.9 * c.users for c in cells)


def _waited(cells: Sequence[CellSummary]) -> bool:
    """Whether requests left late enough to matter beside their latency."""
    return any(
        c.figures.get("wait_mean_ms", 0)
        > max(1, 0.05 * c.figures.get(f"{c.wait_metric}_mean_ms", 0))
        for c in cells
    )


def _cap_row(result: CurveResult) -> int | None:
    cap = result.curve.at(result.shape.cap)
    return next((row for row, cell in enumerate(result.curve.cells) if cell is cap), None)


def overview(results: Sequence[CurveResult]) -> ReportTable:
    def levels(heading: str, name: str, detail: bool = False) -> Column:
        values = [getattr(result.shape, name) for result in results]
        spans = [value if isinstance(value, tuple) else (value,) for value in values]
        texts = ["-".join(map(say.exact, dict.fromkeys(filter(None, span)))) for span in spans]
        return Column(heading, [text or NOTHING for text in texts], detail=detail)

    names = say.short_names([result.curve for result in results])
    peaks = [
        say.throughput(f.curve, peak) if (peak := f.curve.at(f.shape.peak)) else NOTHING
        for f in results
    ]
    columns = filled(
        Column("Curve", list(names.values()), numeric=False),
        levels("Knee", "knee"),
        levels("Cap", "cap"),
        levels("Interactive", "interactive"),
        levels("Batch", "batch", detail=True),
        levels("Avoid from", "avoid_from"),
        levels("Falls at", "inversion", detail=True),
        Column("Most throughput", peaks),
    )
    axes = dict.fromkeys(say.AXES[result.curve.key.axis].lower() for result in results)
    return ReportTable("At a glance", columns, f"Levels are {' or '.join(axes)}.")


def figures(result: CurveResult) -> ReportTable:
    curve, cells = result.curve, result.curve.cells
    rates = {name: unit.capitalize() for name, unit in say.UNITS.items() if name != curve.figure}
    latencies = [
        *_latencies(cells, "ttft"),
        *_latencies(cells, "tpot", detail=True)[:1],
        *_latencies(cells, "e2e"),
    ]
    within = [_SLO_RESULTS.get(obstacle(cell, result.slo), "missed") for cell in cells]
    columns = filled(
        levels_column(cells),
        figure_column(cells if _differs_from_load(cells) else [], "In flight", "mean_in_flight"),
        figure_column(cells, say.UNITS[curve.figure].capitalize(), curve.figure),
        Column("Error", [_margin(cell, curve.figure) for cell in cells], detail=True),
        figure_column(cells, "Scaling", "normalized_throughput", lambda value: f"{value:.2f}x"),
        *(
            figure_column(cells, rates[n], n, detail=True)
            for n in rates
            if n != "input_tokens_per_s"
        ),
        *_with_limited(latencies, cells, result.slo),
        figure_column(cells if _waited(cells) else [], "Send wait", "wait_mean_ms", say.duration),
        figure_column(cells, "Goodput", "goodput_per_s"),
        Column("SLO", within if result.slo else [], numeric=False),
        figure_column(cells, "Requests", "requests", say.exact, detail=True),
        Column("Failed", [_failed(cell) for cell in cells]),
        Column("Verdict", [cell.verdict for cell in cells], numeric=False),
    )
    notes = []
    if base := result.baseline:
        notes.append(f"Scaling is throughput over that of {base.label} at {say.load_of(base)}.")
    if any("goodput_per_s" in cell.figures for cell in cells):
        notes.append(f"Goodput is requests/s within {result.slo}.")
    return ReportTable(say.subject(result), columns, " ".join(notes), _cap_row(result))


def parts(result: CurveResult) -> ReportTable | None:
    cells = [part for cell in result.curve.cells for part in cell.parts]
    if not cells:
        return None
    columns = filled(
        levels_column(cells),
        Column("Part", [cell.profile for cell in cells], numeric=False),
        figure_column(cells, "Requests/s", "requests_per_s"),
        figure_column(cells, "Inputs/s", "inputs_per_s"),
        figure_column(cells, "Tokens/s", "total_tokens_per_s", detail=True),
        *(
            column
            for metric in METRICS
            for column in _latencies(cells, metric, metric == "tpot")[-1:]
        ),
        Column("Failed", [_failed(cell) for cell in cells]),
    )
    return ReportTable(f"The parts of {say.subject(result)}", columns)


def costs(result: CurveResult) -> ReportTable | None:
    cells, options = result.curve.cells, result.source.options
    columns = filled(
        figure_column(cells, "Replicas", "replicas_needed", say.exact),
        *(figure_column(cells, heading, name, say.money) for name, heading in _COSTS.items()),
    )
    if not columns:
        return None
    notes = []
    if options.target_rate and columns[0].heading == "Replicas":
        rate, spare = say.exact(options.target_rate), say.exact(options.headroom * 100)
        notes.append(f"Replicas carry {rate} requests/s with {spare}% of each unused.")
    if options.price_per_hour:
        price = say.money(options.price_per_hour)
        notes.append(f"Unit costs are for fully used replicas at {price} an hour each.")
        notes.append("Each bears the whole price, so do not add them up.")
    found = ("slo_unmeasured" if c.verdict == "invalid" else obstacle(c, result.slo) for c in cells)
    safe = [_SAFETY.get(each, "no") for each in found]
    columns = [levels_column(cells), *columns, Column("Safe", safe, numeric=False)]
    return ReportTable(say.subject(result), columns, " ".join(notes), _cap_row(result))


def server(result: CurveResult) -> ReportTable | None:
    cells = result.curve.cells
    causes = [cell.diagnosis.cause if cell.diagnosis else NOTHING for cell in cells]
    columns = filled(
        *(
            figure_column(
                cells,
                heading,
                name,
                show,
                detail=name in ("server_preemptions", "server_running_mean"),
            )
            for name, (heading, show) in _SERVER_FIGURES.items()
        ),
        Column("Server count", list(map(_counted_by_server, cells))),
        Column("Limited by", causes, numeric=False),
    )
    if not columns:
        return None
    wait = "TTFT" if cells[-1].has_first_token else "time of one input"
    notes = [
        _SERVER_NOTES[c.heading].format(wait=wait) for c in columns if c.heading in _SERVER_NOTES
    ]
    if any(c.inputs_per_request > 1 and "server_running_mean" in c.figures for c in cells):
        notes.append("The server counts each input of a batch as running or waiting.")
    return ReportTable(
        say.subject(result), [levels_column(cells), *columns], " ".join(notes), _cap_row(result)
    )


def replicas(result: CurveResult) -> ReportTable | None:
    rows = [(cell, each) for cell in result.curve.cells for each in cell.by_replica]
    if not rows:
        return None
    columns = [
        levels_column([cell for cell, _ in rows]),
        Column("Replica", [each.replica for _, each in rows], numeric=False),
    ]
    for name, (heading, show) in _REPLICA_FIGURES.items():
        values = (getattr(each, name) for _, each in rows)
        columns += filled(Column(heading, [NOTHING if v is None else show(v) for v in values]))
    note = "Finished and running are by the replica's own metrics, between its scrapes."
    scraped = any(each.server_running_mean is not None for _, each in rows)
    return ReportTable(say.subject(result), columns, note if scraped else "")


def _counted_by_server(cell: CellSummary) -> str:
    its, ours = (cell.figures.get(f"{whose}_tokens_per_s") for whose in ("server", "total"))
    return f"{its / ours:.2f}x" if its is not None and ours else NOTHING


def failures(result: CurveResult) -> ReportTable | None:
    rows = [(cell, cause) for cell in result.curve.cells for cause in cell.failures]
    if not rows:
        return None
    columns = [
        levels_column([cell for cell, _ in rows]),
        Column("Cause", [cause.status for _, cause in rows], numeric=False),
        Column("Requests", [say.exact(cause.count) for _, cause in rows]),
        Column("Commonest message", [cause.example for _, cause in rows], numeric=False),
    ]
    return ReportTable(say.subject(result), columns)


def thresholds(known: Mapping[str, Thresholds]) -> ReportTable | None:
    """Return a row for each folder of manifests."""
    if not known:
        return None
    rates = [each.requests_per_s for each in known.values()]
    latencies = [
        f"{each.latency.metric.upper()} {say.duration(each.latency.threshold_s * 1e3)}"
        if each.latency
        else NOTHING
        for each in known.values()
    ]
    columns = filled(
        Column("Folder", [f"autoscaling/{folder}" for folder in known], numeric=False),
        Column("Admits", [say.exact(each.admission.requests) for each in known.values()]),
        Column("In flight", [say.exact(each.in_flight) for each in known.values()]),
        Column("Waiting", [say.exact(each.waiting) for each in known.values()]),
        Column("Mean latency", latencies),
        Column("Requests/s", [say.exact(rate) if rate else NOTHING for rate in rates]),
    )
    note = (
        "A replica refuses any request past those that it admits. Add a replica when any of the "
        "other figures is passed. Each folder has the manifests for an HPA and for KEDA."
    )
    return ReportTable("Thresholds for each replica", columns, note)
