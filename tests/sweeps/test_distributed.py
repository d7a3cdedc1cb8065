"""A master and its workers, each a real process."""

import contextlib
import itertools
import signal

import psutil
import pytest
from processes import free_port, locust_llm, read_json, started, wait_until
from runs import SMALL, assert_rows_match_the_servers_log, cells, records, rows, sweep
from scripted import Server, plain

SKEWED_CLOCKS = """
import time
wall, steady = time.time, time.perf_counter
time.time, time.perf_counter = lambda: wall() + 420, lambda: steady() + 9000
"""
OTHER_VERSION = "import locust_llm_core.version as v; v.VERSION = '0.0.1'"


class WorkerOptions(contextlib.ExitStack):
    def __init__(self, folder):
        super().__init__()
        self.folder, self.out, self.port = folder, folder / "out", free_port()
        self.server = self.enter_context(Server(lambda call: plain(call, 0.2)))
        self._workers = 0

    def master(self, *flags, **options):
        bind = ("--master-bind-host", "127.0.0.1", "--master-bind-port", self.port)
        words = ("run", "--host", self.server.url, "--out", self.out, *SMALL, *bind, *flags)
        return self.enter_context(
            started("locust-llm", *words, log=self.folder / "master", **options)
        )

    def worker(self, prelude=""):
        self._workers += 1
        (home := self.folder / f"worker-{self._workers}").mkdir()
        (home / "sitecustomize.py").write_text(prelude)
        options = {"log": home / "log", "cwd": home, "env": {"PYTHONPATH": str(home)}}
        return self.enter_context(
            started("locust-llm", "worker", "--master-port", self.port, **options)
        )

    @property
    def said(self):
        text = (self.folder / "master").read_text()
        assert "Traceback" not in text, text
        return text


@pytest.fixture
def cluster(tmp_path):
    with WorkerOptions(tmp_path) as cluster:
        yield cluster


def test_one_user_on_each_worker_is_staggered_as_on_one(tmp_path):
    with Server(lambda call: plain(call, 0.6)) as server:
        sweep(server.url, tmp_path, "--processes", "3", "--users", "3", "--duration", "1")
    start = read_json(tmp_path / "run.json")["cells"][0]["window_start"]
    sent = sorted(at for row in rows(tmp_path) if (at := float(row["sent_at"])) >= start)
    assert len(sent) >= 4
    assert min(later - at for at, later in itertools.pairwise(sent)) > 0.07  # even is 0.2


def test_processes_share_a_rate_and_a_dataset_that_only_the_master_has(cluster):
    (cluster.folder / "p.txt").write_text("".join(f"prompt number {n}\n" for n in range(900)))
    (profile := cluster.folder / "p.yaml").write_text(
        "name: own\ndataset: p.txt\noutput_tokens: 4\narrivals: {process: constant}\n"
    )
    flags = ("--profile", profile, "--rate", "20", "--duration", "2", "--processes", "2")
    locust_llm("run", "--host", cluster.server.url, "--out", cluster.out, *flags)
    assert int(cells(cluster.out)[0]["requests"]) == pytest.approx(40, abs=3)
    assert {row["worker"] for row in rows(cluster.out)} == {"0", "1"}
    assert len({call.text for call in cluster.server.calls}) == len(cluster.server.calls)
    assert_rows_match_the_servers_log(cluster.out, cluster.server)


def test_clocks_that_differ_by_minutes_line_up(cluster):
    workers = [cluster.worker(), cluster.worker(SKEWED_CLOCKS)]
    cluster.master("--expect-workers", "2", "--users", "8", "--duration", "2").wait(120)
    assert [worker.wait(30) for worker in workers] == [0, 0], cluster.said
    arrived = {call.id: call.at for call in cluster.server.calls}
    done = [row for row in rows(cluster.out) if row["status"] == "ok"]
    assert all(abs(float(row["sent_at"]) - arrived[row["request_id"]]) < 1 for row in done)
    assert float(cells(cluster.out)[0]["mean_in_flight"]) == pytest.approx(8, rel=0.1)
    assert len({call.text[:60] for call in cluster.server.calls}) == len(cluster.server.calls)
    assert_rows_match_the_servers_log(cluster.out, cluster.server)


def test_a_worker_whose_master_was_killed_stops_the_load(cluster):
    master = cluster.master("--expect-workers", "1", "--users", "2", "--duration", "60")
    worker = cluster.worker()
    wait_until(lambda: len(cluster.server.calls) > 10)
    master.kill()
    assert worker.wait(50) == 3
    assert "master has been silent" in (cluster.folder / "worker-1/log").read_text()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_no_process_outlives_the_master(cluster, number):
    master = cluster.master("--processes", "2", "--users", "4", "--duration", "60")
    wait_until(lambda: len(cluster.server.calls) > 20)
    children = psutil.Process(master.pid).children(recursive=True)
    master.send_signal(number)
    assert master.wait(60) == (130 if number == signal.SIGINT else -9)

    def gone(child):
        with contextlib.suppress(psutil.NoSuchProcess):
            return child.status() == psutil.STATUS_ZOMBIE
        return True

    assert len(children) >= 2
    wait_until(lambda: all(map(gone, children)))
    if number == signal.SIGINT:
        assert_rows_match_the_servers_log(cluster.out, cluster.server)


@pytest.mark.parametrize(
    ("number", "words"),
    [
        (signal.SIGKILL, "died or stalled"),
        (signal.SIGSTOP, "died or stalled"),
        (signal.SIGTERM, "stopped in mid-cell"),
        (None, "joined in mid-cell"),
    ],
    ids=["dies", "stalls", "leaves", "joins"],
)
def test_a_cell_that_a_worker_spoils_is_run_again(cluster, number, words):
    duration = "2" if number else "7"
    master = cluster.master(
        "--expect-workers", "2" if number else "1", "--users", "4", "--duration", duration
    )
    first = cluster.worker()
    if number:
        cluster.worker()
    wait_until(lambda: cluster.server.calls)
    if number:
        first.send_signal(number)
    else:
        cluster.worker()
    master.wait(120)
    assert records(cluster.out) == [(4, "abandoned"), (4, "finished")], cluster.said
    (note,) = read_json(cluster.out / "run.json")["notes"]
    assert note.startswith("Worker ")
    assert words in note
    assert note in cluster.said
    assert float(cells(cluster.out)[0]["mean_in_flight"]) == pytest.approx(4, rel=0.1)


def test_losing_the_last_worker_stops_the_run(cluster):
    master = cluster.master("--expect-workers", "1", "--users", "2", "--duration", "60")
    worker = cluster.worker()
    wait_until(lambda: cluster.server.calls)
    worker.kill()
    assert master.wait(60) == 3
    assert "No worker is left" in cluster.said
    assert "--resume" in cluster.said


def test_workers_that_never_arrive_and_a_master_that_never_does(cluster):
    master = cluster.master("--expect-workers", "2", "--expect-workers-max-wait", "0.5")
    alone = locust_llm("worker", "--master-port", free_port(), "--max-wait", "0.5")
    assert (master.wait(60), alone.returncode) == (2, 2)
    assert "Only 0 of 2 workers arrived" in cluster.said
    assert "No master answered" in alone.stderr


@pytest.mark.parametrize(
    ("prelude", "env", "words"),
    [(OTHER_VERSION, {}, "runs locust-llm 0.0.1"), ("", {"OPENAI_API_KEY": "k"}, "has no key")],
    ids=["version", "key"],
)
def test_a_worker_that_cannot_do_the_job_is_refused(cluster, prelude, env, words):
    master, worker = cluster.master("--expect-workers", "1", env=env), cluster.worker(prelude)
    assert (master.wait(60), worker.wait(60)) == (2, 2)
    assert words in cluster.said
    assert cluster.server.calls == []


def test_a_busy_port_is_bad_input(cluster):
    flags = ("--expect-workers", "1", "--master-bind-port", cluster.server.port)
    done = sweep(cluster.server.url, cluster.out, *flags, "--master-bind-host", "127.0.0.1")
    assert (done.returncode, "--master-bind-port" in done.stderr) == (2, True)
