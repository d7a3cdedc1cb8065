"""Draws are set against scipy's distributions, with fixed seeds."""

import itertools
import math
import random

import numpy as np
import pytest
from scipy import stats

from locust_llm_core.workload.distributions import observed, parse_distribution, shares
from locust_llm_core.workload.fields import Field

LOGNORMAL = {"distribution": "lognormal", "median": 3000, "p95": 8000}
NORMAL = {"distribution": "normal", "mean": 2000, "stddev": 300}
UNIFORM = {"distribution": "uniform", "min": 500, "max": 2500}


def parsed(value):
    return parse_distribution(Field(value, lambda _: "test"))


def draws(distribution, count=20_000, seed=1):
    stream = itertools.islice(shares(random.Random(seed)), count)
    return np.array([distribution.quantile(share) for share in stream])


@pytest.mark.parametrize(
    ("fields", "reference"),
    [
        (UNIFORM, stats.uniform(500, 2000)),
        (NORMAL, stats.norm(2000, 300)),
        (LOGNORMAL, stats.lognorm(math.log(8 / 3) / stats.norm.ppf(0.95), scale=3000)),
    ],
)
def test_draws_follow_the_distribution_that_was_named(fields, reference):
    assert stats.kstest(draws(parsed(fields)), reference.cdf).statistic < 0.004
    assert parsed(fields).mean == pytest.approx(reference.mean(), rel=0.003)


def test_a_histogram_keeps_its_weights_and_is_even_inside_each_bin():
    bins = {"100-109": 3, "500": 1, "1k-1009": 4}
    values, counts = np.unique(
        draws(parsed({"distribution": "histogram", "bins": bins})), return_counts=True
    )
    assert list(values) == [*range(100, 110), 500, *range(1000, 1010)]
    expected = np.array([0.3] * 10 + [1] + [0.4] * 10) / 8 * counts.sum()
    assert stats.chisquare(counts, expected).pvalue > 0.5


def test_both_ends_of_a_uniform_range_are_as_likely_as_its_middle():
    counts = np.bincount(draws(parsed({"distribution": "uniform", "min": 1, "max": 4})))
    assert list(counts) == [0, 5000, 5000, 5000, 5000]


def test_bounds_hold_and_leave_the_median_and_p95_in_place():
    values = draws(parsed(LOGNORMAL | {"min": 2000, "max": 9000}))
    assert (values.min(), values.max()) == (2000, 9000)
    assert np.percentile(values, [50, 95]) == pytest.approx([3000, 8000], rel=0.003)


def test_an_unbounded_bell_has_a_largest_length_and_never_goes_below_one():
    distribution = parsed({"distribution": "normal", "mean": 10, "stddev": 100})
    values = draws(distribution)
    assert (values.min(), values.max()) == (1, distribution.largest)
    assert distribution.largest == round(stats.norm(10, 100).ppf(0.999))


@pytest.mark.parametrize("seed", range(5))
def test_a_hundred_draws_already_have_the_median_that_was_asked_for(seed):
    assert np.median(draws(parsed(LOGNORMAL), 100, seed)) == pytest.approx(3000, rel=0.02)


def test_one_draw_says_nothing_of_the_next():
    values = draws(parsed(UNIFORM))
    assert abs(np.corrcoef(values[:-1], values[1:])[0, 1]) < 0.03


def test_observed_values_come_back_in_their_own_proportions():
    values, counts = np.unique(draws(observed([7, 7, 7, 90])), return_counts=True)
    assert (list(values), list(counts)) == ([7, 90], [15_000, 5_000])
