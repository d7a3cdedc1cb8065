from pathlib import Path
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st
from made_up_cells import cell, cells

from locust_llm_core.runfolder.keys import Rate, cell_key
from locust_llm_core.slo import parse_slo
from locust_llm_reports.advice.results import Source, analyze
from locust_llm_reports.cells.summary import CellSummary
from locust_llm_reports.content.answer import curve_answer
from locust_llm_reports.options import AdviceOptions

THROUGHPUT = {1: 100, 4: 380, 16: 1200, 32: 1700, 64: 1850, 128: 2000, 256: 1950, 512: 1500}
TTFT_MS = {1: 90, 4: 150, 16: 700, 32: 1300, 64: 2500, 128: 5000, 256: 9000, 512: 30000}


def sweep(failing=()):
    return [
        cell(users, rate, ttft_p95_ms=TTFT_MS[users], failed=10 * (users in failing))
        for users, rate in THROUGHPUT.items()
    ]


def result_of(made, slo=None, **deployment):
    source = Source(Path("run"), made, AdviceOptions(slo=slo and parse_slo(slo), **deployment))
    return analyze([source])[0]


def test_a_curve_that_rises_flattens_and_falls_gives_every_term():
    reading = result_of(sweep()).shape
    assert (reading.peak, reading.knee, reading.cap, reading.cap_measured) == (128, 64, 49, False)
    assert (reading.interactive, reading.batch) == ((1, 16), (49, 128))
    assert (reading.avoid_from, reading.inversion) == (256, 512)


def test_the_slo_lowers_the_cap_and_sets_the_interactive_limit():
    reading = result_of(sweep(), "ttft_p95<1.5s").shape
    # TTFT goes from 1.3 s at 32 users to 2.5 s at 64, so it passes 1.5 s after 37.
    assert (reading.knee, reading.cap, reading.highest_within_slo) == (64, 37, 32)
    assert reading.interactive == (1, 32)
    assert "SLO" in reading.cap_reason


def test_a_loose_slo_is_met_past_the_cap_but_does_not_raise_it():
    reading = result_of(sweep(), "ttft_p95<10s").shape
    assert (reading.cap, reading.highest_within_slo) == (49, 256)


def test_one_percent_of_failures_lowers_the_cap():
    reading = result_of(sweep(failing=(64, 128))).shape
    assert reading.cap == 32
    assert "fail" in reading.cap_reason


@pytest.mark.parametrize(
    ("slo", "headline"),
    [("ttft_p95<50ms", "No level meets the SLO"), ("e2e_p99<9s", "The SLO could not be checked")],
)
def test_an_slo_that_is_broken_or_unmeasured_gives_no_cap(slo, headline):
    result = result_of(sweep(), slo)
    assert result.misses_gate
    assert result.shape.cap is None
    assert headline in curve_answer(result).headline


def test_an_unmeasured_slo_leads_with_its_cause_and_asks_for_no_other_levels():
    answer = curve_answer(result_of(sweep(), "e2e_p99<9s"))
    (leading,) = answer.sentences[: answer.leading]
    assert "E2E p99 was not measured" in leading


@pytest.mark.parametrize(
    ("made", "shape", "next_levels"),
    [
        (cells({1: 100, 4: 390, 16: 1400}), "still_scaling", (32, 64)),
        (cells({8: 700, 32: 1900, 40: 2000}), "still_scaling", (80, 160)),
        (cells({16: 980, 32: 1000, 64: 990}), "saturated", (2, 4, 8)),
        (cells({8: 500}), "one_level", (2, 4, 16, 32)),
        (cells({4: 800, 8: 950, 16: 1000}, error=0.3), "unclear", (4, 8, 16)),
        (cells({4: 0, 8: 0}), "no_data", ()),
    ],
)
def test_no_knee_is_claimed_that_the_data_does_not_show(made, shape, next_levels):
    result = result_of(made)
    reading = result.shape
    assert (reading.kind, reading.next_levels) == (shape, next_levels)
    assert reading.knee is reading.cap is reading.avoid_from is result.thresholds is None
    if next_levels:
        flag = "--users " + ",".join(map(str, next_levels))
        assert flag in " ".join(curve_answer(result).sentences)


def test_a_dip_inside_the_error_bars_is_no_inversion():
    throughputs = {1: 100, 8: 700, 16: 1000, 32: 930}
    assert result_of(cells(throughputs)).shape.inversion == 32
    assert result_of(cells(throughputs, error=0.08)).shape.inversion is None


def test_invalid_cells_take_no_part():
    made = [*cells({1: 100, 8: 700, 16: 1400}), cell(64, 1400, invalid=True)]
    assert result_of(made).shape.kind == "still_scaling"


def test_an_open_loop_is_capped_below_the_rate_at_which_the_server_falls_behind():
    made = [
        CellSummary(
            "model",
            cell_key("chat", Rate(rate)),
            figures={"requests_per_s": min(rate, 10), "requests": rate * 60, "window_s": 60},
            kept_up=rate < 10,
        )
        for rate in (2, 4, 8, 16, 32)
    ]
    reading = result_of(made).shape
    assert (reading.knee, reading.cap) == (16, 8)
    assert "overload" in reading.cap_reason


def test_curves_on_one_chart_share_their_lowest_common_level_or_a_labels_cell():
    def normalized(baseline):
        small = cells({1: 100, 4: 400, 16: 800}, label="small")
        large = cells({4: 200, 16: 300}, label="large")
        analyze([Source(Path("run"), small + large)], baseline)
        return [each.figures["normalized_throughput"] for each in small + large]

    assert normalized(None) == [0.25, 1, 2, 1, 1.5]
    assert normalized("large") == [0.5, 2, 4, 1, 1.5]


def test_replicas_leave_headroom_and_costs_count_every_replica_measured():
    # At the cap two replicas complete 18.5 requests/s: 7.4 each, with a fifth unused.
    fine = [*sweep(), cell(60, 1790)]  # so that the cap is a measured level
    result = result_of(fine, replicas=2, target_rate=75, price_per_hour=9)
    figures = result.planned.figures
    assert (figures["replicas_needed"], figures["cost_per_hour"]) == (11, 99)
    assert figures["cost_per_million_tokens"] == pytest.approx(18 / (1850 * 3600) * 1e6)
    assert figures["cost_per_thousand_requests"] == pytest.approx(18 / (18.5 * 3600) * 1e3)
    assert result.thresholds.limit == 32
    assert result_of(fine, replicas=2, target_rate=74).planned.figures["replicas_needed"] == 10


def test_the_limit_counts_requests_in_flight_and_not_users_who_think():
    made = [cell(users, rate, mean_in_flight=users / 4) for users, rate in THROUGHPUT.items()]
    assert result_of(made).thresholds.limit == 49 // 4


any_cell = st.builds(
    cell,
    st.integers(1, 300),
    st.just(0) | st.floats(1, 1e6),
    error=st.floats(0, 0.5),
    invalid=st.sampled_from([False] * 5 + [True]),
    failed=st.sampled_from([0, 0, 0, 500]),
    ttft_p95_ms=st.floats(1, 3000),
)


@given(st.lists(any_cell, min_size=1, max_size=8), st.sampled_from([None, "ttft_p95<2s"]))
def test_any_curve_gets_an_answer_whose_cap_is_safe_and_not_past_the_knee(made, slo):
    with mock.patch("locust_llm_reports.advice.random_arrivals._MOST_REQUESTS", 500):
        result = result_of(made, slo, target_rate=5, price_per_hour=1)
        assert curve_answer(result).headline
    reading = result.shape
    if cap := result.curve.at(reading.cap):
        assert cap.figures["failed"] == 0
        assert not slo or cap.figures["ttft_p95_ms"] < 2000
        assert reading.cap <= (reading.knee or reading.cap)
    if reading.knee:
        assert result.curve.points[0].level < reading.knee <= reading.peak


def test_a_thin_lowest_level_is_not_blamed_for_a_missing_cap():
    made = [cell(1, 100), *cells({4: 400, 16: 1500}, ttft_p95_ms=100)]
    sentences = " ".join(curve_answer(result_of(made, "ttft_p95<1s")).sentences)
    assert "no cap" not in sentences
    assert "meets the SLO (ttft_p95<1s) is 16 users" in sentences
