"""The replay, against queues whose figures can be worked out by hand."""

import statistics

import pytest
from virtual import VirtualRun, slots

from locust_llm_core.model.batching_server import BatchingServer
from locust_llm_core.model.replay import Replay
from locust_llm_core.model.scheduler import Limits, Scheduler
from locust_llm_core.workload.conversations import Conversations
from locust_llm_core.workload.files.loading import load_workload
from locust_llm_core.workload.timing.arrivals import arrivals
from locust_llm_core.workload.timing.pacing import Ramp
from locust_llm_reports import load_run


def replay_of(server, profile="generation"):
    workload = load_workload(profile)
    return Replay(server, Conversations(workload, {profile: 0}, seed=0, cell=1).draw)


def test_one_seat_under_random_arrivals_waits_as_pollaczek_and_khinchine_say():
    replay = replay_of(slots(1))
    replay.start_arrivals(arrivals(load_workload("generation"), 0.5, seed=1, worker=0, workers=1))
    replay.run_until(40_000)
    waits = [played.job.scheduled_at - played.job.arrived_at for played in replay.ended]
    assert statistics.fmean(waits) == pytest.approx(0.5, rel=0.06)


def test_taking_plain_decodes_at_once_changes_no_time(monkeypatch):
    def ends():
        server = BatchingServer(Limits(8, 2048, 9000), lambda step: 0.01 + 1e-6 * sum(step.decodes))
        replay = replay_of(server)
        replay.start_arrivals(
            arrivals(load_workload("generation"), 0.3, seed=1, worker=0, workers=1)
        )
        replay.run_until(100)
        return [played.job.ended_at for played in replay.ended]

    quick = ends()
    monkeypatch.setattr(Scheduler, "repeats_of", lambda *_: 0)
    assert len(quick) > 10
    assert quick == pytest.approx(ends(), rel=2e-3)


def test_later_turns_and_shared_prefixes_hit_the_cache():
    for profile, least in (("rag", 900), ("chat", 100)):
        replay = replay_of(BatchingServer(Limits(8, 8192, 10**6), lambda _: 0.01), profile)
        replay.start_users(Ramp(4, 0))
        replay.run_until(300)
        assert statistics.median(played.job.cached_tokens for played in replay.ended) > least


def test_a_sweep_in_virtual_time_leaves_a_normal_run_folder(tmp_path):
    VirtualRun(tmp_path, slots(8, seconds=2), users="4,16")
    summary = load_run(tmp_path)["summary"]
    assert list(summary["requests_per_s"]) == pytest.approx([2, 4], rel=0.01)
    assert list(summary["e2e_p50_ms"]) == pytest.approx([2000, 4000])
    assert set(summary["verdict"]) == {"valid"}
