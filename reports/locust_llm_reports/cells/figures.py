"""From a cell's rows to its figures, by the definitions in docs/metrics.md."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from locust_llm_core.runfolder.measurement import NOT_FAILURES
from locust_llm_core.runfolder.reader import RunData
from locust_llm_core.runfolder.records import CellRecord
from locust_llm_core.slo import Slo, parse_slo
from locust_llm_reports.cells.checks import check_cell, in_one_piece
from locust_llm_reports.cells.intervals import percentile_interval, rate_and_margin
from locust_llm_reports.cells.summary import CellSummary, FailureCause
from locust_llm_reports.cells.window import Floats, Successes, Window, floats
from locust_llm_reports.diagnosis.causes import explain, explain_curves

_PERCENTILES = (50, 90, 95, 99)
_WITH_INTERVALS = (50, 95)


def summarize_run(run: RunData, slo: Slo | None) -> list[CellSummary]:
    """One summary for each finished cell. `slo` overrides the profiles' own."""
    cells = [summarize_cell(run, record, slo) for record in run.info.finished_cells]
    explain_curves(cells)
    return cells


def rows_of(table: pd.DataFrame, record: CellRecord) -> pd.DataFrame:
    return table[(table["cell"] == record.cell) & (table["attempt"] == record.attempt)]


def summarize_cell(run: RunData, record: CellRecord, slo: Slo | None) -> CellSummary:
    rows = rows_of(run.requests, record).sort_values("sent_at")
    itl = rows_of(run.itl, record)
    window = Window(record.window_start or 0.0, record.window_end or 1.0)
    slo = slo or (parse_slo(record.slo, "run.json: slo") if record.slo else None)

    def summarize(
        profile: str, rows: pd.DataFrame, done: Successes, itl: pd.DataFrame
    ) -> CellSummary:
        cell = CellSummary(run.info.label, profile, record.users, record.rate)
        cell.simulated = run.info.server.simulated
        cell.finite, cell.has_turns = record.finite, bool((rows["turn"] > 1).any())
        cell.slo = str(slo) if slo else None
        _add_throughput(cell, rows, done, window, slo, record)
        _add_requests(cell, rows[window.holds(floats(rows, "sent_at"))])
        _add_itl(cell, itl)
        return cell

    done = Successes.of(rows, record.open_loop)
    cell = summarize(record.profile, rows, done, itl)
    cell.input_tokens, cell.output_tokens = record.input_tokens, record.output_tokens
    cell.warnings = check_cell(cell, record, rows, done, window)
    explain(cell, record, rows, run.server)
    names = sorted(rows["profile"].dropna().unique())
    for name in names if names != [record.profile] else ():
        own = rows[rows["profile"] == name]
        part = summarize(
            name, own, Successes.of(own, record.open_loop), itl[itl["profile"] == name]
        )
        part.input_tokens = _rounded_mean(own["asked_input_tokens"])
        part.output_tokens = _rounded_mean(own["asked_output_tokens"])
        part.warnings = cell.warnings
        cell.parts.append(part)
    return cell


def _rounded_mean(values: "pd.Series[float]") -> int | None:
    return round(values.mean()) if values.count() else None


def _add_throughput(
    cell: CellSummary,
    rows: pd.DataFrame,
    done: Successes,
    window: Window,
    slo: Slo | None,
    record: CellRecord,
) -> None:
    for name, phases in (
        ("requests_per_s", [done.requests]),
        ("input_tokens_per_s", [done.inputs]),
        ("output_tokens_per_s", [done.outputs]),
        ("total_tokens_per_s", [done.inputs, done.outputs]),
    ):
        rate, margin = rate_and_margin(done, window, *phases)
        cell.figures[name] = rate
        if rate and not record.finite:
            cell.intervals[name] = (max(0.0, rate - margin), rate + margin)
    sent = floats(rows, "sent_at")
    open_s = window.overlap_s(sent, sent + floats(rows, "open_ms") / 1e3).sum()
    cell.figures["mean_in_flight"] = float(open_s) / window.seconds
    cell.figures["window_s"] = window.seconds
    if slo:
        late = np.zeros(len(rows), np.bool_)
        for limit in slo.limits:
            # A row holds no gaps, so its mean gap stands in for them.
            late |= _latency_ms(rows, limit.metric.replace("itl", "tpot")) >= limit.limit_ms
        good = Successes.of(rows[~late], record.open_loop)
        cell.figures["goodput_per_s"] = good.requests.rate(window)


def _latency_ms(rows: pd.DataFrame, metric: str) -> Floats:
    if metric != "tpot":
        return floats(rows, f"{metric}_ms")
    gaps = floats(rows, "output_tokens") - 1
    gaps[(gaps < 1) | in_one_piece(rows)] = np.nan
    return (floats(rows, "e2e_ms") - floats(rows, "ttft_ms")) / gaps


def _add_requests(cell: CellSummary, begun: pd.DataFrame) -> None:
    failed = begun[~begun["status"].isin(NOT_FAILURES)]
    succeeded = begun[begun["status"] == "ok"]
    cell.figures["requests"] = len(succeeded) + len(failed)
    cell.figures["failed"] = len(failed)
    for status, same in failed.groupby("status", observed=True):
        example = same["error"].mode()
        message = str(example.iloc[0]) if len(example) else ""
        cell.failures.append(FailureCause(str(status), len(same), message))
    cell.failures.sort(key=lambda cause: -cause.count)
    for metric in ("ttft", "tpot", "e2e", "wait"):
        values = _latency_ms(succeeded, metric)
        _add_samples(cell, metric, values[~np.isnan(values)])


def _add_samples(cell: CellSummary, metric: str, values: Floats) -> None:
    if not len(values):
        return
    cell.figures[f"{metric}_mean_ms"] = float(values.mean())
    _add_percentiles(cell, metric, len(values), lambda share: float(np.quantile(values, share)))
    for percent in _WITH_INTERVALS if metric != "wait" else ():
        if interval := percentile_interval(values, percent / 100):
            cell.intervals[f"{metric}_p{percent}_ms"] = interval


def _add_itl(cell: CellSummary, itl: pd.DataFrame) -> None:
    if itl.empty:
        return
    gaps, counts = floats(itl, "itl_ms"), floats(itl, "count")
    cell.figures["itl_mean_ms"] = float(np.average(gaps, weights=counts))
    _add_percentiles(
        cell,
        "itl",
        int(counts.sum()),
        lambda share: float(np.quantile(gaps, share, weights=counts, method="inverted_cdf")),
    )


def _add_percentiles(
    cell: CellSummary, metric: str, samples: int, quantile: Callable[[float], float]
) -> None:
    for percent in _PERCENTILES:
        if samples * (100 - percent) >= 100:  # a sample lies beyond it
            cell.figures[f"{metric}_p{percent}_ms"] = quantile(percent / 100)
