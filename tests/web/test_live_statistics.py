import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from locust_llm.web.live_statistics import Rates, percentile


@given(st.lists(st.floats(0, 1e6), min_size=100, max_size=300), st.sampled_from([50, 95, 99]))
def test_live_percentiles_are_those_of_the_reports(values, percent):
    assert percentile(sorted(values), percent) == pytest.approx(np.percentile(values, percent))


@pytest.mark.parametrize(("percent", "needed"), [(50, 2), (95, 20), (99, 100)])
def test_a_percentile_is_absent_until_a_sample_lies_beyond_it(percent, needed):
    assert percentile([7.0] * (needed - 1), percent) is None
    assert percentile([7.0] * needed, percent) == 7


def test_rates_add_up_sources_whatever_they_had_counted_before():
    rates = Rates()
    for at in range(3):
        rates.read({"a": (at, {"n": 5000 + 10 * at}), "b": (at + 0.3, {"n": 4 * at})})
    assert rates.per_s("n") == pytest.approx(14)


def test_rates_forget_all_but_the_last_seconds():
    rates = Rates()
    for at in range(30):
        rates.read({"a": (at, {"n": 100 * min(at, 20) + at})})
    assert rates.per_s("n") == 1


def test_a_restarted_source_gives_no_rate_until_it_has_counted_again():
    rates, seen = Rates(), []
    for at, count in enumerate([100, 110, 3, 8]):
        rates.read({"steady": (at, {"n": at}), "restarted": (at, {"n": count})})
        seen.append(rates.per_s("n"))
    assert seen == [None, 11, None, 6]


def test_a_count_that_one_source_lacks_has_no_rate():
    rates = Rates()
    for at in range(2):
        rates.read({"a": (at, {"n": at}), "b": (at, {"n": None})})
    assert rates.per_s("n") is None
