"""`locust-llm run` against simulators that are each set up to have one cause."""

import contextlib
import itertools
import json
import re
import socket
import socketserver
import threading
from urllib.parse import urlsplit

import pytest
import requests
from processes import locust_llm, read_csv, read_json, simulator, started, wait_until

from locust_llm_core.runfolder.reader import read_run
from locust_llm_reports.options import AdviceOptions
from locust_llm_reports.sources.run_folder import summarize_run

SLOW = ("--model", "gemma-3-27b", "--hardware", "v5e-2x4", "--time-scale", 0.5)
# Light weights and 4 MB of KV cache a token, so that a few users make decode the limit.
HEAVY_CACHE = {
    "num_hidden_layers": 64,
    "hidden_size": 128,
    "intermediate_size": 128,
    "num_attention_heads": 64,
    "head_dim": 256,
    "vocab_size": 1000,
}


def flags(url, out, lengths, users):
    load = ("--input-tokens", lengths[0], "--output-tokens", lengths[1], "--users", users)
    return ("run", "--host", url, "--out", out, "--profile", "generation", *load, "--duration", 3)


def cells_of(out):
    return read_json(out / "summary.json")["cells"]


def warning(cell, code):
    return "".join(found["evidence"] for found in cell["warning_details"] if found["code"] == code)


def test_a_small_cache_is_named_as_the_cause(tmp_path):
    with simulator(*SLOW, "--kv-cache-tokens", 200) as url:
        done = locust_llm(*flags(url, tmp_path, (20, 30), 8))
    (cell,) = cells_of(tmp_path)
    assert cell["diagnosis"]["cause"] == "KV cache full" and "KV cache" in done.stdout
    assert re.search("Lower --max-num-seqs to [34] ", cell["diagnosis"]["fix"])
    assert cell["server_preemptions"] > 0 and cell["server_kv_usage_max"] > 0.8
    assert not warning(cell, "counts_disagree") + warning(cell, "compile_stall")


def test_long_prompts_are_prefill_bound_and_use_the_chips_compute(tmp_path):
    with simulator(*SLOW, "--max-num-batched-tokens", 1024) as url:
        locust_llm(*flags(url, tmp_path, (2000, 1), 6), "--hardware", "v5e-2x4")
    (cell,) = cells_of(tmp_path)
    assert cell["diagnosis"]["cause"] == "prefill-bound"
    assert cell["compute_share"] == pytest.approx(1, abs=0.1)
    assert not warning(cell, "counts_disagree") + warning(cell, "compile_stall")


def test_steps_that_grow_with_the_users_are_decode_bound(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(HEAVY_CACHE))
    server = ("--model", tmp_path, "--hardware", "v5e-1", "--time-scale", 0.3)
    with simulator(*server) as url:
        locust_llm(*flags(url, tmp_path / "out", (60, 20), "4,16"))
    low, high = cells_of(tmp_path / "out")
    assert (low["diagnosis"], high["diagnosis"]["cause"]) == (None, "decode-bound")


def test_a_strangers_new_shape_stalls_its_own_cell_and_our_first_shapes_stall_none(tmp_path):
    def rows_in_second_cell():
        path = tmp_path / "out/requests.csv"
        return sum(row["cell"] == "2" for row in read_csv(path)) if path.exists() else 0

    with simulator("--compile-time", 1.5) as url:
        command = flags(url, tmp_path / "out", ("20,24", 20), 1)
        with started("locust-llm", *command, log=tmp_path / "log") as run:
            wait_until(lambda: rows_in_second_cell() > 12)
            requests.post(f"{url}/v1/completions", json={"prompt": "word " * 5000})
            run.wait()
    clean, stalled = cells_of(tmp_path / "out")
    assert not warning(clean, "counts_disagree") + warning(clean, "compile_stall")
    assert "stood still for about 1." in warning(stalled, "compile_stall")
    assert "other traffic" in warning(stalled, "counts_disagree")


@contextlib.contextmanager
def balancer(*urls):
    """Gives each new connection to the next server."""
    turns = itertools.cycle(urlsplit(url).port for url in urls)

    def pipe(source, sink):
        with contextlib.suppress(OSError):
            while data := source.recv(65536):
                sink.sendall(data)
        with contextlib.suppress(OSError):  # after a reset too, or the other direction never ends
            sink.shutdown(socket.SHUT_WR)

    class Handler(socketserver.StreamRequestHandler):
        disable_nagle_algorithm = True

        def handle(self):
            with socket.create_connection(("127.0.0.1", next(turns))) as replica:
                threading.Thread(target=pipe, args=(self.request, replica)).start()
                pipe(replica, self.request)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield f"http://127.0.0.1:{server.server_address[1]}"
        finally:
            server.shutdown()


def test_replicas_add_up_and_one_that_is_left_out_is_missed(tmp_path):
    server = (*SLOW, "--max-num-seqs", 2)
    with simulator(*server) as one, simulator(*server) as two, balancer(one, two) as url:
        replicas = ("--replicas", 2, "--metrics-url", one, "--metrics-url", two)
        locust_llm(*flags(url, tmp_path, (20, 10), 12), *replicas)
    (cell,) = cells_of(tmp_path)
    assert cell["server_running_mean"] == pytest.approx(4, abs=0.7)
    assert cell["diagnosis"]["cause"] == "sequence limit"
    assert "no more than 2 ran at once" in cell["diagnosis"]["evidence"]
    assert not warning(cell, "counts_disagree")
    assert [each["server_finished"] > 0 for each in cell["by_replica"]] == [True, True]
    assert "## Each replica" in (tmp_path / "report.md").read_text()

    lines = (tmp_path / "server.csv").read_text().splitlines(keepends=True)
    kept = [line for line in lines if f",{urlsplit(two).netloc}," not in line]
    (tmp_path / "server.csv").write_text("".join(kept))
    (cell,) = summarize_run(read_run(tmp_path), AdviceOptions()).cells
    assert any("answered elsewhere" in found.evidence for found in cell.warnings)
