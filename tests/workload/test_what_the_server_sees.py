"""`locust-llm run` against a server that logs each request. Profiles share runs, to save time."""

import itertools
import json
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
import scripted
from processes import locust_llm, read_csv, read_json

from locust_llm_core.workload.files.loading import load_workload
from locust_llm_core.workload.timing.arrivals import arrivals

SHORT = {"input_tokens": 40, "output_tokens": 1}
CLOSED = {
    "dressed": {
        "input_tokens": {"distribution": "uniform", "min": 100, "max": 300},
        "output_tokens": {"distribution": "uniform", "min": 2, "max": 4},
        "system_prompt": "Answer in French.",
        "shared_prefix": {"tokens": 50, "count": 3},
        "sampling": {"temperature": 0.5, "seed": 7},
        "extra_body": {"template": {"thinking": False}},
        "headers": {"X-Tenant": "tenant-secret"},
        "slo": "ttft_p50<1ms",
    },
    "talk": {**SHORT, "turns": 3, "followup_tokens": 9, "think_time": "100ms"},
    "tickets": {"dataset": "tickets.txt", "output_tokens": 2},
    "shared": {"dataset": "shared.json", "turns": 5},
    "blend": {
        "mix": [
            {"profile": {"name": "often", **SHORT}, "weight": 3},
            {"profile": {"name": "plain", **SHORT, "endpoint": "completions", "ignore_eos": False}},
        ]
    },
    "together": {**SHORT, "arrivals": "all_at_once"},
}
OPEN = {
    "constant": {**SHORT, "arrivals": "constant"},
    "poisson": SHORT,
    "gamma": {**SHORT, "arrivals": {"process": "gamma", "cv": 2}},
    "trace": {"arrivals": {"process": "trace", "path": "trace.csv"}},
}
TICKETS = [f"Ticket {number}" for number in range(6)]
TRACE = [(0, 30, 1), (0.1, 60, 2), (0.1, 90, 3), (4, 120, 4), (4.1, 150, 5)]
USERS, RATE = 4, 20


@dataclass
class Run:
    folder: Path
    calls: dict  # by request id

    def of(self, *profiles):
        """Each row with what the server got, in the order sent."""
        rows = [row for row in read_csv(self.folder / "requests.csv") if row["profile"] in profiles]
        rows.sort(key=lambda row: int(row["request_id"].rpartition("-")[2]))
        return [(r, self.calls[r["request_id"]]) for r in rows if r["request_id"] in self.calls]

    def calls_of(self, *profiles):
        return [call for _, call in self.of(*profiles)]

    def summary(self, table, profile):
        entries = read_json(self.folder / "summary.json")[table]
        return next(entry for entry in entries if entry["profile"] == profile)


def replying(wait_s):
    """With the request's own id, so that a reply can be traced into the next turn."""

    def script(call):
        frame = scripted.delta("length", content=call.id)
        if "prompt" in call.body:
            frame = {"choices": [{"text": call.id, "finish_reason": "length"}]}
        frames = frame, scripted.usage(call.tokens, call.max_tokens)
        return [scripted.HEAD, wait_s, *map(scripted.event, frames), scripted.END]

    return script


def measure(folder, profiles, wait_s, *flags):
    for name, fields in profiles.items():
        (folder / f"{name}.yaml").write_text(json.dumps({"name": name, **fields}))
    flags = [*flags, *(f"--profile={name}.yaml" for name in profiles)]
    with scripted.Server(replying(wait_s)) as server:
        done = locust_llm("run", "--host", server.url, "--out", "run", *flags, cwd=folder)
    assert read_json(folder / "run/run.json")["state"] == "finished", done.output
    return Run(folder / "run", {call.id: call for call in server.calls})


@pytest.fixture(scope="module")
def closed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("closed")
    (folder / "tickets.txt").write_text("\n".join(TICKETS))
    said = [("human", "One"), ("gpt", "recorded"), ("human", "Two"), ("gpt", "recorded")]
    record = {"conversations": [{"from": role, "value": text} for role, text in said]}
    record |= {"tools": [{"name": "track"}], "image": "parcel.png"}
    (folder / "shared.json").write_text(json.dumps([record]))
    return measure(folder, CLOSED, 0.02, f"--users={USERS}", "--duration=0.75")


@pytest.fixture(scope="module")
def open_loop(tmp_path_factory):
    folder = tmp_path_factory.mktemp("open")
    rows = [",".join(map(str, row)) for row in TRACE]
    (folder / "trace.csv").write_text("\n".join(["time,input_tokens,output_tokens", *rows]))
    return measure(folder, OPEN, 0.25, f"--rate={RATE}", "--duration=0.75", "--seed=3")


def test_lengths_are_those_drawn_with_template_system_prompt_and_prefix_included(closed):
    for row, call in closed.of("dressed"):
        assert 100 <= call.tokens == int(row["asked_input_tokens"]) <= 300
    assert len({call.tokens for call in closed.calls_of("dressed")}) > 10
    assert {call.max_tokens for call in closed.calls_of("dressed")} == {2, 3, 4}


def test_prompts_share_their_prefixes_and_nothing_after_them(closed):
    prompts = [tuple(c.body["messages"][1]["content"].split()) for c in closed.calls_of("dressed")]
    assert len({words[:51] for words in prompts}) == 3
    assert len({words[51:57] for words in prompts}) == len(prompts)


def test_the_system_prompt_sampling_extra_body_and_headers_arrive(closed):
    fields = {"temperature": 0.5, "seed": 7, "template": {"thinking": False}, "ignore_eos": True}
    for call in closed.calls_of("dressed"):
        assert call.body["messages"][0] == {"role": "system", "content": "Answer in French."}
        assert call.body.items() >= fields.items()
        assert (call.path, call.headers["x-tenant"]) == ("/v1/chat/completions", "tenant-secret")
    assert not any("x-tenant" in call.headers for call in closed.calls_of("talk"))
    files = [path for path in closed.folder.rglob("*") if path.is_file()]
    assert not [path for path in files if b"tenant-secret" in path.read_bytes()]


def test_a_profiles_own_slo_judges_it_and_no_other(closed):
    assert closed.summary("curves", "dressed")["slo"] == "ttft_p50<1ms"
    assert closed.summary("cells", "dressed")["goodput_per_s"] == 0
    assert closed.summary("curves", "talk")["slo"] is None


def test_each_turn_carries_the_real_reply_after_the_think_time(closed):
    turns = closed.of("talk")
    assert {(r["turn"], len(c.body["messages"])) for r, c in turns} == {
        ("1", 1),
        ("2", 3),
        ("3", 5),
    }
    for call in (call for row, call in turns if row["turn"] != "1"):
        *history, reply, followup = call.body["messages"]
        before = closed.calls[reply["content"]]
        assert (history, reply["role"]) == (before.body["messages"], "assistant")
        assert len(followup["content"].split()) == 9
        assert call.at - before.at >= 0.02 + 0.1


def test_a_dataset_is_sent_in_order_and_its_wrapping_around_is_reported(closed):
    sent = [(call.text, row["repeated"]) for row, call in closed.of("tickets")]
    assert sent[:12] == list(zip(TICKETS * 2, ["False"] * 6 + ["True"] * 6, strict=True))
    warnings = closed.summary("cells", "tickets")["warning_details"]
    assert any("dataset wrapped around" in warning["evidence"] for warning in warnings)


def test_a_datasets_conversation_gets_the_models_replies_in_place_of_its_own(closed):
    calls = closed.calls_of("shared")
    assert {re.sub(r"\S+-\d+", "REPLY", call.text) for call in calls} == {"One", "One REPLY Two"}
    assert not any(call.body.keys() & {"max_tokens", "ignore_eos"} for call in calls)


def test_a_rows_tools_arrive_and_the_run_names_the_field_that_does_not(closed):
    tools = [{"type": "function", "function": {"name": "track"}}]
    assert {call.body["tools"] == tools for call in closed.calls_of("shared")} == {True}
    notes = read_json(closed.folder / "run.json")["notes"]
    assert any(note.startswith("shared.json: not sent: 'image'.") for note in notes)


def test_a_mix_sends_its_parts_by_weight_and_reports_each_and_the_total(closed):
    often, plain = closed.calls_of("often"), closed.calls_of("plain")
    assert len(often) / len(often + plain) == pytest.approx(0.75, abs=0.12)
    shapes = {(c.path, c.tokens, c.body.get("ignore_eos", False)) for c in plain}
    assert shapes == {("/v1/completions", 40, False)}
    cell = closed.summary("cells", "blend")
    parts = {part["profile"]: part["requests"] for part in cell["parts"]}
    assert (set(parts), sum(parts.values())) == ({"often", "plain"}, cell["requests"])


def due_times(pairs):
    return np.array([float(r["sent_at"]) - float(r["wait_ms"]) / 1e3 for r, _ in pairs])


def test_all_at_once_sends_one_request_for_each_user_at_one_moment(closed):
    due = due_times(closed.of("together"))
    assert due - due[0] == pytest.approx([0] * USERS, abs=0.005)


@pytest.mark.parametrize("name", ["constant", "poisson", "gamma"])
def test_an_open_loop_keeps_its_times_though_replies_outlast_the_gaps(open_loop, name):
    pairs = [pair for pair in open_loop.of(name) if pair[0]["status"] == "ok"]
    workload = load_workload(open_loop.folder.parent / f"{name}.yaml")
    planned = arrivals(workload, RATE, seed=3, worker=0, workers=1, period_s=0.75)
    due = due_times(pairs)
    assert len(due) > 10
    assert due - due[0] == pytest.approx(
        [arrival.at_s for arrival in itertools.islice(planned, len(due))], abs=0.005
    )
    late_s = np.array([call.at for _, call in pairs]) - due
    assert late_s.min() > -0.005
    assert np.median(late_s) < 0.25  # waiting for replies would put it seconds behind


def test_a_trace_is_replayed_once_with_its_lengths_at_the_rate_asked_for(open_loop):
    pairs = open_loop.of("trace")
    assert [(call.tokens, call.max_tokens) for _, call in pairs] == [row[1:] for row in TRACE]
    due, speed = due_times(pairs), RATE / (4 / 4.1)
    assert due - due[0] == pytest.approx([row[0] / speed for row in TRACE], abs=0.005)


def test_a_run_of_a_fitted_profile_has_the_logs_medians_and_p95s(tmp_path):
    rng = np.random.default_rng(1)
    times = rng.exponential(1 / 150, 3000).cumsum()
    inputs = 30 + rng.lognormal(6, 0.9, 3000).astype(int)
    outputs = np.minimum(1 + rng.exponential(150, 3000).astype(int), 512)
    rows = (
        json.dumps({"ts": t, "usage": {"prompt_tokens": int(i), "completion_tokens": int(o)}})
        for t, i, o in zip(times, inputs, outputs, strict=True)
    )
    (tmp_path / "log.jsonl").write_text("\n".join(rows))
    locust_llm("profile", "from", "log.jsonl", "--out", "fit.yaml", cwd=tmp_path)
    rate = re.search(r"--rate (\S+)", (tmp_path / "fit.yaml").read_text())[1]
    run = measure(tmp_path, {}, 0.01, "--profile=fit.yaml", f"--rate={rate}", "--duration=3")
    locust_llm("profile", "from", "run/requests.csv", "--out", "refit.yaml", cwd=tmp_path)
    calls, refit = run.calls_of("fit"), load_workload(tmp_path / "refit.yaml").parts[0]
    for logged, sent, fitted_again in (
        (inputs, [call.tokens for call in calls], refit.input_tokens),
        (outputs, [call.max_tokens for call in calls], refit.output_tokens),
    ):
        expected = pytest.approx(np.percentile(logged, [50, 95]), rel=0.05)
        assert np.percentile(sent, [50, 95]) == expected
        assert np.percentile(fitted_again.spread(), [50, 95]) == expected
