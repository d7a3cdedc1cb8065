"""Whether a server kept up with an open loop's rate, as far as one window shows.

A queue that grows slowly hides in the chance of the arrivals, so its absence proves nothing. What
does is the pace at which the server worked while it was busy: its capacity is at least that.
"""

import math

import numpy as np

from locust_llm_core.runfolder.keys import Rate
from locust_llm_reports.cells.intervals import batch_margin, batch_means
from locust_llm_reports.cells.rows import Floats, Rows
from locust_llm_reports.cells.steadiness import FEWEST_REQUESTS
from locust_llm_reports.cells.window import Successes, Window, Work

NEARLY_ALL = 0.98  # of the rate: a server that is 3% short cannot reach it
MOST_LOST = 0.03  # of the requests
_SURE = 1.7  # widens a 95% margin to about 99.9%
_SURE_ERRORS = 4.0
_FEWEST_STEPS, _MOST_STEPS = 200, 20_000
_STILL_GAINING = 3  # times its latest gain: what a server whose batch is filling may yet gain


def kept_up(rows: Rows, window: Window, load: Rate) -> bool | None:
    """Return True or False on evidence, and None without."""
    begun = window.begun(rows)
    if len(begun) < FEWEST_REQUESTS:
        return None
    lost = int(begun.failed.sum())
    if lost - 2 * math.sqrt(lost) > MOST_LOST * len(begun) or falling_behind(rows, window, load):
        return False
    if lost > MOST_LOST * len(begun) or len(begun.succeeded) < FEWEST_REQUESTS:
        return None
    offered, doubt = _offered_per_s(begun, load)
    shown = _least_capacity(rows, window, Successes.of(rows, load).requests)
    return True if shown >= NEARLY_ALL * (offered + doubt) else None


def falling_behind(rows: Rows, window: Window, load: Rate) -> str:
    """Describe a backlog that grew because the server could do no more, if there was one."""
    before, after = map(int, _in_flight(rows, np.array([window.start, window.end])))
    begun = window.begun(rows)
    if after - before <= 2 * math.sqrt(before + 1) or not _keeps_slowing(rows, window):
        return ""
    # A request that timed out in the queue is no work done, but one that failed at once is.
    quick_failures = begun.failed & (begun["open_ms"] < np.median(begun["open_ms"]))
    offered = _offered_per_s(begun, load)[0] * (1 - float(quick_failures.mean()))
    work = Successes.of(rows, load).requests
    rates = work.rates(window, 20)
    early, late = float(rates[:10].mean()), float(rates[10:].mean())
    chance = _SURE * batch_margin(rates[10:], 2 * work.typical_span_s / window.seconds)
    if late + max(chance, _STILL_GAINING * (late - early)) >= offered:
        return ""
    return (
        f"The server fell behind: it completed {late:,.3g} of {offered:,.3g} requests/s, and those "
        f"in flight grew from {before:,} to {after:,}."
    )


def _offered_per_s(begun: Rows, load: Rate) -> tuple[float, float]:
    """Return the requests that the rate comes to, and how much more they may be."""
    conversations = max(1, int((begun["turn"] == 1).sum()))
    later = load.level * int((begun["turn"] > 1).sum()) / conversations
    # A server that is behind delays the later turns, so that too few are counted.
    return load.level + later, later * (1 - NEARLY_ALL + 1 / math.sqrt(conversations))


def _least_capacity(rows: Rows, window: Window, work: Work) -> float:
    """Return the requests/s of the window's busier half, less what luck may have added."""
    succeeded = window.begun(rows).succeeded
    steps = min(max(_FEWEST_STEPS, 4 * len(succeeded)), _MOST_STEPS)
    in_flight = _in_flight(rows, np.linspace(window.start, window.end, steps, endpoint=False))
    rates = work.rates(window, steps)[in_flight >= max(1, np.median(in_flight))]
    if not len(rates):
        return 0.0
    rate, busy_s = float(rates.mean()), window.seconds * len(rates) / steps
    span_s = max(work.typical_span_s, 1e-6)
    by_batches = _SURE * batch_margin(batch_means(rates), span_s / busy_s)
    # Batches also differ by their arrivals. Where all requests took alike, there was no luck.
    spread = float(succeeded["open_ms"].std()) / 1e3 / span_s
    by_requests = _SURE_ERRORS * rate * spread / math.sqrt(max(1.0, rate * busy_s))
    return rate - min(by_batches, by_requests)


def _in_flight(rows: Rows, times: Floats) -> Floats:
    sent, ended = (np.searchsorted(np.sort(at), times) for at in (rows["sent_at"], rows.ended_at))
    return np.asarray(sent - ended, np.float64)


def _keeps_slowing(rows: Rows, window: Window) -> bool:
    """Tell whether each third's requests took longer than the last's, and by a tenth in all."""
    thirds = [third.begun(rows)["open_ms"] for third in window.split(3)]
    if min(map(len, thirds)) < 3:
        return False
    means = [float(third.mean()) for third in thirds]
    return means == sorted(means) and means[-1] >= 1.1 * means[0]
