"""Gaps are set against scipy's distributions, with fixed seeds."""

import itertools

import numpy as np
import pytest
from scipy import stats

from locust_llm_core.workload.timing.arrivals import Arrival, arrivals
from locust_llm_core.workload.workload import Trace, Workload

TRACE = Trace([0.0, 1.0, 1.0, 6.0], [100, 200, None, 400], [])


def sequence(level, count=20_000, seed=1, worker=0, workers=1, **fields):
    workload = Workload(name="test", parts=[], **fields)
    stream = arrivals(workload, level, seed=seed, worker=worker, workers=workers)
    return list(itertools.islice(stream, count))


def times(*arguments, **fields):
    return np.array([arrival.at_s for arrival in sequence(*arguments, **fields)])


def test_constant_arrivals_are_evenly_spaced_and_never_drift():
    assert times(3, process="constant") == pytest.approx(np.arange(20_000) / 3, abs=1e-9)


def test_poisson_arrivals_have_independent_exponential_gaps():
    moments = times(5, process="poisson")
    gaps, counts = np.diff(moments), np.bincount(moments.astype(int))[:-1]
    assert stats.kstest(gaps, stats.expon(scale=0.2).cdf).pvalue > 0.01
    assert abs(np.corrcoef(gaps[:-1], gaps[1:])[0, 1]) < 0.02
    assert (counts.mean(), counts.var()) == pytest.approx((5, 5), rel=0.06)


@pytest.mark.parametrize("cv", [0.3, 2, 3])
def test_gamma_arrivals_keep_the_rate_and_have_the_cv_asked_for(cv):
    gaps = np.diff(times(5, 60_000, process="gamma", cv=cv))
    assert (gaps.mean(), gaps.std() / gaps.mean()) == pytest.approx((0.2, cv), rel=0.03)
    reference = stats.gamma(1 / cv**2, scale=cv**2 / 5)
    for share in (0.25, 0.5, 0.9, 0.99):
        assert (gaps <= reference.ppf(share)).mean() == pytest.approx(share, abs=0.006)


@pytest.mark.parametrize("fields", [{"process": "poisson"}, {"process": "gamma", "cv": 3}], ids=str)
def test_a_window_of_one_period_holds_the_nominal_count_wherever_it_begins(fields):
    workload = Workload(name="test", parts=[], **fields)
    stream = arrivals(workload, 10, seed=1, worker=0, workers=1, period_s=200)
    moments = np.array([arrival.at_s for arrival in itertools.islice(stream, 6000)])
    for start in (3.3, 77.7, 251.1):
        assert ((moments >= start) & (moments < start + 200)).sum() == 2000
    assert np.diff(moments).std() == pytest.approx(workload.cv / 10, rel=0.15)


def test_all_at_once_sends_that_many_and_ends():
    assert sequence(7, process="all_at_once") == [Arrival(0.0)] * 7


def test_a_trace_at_its_own_rate_keeps_its_times_and_lengths():
    assert sequence(0.5, process="trace", trace=TRACE) == [
        Arrival(0.0, 100, row=0),
        Arrival(1.0, 200, row=1),
        Arrival(1.0, None, row=2),
        Arrival(6.0, 400, row=3),
    ]


def test_a_higher_rate_plays_a_trace_faster():
    assert list(times(2, process="trace", trace=TRACE)) == [0, 0.25, 0.25, 1.5]


def test_workers_share_one_sequence_so_bursts_stay_bursts():
    bursty = {"process": "gamma", "cv": 3}
    shared = [times(5, 100, worker=worker, workers=3, **bursty) for worker in range(3)]
    assert sorted(np.concatenate(shared)) == list(times(5, 300, **bursty))


def test_the_seed_fixes_the_sequence():
    assert sequence(5, 50, seed=1) == sequence(5, 50, seed=1) != sequence(5, 50, seed=2)
