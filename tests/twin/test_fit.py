"""Fits to modelled servers whose make-up is known. This tests the code, not its accuracy."""

import functools
import itertools
import random
from types import SimpleNamespace

import numpy as np
import pytest
import scipy.optimize
from processes import read_csv, read_json
from virtual import VirtualRun

from locust_llm.master.levels.calibration import Calibration, calibration_curves
from locust_llm_core.model.batching_server import BatchingServer
from locust_llm_core.model.intake import Intake
from locust_llm_core.model.scheduler import Limits
from locust_llm_core.model.server import Job
from locust_llm_core.model.twin import CHECK_PROFILE, read_twin
from locust_llm_core.runfolder.keys import Rate, Users
from locust_llm_core.workload.files.loading import load_workload
from locust_llm_core.workload.profile import Profile
from locust_llm_core.workload.timing.arrivals import arrivals
from locust_llm_reports.twin import playback
from locust_llm_reports.twin.against import Pair, misfit_in
from locust_llm_reports.twin.fit.api_server import held_by_api_server
from locust_llm_reports.twin.fit.equations import _shares
from locust_llm_reports.twin.fit.least_squares import nonnegative
from locust_llm_reports.twin.playback import Demand, Drawn, play
from locust_llm_reports.twin_reports import write_calibration

FIGURES = ("total_tokens_per_s", "ttft_mean_ms", "tpot_mean_ms")


def server(seats=256, cache=200_000):
    """20 ms a step, or 50 µs for each of its tokens, and 0.3 µs for each token that it reads."""

    def step_seconds(step):
        return max(0.02, 5e-5 * step.tokens) + 3e-7 * sum(step.decodes)

    limits = Limits(seats, 8192, cache, 16)
    return BatchingServer(limits, step_seconds, intake=Intake(0.003, plans_ahead=True))


def write_table(path, lengths, levels, noise=lambda: 1, **limits):
    """As `vllm bench serve` measures: so many requests, from users who start together."""
    lines = [",".join(["input_tokens,output_tokens,users,requests", *FIGURES])]
    for tokens in lengths:
        workload = load_workload(Profile(name="own", input_tokens=tokens, output_tokens=40))
        for users in levels:
            demand = Demand(workload, Users(users), requests=3 * users)
            figures = play(server(**limits), demand, 0).figures
            row = [tokens, 40, users, 3 * users, *(figures[name] * noise() for name in FIGURES)]
            lines.append(",".join(map(str, row)))
    path.write_text("\n".join(lines))
    return path


@pytest.mark.parametrize(
    ("limits", "setting", "value"),
    [({"seats": 12}, "max_num_seqs", 12), ({"cache": 12_000}, "kv_cache_tokens", 12_000)],
)
def test_a_limit_that_nobody_states_is_fitted(command, tmp_path, limits, setting, value):
    fitted = write_table(tmp_path / "fitted.csv", (100, 600, 2000), (1, 4, 10, 32), **limits)
    unseen = write_table(tmp_path / "unseen.csv", (1200,), (2, 24), **limits)
    code, said = command("predict", fitted, "--against", unseen, "--out", "out")
    twin, pairs = read_twin(tmp_path / "out"), read_csv("out/against.csv")
    assert code == 0 and "A step takes 20" in said
    assert getattr(twin.settings, setting) == pytest.approx(value, rel=0.06)
    assert twin.origins[setting] == "fitted" and twin.settings.padding_gap is None
    assert ",".join(pairs[0]) == (
        "figure,input_tokens,output_tokens,users,rate,measured,predicted,low,high"
    )
    assert {(p["figure"], p["users"]) for p in pairs} >= {
        (figure, users) for figure in FIGURES for users in ("2", "24")
    }
    for pair in pairs:
        assert float(pair["predicted"]) == pytest.approx(float(pair["measured"]), rel=0.1)
        assert float(pair["low"]) <= float(pair["measured"]) <= float(pair["high"])


def test_a_server_that_it_does_not_fit_gets_no_prediction(command, tmp_path):
    noise = functools.partial(random.Random(0).lognormvariate, 0, 0.5)
    table = write_table(tmp_path / "erratic.csv", (100, 600, 2000), (1, 2, 4), noise)
    code, said = command("predict", table, "--profile", "rag", "--out", "out")
    assert code == 3 and "does not fit this server" in said
    assert not (tmp_path / "out").exists()


def test_too_few_cells_are_refused(command, tmp_path):
    code, said = command("predict", write_table(tmp_path / "few.csv", (100,), (1, 2)))
    assert code == 2 and "at least 4 cells" in said and "locust-llm calibrate" in said


class VirtualCalibration(VirtualRun):
    sweep = staticmethod(
        functools.partial(Calibration, stated={"kv_cache_tokens": 48_000, "max_num_seqs": 32})
    )
    plan_curves = staticmethod(lambda options, users: calibration_curves("User"))


def test_calibration_is_short_and_checked_on_a_cell_that_was_kept_out(tmp_path, undrawn):
    run = VirtualCalibration(tmp_path, server(seats=32, cache=48_000))
    write_calibration(tmp_path)
    *fitted, check = run.info.finished_cells
    assert run.seconds < 300 and check.profile == CHECK_PROFILE
    assert read_json(tmp_path / "twin.json")["cells"] == len(fitted)
    assert read_twin(tmp_path).measured.kv_tokens > 0.85 * 48_000
    pairs = {pair["figure"]: pair for pair in read_csv(tmp_path / "against.csv")}
    assert {float(pair["rate"]) for pair in pairs.values()} == {check.key.load.level}
    for name in FIGURES:
        predicted, measured = (float(pairs[name][side]) for side in ("predicted", "measured"))
        assert predicted == pytest.approx(measured, rel=0.05)


@pytest.mark.parametrize(
    ("figure", "measured_ms", "fits"),
    [("ttft_mean_ms", 250, True), ("ttft_mean_ms", 1000, False), ("e2e_mean_ms", 200, False)],
)
def test_a_check_that_waits_far_longer_than_predicted_is_a_misfit(figure, measured_ms, fits):
    """As on a server that ends one batch before it begins the next, whose TPOT is easy."""
    cell = SimpleNamespace(figures={figure: measured_ms})
    said = misfit_in([Pair(cell, figure, 100, 80, 120, outside=False)])
    assert not said if fits else f"of 100.0 ms where {measured_ms:,}.0 ms was measured" in said


def test_a_rate_far_past_capacity_is_played_without_drawing_every_arrival(monkeypatch):
    drawn = itertools.count()

    def counted(*arguments, **named):
        return (arrival for arrival, _ in zip(arrivals(*arguments, **named), drawn, strict=False))

    monkeypatch.setattr(playback, "arrivals", counted)
    workload = load_workload(Profile(name="own", input_tokens=20, output_tokens=50))
    played = play(server(seats=4), Demand(workload, Rate(5000), max_in_flight=100), 100)
    assert played.overloaded and played.figures["requests_per_s"] == pytest.approx(4, rel=0.05)
    assert played.figures["mean_in_flight"] > 95 and next(drawn) < 5000


def test_conversations_that_are_drawn_once_play_as_if_drawn_anew():
    workload, drawn = load_workload("chat"), Drawn()
    for users in (2, 5, 3):
        anew, again = (Demand(workload, Users(users), drawn=each) for each in (None, drawn))
        assert play(server(), anew, 10).figures == play(server(), again, 10).figures


def test_a_wait_before_the_engine_is_told_from_a_far_client_and_from_a_queue():
    def cell(ttft_ms, queue_ms):
        figures = {"ttft_mean_ms": ttft_ms, "queue_wait_mean_ms": queue_ms}
        figures |= {"prefill_mean_ms": 10, "tpot_mean_ms": 10}
        return SimpleNamespace(cell=SimpleNamespace(figures=figures))

    far, queued, held = cell(110, 0), cell(900, 780), cell(300, 0)
    assert held_by_api_server([far, queued, held]) == [held]


@pytest.mark.parametrize(("others", "ttft_steps"), [(0, [1]), (1, [1, 2]), (2, [1, 2, 3])])
def test_one_request_of_a_burst_makes_the_second_step_of_an_idle_server(others, ttft_steps):
    jobs, idle = [Job(10, 5, arrived_at=0.0) for _ in range(1 + others)], server()
    for job in jobs:
        idle.submit(job)
    idle.run_until(1.0)
    assert [round(job.first_token_at / 0.02) for job in jobs] == ttft_steps


def test_a_step_outside_every_request_counts_for_exactly_nothing():
    log = {"ended_at": np.arange(1.0, 41), "seconds": np.ones(40)}
    begins = np.linspace(10.1, 20.3, 7)
    shares = _shares(log, begins, begins + 6.7, np.random.default_rng(0).random(7))
    assert not shares[:10].any() and shares[10:27].all() and not shares[27:].any()


@pytest.mark.parametrize("seed", range(5))
def test_nonnegative_least_squares_agrees_with_scipy(seed):
    generator = np.random.default_rng(seed)
    matrix, wanted = generator.normal(size=(30, 12)), generator.normal(size=30)
    assert nonnegative(matrix, wanted) == pytest.approx(scipy.optimize.nnls(matrix, wanted)[0])
