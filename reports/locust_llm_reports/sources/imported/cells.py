"""From imported rows to cells: which rows form a curve, and what follows from their figures."""

import math
import statistics
from collections.abc import Sequence
from typing import Any

from locust_llm_core.flags import flag
from locust_llm_core.runfolder.keys import Rate, Users, cell_key
from locust_llm_reports.cells.summary import CellSummary
from locust_llm_reports.cells.warnings import CellWarning
from locust_llm_reports.curves.curve import IMPORTED, group_curves
from locust_llm_reports.curves.safety import MOST_FAILURES, failure_share
from locust_llm_reports.sources.imported.keeping_up import judge_rates
from locust_llm_reports.sources.imported.loads import bound_users, choose_axis
from locust_llm_reports.sources.imported.rows import (
    LENGTHS,
    ResultRow,
    Results,
    e2e_from_parts_ms,
    grouped,
    grouped_by_length,
    requests_per_s,
    some_of,
)
from locust_llm_reports.sources.imported.settings import hidden_settings, unlike_repeats

_SAME_LENGTH = 1.02
_ARRIVALS = {
    **dict.fromkeys(("constant", "fixed", "even", "deterministic"), "constant"),
    **dict.fromkeys(("poisson", "exponential"), "poisson"),
    "gamma": "gamma",
}


def to_cells(results: Results, label: str) -> list[CellSummary]:
    """Return the rows' cells, named by `label`, their own label or model, or else the file.

    The rows that failed only get their labels.
    """
    rows, everything = results.rows, [*results.rows, *results.failed]
    owns = {row.own_label for row in rows}
    for row in everything:
        own = row.own_label
        name = f"{label}, {own}" if label and {own} != owns else label or own or results.path.stem
        row.texts["label"] = name if own or own in owns else ""
    for row in rows:
        _complete(row.figures)
    workloads = grouped(rows, lambda row: (row.texts["label"], row.texts.get("profile")))
    for workload in workloads:
        results.cautions += choose_axis(workload)
    results.cautions += bound_users(rows)
    for workload in workloads:
        for length in LENGTHS:
            _join_lengths(workload, length)
    if settings := hidden_settings(rows):
        names = ", ".join(settings)
        results.notes.append(f"Rows at one load differ in {names}, so each has its curve.")
        _add_to_labels(everything, settings, results.failed)
    repeats = grouped(rows, lambda row: row.place)
    if len(repeats) < len(rows):
        _tell_of_averaging(results, len(repeats))
    cells = list(map(_cell, repeats))
    for curve in group_curves(cells):
        judge_rates(curve.cells)
    return cells


def _add_to_labels(
    rows: Sequence[ResultRow], settings: Sequence[str], failed: Sequence[ResultRow]
) -> None:
    labels = {row.texts["label"] for row in rows} - {""}
    for row in rows:
        if not row.texts["label"] and row in failed and len(labels) == 1:
            (row.texts["label"],) = labels
        for name in settings:
            if name in row.others or row.from_benchmark:
                row.texts["label"] += f", {name} {row.others.get(name) or 'unset'}"


def _tell_of_averaging(results: Results, cells: int) -> None:
    fix = f"If a column tells them apart, name it with {flag('column')} label=HEADING."
    results.notes.append(
        f"{len(results.rows)} rows give {cells} cells: rows with the same load were averaged. {fix}"
    )
    levels = {same[0].level[0] or same[0].level[1] or 0 for same in unlike_repeats(results.rows)}
    if levels:
        results.cautions.append(
            f"At the load {some_of([f'{level:g}' for level in sorted(levels)])}, rows were "
            f"averaged whose throughputs differ by more than half. {fix}"
        )


def align_lengths(cells: Sequence[CellSummary]) -> None:
    """Give one length to a workload that each label's tokenizer counts a little differently."""
    for side in LENGTHS:
        lengths: dict[str, set[int]] = {}
        for cell in cells:
            lengths.setdefault(cell.label, set()).add(getattr(cell, side) or 0)
        for cell in cells:
            own, first = getattr(cell, side), next(iter(lengths.values()))
            unmatched = first - lengths[cell.label] if own and own not in first else set()
            near = [other for other in unmatched if 1 / _SAME_LENGTH < other / own < _SAME_LENGTH]
            if len(near) == 1:
                aligned: dict[str, Any] = {side: near[0]}
                cell.key = cell.key._replace(curve=cell.key.curve._replace(**aligned))


def _complete(figures: dict[str, float]) -> None:
    inputs, outputs, total = (
        figures.get(f"{side}_tokens_per_s") for side in ("input", "output", "total")
    )
    if inputs and outputs:
        figures.setdefault("total_tokens_per_s", inputs + outputs)
    elif total and outputs and total > outputs:
        figures["input_tokens_per_s"] = total - outputs
    if rate := requests_per_s(figures):
        figures["requests_per_s"] = rate
    if (e2e_ms := e2e_from_parts_ms(figures)) is not None:
        figures.setdefault("e2e_mean_ms", e2e_ms)


def _join_lengths(rows: Sequence[ResultRow], length: str) -> None:
    """Give one length to rows whose measured means differ a little from level to level."""
    for cluster in grouped_by_length((row for row in rows if row.figures.get(length)), length):
        lengths = [row.figures[length] for row in cluster]
        by_level = grouped(cluster, lambda row: row.level)
        by_length = grouped(cluster, lambda row: row.figures[length])
        one_each = all(len({row.figures[length] for row in same}) == 1 for same in by_level)
        each_swept = all(len({row.level for row in same}) > 1 for same in by_length)
        if not each_swept and (one_each or lengths[-1] < _SAME_LENGTH * lengths[0]):
            for row in cluster:
                row.figures[length] = statistics.median(lengths)


def _cell(rows: Sequence[ResultRow]) -> CellSummary:
    figures = {}
    for name in dict.fromkeys(name for row in rows for name in row.figures):
        values = [row.figures[name] for row in rows if name in row.figures]
        is_count = name in ("requests", "failed", "window_s")
        figures[name] = sum(values) if is_count else statistics.mean(values)
    if len(rows) > 1:
        figures["repeats"] = len(rows)
    users, input_tokens, output_tokens = (
        round(figures.pop(name, 0)) or None for name in ("users", *LENGTHS)
    )
    texts, rate = rows[0].texts, figures.pop("rate", None)
    profile = texts.get("profile") or IMPORTED
    load = Users(users) if users else Rate(rate or 0.0)
    cell = CellSummary(
        texts["label"], cell_key(profile, load, input_tokens, output_tokens), figures
    )
    cell.simulated = texts.get("simulated", "").lower() in ("true", "yes", "1")
    cell.predicted = texts.get("predicted", "").lower() in ("true", "yes", "1")
    if not users and len(arrivals := set(map(_arrivals, rows))) == 1:
        cell.arrivals, cv = arrivals.pop()
        if cv:
            figures["arrivals_cv"] = cv
    if failure_share(cell) > MOST_FAILURES:
        cell.warnings.append(CellWarning("failures", "The file counts failed requests."))
    return cell


def _arrivals(row: ResultRow) -> tuple[str | None, float | None]:
    """Return the process of the arrivals, with the cv of its gaps if it is gamma."""
    try:
        shape = float(row.texts.get("burstiness", "").replace(",", "."))
    except ValueError:
        shape = 0.0
    if not shape > 0:
        return _ARRIVALS.get(row.texts.get("arrivals", "").lower()), None
    if math.isinf(shape):
        return "constant", None
    return ("poisson", None) if shape == 1 else ("gamma", shape**-0.5)
