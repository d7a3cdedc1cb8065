"""When each warning is raised. Only the generator's own faults make a cell invalid."""

import math
from collections.abc import Iterator

import numpy as np
import pandas as pd

from locust_llm_core.runfolder.records import CellRecord
from locust_llm_reports.cells.intervals import mean_margin, rate_margin
from locust_llm_reports.cells.summary import CellSummary
from locust_llm_reports.cells.warnings import CellWarning
from locust_llm_reports.cells.window import Flags, Successes, Window, floats

FEWEST_REQUESTS = 10
WIDEST_MARGIN = 0.10
_SOME_REQUESTS = 0.01
_SOME_TOKENS = 0.05
_LATE_MS = 100
_HALF_BATCHES = 5
_BEYOND_CHANCE = 1.3  # widens a 95% margin to about 99%


def check_cell(
    cell: CellSummary, record: CellRecord, rows: pd.DataFrame, done: Successes, window: Window
) -> list[CellWarning]:
    begun = rows[window.holds(floats(rows, "sent_at"))]
    succeeded = begun[begun["status"] == "ok"]
    warnings = [CellWarning("generator_fault", fault, "invalid") for fault in record.faults]
    warnings += _rows_lost(record, rows)
    warnings += _client_lag(record, succeeded)
    warnings += _load_not_held(record, rows, begun, window)
    warnings += _failures(cell)
    backlog = growing_backlog(rows, window) if record.open_loop else ""
    if record.overloaded or backlog:
        at_limit = "Requests in flight reached the limit, so some arrivals were not sent."
        warnings.append(CellWarning("overloaded", at_limit if record.overloaded else backlog))
    warnings += _thin_evidence(cell)
    if not (record.finite or backlog) and (evidence := drift(rows, done, window)):
        warnings.append(CellWarning("not_steady", evidence))
    if len(succeeded):
        warnings += _lengths_off_target(succeeded)
        warnings += _cache_hits(succeeded)
        warnings += _reply_shapes(succeeded)
    return warnings


def _rows_lost(record: CellRecord, rows: pd.DataFrame) -> Iterator[CellWarning]:
    if len(rows) < record.rows:
        evidence = f"requests.csv holds {len(rows):,} of this cell's {record.rows:,} rows."
        yield CellWarning("rows_lost", evidence, "invalid")


def _client_lag(record: CellRecord, succeeded: pd.DataFrame) -> Iterator[CellWarning]:
    share = succeeded["mistimed"].mean() if len(succeeded) else 0.0
    untimed, frames = succeeded["untimed_frames"].sum(), succeeded["frames"].sum()
    if share > _SOME_REQUESTS:
        yield CellWarning(
            "client_lag",
            f"{share:.1%} of first tokens were read too late to be timed; the generator ran up to "
            f"{record.loop_lag_max_ms:,.0f} ms behind.",
            "invalid" if share > 0.10 else "suspect",
        )
    elif untimed > 0.10 * frames:
        evidence = f"{untimed / frames:.0%} of tokens were read too late for ITL, which omits them."
        yield CellWarning("client_lag", evidence)


def _load_not_held(
    record: CellRecord, rows: pd.DataFrame, begun: pd.DataFrame, window: Window
) -> Iterator[CellWarning]:
    if not len(begun):
        return
    if record.users is None:
        held = float((_own_wait_ms(begun) <= _LATE_MS).mean())
        evidence = f"Only {held:.1%} of requests were sent within {_LATE_MS} ms of their time."
    else:
        due = floats(rows, "sent_at") - np.nan_to_num(floats(rows, "wait_ms")) / 1e3
        lost_s = window.overlap_s(due, due + _own_wait_ms(rows).to_numpy() / 1e3).sum()
        held = record.users_alive - lost_s / (record.users * window.seconds)
        evidence = (
            f"The generator held {held:.1%} of the load asked for, and sent requests "
            f"{_own_wait_ms(begun).mean():,.1f} ms late on average."
        )
        if record.users_alive < 0.98:
            evidence += " Some users had stopped: look for StopUser or an error in the locustfile."
    if held < 0.98:
        yield CellWarning("load_not_held", evidence, "invalid" if held < 0.90 else "suspect")


def _own_wait_ms(rows: pd.DataFrame) -> "pd.Series[float]":
    return rows["wait_ms"].fillna(0) - rows["connect_ms"].fillna(0)


def _failures(cell: CellSummary) -> Iterator[CellWarning]:
    failed, requests = cell.figures["failed"], cell.figures["requests"]
    if failed > _SOME_REQUESTS * requests:
        yield CellWarning(
            "failures",
            f"{failed:,.0f} of {requests:,.0f} requests failed, most as {cell.failures[0].status}.",
        )


def growing_backlog(rows: pd.DataFrame, window: Window) -> str:
    """More in flight at the end than chance explains, and requests that keep slowing."""
    sent, open_ms = floats(rows, "sent_at"), floats(rows, "open_ms")
    before, after = (
        int(((sent < at) & (sent + open_ms / 1e3 >= at)).sum()) for at in (window.start, window.end)
    )
    chance = max(2 * math.sqrt(before + 1), _SOME_REQUESTS * window.holds(sent).sum())
    if after - before <= chance or not keeps_slowing(rows, window, 1.1):
        return ""
    return f"The server fell behind: requests in flight grew from {before:,} to {after:,}."


def keeps_slowing(rows: pd.DataFrame, window: Window, factor: float) -> bool:
    """Each quarter's requests took longer than the last's, and by `factor` in all."""
    sent, open_ms = floats(rows, "sent_at"), floats(rows, "open_ms")
    quarters = [open_ms[quarter.holds(sent)] for quarter in window.split(4)]
    if min(map(len, quarters)) < 3:
        return False
    means = [float(quarter.mean()) for quarter in quarters]
    return means == sorted(means) and means[-1] >= factor * means[0]


def _thin_evidence(cell: CellSummary) -> Iterator[CellWarning]:
    requests, rate = cell.figures["requests"], cell.figures["total_tokens_per_s"]
    _, high = cell.intervals.get("total_tokens_per_s", (rate, rate))
    if requests < FEWEST_REQUESTS:
        yield CellWarning("thin_evidence", f"Requests begun in the window: only {requests:.0f}.")
    elif high > rate * (1 + WIDEST_MARGIN):
        evidence = f"Throughput is known only to within {high / rate - 1:.0%} either way."
        yield CellWarning("thin_evidence", evidence)


def drift(rows: pd.DataFrame, done: Successes, window: Window) -> str:
    """How the window's halves differ by over 10% and beyond chance, or nothing."""
    succeeded = rows.loc[rows["status"] == "ok", ["sent_at", "e2e_ms"]]
    sent, e2e_ms = floats(succeeded, "sent_at"), floats(succeeded, "e2e_ms")
    if window.holds(sent).sum() < FEWEST_REQUESTS:
        return ""
    halves, tokens = window.split(2), done.tokens
    rates = [tokens.rate(half) for half in halves]
    if _differ(rates, [rate_margin(tokens, half, _HALF_BATCHES) for half in halves]):
        return f"The window's halves ran at {rates[0]:,.0f} and {rates[1]:,.0f} tokens/s."
    # A growing queue leaves throughput flat, and shows only in latency.
    samples = [e2e_ms[half.holds(sent)] for half in halves]
    if min(map(len, samples)) >= FEWEST_REQUESTS:
        means = [float(values.mean()) for values in samples]
        margins = [mean_margin(values, _HALF_BATCHES) for values in samples]
        if _differ(means, margins) and abs(means[0] - means[1]) > _LATE_MS:
            return f"Mean E2E went from {means[0]:,.0f} to {means[1]:,.0f} ms within the window."
    return ""


def _differ(pair: list[float], margins: list[float]) -> bool:
    chance = _BEYOND_CHANCE * math.hypot(*margins)
    return abs(pair[0] - pair[1]) > max(0.10 * sum(pair) / 2, chance)


def _lengths_off_target(succeeded: pd.DataFrame) -> Iterator[CellWarning]:
    sentences = []
    for side in ("input", "output"):
        pair = succeeded[[f"asked_{side}_tokens", f"{side}_tokens"]].dropna()
        asked, got = pair.iloc[:, 0], pair.iloc[:, 1]
        if (got - asked).abs().sum() > _SOME_TOKENS * asked.sum():
            sentences.append(
                f"The {side} averaged {got.mean():,.0f} tokens, not the {asked.mean():,.0f} "
                "asked for."
            )
    if sentences:
        yield CellWarning("lengths_off_target", " ".join(sentences))


def _cache_hits(succeeded: pd.DataFrame) -> Iterator[CellWarning]:
    unasked = (succeeded["cached_tokens"] - succeeded["cacheable_tokens"]).clip(lower=0).sum()
    tokens, repeated = succeeded["input_tokens"].sum(), succeeded["repeated"].mean()
    if unasked > _SOME_TOKENS * tokens > 0:
        evidence = f"{unasked / tokens:.0%} of input tokens hit the prefix cache unasked."
        yield CellWarning("cache_hits", evidence)
    elif repeated > _SOME_REQUESTS:
        evidence = f"The dataset wrapped around: {repeated:.0%} of prompts were repeats."
        yield CellWarning("cache_hits", evidence)


def in_one_piece(rows: pd.DataFrame) -> Flags:
    """Replies of several tokens that came in one frame, or faster than any model decodes."""
    gaps, ttft_ms = floats(rows, "output_tokens") - 1, floats(rows, "ttft_ms")
    burst = floats(rows, "e2e_ms") - ttft_ms < np.minimum(0.1 * gaps, 0.05 * ttft_ms)
    return np.asarray((gaps > 0) & ((floats(rows, "frames") < 2) | burst))


def _reply_shapes(succeeded: pd.DataFrame) -> Iterator[CellWarning]:
    if (share := succeeded["estimated"].mean()) > _SOME_REQUESTS:
        evidence = f"{share:.0%} of replies had no usage, so their token counts are estimates."
        yield CellWarning("estimated_counts", evidence)
    whole = in_one_piece(succeeded) & ~succeeded["mistimed"].to_numpy()
    if (share := whole.mean()) > _SOME_REQUESTS:
        evidence = f"{share:.0%} of replies came in one piece, so their TTFT is really E2E."
        yield CellWarning("buffering", evidence)
