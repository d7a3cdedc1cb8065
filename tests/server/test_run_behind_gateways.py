"""Whole runs with secrets and several hosts, from each front end."""

import itertools
import json
import shutil
import signal
from collections import defaultdict
from urllib.parse import urlencode
from urllib.request import urlopen

from gateways import Gateway, echo, quick
from processes import ROOT, free_port, locust_llm, read_csv, read_json, started, wait_until
from runs import records, rows
from scripted import END, HEAD, Server, delta, event, response, usage

METRICS = {"/metrics": response(200, b"vllm:num_requests_running 1\n")}
QUERY = "api-version=1&code=sesame%2Fquery"
SECRET = {"x-team": "sesame/header"}


def assert_no_secret_in(folder):
    files = [path for path in folder.rglob("*") if path.is_file() and path.name != "token"]
    assert [path.name for path in files if b"sesame" in path.read_bytes()] == []


def only_thinks(call, count=itertools.count(1)):  # noqa: B008
    if any(not message["content"] for message in call.body["messages"]):
        return [response(400, {"error": "an empty turn"})]
    if next(count) % 20 == 0:
        return [echo(503, call)]
    thought = event(delta("length", reasoning=" hm"))
    return [HEAD, 0.02, thought + event(usage(call.tokens, 1)) + event("[DONE]") + END]


def test_workers_share_conversations_among_hosts_and_a_resumed_run_asks_for_secrets(tmp_path):
    out, token, profile = tmp_path / "out", tmp_path / "token", tmp_path / "talk.yaml"
    profile.write_text("name: talk\ninput_tokens: 60\noutput_tokens: 1\nturns: 3\n")
    token.write_text("sesame/first")
    habits = {"wants": SECRET, "query": QUERY, "script": only_thinks, "routes": METRICS}
    with Gateway("/v3", **habits) as one, Gateway("/v1", **habits) as two, Server() as other:
        hosts = ("--hosts", f"{one.url}/v3?{QUERY},{two.url}?{QUERY}")
        header = ("--header", "X-Team: sesame/header")
        flags = (*hosts, *header, "--api-key-header", "api-key", "--api-key-file", token)
        flags += ("--metrics-url", f"{two.url}?{QUERY},{other.url}", "--processes", 2)
        load = ("--profile", profile, "--users", 4, "--duration", 1, "--out", out)
        with started(
            "locust-llm", "run", *flags, *load, "--warmup", 0, log=tmp_path / "log"
        ) as run:
            wait_until(lambda: one.calls and two.calls)
            token.write_text("sesame/second")
            assert run.wait(90) in (0, 3)  # a busy machine may make the cell invalid

        info = read_json(out / "run.json")
        info["state"], info["cells"][-1]["state"] = "interrupted", "running"
        (out / "run.json").write_text(json.dumps(info))
        refused = locust_llm("run", "--resume", "--out", out)
        assert refused.returncode == 2
        for words in ("--header 'x-team: VALUE'", f"{one.url}/v3?api-version=1&code=***"):
            assert words in refused.stderr
        locust_llm("run", "--resume", "--out", out, *flags[:4], *flags[8:10], "--processes", 1)
    assert records(out)[-1] == (4, "finished") and info["options"]["replicas"] == "2"

    names = {f"127.0.0.1:{one.port}/v3": one, f"127.0.0.1:{two.port}": two}
    went_to = {call.id: name for name, server in names.items() for call in server.calls}
    ended = [row for row in rows(out) if row["status"] != "cancelled"]
    assert all(row["replica"] == went_to[row["request_id"]] for row in ended)
    assert {(row["turn"], row["http_status"]) for row in ended} >= {("3", "200")}
    assert {row["http_status"] for row in ended} == {"200", "503"}
    hosts_of = defaultdict(set)
    for name, server in names.items():
        assert len(server.calls) > len(went_to) / 4
        first_run = [call for call in server.calls if "-1.1-" in call.id]
        assert first_run[-1].headers["api-key"] == "sesame/second"
        for call in server.calls:
            hosts_of[call.body["messages"][0]["content"]].add(name)
    assert {len(each) for each in hosts_of.values()} == {1}

    assert {row["replica"] for row in read_csv(out / "server.csv")} == {f"127.0.0.1:{two.port}"}
    assert other.requests and "sesame" not in str(other.requests)
    assert any("x-team" in row["error"] for row in ended)
    assert_no_secret_in(tmp_path)


def test_under_locust_each_worker_needs_its_own_secrets_and_the_page_shows_none(tmp_path):
    web_port, port = free_port(), free_port()
    locustfile = shutil.copy(ROOT / "locustfiles/generation.py", tmp_path)

    def ask(path, **fields):
        body = urlencode(fields).encode() if fields else None
        with urlopen(f"http://127.0.0.1:{web_port}/{path}", body, timeout=60) as answer:
            return answer.read().decode()

    def start(host):
        lengths = {"llm_input_tokens": 60, "llm_output_tokens": 2}
        load = {"user_count": 1, "spawn_rate": 1, "llm_users": 2, "llm_duration": 0.5}
        answer = {}

        def is_past_the_last_test():  # Locust caches the "stopped" that until_over waits for
            answer.update(json.loads(ask("swarm", host=host, **lengths, **load)))
            return "still being saved" not in answer["message"]

        wait_until(is_past_the_last_test)
        return answer

    def until_over():
        wait_until(lambda: json.loads(ask("llm/live")).get("stage") == "over")
        wait_until(lambda: json.loads(ask("stats/requests"))["state"] == "stopped")
        return json.loads(ask("llm/live"))["error"]

    def locust(name, *flags):
        common = ("-f", locustfile, "--loglevel", "DEBUG")
        return started("locust", *common, *flags, log=tmp_path / f"{name}.log", cwd=tmp_path)

    habits = {"wants": SECRET, "query": QUERY}
    with Gateway(**habits) as one, Gateway(**habits) as two, Server(quick, key="k") as typed:
        secrets = ("--llm-hosts", f"{one.url}?{QUERY},{two.url}?{QUERY}")
        secrets += ("--llm-header", "X-Team: sesame/header")
        master = ("--master", "--master-bind-host", "127.0.0.1", "--master-bind-port", port)
        page = ("--web-host", "127.0.0.1", "--web-port", web_port, "--llm-out", "out")
        worker = ("--worker", "--master-port", port)
        with (
            locust("master", *master, *page, *secrets) as process,
            locust("bare", *worker) as bare,
            locust("worker", *worker, *secrets),
        ):
            wait_until(lambda: (tmp_path / "master.log").read_text().count("reported as ready") > 1)
            shown = ",".join(f"{each.url}?api-version=1&code=***" for each in (one, two))
            assert json.dumps(shown)[1:-1].replace("&", "\\u0026") in ask("")
            assert start(shown)["success"]
            assert "never sent to workers. Give it --llm-header 'x-team: VALUE'" in until_over()
            assert bare.wait(30) == 2

            assert "would show" in start(f"{typed.url}?code=mine")["message"]
            assert start(typed.url)["success"]
            assert "typed into the page" in until_over()
            assert typed.requests and "sesame" not in str(typed.requests)

            assert start(shown)["success"]
            assert until_over() == ""
            assert not any(
                "sesame" in ask(path) for path in ("", "llm/live", "stats/report", "logs")
            )
            process.send_signal(signal.SIGINT)
            process.wait(30)
    assert one.calls and two.calls
    assert {row["status"] for row in rows(tmp_path / "out")} <= {"ok", "cancelled"}
    assert_no_secret_in(tmp_path)
