"""However a sweep is stopped, its finished cells are kept, and it can be carried on."""

import resource
import signal

import pytest
from processes import locust_llm, read_json, started, wait_until
from runs import SMALL, assert_rows_match_the_servers_log, cells, records, rows
from scripted import Server

LEVELS = ("--users", "2,4", "--duration", "1.5", "--seed", "7")


def start(server, tmp_path):
    words = ("run", "--host", server.url, "--out", tmp_path / "out", *SMALL, *LEVELS)
    return started("locust-llm", *words, log=tmp_path / "log")


def wait_for_second_cell(server):
    wait_until(lambda: any("-2.1-" in call.id for call in server.calls[-5:]))


def assert_resumes(out):
    done = locust_llm("run", "--resume", "--out", out)
    assert "[1/2]" not in done.stdout
    measured = [(2, "finished"), (4, "abandoned"), (4, "finished")]
    assert records(out)[:3] == measured, done.output
    assert [state for _, state in records(out)[3:]] == ["drift_check"]
    assert [cell["users"] for cell in cells(out)] == ["2", "4"]
    assert {row["attempt"] for row in rows(out) if row["cell"] == "1"} == {"1"}
    info = read_json(out / "run.json")
    assert (info["state"], info["seed"], info["notes"]) == ("finished", 7, [])


@pytest.mark.parametrize(
    ("number", "exit_code"), [(signal.SIGINT, 130), (signal.SIGTERM, 143), (signal.SIGHUP, 129)]
)
def test_a_signal_saves_and_reports_the_finished_cells(tmp_path, number, exit_code):
    if number == signal.SIGHUP and signal.getsignal(number) == signal.SIG_IGN:
        pytest.skip("under nohup, a run ignores it too")
    out = tmp_path / "out"
    with Server() as server, start(server, tmp_path) as process:
        wait_for_second_cell(server)
        process.send_signal(number)
        assert process.wait(60) == exit_code
    assert [cell["users"] for cell in cells(out)] == ["2"]
    assert read_json(out / "run.json")["state"] == "interrupted"
    assert "--resume" in (said := (tmp_path / "log").read_text())
    assert "Traceback" not in said
    assert_rows_match_the_servers_log(out, server)


def test_after_kill_9_the_report_reads_a_torn_row_and_the_run_resumes(tmp_path):
    out = tmp_path / "out"
    with Server() as server:
        with start(server, tmp_path):
            wait_for_second_cell(server)
        with (out / "requests.csv").open("a") as file:
            file.write('torn,generation,2,1,1,0,17,"half')
        locust_llm("report", out)
        assert [cell["users"] for cell in cells(out)] == ["2"]
        for flags in (("--profile", "rag"), ("--output-tokens", "7"), ("--timeout", "5")):
            refused = locust_llm("run", "--resume", "--out", out, *flags)
            assert (refused.returncode, flags[0] in refused.stderr) == (2, True)
        assert_resumes(out)
        calls = len(server.calls)
        again = locust_llm("run", "--resume", "--out", out, "--host", server.url, *SMALL, *LEVELS)
    assert ("already has every cell" in again.stdout, len(server.calls)) == (True, calls)
    assert "torn" not in (out / "requests.csv").read_text()


def test_a_server_that_dies_stops_the_sweep_promptly(tmp_path):
    out = tmp_path / "out"
    with Server() as server, start(server, tmp_path) as process:
        wait_for_second_cell(server)
        server.stop()
        assert process.wait(60) == 3
    assert "The server has stopped serving" in (tmp_path / "log").read_text()
    assert 0 < [row["status"] for row in rows(out)].count("connect_error") < 200
    with Server(port=server.port):
        assert_resumes(out)


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs Linux")
def test_a_full_disk_stops_the_sweep(tmp_path):
    out = tmp_path / "out"
    with Server() as server:
        with start(server, tmp_path) as process:
            wait_for_second_cell(server)
            room = (out / "requests.csv").stat().st_size + 100
            resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (room, room))
            assert process.wait(60) == 3
        assert f"Cannot write to {out}" in (tmp_path / "log").read_text()
        assert_resumes(out)


def test_resume_needs_a_run(tmp_path):
    assert "--out" in locust_llm("run", "--resume").stderr
    assert "not a run folder" in locust_llm("run", "--resume", "--out", tmp_path).stderr
