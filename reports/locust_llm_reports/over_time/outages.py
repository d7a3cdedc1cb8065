"""Finds the stretches in which the requests that were sent then missed the SLO, or failed.

A percentile needs a sample, so requests are judged in groups, in the order sent. A stretch is a
row of groups that missed, and runs from the first of their late requests to the last.
"""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from locust_llm_core.slo import Limit, Slo
from locust_llm_reports.cells.rows import Flags, Floats, Rows

_FEWEST_IN_A_GROUP = 20
_MOST_GROUPS = 1000
_SHORTEST_GROUP_S = 1.0
_MOST_FAILURES = 0.01
_ENOUGH_TO_SHOW_RECOVERY = 10  # requests in a row


@dataclass(frozen=True)
class Outage:
    """Times are Unix seconds."""

    start: float
    end: float
    is_over: bool  # later requests were seen to be served well

    @property
    def seconds(self) -> float:
        return self.end - self.start


def find_outages(rows: Rows, slo: Slo | None, profile: str) -> list[Outage]:
    """`rows` are in the order sent. With no SLO, only failures count."""
    sent, limits = rows["sent_at"], slo.limits if slo else ()
    latencies = {limit: _latencies_ms(rows, limit, profile) for limit in limits}
    size = max([_FEWEST_IN_A_GROUP, *(round(1 / (_late_allowed(each) or 1)) for each in limits)])
    groups = list(_groups(sent, size))
    culprits = np.zeros(len(rows), np.bool_)
    for group in groups:
        if rows.failed[group].mean() >= _MOST_FAILURES:
            culprits[group] |= rows.failed[group]
        for limit, values in latencies.items():
            culprits[group] |= _late_if_missed(values[group], limit)
    outages = []
    for missed, in_a_row in itertools.groupby(groups, lambda group: culprits[group].any()):
        if missed:
            own = list(in_a_row)
            late = own[0].start + np.flatnonzero(culprits[own[0].start : own[-1].stop])
            first, last = late[0], late[-1]
            end = min(sent[min(last + 1, len(sent) - 1)], sent[last] + _SHORTEST_GROUP_S)
            is_over = rows.ok[last + 1 :].sum() >= _ENOUGH_TO_SHOW_RECOVERY
            outages.append(Outage(float(sent[first]), float(end), bool(is_over)))
    return outages


def _latencies_ms(rows: Rows, limit: Limit, profile: str) -> Floats:
    """Return NaN for a request that the limit says nothing of."""
    # A row holds no gaps, so its mean gap stands in for them.
    values = np.where(rows.failed, np.nan, rows.latency_ms(limit.metric.replace("itl", "tpot")))
    if limit.metric in ("ttft", "e2e"):  # one that was cancelled may have been late already
        overdue = ~rows.ok & ~rows.failed & np.isnan(values) & (rows["open_ms"] >= limit.limit_ms)
        values = np.where(overdue, rows["open_ms"], values)
    if limit.part not in (None, profile):
        values = np.where(rows["profile"] == limit.part, values, np.nan)
    return values


def _late_allowed(limit: Limit) -> float | None:
    """Return the share of requests that may be late, or None for a limit on the mean."""
    return None if limit.statistic == "mean" else (100 - int(limit.statistic[1:])) / 100


def _late_if_missed(values: Floats, limit: Limit) -> Flags:
    late, timed = values >= limit.limit_ms, values[~np.isnan(values)]
    if not late.any():
        return late
    allowed = _late_allowed(limit)
    missed = (
        timed.mean() >= limit.limit_ms if allowed is None else late.sum() > allowed * len(timed)
    )
    return np.asarray(late & missed)


def _groups(sent: Floats, size: int) -> Iterator[slice]:
    shortest_s = max(_SHORTEST_GROUP_S, (sent[-1] - sent[0]) / _MOST_GROUPS)
    start = 0
    while start < len(sent):
        stop = max(start + size, int(np.searchsorted(sent, sent[start] + shortest_s)))
        if len(sent) - stop < size:
            stop = len(sent)
        yield slice(start, stop)
        start = stop
