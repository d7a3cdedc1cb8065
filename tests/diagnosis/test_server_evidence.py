"""Server faults that the simulator never shows, on rows and scrapes that are made up exactly."""

import msgspec
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from locust_llm_core.runfolder.keys import Users, cell_key
from locust_llm_core.runfolder.measurement import Measurement
from locust_llm_reports.cells.rows import Rows
from locust_llm_reports.cells.summary import CellSummary, Diagnosis
from locust_llm_reports.cells.window import Window
from locust_llm_reports.diagnosis.causes import explain_curves
from locust_llm_reports.diagnosis.server_counts import check_counts, check_simulator
from locust_llm_reports.diagnosis.server_window import ServerWindow
from locust_llm_reports.diagnosis.stalls import check_stalls

WINDOW = Window(0, 60)


def request(sent_at, ttft_s=0.1, e2e_s=0.5, tokens=(100, 20)):
    row = Measurement(sent_at=sent_at, ttft_ms=ttft_s * 1e3, e2e_ms=e2e_s * 1e3)
    row.open_ms, (row.input_tokens, row.output_tokens) = row.e2e_ms, tokens
    return (
        msgspec.structs.asdict(row)
        | {"cacheable_tokens": 0}
        | dict.fromkeys(("cached_tokens", "asked_input_tokens", "asked_output_tokens"), np.nan)
    )


def steady(start=0.0, end=60.0):
    return [request(at) for at in np.arange(start, end, 0.5)]


def scrapes_of(rows):
    """What a server with just these requests would publish."""
    first, end = (rows["sent_at"] + rows[name] / 1e3 for name in ("ttft_ms", "e2e_ms"))
    return pd.DataFrame(
        {
            "at": at,
            "replica": "one",
            "waiting": 0,
            "finished": (end <= at).sum(),
            "input_tokens": rows["input_tokens"][first <= at].sum(),
            "output_tokens": (rows["output_tokens"] * ((at - first) / (end - first)).clip(0, 1))
            .astype(int)
            .sum(),
        }
        for at in np.arange(0.3, 60, 3)
    )


def complaints(rows, scrapes):
    found = check_counts(Rows.of(rows), ServerWindow.of(scrapes, WINDOW))
    return " ".join(f"{warning.code}: {warning.evidence}" for warning in found)


@settings(max_examples=15)
@given(st.integers(0, 2**32), st.sampled_from([0.1, 3, 40]))
def test_counts_agree_wherever_the_scrapes_fall_among_the_requests(seed, longest_s):
    draw = np.random.default_rng(seed)
    rows = pd.DataFrame(
        request(draw.uniform(-10, 60), *np.sort(draw.uniform(0, longest_s, 2)), tokens)
        for tokens in draw.integers(1, 5000, (draw.integers(1, 200), 2))
    )
    assert complaints(rows, scrapes_of(rows)) == ""


def test_replies_that_end_with_no_error_are_called_dropped():
    rows = pd.DataFrame(steady())
    scrapes = scrapes_of(rows)
    rows.loc[50:59, "status"] = "cut"
    assert "10 of 114 requests were dropped" in complaints(rows, scrapes)


def test_the_server_counts_each_text_of_a_batch_as_a_request():
    rows = pd.DataFrame(steady())
    scrapes = scrapes_of(rows)
    assert (
        complaints(rows.assign(inputs=16), scrapes.assign(finished=16 * scrapes["finished"])) == ""
    )
    assert "answered elsewhere" in complaints(rows.assign(inputs=16), scrapes)


def test_cache_hits_show_even_where_replies_do_not_count_them():
    rows = pd.DataFrame(steady())
    scrapes = scrapes_of(rows).assign(cached_tokens=lambda table: table["input_tokens"] * 0.5)
    assert complaints(rows, scrapes).startswith("cache_hits: By the server's count, 50%")
    assert complaints(rows.assign(cacheable_tokens=50), scrapes) == ""


def test_a_restart_is_named_and_takes_nothing_off_a_counter():
    scrapes = pd.DataFrame({"at": [1, 2, 3, 4], "replica": "one", "finished": [90, 100, 2, 7]})
    assert ServerWindow.of(scrapes, WINDOW).rise("finished") == 15
    assert "restarted" in complaints(pd.DataFrame(steady()), scrapes)


@pytest.mark.parametrize(("late_s", "warnings"), [(0.9, 0), (1.1, 1)])
def test_a_simulator_that_is_a_tenth_late_is_flagged(late_s, warnings):
    scrapes = pd.DataFrame({"at": [1, 2], "replica": "one", "finished": [0, 100]})
    server = ServerWindow.of(scrapes.assign(late_s=[0, late_s]), WINDOW)
    assert len(list(check_simulator(100, server))) == warnings


@pytest.mark.parametrize(
    ("prompt_tokens", "client_lag_s", "stalls"),
    [(100, 0, 1), (10_000, 0, 0), (100, 10, 0)],
    ids=["a stall", "a long prompt", "our own pause"],
)
def test_only_a_silence_that_nothing_else_explains_is_a_stall(prompt_tokens, client_lag_s, stalls):
    slow = request(20, 10.1, 10.5, (prompt_tokens, 20))
    rows = pd.DataFrame([*steady(0, 20), slow, *steady(30.5, 60)])
    assert len(list(check_stalls(Rows.of(rows), WINDOW, client_lag_s))) == stalls


@pytest.mark.parametrize(("others_late_s", "stalls"), [(0, 0), (5, 1)])
def test_replies_that_were_preempted_while_others_went_on_are_no_stall(others_late_s, stalls):
    preempted = [request(19, e2e_s=38, tokens=(100, 1000))] * 6
    others = [request(19, e2e_s=8 + others_late_s, tokens=(100, 1000))] * 3
    times = [*np.arange(0, 11, 0.5), *np.arange(27 + others_late_s, 50, 0.5)]
    usual = [request(at, e2e_s=8, tokens=(100, 1000)) for at in times]
    rows = Rows.of(pd.DataFrame([*usual, *preempted, *others]))
    assert len(list(check_stalls(rows, WINDOW, 0, longest_gap_s=25))) == stalls


def test_an_idle_server_or_a_stall_in_the_warm_up_is_no_stall():
    idle = pd.DataFrame([*steady(0, 20), *steady(40, 60)])
    early = pd.DataFrame([request(-11, 10.1, 10.5), *steady()])
    assert not [*check_stalls(Rows.of(idle), WINDOW, 0), *check_stalls(Rows.of(early), WINDOW, 0)]


@pytest.mark.parametrize(
    ("engine", "cause"),
    [
        ({}, "queueing"),
        ({"server_running_mean": 8, "server_waiting_mean": 0}, "queue before the engine"),
    ],
)
def test_a_queue_that_the_engine_does_not_show_is_not_blamed_on_it(engine, cause):
    def cell(users, ttft_ms):
        figures = {"mean_in_flight": users, "ttft_mean_ms": ttft_ms, "e2e_mean_ms": ttft_ms + 900}
        figures |= {"input_tokens_per_s": 80, "output_tokens_per_s": 800, "total_tokens_per_s": 880}
        return CellSummary("label", cell_key("profile", Users(users)), figures | engine)

    explain_curves(cells := [cell(8, 100), cell(32, 3100)])
    assert (cells[0].diagnosis, cells[1].diagnosis.cause) == (None, cause)


def prompt_heavy(users, requests_per_s, ttft_ms, tpot_ms=None, **engine):
    figures = {"mean_in_flight": users, "requests_per_s": requests_per_s, "ttft_mean_ms": ttft_ms}
    figures |= dict.fromkeys(("input_tokens_per_s", "total_tokens_per_s"), 1024 * requests_per_s)
    figures |= {"output_tokens_per_s": requests_per_s, "e2e_mean_ms": users / requests_per_s * 1e3}
    figures |= {"tpot_mean_ms": tpot_ms} if tpot_ms else {}
    return CellSummary("label", cell_key("profile", Users(users)), figures | engine)


GAUGES_AT_ZERO = {"server_running_mean": 0, "server_waiting_mean": 0}


@pytest.mark.parametrize(
    ("levels", "engine", "cause"),
    [
        ([(8, 8, 100, 9), (32, 8, 3100, 9)], {}, "queueing"),
        ([(8, 8, 1000), (32, 8, 4000)], {}, "queueing"),
        ([(1, 5, 100, 9), (16, 9, 700, 90)], {}, "prefill-bound"),
        ([(1, 19, 52), (16, 23, 690)], {}, "prefill-bound"),
        ([(1, 19, 52), (16, 23, 690)], GAUGES_AT_ZERO | {"prefill_mean_ms": 350}, "prefill-bound"),
        (
            [(1, 19, 52), (16, 23, 690)],
            GAUGES_AT_ZERO | {"prefill_mean_ms": 45},
            "queue before the engine",
        ),
    ],
    ids=["seats", "seats, one token", "slowed decodes", "one token", "vLLM's gauges", "a gateway"],
)
def test_prompts_are_blamed_only_where_they_hold_others_up(levels, engine, cause):
    explain_curves(cells := [prompt_heavy(*level, **engine) for level in levels])
    assert cells[1].diagnosis.cause == cause


@pytest.mark.parametrize("first_token_share", [0.1, 1.0])
def test_one_user_whose_requests_vary_is_not_stalled(first_token_share):
    for seed in range(20):
        took_s = 3 * np.random.default_rng(seed).lognormal(0, 0.8, 8 + 2 * seed)
        rows = pd.DataFrame(
            request(at, first_token_share * each, each)
            for at, each in zip(np.cumsum(took_s) - took_s, took_s, strict=True)
        )
        assert not list(check_stalls(Rows.of(rows), Window(0, took_s.sum()), 0))


@pytest.mark.parametrize(("longest_gap_s", "stalls"), [(0.5, 0), (10, 1)])
def test_a_slow_reply_is_no_stall_if_its_tokens_kept_coming(longest_gap_s, stalls):
    rows = pd.DataFrame([*steady(0, 20), request(20, 0.1, 10.5), *steady(30.5, 60)])
    assert len(list(check_stalls(Rows.of(rows), WINDOW, 0, longest_gap_s))) == stalls


@pytest.mark.parametrize(("before", "fix"), [(None, "Raise"), ("decode-bound", "Add replicas")])
def test_more_seats_are_not_advised_where_the_chips_were_already_the_limit(before, fix):
    def cell(users, cause):
        figures = {"mean_in_flight": users, "ttft_mean_ms": 1}
        diagnosis = cause and Diagnosis(cause, "", "Raise")
        return CellSummary("label", cell_key("profile", Users(users)), figures, diagnosis=diagnosis)

    explain_curves(cells := [cell(4, before), cell(12, "sequence limit")])
    assert cells[1].diagnosis.fix.startswith(fix)
