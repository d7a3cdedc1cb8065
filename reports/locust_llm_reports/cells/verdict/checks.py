"""When each warning is raised. Only the generator's own faults make a cell invalid."""

from collections.abc import Iterator

import numpy as np

from locust_llm_core.runfolder.keys import Rate, Users
from locust_llm_core.runfolder.records import CellRecord
from locust_llm_reports.cells.figures import window_of
from locust_llm_reports.cells.keeping_up import falling_behind
from locust_llm_reports.cells.rows import Floats, Rows
from locust_llm_reports.cells.steadiness import FEWEST_REQUESTS, drift
from locust_llm_reports.cells.summary import CellSummary
from locust_llm_reports.cells.verdict.reply_checks import check_replies
from locust_llm_reports.cells.warnings import CellWarning
from locust_llm_reports.cells.window import Window

_WIDEST_MARGIN, _WIDEST_ROUGH_MARGIN = 0.10, 0.30
_SOME_REQUESTS = 0.01
_SOME_TOKENS = 0.05
_LATE_MS = 100


def check_cell(cell: CellSummary, record: CellRecord, rows: Rows) -> list[CellWarning]:
    window = window_of(record)
    succeeded = window.begun(rows).succeeded
    warnings = [CellWarning("generator_fault", fault, "invalid") for fault in record.faults]
    warnings += _rows_lost(record, rows)
    warnings += _client_lag(record, succeeded)
    warnings += _load_not_held(record, rows, window)
    warnings += _failures(cell)
    warnings += _broken_replies(window.begun(rows))
    load = record.key.load
    backlog = falling_behind(rows, window, load) if isinstance(load, Rate) else ""
    if record.overloaded or backlog:
        at_limit = "Requests in flight reached the limit, so some arrivals were not sent."
        warnings.append(CellWarning("overloaded", at_limit if record.overloaded else backlog))
    if not (record.overloaded or backlog):
        warnings += _thin_evidence(cell, record)
    if not (record.finite or backlog) and (
        evidence := drift(rows, window, load, uniform=record.uniform)
    ):
        warnings.append(CellWarning("not_steady", evidence))
    if len(succeeded):
        warnings += _lengths_off_target(succeeded)
        warnings += _cache_hits(succeeded)
        warnings += check_replies(succeeded)
    return warnings


def _rows_lost(record: CellRecord, rows: Rows) -> Iterator[CellWarning]:
    if len(rows) < record.rows:
        evidence = f"requests.csv holds {len(rows):,} of this cell's {record.rows:,} rows."
        yield CellWarning("rows_lost", evidence, "invalid")


def _client_lag(record: CellRecord, succeeded: Rows) -> Iterator[CellWarning]:
    share = succeeded["mistimed"].mean() if len(succeeded) else 0.0
    weights = succeeded["itl_weight"]
    untimed, frames = (
        (succeeded["untimed_frames"] * weights).sum(),
        (succeeded["frames"] * weights).sum(),
    )
    if share > _SOME_REQUESTS:
        what = "replies" if succeeded["inputs"].any() else "first tokens"
        yield CellWarning(
            "client_lag",
            f"{share:.1%} of {what} were read too late to be timed; the generator ran up to "
            f"{record.loop_lag_max_ms:,.0f} ms behind.",
            "invalid" if share > 0.10 else "suspect",
        )
    elif untimed > 0.10 * frames:
        evidence = f"{untimed / frames:.0%} of tokens were read too late for ITL, which omits them."
        yield CellWarning("client_lag", evidence)


def _load_not_held(record: CellRecord, rows: Rows, window: Window) -> Iterator[CellWarning]:
    if not len(begun := window.begun(rows)):
        return
    if record.users is None:
        held = float((_own_wait_ms(begun) <= _LATE_MS).mean())
        evidence = f"Only {held:.1%} of requests were sent within {_LATE_MS} ms of their time."
    else:
        due = rows["sent_at"] - np.nan_to_num(rows["wait_ms"]) / 1e3
        lost_s = window.overlap_s(due, due + _own_wait_ms(rows) / 1e3).sum()
        held = record.users_alive - lost_s / (record.users * window.seconds)
        evidence = (
            f"The generator held {held:.1%} of the load asked for, and sent requests "
            f"{_own_wait_ms(begun).mean():,.1f} ms late on average."
        )
        if record.users_alive < 0.98:
            evidence += " Some users had stopped: look for StopUser or an error in the locustfile."
    if held < 0.98:
        yield CellWarning("load_not_held", evidence, "invalid" if held < 0.90 else "suspect")


def _own_wait_ms(rows: Rows) -> Floats:
    return np.asarray(np.nan_to_num(rows["wait_ms"]) - np.nan_to_num(rows["connect_ms"]))


def _failures(cell: CellSummary) -> Iterator[CellWarning]:
    failed, requests = cell.figures["failed"], cell.figures["requests"]
    if failed > _SOME_REQUESTS * requests:
        yield CellWarning(
            "failures",
            f"{failed:,.0f} of {requests:,.0f} requests failed, most as {cell.failures[0].status}.",
        )


def _broken_replies(begun: Rows) -> Iterator[CellWarning]:
    forced = ~np.isnan(begun["asked_output_tokens"])
    broken = ((begun["status"] == "stream_error") & (begun["frames"] > 0) & forced).sum()
    if broken > _SOME_REQUESTS * len(begun):
        evidence = f"{broken / len(begun):.0%} of replies began, and then ended in an error."
        yield CellWarning("broken_replies", evidence)


def widest_margin(rough: bool) -> float:
    """Return the widest margin of throughput, as a share, that is not thin evidence."""
    return _WIDEST_ROUGH_MARGIN if rough else _WIDEST_MARGIN


def _thin_evidence(cell: CellSummary, record: CellRecord) -> Iterator[CellWarning]:
    requests, rate = cell.figures["requests"], cell.figures["total_tokens_per_s"]
    _, high = cell.intervals.get("total_tokens_per_s", (rate, rate))
    # Only under users does the interval show how little a few requests tell.
    if requests < (2 if isinstance(record.key.load, Users) else FEWEST_REQUESTS):
        yield CellWarning("thin_evidence", f"Requests begun in the window: only {requests:.0f}.")
    elif high > rate * (1 + widest_margin(record.rough)):
        evidence = f"Throughput is known only to within {high / rate - 1:.0%} either way."
        yield CellWarning("thin_evidence", evidence)


def _lengths_off_target(succeeded: Rows) -> Iterator[CellWarning]:
    sentences = []
    for side in ("input", "output"):
        asked, got = succeeded[f"asked_{side}_tokens"], succeeded[f"{side}_tokens"]
        both = ~np.isnan(asked + got)
        asked, got = asked[both], got[both]
        if np.abs(got - asked).sum() > _SOME_TOKENS * asked.sum():
            sentences.append(
                f"The {side} averaged {got.mean():,.0f} tokens, not the {asked.mean():,.0f} "
                "asked for."
            )
    if sentences:
        yield CellWarning("lengths_off_target", " ".join(sentences))


def _cache_hits(succeeded: Rows) -> Iterator[CellWarning]:
    unasked = np.nansum((succeeded["cached_tokens"] - succeeded["cacheable_tokens"]).clip(0))
    tokens, repeated = np.nansum(succeeded["input_tokens"]), succeeded["repeated"].mean()
    if unasked > _SOME_TOKENS * tokens > 0:
        evidence = f"{unasked / tokens:.0%} of input tokens hit the prefix cache unasked."
        yield CellWarning("cache_hits", evidence)
    elif repeated > _SOME_REQUESTS:
        evidence = f"The dataset wrapped around: {repeated:.0%} of prompts were repeats."
        yield CellWarning("cache_hits", evidence)
