"""Whole cells and sweeps in virtual time, on servers with no fault."""

import pytest
from known_cells import FIXED, VARIED, Batching, Case, Queue
from virtual import VirtualRun

from locust_llm_core.model.batching_server import BatchingServer
from locust_llm_core.model.scheduler import Limits


@pytest.mark.parametrize(
    "case",
    [
        Case(Queue(8, 2, cv=0.5), rate=3.3),
        Case(Queue(64, 10), rate=12),
        Case(Queue(8, 2, cv=1.2), users=1),
        Case(Queue(48, 5, cv=0.8), VARIED, users=4),
        Case(Batching(kv_tokens=12_000), FIXED, users=48),
    ],
    ids=["near capacity", "overloaded", "one user", "heavy tails", "a full cache"],
)
def test_a_server_that_never_pauses_has_no_stall(tmp_path, case):
    for seed in range(2):
        cell, _ = case.measure(tmp_path, seed)
        assert not cell.warns("compile_stall")


@pytest.mark.parametrize("profile", ["generation", "classification", "context"])
def test_slots_are_queueing_however_long_the_prompts(tmp_path, profile):
    run = VirtualRun(tmp_path, Queue(8, cv=0.2)(), profile=profile, users="1,8,32")
    causes = [cell.diagnosis and cell.diagnosis.cause for cell in run.source().cells]
    assert causes == [None, None, "queueing"]


@pytest.mark.parametrize(("seats", "cause"), [(4, "prefill-bound"), (1, "sequence limit")])
def test_many_quick_steps_do_not_hide_that_the_time_goes_on_prompts(tmp_path, seats, cause):
    server = BatchingServer(Limits(seats, 8192, 10**5), lambda step: max(0.01, 4e-5 * step.tokens))
    run = VirtualRun(tmp_path, server, profile="classification", users=16, duration=7)
    assert run.source().cells[0].diagnosis.cause == cause
