"""Where a sweep spends its time, and what it says of the time left."""

import re
from collections import Counter

import pytest
from known_cells import VARIED, Queue, Simulated
from virtual import VirtualRun

EIGHT_LEVELS = "1,2,4,8,16,32,64,128"


@pytest.fixture(scope="module")
def varied(tmp_path_factory):
    path = tmp_path_factory.mktemp("profile") / "varied.yaml"
    path.write_text("name: varied\n" + VARIED)
    return path


def minutes_said(sentence):
    number, unit = re.search(r"about (\d+) (s|min)", sentence).groups()
    return int(number) / (60 if unit == "s" else 1)


def test_the_default_profiles_take_under_four_minutes_on_the_simulators_model(tmp_path):
    runs = [
        VirtualRun(tmp_path / name, Simulated()(), users=EIGHT_LEVELS, profile=name)
        for name in ("classification", "generation")
    ]
    assert sum(run.seconds for run in runs) < 240
    assert {cell.verdict for run in runs for cell in run.source().cells} == {"valid"}


def test_only_the_levels_near_the_answer_get_a_second_and_longer_window(tmp_path, varied):
    run = VirtualRun(tmp_path, Queue(16, 4)(), users=EIGHT_LEVELS, profile=varied)
    attempts = Counter(each.users for each in run.info.cells if not each.drift_check)
    again = {users for users, count in attempts.items() if count > 1}
    assert 16 in again
    assert not again & {1, 2, 4}
    assert {each.users for each in run.info.finished_cells if not each.rough} >= again
    assert len(run.source().cells) == 8


@pytest.mark.parametrize(
    "typed", [{"users": EIGHT_LEVELS}, {"users": "1,4,16,64", "duration": 60}], ids=str
)
def test_a_run_says_how_long_it_takes_and_keeps_that_current(tmp_path, typed):
    run = VirtualRun(tmp_path, Queue(32, 10)(), output_tokens=100, **typed)
    assert run.said[0].startswith("First guess: this takes about")
    updates = [minutes_said(line) for line in run.said if line.startswith("Time left")]
    assert len(updates) >= run.seconds // 70
    # The first guess is for a server five times as fast, so this much comes from its requests.
    assert 0.55 < max(updates) / (run.seconds / 60) < 1.2
    assert updates[-1] <= 1


@pytest.mark.parametrize(
    ("slo", "cap"), [("ttft_p95<2s", 8), ("ttft_p99<0.3s", 8), ("e2e_p95<1s", None)]
)
def test_short_cells_can_be_judged_by_an_slo_that_is_given_afterwards(tmp_path, slo, cap):
    run = VirtualRun(
        tmp_path, Queue(8, 2)(), users="1,4,16,64", input_tokens=500, output_tokens=100
    )
    result = run.result(slo=slo)
    assert "ttft_p95_ms" not in result.curve.at(4).figures
    assert result.shape.cap == (cap and pytest.approx(cap, abs=1))
    assert result.slo.met_in(result.curve.at(4)) is bool(cap)


def test_the_time_left_allows_for_the_long_windows_of_a_server_that_varies(tmp_path):
    run = VirtualRun(tmp_path, Queue(64, 1, cv=0.3)(), users="1,2,3,4,5", output_tokens=100)
    second = next(place for place, line in enumerate(run.said) if line.startswith("[2/5]"))
    update = next(line for line in run.said[second:] if line.startswith("Time left"))
    assert minutes_said(update) >= 2  # three more levels and a check, of about 40 s each
