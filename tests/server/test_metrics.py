import contextlib
import http.server
import ssl
import threading
import time
from types import SimpleNamespace

import pytest
import trustme
from hypothesis import given
from hypothesis import strategies as st
from processes import free_port, read_csv
from prometheus_client import CollectorRegistry, Gauge, generate_latest

from locust_llm.client.target import Target
from locust_llm.server.http import HttpClient
from locust_llm.server.metrics import kind_of_page, parse_page
from locust_llm.server.options import ServerOptions
from locust_llm.server.scraping import metrics_pages, poll
from locust_llm_core.errors import InputError
from locust_llm_core.runfolder.server_samples import append_server_samples

PAGE = b"vllm:num_requests_running 3\n"


@contextlib.contextmanager
def serving(*replies, tls=None, moved_to="/elsewhere"):
    """Gives each reply in turn, then the last for ever. Yields the URL and the headers seen."""
    seen = []

    class Handler(http.server.BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_GET(self):
            status, body = replies[min(len(seen), len(replies) - 1)]
            seen.append(self.headers)
            self.send_response(status)
            self.send_header("Content-Length", len(body))
            self.send_header("Location", moved_to)
            self.end_headers()
            with contextlib.suppress(OSError):
                self.wfile.write(body)
            self.close_connection = True  # unannounced, as llama.cpp does

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield f"http{'s' * bool(tls)}://127.0.0.1:{server.server_port}/metrics", seen
        finally:
            server.shutdown()


def scraper(*urls, ca_pem=None):
    target = Target(host=urls[0], timeout_s=1, api_key_env="KEY", ca_pem=ca_pem)
    pages = metrics_pages(urls, [target], HttpClient([target]))
    return SimpleNamespace(poll=lambda: poll(pages, time.time))


def columns(page):
    return parse_page(page, kind_of_page(page))


def test_engines_are_added_up_and_the_fullest_cache_counts():
    assert columns(
        "# HELP vllm:num_requests_waiting 9\n"
        'vllm:num_requests_waiting{engine="0"} 2.0\r\n'
        'vllm:num_requests_waiting{engine="1"} 3.0 1700000000\n'
        'vllm:num_requests_waiting_by_reason{engine="0",reason="capacity"} 4.0\n'
        'vllm:num_requests_waiting_by_reason{engine="0",reason="deferred"} 1.0\n'
        'vllm:iteration_tokens_total_bucket{engine="0",le="8.0"} 6.0\n'
        'vllm:iteration_tokens_total_count{engine="0"} 7.0\n'
        'vllm:iteration_tokens_total_sum{engine="0"} 90.0\n'
        'vllm:kv_cache_usage_perc{engine="0"} 0.25\n'
        'vllm:kv_cache_usage_perc{engine="1"} 0.5\n'
        "vllm:prompt_tokens_total 1.5e+06\n"
        "vllm:num_requests_running NaN\n"
    ) == {
        "waiting": 5,
        "kv_usage": 0.5,
        "input_tokens": 1_500_000,
        "waiting_for_capacity": 4,
        "steps": 7,
        "step_tokens": 90,
    }


def test_sglangs_repeated_figures_count_once():
    def scheduler(name, value, dp=0, tp=0, priority=""):
        labels = f'dp_rank="{dp}",model_name="m",priority="{priority}",tp_rank="{tp}"'
        return f"sglang:{name}{{{labels}}} {value}\n"

    assert columns(
        scheduler("num_running_reqs", 5)
        + scheduler("num_running_reqs", 5, tp=1)
        + scheduler("num_running_reqs", 2, priority=1)
        + scheduler("num_running_reqs", 3, priority=2)
        + scheduler("num_running_reqs", 4, dp=1, tp=2)
        + scheduler("queue_time_seconds_sum", 1.5)
        + scheduler("queue_time_seconds_count", 30)
        # The tokenizer's counters have no total, so their parts are added up.
        + 'sglang:num_requests_total{is_streaming="true",priority="1"} 12\n'
        + 'sglang:num_requests_total{is_streaming="true",priority="2"} 9\n'
    ) == {
        "running": 9,
        "queue_s": 1.5,
        "dequeued": 30,
        "finished": 21,
        "preemptions": 0,
        "cached_tokens": 0,
    }


def test_old_names_are_read_and_not_counted_beside_the_new():
    old = "vllm:gpu_cache_usage_perc 0.5\nvllm:gpu_prefix_cache_hits_total 7\n"
    assert columns(old) == {"kv_usage": 0.5, "cached_tokens": 7}
    assert columns(old + "vllm:prefix_cache_hits_total 7\n")["cached_tokens"] == 7
    assert columns("llamacpp:tokens_predicted_total 4") == {"output_tokens": 4}


@given(st.text(), st.floats(0, 1e15))
def test_any_label_that_prometheus_can_write_is_skipped(model, value):
    registry = CollectorRegistry()
    Gauge("vllm:num_requests_running", model, ["name"], registry=registry).labels(model).set(value)
    assert columns(generate_latest(registry).decode()) == {"running": value}


def test_each_replica_that_answers_gets_a_row(tmp_path, monkeypatch):
    monkeypatch.setenv("KEY", "key")
    with serving((200, PAGE)) as (one, seen), serving((200, PAGE)) as (two, seen_by_other):
        replicas = scraper(one, f"http://127.0.0.1:{free_port()}", two)
        for _ in range(2):
            append_server_samples(tmp_path, replicas.poll())
    rows = read_csv(tmp_path / "server.csv")
    assert [f"http://{row['replica']}/metrics" for row in rows] == [one, two] * 2
    assert {(row["running"], row["waiting"]) for row in rows} == {("3.0", "")}
    assert (seen[0]["Authorization"], seen_by_other[0]["Authorization"]) == ("Bearer key", None)


@pytest.mark.parametrize(
    "reply",
    [(404, b""), (401, b""), (200, b"<html>"), (200, PAGE * 400_000)],
    ids=["absent", "guarded", "no metrics", "too large"],
)
def test_an_endpoint_with_no_metrics_is_asked_once(reply):
    with serving(reply) as (url, seen):
        replica = scraper(url)
        assert replica.poll() == replica.poll() == []
    assert len(seen) == 1


def test_a_redirect_is_followed_and_the_key_stays_with_its_host(monkeypatch):
    monkeypatch.setenv("KEY", "key")
    with serving((307, b""), (200, PAGE)) as (url, seen):
        assert scraper(url).poll()[0].running == 3
    assert [headers["Authorization"] for headers in seen] == ["Bearer key"] * 2
    with serving((200, PAGE)) as (other, seen), serving((302, b""), moved_to=other) as (url, _):
        assert scraper(url).poll()[0].running == 3
    assert seen[0]["Authorization"] is None
    with serving((302, b"")) as (url, seen):
        endless = scraper(url)
        assert endless.poll() == endless.poll() == []
    assert len(seen) == 4


def test_a_passing_fault_does_not_end_the_scraping():
    with serving((503, b""), (200, PAGE), (404, b""), (200, PAGE)) as (url, _):
        replica = scraper(url)
        assert [len(replica.poll()) for _ in range(4)] == [0, 1, 0, 1]


def test_tls_is_verified():
    authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    with serving((200, PAGE), tls=tls) as (url, _):
        assert scraper(url).poll() == []
        assert scraper(url, ca_pem=authority.cert_pem.bytes().decode()).poll()[0].running == 3


@pytest.mark.parametrize("url", ["ftp://127.0.0.1", "http://", "http://127.0.0.1:x", "http://[::1"])
def test_a_bad_url_names_the_flag(url):
    with pytest.raises(InputError, match="--metrics-url"):
        ServerOptions.parse({"metrics_url": url})
