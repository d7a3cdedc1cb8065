"""The figures of conversations: each turn's, and the time for a whole task."""

import numpy as np

from locust_llm_reports.cells.rows import Flags, Floats, Rows, known
from locust_llm_reports.cells.summary import TurnFigures
from locust_llm_reports.cells.window import Window

_TURNS_APART = 8  # later ones share a row: 9 to 16, 17 to 32 and so on
_FEWEST_FOR = {50: 3, 95: 20}  # samples, by percentile


def cached_share(rows: Rows) -> float | None:
    """Return the share of input that came from the cache. Some servers leave out a count of 0."""
    if not len(known(rows["cached_tokens"])) or not (tokens := np.nansum(rows["input_tokens"])):
        return None
    return float(np.nansum(rows["cached_tokens"]) / tokens)


def turn_figures(succeeded: Rows) -> list[TurnFigures]:
    turns = succeeded["turn"]
    groups = np.where(turns <= _TURNS_APART, turns, 2 ** np.ceil(np.log2(turns)))
    counts_hits = cached_share(succeeded) is not None
    figures = []
    for group in np.unique(groups):
        rows = succeeded.where(groups == group)
        waits = known(rows.answered_ms)
        figures.append(
            TurnFigures(
                first_turn=int(rows["turn"].min()),
                last_turn=int(rows["turn"].max()),
                requests=len(rows),
                input_tokens_mean=float(np.nan_to_num(rows["input_tokens"]).mean()),
                ttft_p50_ms=float(np.median(waits)),
                ttft_p95_ms=float(np.percentile(waits, 95))
                if len(waits) >= _FEWEST_FOR[95]
                else None,
                cache_hit_share=(cached_share(rows) or 0.0) if counts_hits else None,
            )
        )
    return figures


def task_figures(rows: Rows, window: Window) -> dict[str, float]:
    """Return the times from a conversation's first request to its last reply, pauses included.

    A short window ends more short tasks than long ones. So a task that is unfinished counts for as
    long as it was watched, as in the Kaplan-Meier estimate. One that failed is left out.
    """
    rows = rows.where(rows["conversation"] > 0)
    if not len(rows):
        return {}
    keys = rows["worker"].astype(np.int64) << 32 | rows["conversation"]
    _, firsts = np.unique(keys, return_index=True)
    _, from_end = np.unique(keys[::-1], return_index=True)
    first, last = rows.where(firsts), rows.where(len(rows) - 1 - from_end)
    began = first["sent_at"]
    finished = last.ok & (last["turn"] == last["turns"])
    # The load is held until the window's last request has ended.
    watched_until = rows.ended_at[rows["sent_at"] < window.end].max(initial=window.end)
    ended = np.where(finished, last.ended_at, watched_until)
    finished &= ended <= watched_until
    ended = np.minimum(ended, watched_until)
    counts = (first["turn"] == 1) & ~last.failed & (ended > np.maximum(began, window.start))
    from_s, to_s = (window.start - began).clip(0)[counts], (ended - began)[counts]
    figures = {"tasks": float(finished[counts].sum())}
    for percent, fewest in _FEWEST_FOR.items():
        seconds = _percentile_s(from_s, to_s, finished[counts], percent)
        if seconds is not None and figures["tasks"] >= fewest:
            figures[f"task_p{percent}_ms"] = seconds * 1e3
    return figures


def _percentile_s(from_s: Floats, to_s: Floats, finished: Flags, percent: int) -> float | None:
    """Each task was watched between two of its ages. None if too many outlasted the watching."""
    ages, ending = np.unique(to_s[finished], return_counts=True)
    watched = np.searchsorted(np.sort(from_s), ages) - np.searchsorted(np.sort(to_s), ages)
    still_going = np.cumprod(1 - ending / watched)
    reached = ages[still_going <= 1 - percent / 100 + 1e-9]
    return float(reached[0]) if len(reached) else None
