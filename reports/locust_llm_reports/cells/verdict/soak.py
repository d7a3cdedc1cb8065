"""Tells whether the server changed while a long cell's load did not.

The window is cut into batches. A figure has drifted if its last batches differ from early ones by
more than neighbouring batches do. The very first are left out of that test, as they may be a
warm-up that ran over, which `not_steady` reports.
"""

import math
from collections.abc import Iterator

import numpy as np

from locust_llm_core.runfolder.keys import Users
from locust_llm_reports.cells.rows import Floats, Rows, known
from locust_llm_reports.cells.summary import CellSummary, Trend
from locust_llm_reports.cells.warnings import CellWarning
from locust_llm_reports.cells.window import Successes, Window

_SHORTEST_S = 30.0
_BATCHES, _SETTLING, _COMPARED = 12, 2, 3
_FEWEST_IN_A_BATCH = 3
_QUEUE_MEMORY = 30  # request lengths, over which chance in the arrivals can build a queue
_BEYOND_CHANCE = 5.0  # standard errors; the noise is itself judged from few batches
LEAST_CHANGE = 0.10
_LEAST_DIFFERENCES = {"ttft_p50_ms": 20.0, "tpot_p50_ms": 0.5, "e2e_p50_ms": 20.0}
_LEAST_FAILURES = 0.01
_OUR_FAULTS = ("client_lag", "load_not_held", "generator_fault", "simulator_behind", "rows_lost")


def check_soak(cell: CellSummary, rows: Rows, window: Window) -> None:
    """Give a long cell its trends. Drift then takes the place of the warning `not_steady`."""
    if cell.key.finite or window.seconds < _SHORTEST_S or cell.warns(*_OUR_FAULTS):
        return
    batches = window.split(_BATCHES)
    begun = [batch.begun(rows) for batch in batches]
    lasts_s = cell.figures.get("e2e_p50_ms", math.inf) / 1e3
    if min(map(len, begun)) < _FEWEST_IN_A_BATCH or lasts_s > batches[0].seconds:
        return
    lengths = np.array([_median(rows["input_tokens"] + rows["output_tokens"]) for rows in begun])
    if _trend("tokens", lengths).is_drift:  # the requests changed, as conversations grew
        return
    trends = list(_trends(cell, rows, batches, begun))
    if cell.warns("overloaded") and not any(_is_slowdown(trend) for trend in trends):
        return  # a rate above capacity explains every wait
    cell.trends = trends
    if drifts := [trend for trend in trends if trend.is_drift]:
        evidence = f"Under a constant load, {', and '.join(map(_describe, drifts))}."
        cell.warnings = [each for each in cell.warnings if each.code != "not_steady"]
        cell.warnings.append(CellWarning("server_drift", evidence))


def _is_slowdown(trend: Trend) -> bool:
    return trend.figure == "total_tokens_per_s" and trend.is_drift and trend.last < trend.first


def _trends(
    cell: CellSummary, rows: Rows, batches: list[Window], begun: list[Rows]
) -> Iterator[Trend]:
    if isinstance(cell.key.load, Users) or cell.warns("overloaded"):  # else it is the rate asked
        tokens = Successes.of(rows, cell.key.load).tokens
        yield _trend("total_tokens_per_s", np.array([tokens.rate(batch) for batch in batches]))
    metrics = ["ttft", "tpot"] if "ttft_mean_ms" in cell.figures else ["e2e"]
    if _is_too_short_for_waits(cell, rows, batches[0]):
        metrics = metrics[1:]
    for metric in metrics:
        medians = np.array([_median(batch.succeeded.latency_ms(metric)) for batch in begun])
        if not np.isnan(medians).any():
            yield _trend(f"{metric}_p50_ms", medians)
    if cell.figures["failed"]:
        yield _trend("failed_share", np.array([batch.failed.mean() for batch in begun]))


def _is_too_short_for_waits(cell: CellSummary, rows: Rows, batch: Window) -> bool:
    """Tell whether a queue that came by chance could fill several batches."""
    if isinstance(cell.key.load, Users) and cell.figures["mean_in_flight"] > 0.95 * cell.level:
        return False
    return batch.seconds < _QUEUE_MEMORY * _median(rows.succeeded["e2e_ms"]) / 1e3


def _median(values: Floats) -> float:
    return float(np.median(known(values))) if len(known(values)) else math.nan


def _trend(figure: str, batches: Floats) -> Trend:
    first, last = float(batches[:_SETTLING].mean()), float(batches[-_SETTLING:].mean())
    steps = np.diff(batches)
    jitter = np.sort(np.abs(steps - np.median(steps)))[:-1]  # the largest may be the change itself
    error = math.sqrt(float(np.mean(jitter**2)) / _COMPARED)
    settled = batches[-_COMPARED:].mean() - batches[_SETTLING : _SETTLING + _COMPARED].mean()
    least = max(LEAST_CHANGE * first, _LEAST_DIFFERENCES.get(figure, 0))
    if figure == "failed_share":
        least = max(least, _LEAST_FAILURES)
    along = settled if last > first else -settled
    is_drift = abs(last - first) > least and along > max(_BEYOND_CHANCE * error, least / 2)
    return Trend(figure, first, last, bool(is_drift))


def _describe(trend: Trend) -> str:
    first, last = trend.first, trend.last
    if trend.figure == "failed_share":
        return f"failures went from {first:.1%} to {last:.1%}"
    if trend.figure == "total_tokens_per_s":
        return f"throughput went from {first:,.0f} to {last:,.0f} tokens/s"
    return f"median {trend.figure.split('_')[0].upper()} went from {first:,.1f} to {last:,.1f} ms"
