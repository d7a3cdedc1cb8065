from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from made_up_cells import cell, cells

from locust_llm_core.slo import parse_slo
from locust_llm_reports.advice.capacity import Deployment
from locust_llm_reports.advice.results import Source, analyze
from locust_llm_reports.cells.summary import CellSummary
from locust_llm_reports.content.answer import curve_answer

THROUGHPUT = {1: 100, 4: 380, 16: 1200, 32: 1700, 64: 1850, 128: 2000, 256: 1950, 512: 1500}
TTFT_MS = {1: 90, 4: 150, 16: 700, 32: 1300, 64: 2500, 128: 5000, 256: 9000, 512: 30000}


def sweep(failing=()):
    return [
        cell(users, rate, ttft_p95_ms=TTFT_MS[users], failed=10 * (users in failing))
        for users, rate in THROUGHPUT.items()
    ]


def finding_of(made, slo=None, **deployment):
    source = Source(Path("run"), made, gate=slo and parse_slo(slo))
    source.deployment = Deployment(**deployment)
    return analyze([source])[0]


def test_a_curve_that_rises_flattens_and_falls_gives_every_term():
    reading = finding_of(sweep()).reading
    assert (reading.peak, reading.knee, reading.cap) == (128, 64, 64)
    assert (reading.interactive, reading.throughput) == ((1, 16), (64, 128))
    assert (reading.avoid_from, reading.inversion) == (256, 512)


def test_the_slo_lowers_the_cap_and_sets_the_interactive_limit():
    reading = finding_of(sweep(), "ttft_p95<2s").reading
    assert (reading.knee, reading.cap, reading.highest_within_slo) == (64, 32, 32)
    assert reading.interactive == (1, 32)
    assert "SLO" in reading.cap_reason


def test_a_loose_slo_is_met_past_the_cap_but_does_not_raise_it():
    reading = finding_of(sweep(), "ttft_p95<10s").reading
    assert (reading.cap, reading.highest_within_slo) == (64, 256)


def test_one_percent_of_failures_lowers_the_cap():
    reading = finding_of(sweep(failing=(64, 128))).reading
    assert reading.cap == 32
    assert "fail" in reading.cap_reason


@pytest.mark.parametrize(
    ("slo", "headline"),
    [("ttft_p95<50ms", "No level meets the SLO"), ("e2e_p99<9s", "The SLO could not be checked")],
)
def test_an_slo_that_is_broken_or_unmeasured_gives_no_cap(slo, headline):
    finding = finding_of(sweep(), slo)
    assert finding.misses_gate
    assert finding.reading.cap is None
    assert headline in curve_answer(finding).headline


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
    finding = finding_of(made)
    reading = finding.reading
    assert (reading.shape, reading.next_levels) == (shape, next_levels)
    assert reading.knee is reading.cap is reading.avoid_from is finding.thresholds is None
    if next_levels:
        flag = "--users " + ",".join(map(str, next_levels))
        assert flag in " ".join(curve_answer(finding).sentences)


def test_a_dip_inside_the_error_bars_is_no_inversion():
    throughputs = {1: 100, 8: 700, 16: 1000, 32: 930}
    assert finding_of(cells(throughputs)).reading.inversion == 32
    assert finding_of(cells(throughputs, error=0.08)).reading.inversion is None


def test_invalid_cells_take_no_part():
    made = [*cells({1: 100, 8: 700, 16: 1400}), cell(64, 1400, invalid=True)]
    assert finding_of(made).reading.shape == "still_scaling"


def test_an_open_loop_is_capped_below_the_rate_at_which_the_server_falls_behind():
    made = [
        CellSummary(
            "model",
            "chat",
            rate=rate,
            figures={"requests_per_s": min(rate, 10), "requests": rate * 60, "window_s": 60},
        )
        for rate in (2, 4, 8, 16, 32)
    ]
    reading = finding_of(made).reading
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
    finding = finding_of(sweep(), replicas=2, target_rate=75, price_per_hour=9)
    figures = finding.planned.figures
    assert (figures["replicas_needed"], figures["cost_per_hour"]) == (11, 99)
    assert figures["cost_per_million_tokens"] == pytest.approx(18 / (1850 * 3600) * 1e6)
    assert figures["cost_per_thousand_requests"] == pytest.approx(18 / (18.5 * 3600) * 1e3)
    assert finding.thresholds.limit == 32
    assert finding_of(sweep(), replicas=2, target_rate=74).planned.figures["replicas_needed"] == 10


def test_the_limit_counts_requests_in_flight_and_not_users_who_think():
    made = [cell(users, rate, mean_in_flight=users / 4) for users, rate in THROUGHPUT.items()]
    assert finding_of(made).thresholds.limit == 16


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
    finding = finding_of(made, slo, target_rate=5, price_per_hour=1)
    assert curve_answer(finding).headline
    reading = finding.reading
    if cap := finding.curve.at(reading.cap):
        assert cap.figures["failed"] == 0
        assert not slo or cap.figures["ttft_p95_ms"] < 2000
        assert reading.cap <= (reading.knee or reading.cap)
    if reading.knee:
        assert finding.curve.points[0].level < reading.knee <= reading.peak


def test_a_thin_lowest_level_is_not_blamed_for_a_missing_cap():
    made = [cell(1, 100), *cells({4: 400, 16: 1500}, ttft_p95_ms=100)]
    sentences = " ".join(curve_answer(finding_of(made, "ttft_p95<1s")).sentences)
    assert "no cap" not in sentences
    assert "meets the SLO (ttft_p95<1s) is 16 users" in sentences
