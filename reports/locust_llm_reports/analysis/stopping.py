"""With no --duration: when a cell has been measured for long enough."""

import pandas as pd

from locust_llm_reports.analysis.checks import WIDEST_MARGIN, drift
from locust_llm_reports.analysis.intervals import rate_and_margin
from locust_llm_reports.analysis.window import Successes, Window, floats
from locust_llm_reports.slo import Slo

SHORTEST_S, LONG_S, LONGEST_S = 10, 120, 300
_TIGHT_MARGIN = 0.025  # half of the smallest gain that the curve rules look for


def settled_window(
    rows: pd.DataFrame, so_far: Window, slo: Slo | None, time_scale: float = 1.0
) -> Window | None:
    """The window to keep, or None to go on. Every request begun in `so_far` must have ended."""
    window = so_far
    if drifting := bool(drift(rows, window)):
        window = so_far.split(2)[1]  # the first half becomes warm-up
        drifting = bool(drift(rows, window))
    spent_s = so_far.seconds * time_scale
    if spent_s >= LONGEST_S or (drifting and spent_s >= LONG_S):
        return window
    needs_p99 = slo is not None and any(limit.statistic == "p99" for limit in slo.limits)
    begun = window.holds(floats(rows, "sent_at")).sum()
    if drifting or window.seconds * time_scale < SHORTEST_S or begun < (100 if needs_p99 else 20):
        return None
    done = Successes.of(rows)
    if window.seconds < done.requests.typical_span_s:
        return None
    rate, margin = rate_and_margin(done, window, done.inputs, done.outputs)
    wanted = _TIGHT_MARGIN if spent_s < LONG_S else WIDEST_MARGIN
    return window if margin <= wanted * rate else None
