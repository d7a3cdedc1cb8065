"""A cell's figures, intervals and verdict, on rows whose truth is known."""

import heapq
import math
import random
from collections import Counter

import msgspec
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from locust_llm_core.runfolder.histogram import bucket_ms, count_gaps
from locust_llm_core.runfolder.keys import Rate, Users, cell_key
from locust_llm_core.runfolder.measurement import Measurement
from locust_llm_core.runfolder.reader import read_run
from locust_llm_core.runfolder.records import CellRecord, RunInfo, write_run_info
from locust_llm_core.runfolder.writer import append_itl, append_requests
from locust_llm_core.slo import parse_slo
from locust_llm_reports.cells.intervals import percentile_interval, rate_and_margin
from locust_llm_reports.cells.keeping_up import kept_up
from locust_llm_reports.cells.rows import Rows
from locust_llm_reports.cells.stopping import StoppingRule
from locust_llm_reports.cells.window import Successes, Window
from locust_llm_reports.options import AdviceOptions
from locust_llm_reports.sources.run_folder import CellSummarizer

START, END = 20.0, 60.0
CLOSED = Users(10)


def request(sent_at, seconds=2.0, **fields):
    whole = {"ttft_ms": seconds * 100, "e2e_ms": seconds * 1e3, "open_ms": seconds * 1e3}
    for side, tokens in (("input", 500), ("output", 100)):
        whole |= {f"{side}_tokens": tokens, f"asked_{side}_tokens": tokens}
    whole |= {"profile": "p", "cell": 1, "frames": 100, "wait_ms": 0.1, "cacheable_tokens": 9}
    return Measurement(sent_at=sent_at, **whole | fields)


def closed_loop(users=10, seconds=lambda at: 2.0, until=END + 10, pause=0.0):
    due, rows = [2.0 * user / users for user in range(users)], []
    while (at := heapq.heappop(due)) < until:
        rows.append(request(at, took := seconds(at), wait_ms=pause * 1e3))
        heapq.heappush(due, at + took + pause)
    return rows


def frame(rows):
    return Rows.of(pd.DataFrame(map(msgspec.structs.asdict, rows)))


@pytest.fixture
def summarize(tmp_path):
    def summarize(requests, slo=None, gaps_s=(), **fields):
        known = {"users": 10, "window_start": START, "window_end": END, "rows": len(requests)}
        record = CellRecord(cell=1, profile="p", state="finished", **known | fields)
        write_run_info(tmp_path, RunInfo(label="l", cells=[record]))
        append_requests(tmp_path, requests)
        count_gaps(histogram := Counter(), gaps_s)
        append_itl(tmp_path, 1, 1, {"p": histogram})
        return CellSummarizer(read_run(tmp_path), AdviceOptions.parse({"slo": slo})).summarize(
            record
        )

    return summarize


def test_a_steady_loop_gives_its_true_figures_and_no_warning(summarize):
    cell = summarize(closed_loop(), gaps_s=[0.02] * 98 + [0.5] * 2)
    expected = {
        "requests": 200,
        "requests_per_s": 5,
        "input_tokens_per_s": 2500,
        "output_tokens_per_s": 500,
        "total_tokens_per_s": 3000,
        "mean_in_flight": 10,
        "ttft_p99_ms": 200,
        "tpot_p50_ms": 1800 / 99,
        "itl_p50_ms": 20,
        "itl_p99_ms": 500,
    }
    assert {name: cell.figures[name] for name in expected} == pytest.approx(expected, rel=0.005)
    assert (cell.verdict, cell.warnings) == ("valid", [])


def test_only_the_work_inside_the_window_counts(summarize):
    # Half of one request's prefill is inside, with all its output; 1/9 of another's output.
    cell = summarize([request(START - 0.1), request(END - 0.4)])
    assert cell.figures["input_tokens_per_s"] * 40 == pytest.approx(250 + 500)
    assert cell.figures["output_tokens_per_s"] * 40 == pytest.approx(100 + 100 / 9)
    assert cell.figures["requests"] == 1


def queue_of_capacity_10(rate, seed=None):
    """One prompt at a time, a tenth of a second each. With a seed, arrivals are Poisson."""
    chance, at, free_at, rows = random.Random(seed), 0.0, 0.0, []
    while (at := at + (1 if seed is None else chance.expovariate(1)) / rate) < END + 1:
        free_at = max(at, free_at) + 0.1
        rows.append(request(at, free_at + 1 - at, ttft_ms=(free_at - at) * 1e3))
    return rows


@pytest.mark.parametrize(("rate", "done"), [(8, 8), (10.5, 10), (15, 10), (40, 10)])
def test_an_open_loops_queue_is_not_counted_as_work_done(summarize, rate, done):
    cell = summarize(queue_of_capacity_10(rate), users=None, rate=rate)
    assert cell.figures["requests_per_s"] == pytest.approx(done, rel=0.005)
    assert cell.figures["total_tokens_per_s"] == pytest.approx(done * 600, rel=0.005)
    assert [warning.code for warning in cell.warnings] == ["overloaded"] * (rate > done)


@pytest.mark.parametrize(("rate", "overloaded"), [(8, False), (13, True)])
def test_random_arrivals_are_an_overload_only_past_capacity(summarize, tmp_path, rate, overloaded):
    for seed in range(10):
        (tmp_path / "requests.csv").unlink(missing_ok=True)
        cell = summarize(queue_of_capacity_10(rate, seed), users=None, rate=rate)
        assert any(warning.code == "overloaded" for warning in cell.warnings) == overloaded


def test_a_rate_of_conversations_is_not_called_requests(summarize):
    assert summarize(changed(2, turn=2), users=None, rate=2.5).unit == "conversations/s"


@pytest.mark.parametrize(("count", "present"), [(9, "50"), (10, "90"), (99, "95"), (100, "99")])
def test_a_percentile_needs_a_sample_beyond_it(summarize, count, present):
    cell = summarize([request(START + n / 10) for n in range(count)])
    assert max(name[6:8] for name in cell.figures if name.startswith("ttft_p")) == present


def test_goodput_counts_failures_and_late_requests_against_it(summarize):
    rows = closed_loop()
    for row in rows[::4]:
        row.status, row.e2e_ms = "cut", None
    for row in rows[1::4]:
        row.ttft_ms = 900
    figures = summarize(rows, slo="ttft_p95<500ms").figures
    assert (figures["failed"], figures["requests"]) == (50, 200)
    assert figures["requests_per_s"] == pytest.approx(3.75, rel=0.01)
    assert figures["goodput_per_s"] == pytest.approx(2.5, rel=0.01)


def changed(every, **fields):
    rows = closed_loop()
    rows[::every] = [msgspec.structs.replace(row, **fields) for row in rows[::every]]
    return rows


OPEN = {"users": None, "rate": 5.0}


@pytest.mark.parametrize(
    ("rows", "record", "code", "verdict"),
    [
        (changed(200, mistimed=True), {}, None, "valid"),
        (changed(20, mistimed=True), {}, "client_lag", "suspect"),
        (changed(200, untimed_frames=5), {}, None, "valid"),
        (changed(1, untimed_frames=50), {}, "client_lag", "suspect"),
        (changed(5, mistimed=True), {}, "client_lag", "invalid"),
        (closed_loop(pause=0.02), {}, None, "valid"),
        (closed_loop(pause=0.1), {}, "load_not_held", "suspect"),
        (closed_loop(pause=0.4), {}, "load_not_held", "invalid"),
        (changed(1, wait_ms=400, connect_ms=400), {}, None, "valid"),
        (closed_loop(), {"users_alive": 0.8}, "load_not_held", "invalid"),
        (changed(5, wait_ms=300), OPEN, "load_not_held", "invalid"),
        (closed_loop(), OPEN | {"overloaded": True}, "overloaded", "suspect"),
        (closed_loop(1, lambda _: 5.0), {"users": 1}, None, "valid"),
        (closed_loop(1, lambda _: 45.0), {"users": 1}, "thin_evidence", "suspect"),
        (closed_loop(1, lambda at: 2 + at % 7), {"users": 1}, "thin_evidence", "suspect"),
        (closed_loop(200, lambda at: 1 + at / 100), {"users": 200}, "server_drift", "suspect"),
        (closed_loop(200, lambda at: 2.6 + at / 40), {"users": 200}, "not_steady", "suspect"),
        (changed(1, output_tokens=97), {}, None, "valid"),
        (changed(1, output_tokens=90), {}, "lengths_off_target", "suspect"),
        (changed(1, input_tokens=550), {}, "lengths_off_target", "suspect"),
        (changed(1, cached_tokens=24), {}, None, "valid"),
        (changed(1, cached_tokens=128), {}, "cache_hits", "suspect"),
        (changed(1, cached_tokens=128, cacheable_tokens=130), {}, None, "valid"),
        (changed(10, repeated=True), {}, "cache_hits", "suspect"),
        (changed(20, estimated=True), {}, "estimated_counts", "suspect"),
        (changed(20, miscounted=True), {}, "usage_disagrees", "suspect"),
        (changed(1, unseen_tokens=99, first_tokens=100), {}, "hidden_reasoning", "suspect"),
        (changed(20, finish_reason="content_filter"), {}, "content_filter", "suspect"),
        (changed(20, frames=1), {}, "buffering", "suspect"),
        (changed(1, ttft_ms=1999.5), {}, "buffering", "suspect"),
        (changed(1, frames=1, output_tokens=1, asked_output_tokens=1), {}, None, "valid"),
        (changed(200, status="timeout"), {}, None, "valid"),
        (changed(2, status="http_error"), {}, "failures", "suspect"),
        (changed(20, status="cancelled"), {}, None, "valid"),
        (closed_loop(), {"faults": ["Worker 1 died."]}, "generator_fault", "invalid"),
        (closed_loop(), {"rows": 9999}, "rows_lost", "invalid"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_each_warning_comes_past_its_threshold_and_not_before(
    summarize, rows, record, code, verdict
):
    cell = summarize(rows, **record)
    assert ([warning.code for warning in cell.warnings], cell.verdict) == (
        [code] * bool(code),
        verdict,
    )
    assert all(warning.evidence and warning.fix for warning in cell.warnings)


@pytest.mark.parametrize(
    ("facts", "advised"),
    [({"frames": 10}, True), ({"frames": 0}, False), ({"asked_output_tokens": None}, False)],
)
def test_replies_that_break_off_under_ignore_eos_get_advice_on_it(summarize, facts, advised):
    cell = summarize(changed(2, status="stream_error", **facts))
    assert any("`ignore_eos: false`" in warning.fix for warning in cell.warnings) == advised


def poisson(chance, rate, seconds):
    at, rows = 0.0, []
    while (at := at + chance.expovariate(rate)) < END + 1:
        rows.append(request(at, seconds))
    return rows


LOADS = {
    "closed, varied": (lambda c: closed_loop(8, lambda _: c.gammavariate(4, 0.5)), 4 * 600),
    "open, short": (lambda c: poisson(c, 5, 0.5), 5 * 600),
    "open, a quarter of the window long": (lambda c: poisson(c, 3, 10.0), 3 * 600),
}


@pytest.mark.parametrize("name", LOADS)
def test_throughputs_interval_covers_the_truth_and_is_not_idly_wide(name):
    make, truth = LOADS[name]
    errors, margins = np.zeros(200), np.zeros(200)
    for seed in range(200):
        done = Successes.of(frame(make(random.Random(seed))), CLOSED)
        rate, margins[seed] = rate_and_margin(done, Window(START, END), done.inputs, done.outputs)
        errors[seed] = rate - truth
    assert (abs(errors) <= margins).mean() >= 0.92
    assert np.median(margins) < 2 * 1.96 * errors.std()


@pytest.mark.parametrize(("share", "normal_quantile"), [(0.5, 0.0), (0.95, 1.6449)])
@pytest.mark.parametrize("likeness", [0.0, 0.8])
def test_a_percentiles_interval_covers_the_truth_though_neighbours_are_alike(
    share, normal_quantile, likeness
):
    values = np.random.default_rng(0).normal(size=(2000, 300))
    for step in range(1, len(values)):
        values[step] = likeness * values[step - 1] + math.sqrt(1 - likeness**2) * values[step]
    intervals = [percentile_interval(np.exp(run), share) for run in values.T]
    covered = [low <= math.exp(normal_quantile) <= high for low, high in filter(None, intervals)]
    assert len(covered) > 280
    assert 0.91 <= np.mean(covered) <= 0.995


@given(st.floats(1e-6, 1e4))
def test_a_gap_is_kept_to_within_one_percent(gap_s):
    count_gaps(histogram := Counter(), [gap_s])
    assert bucket_ms(*histogram) == pytest.approx(gap_s * 1e3, rel=0.0051)


def settled_window(rows, so_far, load, slo):
    record = CellRecord.of(cell_key("p", load))
    record.self_timed = True
    return StoppingRule(record, slo).decide(rows, so_far).window


def test_a_steady_cell_stops_at_the_lower_bound_and_a_noisy_one_goes_on():
    steady = frame(closed_loop())
    assert settled_window(steady, Window(20, 23), CLOSED, None) is None
    assert settled_window(steady, Window(20, 30), CLOSED, None) == Window(20, 30)
    assert settled_window(steady, Window(20, 30), CLOSED, parse_slo("e2e_p99<9s")) is None
    chance = random.Random(1)
    noisy = frame(closed_loop(2, lambda _: chance.expovariate(0.1), until=700))
    assert settled_window(noisy, Window(20, 80), CLOSED, None) is None
    assert settled_window(noisy, Window(20, 620), CLOSED, None).end == 620


def queue(rate, seats=20, until=200):
    """Evenly spaced arrivals at seats that take 2 s a request."""
    free_at, rows = [0.0] * seats, []
    for at in np.arange(0, until, 1 / rate):
        waited = max(0.0, heapq.heappop(free_at) - at)
        rows.append(request(at, waited + 2, ttft_ms=waited * 1e3 + 200))
        heapq.heappush(free_at, at + waited + 2)
    return frame(rows)


def test_an_open_loop_that_plainly_falls_behind_stops_early():
    assert settled_window(queue(15), Window(20, 44), Rate(15), None).end == 44


@pytest.mark.parametrize("end", [30, 44, 100])
def test_an_open_loop_just_past_capacity_is_not_taken_for_steady(end):
    assert kept_up(queue(10.5), Window(20, end), Rate(10.5)) is (None if end == 30 else False)
    assert settled_window(queue(9), Window(20, 40), Rate(9), None) == Window(20, 40)


def test_a_slow_start_becomes_warm_up():
    rows = frame(closed_loop(100, lambda at: 3.0 if at < 36 else 2.0))
    assert settled_window(rows, Window(20, 60), CLOSED, None) == Window(40, 60)


@given(st.text(st.characters(codec="utf-8"), min_size=1, max_size=30))
def test_a_servers_text_stays_one_harmless_field(tmp_path_factory, text):
    folder = tmp_path_factory.mktemp("run")
    write_run_info(folder, RunInfo(label="l"))
    append_requests(folder, [request(1.0, error=text), request(2.0, error="=1+1")])
    lines = (folder / "requests.csv").read_text("utf-8").splitlines()
    assert len(lines) == 3
    assert ",'=1+1," in lines[2]
    errors = read_run(folder).requests["error"]
    assert errors[1] == "=1+1"
    assert not text.isprintable() or errors[0] == text
