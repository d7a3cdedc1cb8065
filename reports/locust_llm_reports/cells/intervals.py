"""95% intervals from a single run, by batch means: neighbouring requests are not independent."""

import math

import numpy as np

from locust_llm_reports.cells.rows import Floats
from locust_llm_reports.cells.window import Successes, Window, Work

BATCHES = 10
# A run keeps the rhythm that its users started in, and another start gives slightly other figures.
LEAST_MARGIN = 0.005
_STUDENT_T = (12.706, 4.303, 3.182, 2.776, 2.571, 2.447, 2.365, 2.306, 2.262)  # 1 to 9 degrees
# A cell stops when its interval is narrow, which favours those that are narrow by luck.
STOPPING_ALLOWANCE = 1.15
_MOST_LIKENESS = 0.7


def rate_and_margin(done: Successes, window: Window, *phases: Work) -> tuple[float, float]:
    rate = sum(phase.rate(window) for phase in phases)
    smooth = done.over_whole_requests(*phases)
    # The last term is the luck of where the window's edges cut the phases.
    return rate, rate_margin(smooth, window) + abs(rate - smooth.rate(window))


def rate_margin(work: Work, window: Window, batches: int = BATCHES) -> float:
    """Return half the width of the interval around the rate."""
    return batch_margin(work.rates(window, batches), work.typical_span_s / window.seconds)


def batch_margin(means: Floats, span: float) -> float:
    """Return the margin of the batches' mean. `span` is a request's length over the window's.

    A request that spans several batches makes them look alike. That is a moving average of known
    length, so the spread between batches is scaled back up by what the averaging took away.
    """
    if len(means) < 2:
        return math.inf
    whole = _variance_of_mean(1, span)
    between = _variance_of_mean(1 / len(means), span) - whole
    degrees = int(min(len(means) - 1, max(2, 1.5 / max(span, 1e-9))))
    error = math.sqrt(float(means.var()) * whole / between)
    return _STUDENT_T[degrees - 1] * error


def _variance_of_mean(length: float, span: float) -> float:
    """Return the variance of unit white noise, averaged over `span` and then over `length`."""
    short, long = sorted((length, span))
    return (1 - short / (3 * long)) / long


def batch_means(values: Floats, batches: int = BATCHES) -> Floats:
    count = min(batches, len(values))
    size, longer = divmod(len(values), max(1, count))
    edges = np.arange(count + 1) * size + np.minimum(np.arange(count + 1), longer)
    return np.asarray(np.diff(np.concatenate([[0.0], values.cumsum()])[edges]) / np.diff(edges))


def mean_margin(values: Floats, span: float = 0.0, batches: int = BATCHES) -> float:
    """Return the margin of the mean of values in order of time, in a window that may be short.

    A queue remembers for longer than a request lasts, which shows in neighbouring batches.
    """
    means = batch_means(values, batches)
    margin = max(batch_margin(means, span), batch_margin(means, 0.0) * _memory(means))
    return STOPPING_ALLOWANCE * margin


def _memory(means: Floats) -> float:
    """Return how many times wider the likeness of neighbours makes the error of their mean."""
    if len(means) < BATCHES:
        return 1.0
    offsets = means - means.mean()
    likeness = float(offsets[1:] @ offsets[:-1]) / (float(offsets @ offsets) or 1.0)
    likeness = min(max(likeness, 0.0), _MOST_LIKENESS)
    return math.sqrt((1 + likeness) / (1 - likeness))


def share_margin(below: Floats, share: float, span: float | None) -> float:
    """Return the margin of the share of samples below a value, which should be `share`."""
    margin = batch_margin(batch_means(below), 0.0) if span is None else mean_margin(below, span)
    return max(margin, 1.96 * math.sqrt(share * (1 - share) / len(below)))


def percentile_interval(
    values: Floats, share: float, span: float | None = None
) -> tuple[float, float] | None:
    """Return a percentile's interval, or None if it would run past the samples that there are.

    This is Woodruff's method: an interval for the share below it, read back off the samples.
    `span` is given for a window that the stopping rule chose, which may be a short one.
    """
    if len(values) < BATCHES:
        return None
    ordered, last = np.sort(values), len(values) - 1
    value = float(ordered[int(share * last)])
    margin = share_margin((values <= value).astype(np.float64), share, span)
    if share + margin >= 1 and (span is None or share != 0.5):
        return None
    low = float(ordered[max(0, math.floor((share - margin) * last))])
    high = float(ordered[min(last, math.ceil((share + margin) * last))])
    if span is None:
        return low, high
    return min(low, value * (1 - LEAST_MARGIN)), max(high, value * (1 + LEAST_MARGIN))
