"""Our users under the plain `locust` command."""

import json
import signal

import pytest
from processes import ROOT, free_port, read_json, run, started, wait_until
from runs import assert_rows_match_the_servers_log, cells, records, rows
from scripted import Server, plain, response

SHORT = ("--llm-input-tokens", "60", "--llm-output-tokens", "6")


def locust(file, server, out, *flags):
    return ("locust", "-f", file, "--headless", "-H", server.url, "--llm-out", out, *flags)


def builtin(name):
    return ROOT / "locustfiles" / f"{name}.py"


@pytest.mark.parametrize(
    ("name", "lengths"),
    [
        ("classification", {(4000, 10)}),
        ("generation", {(500, 1000)}),
        ("mixed", {(4000, 10), (500, 1000)}),
    ],
)
def test_locusts_statistics_have_the_true_counts(tmp_path, name, lengths):
    def some_fail(call):
        return [response(503)] if call.id.endswith("7") else plain(call, 0.1, tokens=5)

    with Server(some_fail) as server:
        flags = ("-u", "4", "-r", "4", "-t", "4s", "--json")
        done = run(*locust(builtin(name), server, tmp_path, *flags))
    counted = [entry for entry in json.loads(done.stdout) if entry["method"] == "POST"]
    statuses = [row["status"] for row in rows(tmp_path) if row["status"] != "cancelled"]
    assert sum(entry["num_requests"] for entry in counted) == len(statuses)
    assert sum(entry["num_failures"] for entry in counted) == statuses.count("http_error") > 0
    assert {(call.tokens, call.max_tokens) for call in server.calls} == lengths
    assert [(cell["profile"], cell["users"]) for cell in cells(tmp_path)] == [(name, "4")]
    assert "WARNING" not in done.stderr
    assert_rows_match_the_servers_log(tmp_path, server)


def test_a_sweep_ends_by_itself(tmp_path):
    with Server(lambda call: plain(call, ttft=0.3)) as server:
        flags = ("--llm-users", "2,4", "--llm-duration", "0.5", "--llm-slo", "ttft_mean<1ms")
        done = run(*locust(builtin("generation"), server, tmp_path, *SHORT, *flags))
    assert records(tmp_path) == [(2, "finished"), (4, "finished")]
    assert done.returncode == 1, done.output


def test_a_failed_preflight_exits_2_and_spells_flags_as_locust_does(tmp_path):
    with Server(models=["scripted"]) as server:
        done = run(*locust(builtin("generation"), server, tmp_path, "--llm-model", "other"))
    assert (done.returncode, server.calls) == (2, [])
    assert "--llm-model: " in done.stderr


def test_slow_requests_get_overtime_so_that_there_is_a_cell(tmp_path):
    with Server(lambda call: plain(call, 0.2, gap=0.7)) as server:
        done = run(*locust(builtin("generation"), server, tmp_path, *SHORT, "-u", "1", "-t", "7s"))
    assert "Time is up" in done.stdout
    assert int(cells(tmp_path)[0]["requests"]) > 0


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_a_held_test_with_its_cell(tmp_path, number):
    out, log = tmp_path / "out", tmp_path / "log"
    with Server() as server:
        command = locust(builtin("generation"), server, out, *SHORT, "-u", "2", "-r", "2")
        with started(*command, log=log) as process:
            wait_until(lambda: len(server.calls) > 60)
            process.send_signal(number)
            process.wait(60)
    assert (records(out), len(cells(out))) == ([(2, "finished")], 1)
    assert "Traceback" not in log.read_text()
    assert_rows_match_the_servers_log(out, server)


def test_a_held_test_ends_its_window_where_the_server_died(tmp_path):
    file, out = ROOT / "locustfiles/generation.py", tmp_path / "out"
    with (
        Server() as server,
        started(
            *locust(file, server, out, *SHORT, "-u", "2", "-r", "2"), log=tmp_path / "log"
        ) as p,
    ):
        wait_until(lambda: len(server.calls) > 80)
        server.stop()
        assert p.wait(60) == 3
    assert [cell["failed"] for cell in cells(out)] == ["0"]
    assert any(row["status"] == "connect_error" for row in rows(out))
    assert "--resume" not in (tmp_path / "log").read_text()


OWN_TASKS = """
from locust import User, constant, task
from locust_llm import LLMUser

class Triage(LLMUser):
    asked = 0

    @task
    def classify(self):
        Triage.asked += 1
        ask, ticket = self.chat, [{"role": "user", "content": "a ticket"}]
        if Triage.asked % 3 == 0:
            ask, ticket = self.complete, "a ticket"
        with ask(ticket, max_tokens=2) as reply:
            assert reply.text == " word word" and reply.measurement.ttft_ms > 0
            if Triage.asked % 2:
                reply.failure("unknown label")
            if Triage.asked == 60 and self.environment.runner.user_count == 1:
                self.environment.runner.quit()

class Bystander(User):
    wait_time = constant(1)

    @task
    def idle(self):
        pass
"""


@pytest.mark.parametrize(
    "flags", [("-u", "2", "-r", "2", "-t", "3s"), ("Triage",)], ids=["with others", "ends itself"]
)
def test_own_tasks_reach_the_reports(tmp_path, flags):
    (file := tmp_path / "locustfile.py").write_text(OWN_TASKS)
    with Server() as server:
        run(*locust(file, server, tmp_path / "out", *flags))
    ended = [row for row in rows(tmp_path / "out") if row["status"] != "cancelled"]
    assert {(row["profile"], row["status"], row["error"]) for row in ended} == {
        ("Triage", "ok", ""),
        ("Triage", "rejected", "unknown label"),
    }
    assert cells(tmp_path / "out")[0]["users"] == "1"
    assert {call.path for call in server.calls} == {"/v1/chat/completions", "/v1/completions"}
    assert_rows_match_the_servers_log(tmp_path / "out", server)


HOG = """
import time
from locust import task
from locust_llm import LLMUser

class Hog(LLMUser):
    profile = "generation"

    @task
    def block_the_loop(self):
        until = time.monotonic() + 0.3
        while time.monotonic() < until:
            pass
"""


def test_a_generator_that_lags_makes_its_cell_invalid(tmp_path):
    (file := tmp_path / "locustfile.py").write_text(HOG)
    with Server() as server:
        flags = (*SHORT, "-u", "6", "--llm-duration", "3")
        done = run(*locust(file, server, tmp_path / "out", *flags))
    (cell,) = cells(tmp_path / "out")
    assert (done.returncode, cell["verdict"]) == (3, "invalid")
    assert "client_lag" in cell["warnings"]
    assert any(int(row["untimed_frames"]) for row in rows(tmp_path / "out"))


def test_a_master_and_its_workers_write_one_folder(tmp_path):
    out, port, file = tmp_path / "out", free_port(), builtin("generation")
    worker = ("locust", "-f", file, "--worker", "--master-port", port)
    with (
        Server() as server,
        started(*worker, log=tmp_path / "1", cwd=tmp_path) as first,
        started(*worker, log=tmp_path / "2", cwd=tmp_path) as second,
    ):
        master = ("--master", "--master-bind-host", "127.0.0.1", "--master-bind-port", port)
        load = ("--expect-workers", "2", "-u", "4", "-r", "4", "-t", "4s")
        run(*locust(file, server, out, *SHORT, *master, *load))
        assert (first.wait(30), second.wait(30)) == (0, 0)
    assert {row["worker"] for row in rows(out)} == {"0", "1"}
    assert read_json(out / "run.json")["cells"][0]["workers"] == 2
    assert not (tmp_path / "runs").exists()
    assert_rows_match_the_servers_log(out, server)
