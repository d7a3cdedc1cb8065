"""With no --duration: when a cell has been measured for long enough."""

from locust_llm_core.runfolder.keys import Load, Rate
from locust_llm_core.slo import Slo
from locust_llm_reports.cells.checks import WIDEST_MARGIN
from locust_llm_reports.cells.intervals import rate_and_margin
from locust_llm_reports.cells.rows import Rows
from locust_llm_reports.cells.steadiness import drift, growing_backlog, keeps_slowing
from locust_llm_reports.cells.window import Successes, Window

SHORTEST_S, LONG_S, LONGEST_S = 10, 120, 300
_TIGHT_MARGIN = 0.025  # half of the smallest gain that the curve rules look for
_CREEP = 1.05
KEPT_UP_SHARE = 0.9  # of the requests that arrived


def settled_window(
    rows: Rows, so_far: Window, load: Load, slo: Slo | None, time_scale: float = 1.0
) -> Window | None:
    """Return the window to keep, or None to go on. All requests begun in `so_far` have ended."""
    open_loop = isinstance(load, Rate)
    done, spent_s = Successes.of(rows, load), so_far.seconds * time_scale
    needs_p99 = slo is not None and any(limit.statistic == "p99" for limit in slo.limits)

    def is_enough(window: Window) -> bool:
        begun = len(window.begun(rows))
        if window.seconds * time_scale < SHORTEST_S or begun < (100 if needs_p99 else 20):
            return False
        rate, margin = rate_and_margin(done, window, done.inputs, done.outputs)
        wanted = _TIGHT_MARGIN if spent_s < LONG_S else WIDEST_MARGIN
        return window.seconds >= done.requests.typical_span_s and margin <= wanted * rate

    window = so_far
    if drifting := bool(drift(rows, done, window)):
        window = so_far.split(2)[1]  # the first half becomes warm-up
        drifting = bool(drift(rows, done, window))
    # Just past capacity, a queue grows too slowly for a short window's halves to differ.
    drifting |= open_loop and keeps_slowing(rows, so_far, _CREEP)
    if spent_s >= LONGEST_S or (drifting and spent_s >= LONG_S):
        return window
    if drifting and not (open_loop and _falls_behind(rows, done, window)):
        return None
    return window if is_enough(window) else None


def _falls_behind(rows: Rows, done: Successes, window: Window) -> bool:
    """Such a cell never settles, and each further second is one more of backlog to wait for."""
    rate, margin = rate_and_margin(done, window, done.requests)
    arrivals_per_s = len(window.begun(rows)) / window.seconds
    return bool(rate + margin < KEPT_UP_SHARE * arrivals_per_s and growing_backlog(rows, window))
