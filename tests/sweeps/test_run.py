"""`locust-llm run` against a server whose timing and counts are known."""

import os
import pty
import subprocess
import sys

import pytest
from processes import BIN, environment, locust_llm, read_json
from runs import SMALL, assert_rows_match_the_servers_log, cells, rows, sweep
from scripted import HANG_UP, Server, delta, event, plain, response, usage

from locust_llm_reports import load_run

SUMMARY_COLUMNS = """label profile users rate input_tokens output_tokens mean_in_flight requests
failed requests_per_s input_tokens_per_s output_tokens_per_s total_tokens_per_s
normalized_throughput verdict warnings""".split()  # noqa: SIM905


def one_second(call):
    return plain(call, ttft=0.5, gap=0.1)


def test_a_sweep_measures_what_the_server_did_and_raises_no_warning(tmp_path):
    out = tmp_path / "out"
    with Server(one_second, key="sk-hush") as server:
        flags = ("--users", "12,24", "--duration", "3")
        done = sweep(server.url + "/v1/", out, *flags, env={"OPENAI_API_KEY": "sk-hush"})
    assert done.returncode == 0, done.output
    assert "[1/2] generation" in done.stdout
    assert "[2/2] generation" in done.stdout
    low, high = cells(out)
    assert set(SUMMARY_COLUMNS) <= low.keys()
    for cell, users in ((low, 12), (high, 24)):
        assert (cell["verdict"], cell["warnings"], cell["failed"]) == ("valid", "", "0")
        assert float(cell["total_tokens_per_s"]) == pytest.approx(66 * users, rel=0.06)
        assert float(cell["mean_in_flight"]) == pytest.approx(users, rel=0.02)
        assert 500 <= float(cell["ttft_p50_ms"]) < 590
        assert float(cell["itl_p50_ms"]) == pytest.approx(100, rel=0.1)
        assert cell["ttft_p99_ms"] == ""
    assert float(high["normalized_throughput"]) == pytest.approx(2, rel=0.06)

    assert_rows_match_the_servers_log(out, server)
    assert {call.tokens for call in server.calls} == {60}
    assert len({" ".join(call.text.split()[:8]) for call in server.calls}) == len(server.calls)
    assert all(call.body["ignore_eos"] for call in server.calls)
    last_starts = sorted(float(row["sent_at"]) for row in rows(out) if row["cell"] == "2")[-24:]
    assert last_starts[-1] - last_starts[0] > 0.6, "the users move in lockstep"

    files = [path for path in out.rglob("*") if path.is_file()]
    assert {"run.json", "itl.csv", "summary.json", "report.md", "report.html"} < {
        path.name for path in files
    }
    assert not any(b"sk-hush" in path.read_bytes() for path in files)
    assert read_json(out / "run.json")["clock_source"] == (
        "kernel" if sys.platform == "linux" else "monotonic"
    )
    run = load_run(out)
    assert (len(run["requests"]), list(run["summary"]["users"])) == (len(rows(out)), [12, 24])

    before = (out / "requests.csv").read_bytes()
    again = sweep(server.url, out)
    assert (again.returncode, (out / "requests.csv").read_bytes()) == (2, before)
    assert "never overwritten" in again.stderr


def test_slow_requests_are_not_dropped_at_the_windows_end(tmp_path):
    def some_slow(call):
        return plain(call, ttft=2.5 if call.id.endswith("0") else 0.1)

    with Server(some_slow) as server:
        sweep(server.url, tmp_path, "--users", "8", "--duration", "1", "--warmup", "0")
    (record,) = read_json(tmp_path / "run.json")["cells"]
    overlapping = [row for row in rows(tmp_path) if float(row["sent_at"]) < record["window_end"]]
    assert {row["status"] for row in overlapping} == {"ok"}
    assert max(float(row["sent_at"]) for row in rows(tmp_path)) > record["window_end"]


def test_failures_stay_out_of_the_figures_and_are_a_finding(tmp_path):
    def half_fail(call):
        return [response(429, {"error": "=busy"})] if int(call.id[-1]) % 2 else plain(call, 0.3)

    with Server(half_fail) as server:
        flags = ("--users", "8", "--duration", "2")
        done = sweep(server.url, tmp_path, *flags)
    (cell,) = cells(tmp_path)
    assert "failures" in cell["warnings"]
    assert int(cell["failed"]) == pytest.approx(int(cell["requests"]) / 2, abs=2)
    assert float(cell["ttft_p50_ms"]) >= 300
    assert done.returncode == 0, done.output
    assert_rows_match_the_servers_log(tmp_path, server)


def test_when_nothing_succeeds_users_back_off_and_the_exit_code_is_3(tmp_path):
    with Server(lambda _: [response(500)]) as server:
        done = sweep(server.url, tmp_path, "--users", "2", "--duration", "1")
    assert done.returncode == 3
    assert len(server.calls) < 200


def test_a_server_with_many_faults_gets_each_warning_with_its_fix(tmp_path):
    def faulty(call):
        if int(call.id[-1]) % 2:
            return plain(call, ttft=0.2, tokens=3, counts=False)
        counts = usage(60, 6, prompt_tokens_details={"cached_tokens": 50})
        frames = event(delta("length", content="a b c d e f")) + event(counts)
        return [0.2, b"HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n" + frames, HANG_UP]

    with Server(faulty) as server:
        done = sweep(server.url, tmp_path, "--users", "4,5", "--duration", "1")
    assert done.stdout.count("Use more prompts") == 1
    assert "cache_hits (2 cells, such as 5 users): explained above." in done.stdout
    for code in ("lengths_off_target", "estimated_counts", "cache_hits", "buffering"):
        assert code in cells(tmp_path)[0]["warnings"]
        assert f"{code}: " in done.stdout


def test_with_no_duration_a_steady_cell_stops_between_the_bounds(tmp_path):
    about = response(200, {"version": "1", "simulated": True, "time_scale": 5})
    with Server(lambda call: plain(call, 0.2), routes={"/version": about}) as server:
        done = sweep(server.url, tmp_path, "--users", "8")
    (record,) = read_json(tmp_path / "run.json")["cells"]
    assert 5 <= (record["window_end"] - record["window_start"]) * 5 < 300
    assert "simulated" in done.stdout.splitlines()[0]


def test_an_open_loop_that_reaches_its_limit_is_overloaded_and_not_invalid(tmp_path):
    with Server(one_second) as server:
        flags = ("--rate", "30", "--max-in-flight", "10", "--duration", "1.5")
        sweep(server.url, tmp_path, *flags)
    (cell,) = cells(tmp_path)
    assert "overloaded" in cell["warnings"]
    assert float(cell["mean_in_flight"]) <= 10


def test_a_terminal_gets_a_progress_bar(tmp_path):
    ours, theirs = pty.openpty()
    with Server() as server:
        flags = ["--host", server.url, "--users", "2", "--duration", "1.5", *SMALL]
        streams = {"stdout": theirs, "stderr": theirs}
        command = [BIN / "locust-llm", "run", *flags]
        with subprocess.Popen(command, cwd=tmp_path, env=environment(), **streams):
            os.close(theirs)
            shown = b""
            while b"report.html" not in shown:
                shown += os.read(ours, 65536)
    os.close(ours)
    assert b"-] generation, 2 users: measuring" in shown
    assert b"\r\x1b[K[1/1] generation" in shown
    assert len(list(tmp_path.glob("runs/*-scripted/summary.csv"))) == 1


def test_too_low_a_hard_limit_on_open_files_says_how_to_raise_it(tmp_path):
    def run_with(limits):
        command = f'ulimit {limits} && exec "$@"'
        flags = ["--host", server.url, "--users", "150", "--duration", "0.5", *SMALL]
        words = ["bash", "-c", command, "-", BIN / "locust-llm", "run", *flags]
        return subprocess.run(words, cwd=tmp_path, capture_output=True, text=True)

    with Server(one_second) as server:
        refused = run_with("-n 100")
        assert (refused.returncode, server.calls) == (2, [])
        assert "ulimit -n 214" in refused.stderr
        run_with("-S -n 100")
    assert len({call.connection for call in server.calls}) == 150


@pytest.mark.parametrize("command", ["run", "report", "simulate", "mcp", "web", "worker"])
def test_help_loads_neither_locust_nor_pandas(command):
    code = (
        "import sys; from locust_llm.cli.main import main\n"
        "try: main()\nexcept SystemExit: print({'locust', 'pandas', 'openai'} & set(sys.modules))"
    )
    done = subprocess.run([sys.executable, "-c", code, command, "--help"], capture_output=True)
    assert done.stdout.endswith(b"set()\n")


def test_the_help_lists_the_commands():
    assert "simulate" in locust_llm("--help").stdout
