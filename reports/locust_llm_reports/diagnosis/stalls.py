"""Finds a pause of the whole server, such as a TPU's compilation of a new shape, from rows alone.

A stall is a long time with no first or last token, through which the open requests took that much
longer than their like ever do at other times, and which their prompts' prefill cannot explain.
"""

import math
from collections.abc import Iterator

import numpy as np

from locust_llm_reports.cells.rows import Floats, Rows
from locust_llm_reports.cells.warnings import CellWarning
from locust_llm_reports.cells.window import Window

_SHORTEST_STALL_S = 1.0
_SILENCES_TRIED = 5
_FEWEST_PEERS = 3
_LONGER_GAP = 1.5  # times a silence; a pause of the whole server is no longer than its silence
_STEP_TOKENS = 8192  # of prompts that a step may work on without finishing them


def check_stalls(
    rows: Rows, window: Window, client_lag_s: float, longest_gap_s: float = math.inf
) -> Iterator[CellWarning]:
    """`longest_gap_s` is between two tokens, of the replies begun in the window that were timed."""
    rows = rows.succeeded
    rows = rows.where(~np.isnan(rows["ttft_ms"] + rows["input_tokens"] + rows["output_tokens"]))
    sent, ttft_s, e2e_s = rows["sent_at"], rows["ttft_ms"] / 1e3, rows["e2e_ms"] / 1e3
    first, end = sent + ttft_s, sent + e2e_s
    inputs, outputs = rows["input_tokens"].clip(1), rows["output_tokens"].clip(1)
    token_s = (e2e_s - ttft_s) / outputs
    gaps_timed = window.holds(sent) & (rows["itl_weight"] > 0) & (rows["untimed_frames"] == 0)
    events = np.sort(np.concatenate([first, end, [window.start]]))
    events = events[events >= window.start]
    for index in np.argsort(-np.diff(events))[:_SILENCES_TRIED]:
        start, stop = events[index], events[index + 1]
        caught = (sent < (start + stop) / 2) & (end >= stop)
        peers = (sent >= window.start) & ((end <= start) | (sent >= stop))
        if not caught.any() or sent[caught].min() >= window.end or peers.sum() < _FEWEST_PEERS:
            continue
        # Requests in a queue are late for many reasons. Those that are streaming tell the truth.
        if (streaming := caught & (first <= start)).any():
            late_s = (token_s[streaming] - _slowest_usual(token_s[peers])) * outputs[streaming]
            if (streaming & gaps_timed).any():
                late_s = np.minimum(late_s, longest_gap_s)
            if _LONGER_GAP * (stop - start) < longest_gap_s < math.inf:
                # Some replies paused while others went on, as preempted ones do. A stall holds all.
                late_s = late_s.min(keepdims=True)
        else:
            # Attention makes prefill grow faster than the prompt.
            longer = np.maximum(1, inputs[caught] / np.median(inputs[peers])) ** 2
            late_s = ttft_s[caught] - _slowest_usual(ttft_s[peers]) * longer
        stall_s = min(stop - start, float(np.median(late_s)))

        prefilling = (sent < stop) & (first >= stop)
        completed = inputs[prefilling & (first < stop + 0.1 * (stop - start))].sum()
        per_token_s = min((ttft_s / inputs).min(), (end.max() - sent.min()) / inputs.sum())
        prefill_s = per_token_s * min(inputs[prefilling].sum(), completed + _STEP_TOKENS)
        if stall_s >= max(_SHORTEST_STALL_S, (stop - start) / 3, 2 * prefill_s, 2 * client_lag_s):
            yield CellWarning(
                "compile_stall",
                f"The server stood still for about {stall_s:.1f} s with {caught.sum():,} "
                "request(s) open, as a TPU does to compile a new shape.",
            )
            return


def _slowest_usual(seconds: Floats) -> float:
    """Return a time as far past their p90 as that is past their p10, or more if they are few."""
    low, high = np.quantile(seconds, [0.1, 0.9]).clip(1e-6)
    return float(high * (high / low) ** (1 + 15 / len(seconds)))
