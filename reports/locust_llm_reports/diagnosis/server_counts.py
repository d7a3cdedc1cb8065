"""Sets the server's counters against our rows.

A scrape falls anywhere among the requests, so each counter is held between two bounds: what it
must have counted between its first and last scrape, and the most that it can have counted.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from locust_llm_reports.cells.rows import Flags, Floats, Rows
from locust_llm_reports.cells.warnings import CellWarning
from locust_llm_reports.diagnosis.server_window import ServerWindow

_SLACK_S = 0.1  # between an event on the server, its counter, and our seeing it
_TOLERANCE = 0.05
_SOME_REQUESTS = 0.01
_LATE_SHARE = 0.10


@dataclass(frozen=True)
class _Scrapes:
    """Bounds on when the replicas' first and last pages were made."""

    earliest_start: float
    latest_start: float
    earliest_end: float
    latest_end: float

    @classmethod
    def of(cls, server: ServerWindow) -> "_Scrapes":
        doubt_s = server.samples["scrape_s"].fillna(0) / 2 + _SLACK_S
        early = (server.samples["at"] - doubt_s).groupby(server.samples["replica"])
        late = (server.samples["at"] + doubt_s).groupby(server.samples["replica"])
        return cls(early.first().min(), late.first().max(), early.last().min(), late.last().max())

    def surely(self, begin: Floats, end: Floats) -> Flags:
        return (begin >= self.latest_start) & (end <= self.earliest_end)

    def possibly(self, begin: Floats, end: Floats) -> Flags:
        return (end >= self.earliest_start) & (begin <= self.latest_end)


def check_counts(rows: Rows, server: ServerWindow) -> Iterator[CellWarning]:
    """Compare our rows with `server`, which must hold no scrape from another cell's time."""
    if server.resets:
        evidence = (
            f"The server's counters fell back {server.resets} time(s): it restarted, or several "
            "replicas answer at one metrics URL."
        )
        yield CellWarning("counts_disagree", evidence)
        return
    if not any(len(samples) > 1 for samples in server.replicas):
        return
    scrapes = _Scrapes.of(server)
    sent, ok, end = rows["sent_at"], rows.ok, rows.ended_at
    first = np.fmin(rows.first_token_at, end)
    inputs, outputs = _most_tokens(rows, "input"), _most_tokens(rows, "output")
    # llama.cpp leaves the tokens that it found in its cache out of its count.
    reusable = np.fmax(rows["cached_tokens"], rows["cacheable_tokens"])
    computed = inputs - np.nan_to_num(reusable)
    requests = rows["inputs"].clip(1).astype(np.float64)  # vLLM counts each text of a batch
    # A prompt is counted by its first token; a request and its output by its end.
    bounds = {
        "finished": (np.where(ok, requests, 0), requests, end),
        "input_tokens": (np.where(ok, computed, 0), inputs, first),
        "output_tokens": (np.where(ok, outputs, 0), outputs, end),
    }
    evidence = _dropped(rows.where(scrapes.surely(end, end)), server)
    for counter, (least, most, by) in bounds.items():
        counted = server.rise(counter)
        if evidence or counted is None or (counter != "finished" and rows["estimated"].any()):
            continue
        since = np.where(requests > 1, sent, end) if counter == "finished" else sent
        low = np.nansum(least[scrapes.surely(since, by)])
        high = most[scrapes.possibly(since, by)].sum()  # NaN where a length is not known
        what = "finished requests" if counter == "finished" else counter.replace("_", " ")
        if counted > high * (1 + _TOLERANCE) + 1:
            evidence = (
                f"The server counted {counted:,.0f} {what} where ours come to at most "
                f"{high:,.0f}, so it had other traffic."
            )
        elif counted < low * (1 - _TOLERANCE) - 1:
            evidence = (
                f"The server counted {counted:,.0f} {what} where ours come to at least "
                f"{low:,.0f}, so some were answered elsewhere."
            )
    if evidence:
        yield CellWarning("counts_disagree", evidence)
    else:
        yield from _cache_hits(rows.where(scrapes.possibly(sent, first)), server)


def _most_tokens(rows: Rows, side: str) -> Floats:
    got, asked = rows[f"{side}_tokens"], rows[f"asked_{side}_tokens"]
    if rows.ok.any():
        asked = np.where(np.isnan(asked), np.fmax.reduce(got), asked)
    return np.where(rows.ok, got, np.fmax(got, asked))


def _dropped(ended: Rows, server: ServerWindow) -> str:
    lost = (ended["status"] == "cut") | (ended["status"] == "empty")
    if server.mean("waiting") == 0:  # else a request with no answer may just have been queueing
        lost |= (ended["status"] == "timeout") & np.isnan(ended["ttft_ms"])
    finished = server.rise("finished")
    if finished is None or lost.sum() <= _SOME_REQUESTS * len(ended):
        return ""
    return (
        f"{lost.sum():,} of {len(ended):,} requests were dropped with no error: we got "
        f"{ended.ok.sum():,} whole replies, and the server counted "
        f"{finished:,.0f} as finished."
    )


def _cache_hits(rows: Rows, server: ServerWindow) -> Iterator[CellWarning]:
    hits, allowed = server.rise("cached_tokens"), rows["cacheable_tokens"].sum()
    # Older versions also count the hits of a preempted request on its own blocks.
    if hits and not server.rise("preemptions"):
        share = (hits - allowed) / max(hits, np.nansum(_most_tokens(rows, "input")))
        if share > _TOLERANCE:
            evidence = f"By the server's count, {share:.0%} of input tokens hit its cache unasked."
            yield CellWarning("cache_hits", evidence)


def check_simulator(e2e_mean_ms: float | None, server: ServerWindow) -> Iterator[CellWarning]:
    late_s, finished = server.rise("late_s"), server.rise("finished")
    if late_s and finished and e2e_mean_ms:
        late_ms = late_s / finished * 1e3
        if late_ms > _LATE_SHARE * e2e_mean_ms:
            yield CellWarning(
                "simulator_behind",
                f"The simulator ended its replies {late_ms:,.1f} ms late on average, of a mean "
                f"E2E of {e2e_mean_ms:,.1f} ms.",
            )
