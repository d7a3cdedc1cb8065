"""95% intervals from a single run, by batch means: neighbouring requests are not independent."""

import math

import numpy as np

from locust_llm_reports.cells.rows import Floats
from locust_llm_reports.cells.window import Successes, Window, Work

BATCHES = 10
_STUDENT_T = (12.706, 4.303, 3.182, 2.776, 2.571, 2.447, 2.365, 2.306, 2.262)  # 1 to 9 degrees


def rate_and_margin(done: Successes, window: Window, *phases: Work) -> tuple[float, float]:
    rate = sum(phase.rate(window) for phase in phases)
    smooth = done.over_whole_requests(*phases)
    # The last term is the luck of where the window's edges cut the phases.
    return rate, rate_margin(smooth, window) + abs(rate - smooth.rate(window))


def rate_margin(work: Work, window: Window, batches: int = BATCHES) -> float:
    """Return half the width of the interval around the rate.

    A request that spans several batches makes them look alike. That is a moving average of known
    length, so the spread between batches is scaled back up by what the averaging took away.
    """
    rates = [work.rate(batch) for batch in window.split(batches)]
    span_s = work.typical_span_s
    whole = _variance_of_mean(window.seconds, span_s)
    between = _variance_of_mean(window.seconds / batches, span_s) - whole
    degrees = int(min(batches - 1, max(2, 1.5 * window.seconds / max(span_s, 1e-9))))
    return _STUDENT_T[degrees - 1] * math.sqrt(float(np.var(rates)) * whole / between)


def _variance_of_mean(seconds: float, span_s: float) -> float:
    """Return the variance of unit white noise, averaged over span_s and then over `seconds`."""
    short, long = sorted((seconds, span_s))
    return (1 - short / (3 * long)) / long


def mean_margin(values: Floats, batches: int = BATCHES) -> float:
    """Return the margin of the mean of values in order of time, at least one for each batch."""
    means = [batch.mean() for batch in np.array_split(values, batches)]
    return _STUDENT_T[batches - 2] * float(np.std(means, ddof=1)) / math.sqrt(batches)


def percentile_interval(values: Floats, share: float) -> tuple[float, float] | None:
    """Return a percentile's interval, or None if it would run past the samples that there are.

    This is Woodruff's method: an interval for the share below it, read back off the samples.
    """
    if len(values) < BATCHES:
        return None
    below = (values <= np.quantile(values, share)).astype(np.float64)
    independent = 1.96 * math.sqrt(share * (1 - share) / len(values))
    margin = max(mean_margin(below), independent)
    if not 0 < share - margin < share + margin < 1:
        return None
    low = np.quantile(values, share - margin, method="lower")
    high = np.quantile(values, share + margin, method="higher")
    return float(low), float(high)
