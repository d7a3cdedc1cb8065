"""`locust-llm run --launch` and `--vary`, with the simulator as the server."""

import re
import shlex
import signal
import socket

import psutil
import pytest
from processes import BIN, free_port, locust_llm, read_json, started, wait_until
from runs import records

LOAD = ("--profile", "generation", "--input-tokens", 60, "--output-tokens", 20, "--users", 8)


def launch(port, out, *words):
    server = shlex.join([str(BIN / "locust-llm"), "simulate", "--port", str(port), *words])
    return ("run", "--launch", server, "--out", out, *LOAD, "--warmup", 0)


def is_closed(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) != 0


def test_variants_end_in_one_comparison_that_names_the_sequence_limit(tmp_path):
    port, out = free_port(), tmp_path
    command = launch(port, out, "--time-scale", "0.25", "--max-num-seqs", "{SEQS}")
    done = locust_llm(*command, "--vary", "SEQS=2,none,8", "--duration", 3)
    assert is_closed(port) and "Simulating" in (out / "SEQS=2/server.log").read_text()
    few, enough = read_json(out / "summary.json")["cells"]
    assert (few["label"], enough["label"]) == ("SEQS=2", "SEQS=8")
    assert enough["total_tokens_per_s"] / few["total_tokens_per_s"] == pytest.approx(4, rel=0.25)
    assert (few["diagnosis"]["cause"], enough["diagnosis"]) == ("sequence limit", None)
    assert few["queue_wait_mean_ms"] == pytest.approx(few["ttft_mean_ms"], rel=0.15)
    assert few["prefill_mean_ms"] == pytest.approx(14.4, rel=0.02)  # one reading of the weights
    assert "counts_disagree" not in few["warnings"] + enough["warnings"]

    # The variant that could not start is a result: it showed its log's end, and ranks last.
    assert done.returncode == 0
    assert re.search(r"1 +SEQS=8 .*\n.*2 +SEQS=2 .*\n.*SEQS=none .*did not start", done.stdout)
    assert re.search(r"Serve with: .*--max-num-seqs\s+8", done.stdout, re.DOTALL)
    assert re.search(r"exit code 2.*server\.log:\n  error: --max-num-seqs", done.stderr)

    estimate = locust_llm("padding", out / "SEQS=8").stdout
    assert re.search(r"generation, the mean over [78] users", estimate)
    assert "--profile generation --input-tokens=60 --output-tokens=20" in estimate


@pytest.mark.parametrize(
    ("victim", "exit_code", "message"),
    [("run", 143, "Stopping"), ("server", 3, r"ended with signal 9.*\n.*\n  Simulating")],
)
def test_whichever_is_ended_in_mid_sweep_the_other_follows(tmp_path, victim, exit_code, message):
    port, out, log = free_port(), tmp_path / "out", tmp_path / "log"
    with started("locust-llm", *launch(port, out), "--duration", 600, log=log) as run:
        wait_until(lambda: records(out))
        family = psutil.Process(run.pid).children(recursive=True)
        (server,) = [child for child in family if "simulate" in child.cmdline()]
        run.send_signal(signal.SIGTERM) if victim == "run" else server.kill()
        assert run.wait(90) == exit_code
    assert re.search(message, log.read_text()) and "--resume" in log.read_text()
    assert not server.is_running()
