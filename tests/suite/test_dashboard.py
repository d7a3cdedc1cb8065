"""The live figures that a run serves for Prometheus."""

import contextlib
import socket
import statistics
from collections import Counter
from urllib.request import urlopen
from xml.etree import ElementTree

import pytest
from processes import free_port, locust_llm, started, wait_until
from prometheus_client.parser import text_string_to_metric_families
from runs import rows
from scripted import Server, plain, response


def scrape(port):
    with contextlib.suppress(OSError), urlopen(f"http://127.0.0.1:{port}/metrics") as page:
        families = text_string_to_metric_families(page.read().decode())
        return [sample for family in families for sample in family.samples]
    return []


def total(samples, name, **labels):
    named = (each for each in samples if each.name == f"locust_llm_{name}")
    return sum(each.value for each in named if labels.items() <= each.labels.items())


def test_the_last_scrape_agrees_with_the_run_folder(tmp_path):
    def some_fail(call):
        return [0.1, response(500)] if call.id.endswith("7") else plain(call, 0.2, gap=0.02)

    port, scrapes = free_port(), []
    with Server(some_fail) as server:
        (tmp_path / "ci.conf").write_text(
            f"host = {server.url}\nllm-prometheus = {port}\nllm-profile = generation\n"
            "llm-input-tokens = 60\nllm-output-tokens = 6\nusers = 3\nrun-time = 1s\n"
            "llm-slo = ttft_mean<10ms\nllm-junit = results/gates.xml\n"
        )
        flags = ("--config", "ci.conf", "--out", "out", "--label", 'a "b"')
        with started("locust-llm", "run", *flags, log=tmp_path / "log", cwd=tmp_path) as process:
            wait_until(lambda: scrapes.append(scrape(port)) or process.poll() is not None)
    last, written = [each for each in scrapes if each][-1], rows(tmp_path / "out")
    for status, count in Counter(row["status"] for row in written).items():
        assert total(last, "requests_total", profile="generation", status=status) == count
    ok = [row for row in written if row["status"] == "ok"]
    assert total(last, "failures_total") == total(last, "requests_total", status="http_error") > 0
    assert total(last, "input_tokens_total") == 60 * len(ok)
    assert total(last, "output_tokens_total") == 6 * len(ok)
    for metric in ("ttft", "e2e"):
        mean_ms = statistics.mean(float(row[f"{metric}_ms"]) for row in ok)
        assert total(last, f"{metric}_seconds_sum") / len(ok) == pytest.approx(mean_ms / 1e3, 1e-3)
    assert total(last, "tpot_seconds_sum") / len(ok) == pytest.approx(0.02, rel=0.3)
    assert total(last, "run_info", label='a "b"', model="scripted", simulated="false") == 1
    for gauge in ("users", "requests_in_flight"):
        assert (max(total(each, gauge) for each in scrapes), total(last, gauge)) == (3, 0)
    wait_until(lambda: not scrape(port))  # its process ends with the run

    failed = ElementTree.parse(tmp_path / "results/gates.xml").findall(".//testcase[failure]")
    assert [case.get("classname") for case in failed] == ["locust-llm.slo"]


def test_a_port_in_use_is_refused_before_any_request(tmp_path):
    with Server() as server, socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        done = locust_llm("run", "--host", server.url, "--prometheus", port, cwd=tmp_path)
    assert (done.returncode, server.requests) == (2, [])
    assert f"--prometheus: cannot listen on 127.0.0.1:{port}" in done.stderr
