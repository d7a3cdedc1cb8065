"""Servers that shed load, restart or slow down during a sweep."""

import random
import threading

import pytest
from runs import cells, records, sweep
from scripted import Server, plain, response
from virtual import STARTS_AT, VirtualRun, slots

from locust_llm_reports.curves.drift import slowdown


class Restarting:
    """A modelled server behind a gateway, which answers 502 while `is_down` says so."""

    def __init__(self, server, is_down):
        self._server, self._is_down, self._open = server, is_down, set()

    def __getattr__(self, name):
        return getattr(self._server, name)

    def submit(self, job):
        if self._is_down(self.now):
            job.refused_with = 502
        else:
            self._open.add(job)
            self._server.submit(job)

    def abort_all(self):
        self._open = set()
        self._server.abort_all()

    def run_until(self, at):
        if self._open and self._is_down(self.now):
            lost = sorted(self._open, key=lambda job: job.arrived_at)
            self.abort_all()
            for job in lost:
                job.refused_with, job.ended_at = 502, self.now
            return lost
        ended = self._server.run_until(at)
        self._open -= set(ended)
        return ended


def states(run):
    return [(record.key.level, record.state) for record in run.info.cells]


def slowing(seats, seconds_at):
    return slots(
        seats,
        idle_seconds=lambda job: [s * seconds_at(job.scheduled_at - STARTS_AT) for s in (0.1, 0.9)],
    )


def test_a_server_that_sheds_load_and_our_probe_too_is_a_finding(tmp_path):
    seats = threading.Semaphore(2)

    def two_seats(call):
        if call.id.startswith("preflight") and not server.calls:
            yield from plain(call, ttft=0)
        elif call.id.startswith("preflight") or not seats.acquire(blocking=False):
            yield response(429 if call.id[-1] in "13579" else 503, {"error": "busy"})
        else:
            try:
                yield from plain(call, ttft=0.3)
            finally:
                seats.release()

    with Server(two_seats, script_probes=True) as server:
        done = sweep(server.url, tmp_path, "--users", "16", "--duration", "1")
    assert (done.returncode, records(tmp_path)) == (0, [(16, "finished")]), done.output
    assert "failures" in cells(tmp_path)[0]["warnings"]


@pytest.mark.parametrize("load", [{"users": "1"}, {"users": "8"}, {"rate": "6"}], ids=str)
def test_a_cell_during_which_the_server_restarted_is_run_again(tmp_path, load):
    server = Restarting(slots(64), lambda now: 8 < now - STARTS_AT < 9)
    run = VirtualRun(tmp_path, server, duration=20, **load)
    assert [state for _, state in states(run)] == ["repeated", "finished"]
    (cell,) = run.source().cells
    assert cell.figures["failed"] == 0
    assert "the server restarted" in run.info.notes[0]


def test_a_server_that_goes_down_at_a_load_every_time_is_a_finding(tmp_path):
    def is_down(now):
        return 8 < now - began[-1] < 9

    def note_start(workers):
        began.append(workers.recorder.info.cells[-1].started_at)

    began = [STARTS_AT]
    server = Restarting(slots(64), is_down)
    run = VirtualRun(tmp_path, server, users=8, duration=20, at_each_step=note_start)
    assert [state for _, state in states(run)] == ["repeated", "repeated", "finished"]
    (cell,) = run.source().cells
    assert (cell.verdict, cell.warns("server_restarted")) == ("suspect", True)


@pytest.mark.parametrize("users", [1, 4])
def test_failures_at_random_are_no_restart(tmp_path, users):
    chance, server = random.Random(1), slots(64)
    submit = server.submit
    server.submit = lambda job: (
        setattr(job, "refused_with", 503) if chance.random() < 0.5 else submit(job)
    )
    assert states(VirtualRun(tmp_path, server, users=users, duration=100)) == [(users, "finished")]


def test_a_steady_server_has_one_early_level_checked_and_no_warning(tmp_path):
    run = VirtualRun(tmp_path, slots(8), users="1,4,8,16", duration=12)
    assert states(run)[3:] == [(16, "finished"), (1, "drift_check")]
    source = run.source()
    assert [cell.verdict for cell in source.cells] == ["valid"] * 4
    assert (source.cautions, source.notes[-1].startswith("No drift")) == ([], True)


def test_a_server_that_slows_through_the_sweep_has_drift_and_no_inversion(tmp_path):
    server = slowing(8, lambda elapsed_s: 1 + elapsed_s / 300)
    run = VirtualRun(tmp_path, server, users="4,8,16,32", duration=12)
    assert states(run)[-1] == (8, "drift_check")
    result = run.result()
    assert [cell.warns("drift") for cell in result.curve.cells] == [False, False, True, True]
    assert "slower during the run" in result.source.cautions[0]
    assert result.shape.inversion is None


def test_a_true_inversion_stands_after_its_check(tmp_path):
    server = slots(64, decode_slowdown=lambda served: max(1, (served / 8) ** 1.3))
    run = VirtualRun(tmp_path, server, users="4,8,32", duration=20)
    result = run.result()
    assert (states(run)[-1], result.shape.inversion) == ((8, "drift_check"), 32)
    assert slowdown(result.curve.cells[-1]) > 0.98


@pytest.mark.parametrize(("seats", "change"), [(6, "25% slower"), (12, "50% faster")])
def test_a_resume_on_another_server_casts_doubt_only_on_what_it_added(tmp_path, seats, change):
    VirtualRun(tmp_path, slots(8), users="1,4,16,32", duration=12)
    result = VirtualRun(tmp_path, slots(seats), resume=True, users=24).result()
    assert [cell.level for cell in result.curve.cells if cell.warns("drift")] == [24]
    assert (change in result.source.cautions[0], result.shape.inversion) == (True, None)


def test_under_a_rate_drift_shows_in_latency(tmp_path):
    server = slowing(64, lambda elapsed_s: 1 if elapsed_s < 40 else 1.3)
    source = VirtualRun(tmp_path, server, rate="4,8,12,16", duration=15).source()
    assert "median E2E of 1,000 ms at first, and 1,300 ms" in source.cautions[0]
