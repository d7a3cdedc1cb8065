"""From a cell's rows to its figures, by the definitions in docs/metrics.md."""

from collections import Counter
from typing import get_args

import numpy as np

from locust_llm_core.runfolder.keys import Rate
from locust_llm_core.runfolder.records import CellRecord
from locust_llm_core.slo import Slo
from locust_llm_reports.cells.intervals import percentile_interval
from locust_llm_reports.cells.keeping_up import kept_up
from locust_llm_reports.cells.rows import Floats, Rows, known
from locust_llm_reports.cells.summary import CellSummary, FailureCause
from locust_llm_reports.cells.throughput import Counted, Throughput
from locust_llm_reports.cells.window import Successes, Window
from locust_llm_reports.cells.workloads import add_workload_figures

_PERCENTILES = (50, 90, 95, 99)
_WITH_INTERVALS = (50, 95)


def window_of(record: CellRecord) -> Window:
    return Window(record.window_start or 0.0, record.window_end or 1.0)


def add_figures(
    cell: CellSummary, record: CellRecord, rows: Rows, itl: Rows, slo: Slo | None
) -> None:
    """Fill in a cell, or one part of a mix, from its rows in the order sent."""
    window = window_of(record)
    _add_itl_sample(cell, window.begun(rows).succeeded)
    cell.has_turns = bool((rows["turn"] > 1).any())
    cell.slo = str(slo) if slo else None
    throughput = Throughput(rows, window, record)
    _add_throughput(cell, throughput)
    if isinstance(load := cell.key.load, Rate) and cell.profile == record.profile:
        cell.kept_up = False if record.overloaded else kept_up(rows, window, load)
    if slo:
        cell.figures["goodput_per_s"] = _goodput(cell, record, rows, slo)
    _add_requests(cell, throughput.begun, throughput.span if record.self_timed else None)
    if record.uniform:
        _add_upper_bounds(cell, throughput.begun.succeeded)
    _add_itl(cell, itl)
    add_workload_figures(cell, rows, window)


def _add_throughput(cell: CellSummary, throughput: Throughput) -> None:
    for counted in get_args(Counted):
        rate, margin = throughput.per_s(counted)
        cell.figures[f"{counted}_per_s"] = rate
        if rate and not cell.key.finite:
            cell.intervals[f"{counted}_per_s"] = (max(0.0, rate - margin), rate + margin)
    cell.figures["mean_in_flight"] = throughput.window.in_flight(throughput.rows)
    cell.figures["window_s"] = throughput.window.seconds


def _goodput(cell: CellSummary, record: CellRecord, rows: Rows, slo: Slo) -> float:
    window, late = window_of(record), np.zeros(len(rows), np.bool_)
    for limit in slo.limits:
        # A row holds no gaps, so its mean gap stands in for them.
        over = rows.latency_ms(limit.metric.replace("itl", "tpot")) >= limit.limit_ms
        whole = limit.part in (None, cell.profile)
        late |= over if whole else over & (rows["profile"] == limit.part)
    if record.uniform and (counted := rows.ok & window.holds(rows["sent_at"])).any():
        return cell.figures["requests_per_s"] * float((~late[counted]).mean())
    return Successes.of(rows.where(~late), cell.key.load).requests.rate(window)


def _add_requests(cell: CellSummary, begun: Rows, span: float | None) -> None:
    failed = begun.where(begun.failed)
    cell.figures["requests"] = len(begun.succeeded) + len(failed)
    cell.figures["failed"] = len(failed)
    cell.refused = int(np.isin(failed["http_status"], (429, 503)).sum())
    for status, count in Counter(sorted(failed["status"])).most_common():
        errors = failed["error"][failed["status"] == status]
        messages = Counter(sorted(error for error in errors if isinstance(error, str)))
        commonest = messages.most_common(1)[0][0] if messages else ""
        cell.failures.append(FailureCause(status, count, commonest))
    for metric in ("ttft", "tpot", "e2e", "wait"):
        _add_samples(cell, metric, known(begun.succeeded.latency_ms(metric)), span)


def _add_samples(cell: CellSummary, metric: str, values: Floats, span: float | None) -> None:
    if not len(values):
        return
    cell.figures[f"{metric}_mean_ms"] = float(values.mean())
    percents = _reportable_percentiles(len(values))
    for percent, value in zip(percents, np.percentile(values, percents), strict=True):
        cell.figures[f"{metric}_p{percent}_ms"] = float(value)
    if metric == "wait":
        return
    for percent in _WITH_INTERVALS:
        if interval := percentile_interval(values, percent / 100, span):
            cell.intervals[f"{metric}_p{percent}_ms"] = interval


def _add_upper_bounds(cell: CellSummary, succeeded: Rows) -> None:
    """Let an SLO that is given after the run judge a short cell, whose requests were all alike."""
    for metric in ("ttft", "tpot", "e2e"):
        if len(values := known(succeeded.latency_ms(metric))) < 2:
            continue
        slowest = float(values.max())
        bound = slowest + max(2 * (slowest - float(values.min())), 0.1 * slowest)
        for percent in set(_PERCENTILES) - set(_reportable_percentiles(len(values))):
            cell.upper_bounds[f"{metric}_p{percent}_ms"] = bound


def _add_itl_sample(cell: CellSummary, succeeded: Rows) -> None:
    """Where replies were skimmed, add the share of gaps that were timed, and the mean of all."""
    if (skimmed := succeeded["itl_weight"] == 0).any():
        gaps = succeeded["frames"] - 1
        cell.figures["itl_sample_share"] = float(gaps[~skimmed].sum() / max(1, gaps.sum()))
        decode_ms = (succeeded["e2e_ms"] - succeeded["ttft_ms"]).sum()
        cell.figures["itl_mean_ms"] = float(decode_ms / max(1, gaps.sum()))


def _add_itl(cell: CellSummary, itl: Rows) -> None:
    if not len(itl):
        return
    gaps, counts = itl["itl_ms"], itl["count"]
    cell.figures.setdefault("itl_mean_ms", float(np.average(gaps, weights=counts)))
    timed = counts.sum() * cell.figures.get("itl_sample_share", 1)
    for percent in _reportable_percentiles(int(timed)):
        value = np.percentile(gaps, percent, weights=counts, method="inverted_cdf")
        cell.figures[f"itl_p{percent}_ms"] = float(value)


def _reportable_percentiles(samples: int) -> list[int]:
    """Return those that a sample lies beyond."""
    return [percent for percent in _PERCENTILES if samples * (100 - percent) >= 100]
