"""From imported rows to cells: which rows form a curve, and what follows from their figures."""

import re
import statistics
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, TypeVar

from locust_llm_core.runfolder.keys import Rate, Users, cell_key
from locust_llm_reports.cells.stopping import KEPT_UP_SHARE
from locust_llm_reports.cells.summary import CellSummary
from locust_llm_reports.cells.warnings import CellWarning
from locust_llm_reports.curves.curve import IMPORTED, group_curves
from locust_llm_reports.curves.shape import MOST_FAILURES, failure_share
from locust_llm_reports.sources.imported import units
from locust_llm_reports.sources.imported.failures import SAME_WORKLOAD
from locust_llm_reports.sources.imported.rows import ResultRow

_Key = TypeVar("_Key", bound=Hashable)
_REPEAT = re.compile(r"(?i)(run|trial|repeat|rep|repetition|iter(ation)?|seed|date|time).{0,9}")
_SAME_LENGTH = 1.02


def to_cells(
    rows: Sequence[ResultRow],
    failed: Sequence[ResultRow],
    label: str,
    fallback: str,
    notes: list[str],
) -> list[CellSummary]:
    """Return the rows' cells, named by `label`, their own label or model, or else `fallback`.

    The rows that `failed` only get their labels.
    """
    owns = set(map(_own_label, rows))
    for row in (*rows, *failed):
        own = _own_label(row)
        name = f"{label}, {own}" if label and {own} != owns else label or own or fallback
        row.texts["label"] = name if own or own in owns else ""
    for row in rows:
        _complete(row.figures)
    for group in _grouped(rows, lambda row: (row.texts["label"], row.texts.get("profile"))):
        _choose_axis(group)
        for side in ("input_tokens", "output_tokens"):
            _join_lengths(group, side)
    if settings := _hidden_settings(rows):
        notes.append(f"Rows at one load differ in {', '.join(settings)}, so each has its curve.")
        for row in (*rows, *failed):
            row.texts["label"] += "".join(f", {name} {row.others.get(name)}" for name in settings)
    repeats = _grouped(rows, place)
    if len(repeats) < len(rows):
        notes.append(
            f"{len(rows)} rows give {len(repeats)} cells: rows with the same load were averaged. "
            "If a column tells them apart, name it with --column label=HEADING."
        )
    cells = list(map(_cell, repeats))
    for curve in group_curves(cells):
        _flag_overload(curve.cells)
    return cells


def align_lengths(cells: Sequence[CellSummary]) -> None:
    """Give one length to a workload that each label's tokenizer counts a little differently."""
    for side in ("input_tokens", "output_tokens"):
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


def place(row: ResultRow) -> Hashable:
    """Return what rows share if they measure the same thing."""
    lengths = (round(row.figures.get(side, 0)) for side in ("input_tokens", "output_tokens"))
    return _own_label(row), row.texts.get("profile"), *lengths, _level(row)


def _own_label(row: ResultRow) -> str:
    return row.texts.get("label") or row.texts.get("model", "")


def _level(row: ResultRow) -> tuple[float | None, float | None]:
    return row.figures.get("users"), row.figures.get("rate")


def _grouped(rows: Iterable[ResultRow], key: Callable[[ResultRow], _Key]) -> list[list[ResultRow]]:
    groups: dict[_Key, list[ResultRow]] = {}
    for row in rows:
        groups.setdefault(key(row), []).append(row)
    return list(groups.values())


def _complete(figures: dict[str, float]) -> None:
    inputs, outputs, total = (
        figures.get(f"{side}_tokens_per_s") for side in ("input", "output", "total")
    )
    if inputs and outputs:
        figures.setdefault("total_tokens_per_s", inputs + outputs)
    elif total and outputs and total > outputs:
        figures["input_tokens_per_s"] = total - outputs
    if rate := units.requests_per_s(figures):
        figures["requests_per_s"] = rate
    if {"ttft_mean_ms", "tpot_mean_ms", "output_tokens"} <= figures.keys():
        decode_ms = figures["tpot_mean_ms"] * max(0, figures["output_tokens"] - 1)
        figures.setdefault("e2e_mean_ms", figures["ttft_mean_ms"] + decode_ms)
    if (completed := figures.pop("completed", None)) is not None:
        figures.setdefault("requests", completed + figures.get("failed", 0))
        figures.setdefault("failed", max(0, figures["requests"] - completed))
    if (succeeded := figures.pop("success_share", None)) is not None:
        figures.setdefault("failed_share", round(max(0.0, 1 - succeeded), 9))
    if "failed_share" in figures and figures.get("requests"):
        figures.setdefault("failed", round(figures.pop("failed_share") * figures["requests"]))


def _choose_axis(rows: Sequence[ResultRow]) -> None:
    """Keep the load that was swept, where a row has both. The other is a ceiling."""
    both = [row for row in rows if None not in _level(row)]
    users, rates = ({row.figures[name] for row in both} for name in ("users", "rate"))
    for row in both:
        if len(users) == 1 or len(rates) == 1:
            del row.figures["users" if len(rates) > 1 else "rate"]
        else:
            row.others["rate"] = f"{row.figures.pop('rate'):g}"


def _join_lengths(rows: Sequence[ResultRow], side: str) -> None:
    clusters: list[list[ResultRow]] = []
    for row in sorted((r for r in rows if r.figures.get(side)), key=lambda r: r.figures[side]):
        if not clusters or row.figures[side] > SAME_WORKLOAD * clusters[-1][0].figures[side]:
            clusters.append([])
        clusters[-1].append(row)
    for cluster in clusters:
        lengths = [row.figures[side] for row in cluster]
        by_level = _grouped(cluster, _level)
        by_length = _grouped(cluster, lambda row: row.figures[side])
        one_each = all(len({row.figures[side] for row in same}) == 1 for same in by_level)
        each_swept = all(len(set(map(_level, same))) > 1 for same in by_length)
        if not each_swept and (one_each or lengths[-1] < _SAME_LENGTH * lengths[0]):
            for row in cluster:
                row.figures[side] = statistics.median(lengths)


def _hidden_settings(rows: Sequence[ResultRow]) -> list[str]:
    """Return the columns, such as a chip or a flag, that change only from sweep to sweep."""
    repeats = _grouped(rows, place)

    def is_setting(name: str) -> bool:
        if _REPEAT.fullmatch(name) or not all(name in row.others for row in rows):
            return False
        sweeps = _grouped(rows, lambda row: row.others[name])
        differs = any(len({row.others[name] for row in same}) > 1 for same in repeats)
        return differs and all(len(set(map(_level, sweep))) > 1 for sweep in sweeps)

    return list(filter(is_setting, rows[0].others))


def _cell(rows: Sequence[ResultRow]) -> CellSummary:
    figures = {}
    for name in dict.fromkeys(name for row in rows for name in row.figures):
        values = [row.figures[name] for row in rows if name in row.figures]
        figures[name] = sum(values) if name in ("requests", "failed") else statistics.mean(values)
    users, input_tokens, output_tokens = (
        round(figures.pop(name, 0)) or None for name in ("users", "input_tokens", "output_tokens")
    )
    texts, rate = rows[0].texts, figures.pop("rate", None)
    profile = texts.get("profile") or IMPORTED
    load = Users(users) if users else Rate(rate or 0.0)
    cell = CellSummary(
        texts["label"], cell_key(profile, load, input_tokens, output_tokens), figures
    )
    cell.simulated = texts.get("simulated", "").lower() in ("true", "yes", "1")
    if failure_share(cell) > MOST_FAILURES:
        cell.warnings.append(CellWarning("failures", "The file counts failed requests."))
    return cell


def _flag_overload(cells: Sequence[CellSummary]) -> None:
    """Warn where a rate was not kept up. A benchmark's clock runs on while its last replies end."""
    drain_s = 2 * cells[0].figures.get("e2e_mean_ms", 0) / 1e3
    for cell in cells:
        if cell.rate and (done := cell.figures.get("requests_per_s")):
            sending_s = cell.figures.get("requests", 0) / cell.rate
            expected = cell.rate / (1 + drain_s / sending_s) if sending_s else cell.rate
            if done < KEPT_UP_SHARE * expected * (1 - failure_share(cell)):
                evidence = f"Of {cell.rate:g} requests/s offered, {done:.3g} were completed."
                cell.warnings.append(CellWarning("overloaded", evidence))
