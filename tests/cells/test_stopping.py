"""Cells that time themselves, on servers whose truth is known."""

import statistics
from dataclasses import replace

import pytest
from known_cells import FIXED, KINDS, THINKING, VARIED, Batching, Case, Queue, covered, truth
from virtual import VirtualRun, slots

from locust_llm_core.runfolder.reader import read_run

MEDIANS = ("total_tokens_per_s", "ttft_p50_ms", "tpot_p50_ms", "e2e_p50_ms")


def codes(cell):
    """Leave out the diagnosis of stalls, which has tests of its own."""
    return [warning.code for warning in cell.warnings if warning.code != "compile_stall"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("cells")


def test_a_sweep_of_slow_requests_takes_under_four_and_a_half_minutes(tmp_path):
    run = VirtualRun(tmp_path, Queue(32, 10)(), users="1,2,4,8,16,32,64,128", output_tokens=100)
    cells = run.source().cells
    assert run.seconds < 270
    assert {cell.verdict for cell in cells} == {"valid"}
    rates = [cell.figures["requests_per_s"] for cell in cells]
    assert rates == pytest.approx([0.1, 0.2, 0.4, 0.8, 1.6, 3.2, 3.2, 3.2], rel=0.01)


def test_one_user_with_slow_requests_needs_two_of_them(folder):
    cell, seconds = Case(Queue(8, 30), users=1).measure(folder)
    assert (cell.verdict, cell.figures["requests"]) == ("valid", 2)
    assert cell.figures["total_tokens_per_s"] == pytest.approx(20, rel=0.001)
    assert seconds < 75


@pytest.mark.parametrize("server", [Batching(), Batching(20), Batching(kv_tokens=12_000)], ids=str)
def test_a_short_cell_gives_a_long_runs_figures(folder, server):
    case = Case(server, users=40)
    (cell, _), long_run = case.measure(folder), truth(case, folder, 1000)
    for name in MEDIANS:
        assert cell.figures[name] == pytest.approx(long_run[name], rel=0.03), name


def test_a_steady_starts_requests_are_no_part_of_the_window(tmp_path):
    run = VirtualRun(tmp_path, Queue(4, 2)(), users=8, output_tokens=100)
    rows, start = read_run(tmp_path).requests, run.info.cells[0].window_start
    partly_done = rows[rows["asked_output_tokens"] < 100]
    assert len(partly_done) == 8
    assert set(partly_done["input_tokens"] + partly_done["output_tokens"]) == {600}
    assert partly_done["sent_at"].max() < start


@pytest.mark.parametrize("typed", [{"duration": 7}, {"warmup": 20}], ids=str)
def test_a_given_duration_or_warm_up_is_kept_and_every_request_is_whole(tmp_path, typed):
    (record,) = VirtualRun(tmp_path, Queue(4, 2)(), users=4, output_tokens=100, **typed).info.cells
    assert set(read_run(tmp_path).requests["asked_output_tokens"]) == {100}
    assert record.window_start - record.started_at >= typed.get("warmup", 2)
    assert record.window_end - record.window_start == typed.get(
        "duration", pytest.approx(15, abs=10)
    )


def test_an_slos_percentile_gets_the_requests_that_it_needs(folder):
    cell, _ = Case(Queue(8, 2), users=2).measure(folder, slo="ttft_p99<1s")
    assert 100 <= cell.figures["requests"] < 140


@pytest.mark.parametrize(
    "typed", [{}, {"duration": 10}, {"duration": 25}, {"duration": 90}], ids=str
)
def test_a_rate_above_capacity_is_never_kept_up(folder, typed):
    for seed in range(4):
        assert not Case(Queue(64, 10), rate=6.6).measure(folder, seed, **typed)[0].kept_up


def test_a_rate_well_above_capacity_is_said_to_fall_behind_and_soon(folder):
    cell, seconds = Case(Queue(64, 10), rate=12).measure(folder)
    assert (cell.kept_up, codes(cell)) == (False, ["overloaded"])
    assert seconds < 150


def test_a_window_between_two_waves_of_prompts_still_gives_the_tokens_a_second(tmp_path):
    run = VirtualRun(tmp_path, slots(64, 10), rate=12, input_tokens=50, output_tokens=16)
    assert run.source().cells[0].figures["total_tokens_per_s"] == pytest.approx(6.4 * 66, rel=0.02)


def test_a_calm_half_minute_does_not_show_that_a_rate_meets_the_slo(tmp_path):
    run = VirtualRun(tmp_path, slots(8), rate=3, slo="ttft_p95<0.3s", output_tokens=16)
    assert run.source().cells[0].figures["window_s"] > 60


@pytest.mark.parametrize(
    "case",
    [
        Case(Queue(64, 10), rate=5.6),
        Case(Queue(8, 2, cv=0.5), rate=3.3),
        Case(Queue(2, 5), rate=0.2),
    ],
    ids=str,
)
def test_a_rate_below_capacity_is_run_until_it_is_known_to_be(folder, case):
    for seed in range(3):
        cell, _ = case.measure(folder, seed)
        assert (cell.kept_up, codes(cell)) == (True, [])
        assert cell.figures["requests"] == pytest.approx(
            case.rate * cell.figures["window_s"], rel=0.01, abs=1
        )


def test_a_given_window_holds_its_nominal_count_and_a_short_queue_is_no_overload(folder):
    for seed in range(8):
        cell, _ = Case(Queue(20), rate=16).measure(folder, seed, duration=25)
        assert (cell.figures["requests"], cell.warnings, cell.kept_up) == (400, [], True)
        assert cell.figures["requests_per_s"] == pytest.approx(16, rel=0.01)


def test_conversations_at_a_rate_are_measured_once_their_later_turns_have_come(folder):
    profile = FIXED + "turns: 6\nthink_time: 8s\n"
    cell, _ = Case(Queue(), profile, rate=2).measure(folder, duration=10)
    assert cell.figures["requests_per_s"] == pytest.approx(12, rel=0.05)


def test_intervals_hold_the_truth_through_the_stopping_rule_and_cells_are_clean(folder):
    cases = [
        replace(KINDS["slots"][2], users=6),
        Case(Queue(4, 4, half_speed_at=4), VARIED, users=6),
        Case(Queue(8, 4, cv=1.0), users=8),
        Case(Queue(8, 3), THINKING, users=12),
        Case(Queue(8, 4), VARIED, rate=1.4),
    ]
    cells = [(case, case.measure(folder, seed)[0]) for case in cases for seed in range(8)]
    holds = [covered(cell, truth(case, folder, 8000)).values() for case, cell in cells]
    assert statistics.fmean(each for values in holds for each in values) >= 0.93
    assert statistics.fmean(not codes(cell) for _, cell in cells) >= 0.95
