"""Every example in docs/profiles.md and docs/workloads.md, with fewer levels and a short window."""

import json
import re
import shlex

import jsonschema
import pytest
import scripted
import yaml
from processes import ROOT, read_csv, read_json, run

from locust_llm_core.workload.files.loading import builtin_names, load_workload
from locust_llm_core.workload.preview import preview
from locust_llm_core.workload.profile import FIELDS, profile_schema

GUIDE = "".join((ROOT / f"docs/{name}.md").read_text() for name in ("profiles", "workloads"))
BLOCKS = re.findall(r"(?ms)(?:`([\w.]+)`:\n\n)?^```(\w+)\n(.*?)^```", GUIDE)
PROFILES = [text for _, language, text in BLOCKS if language == "yaml"]
COMMANDS = [line for _, language, text in BLOCKS if language == "sh" for line in text.splitlines()]
LOADS = [command for command in COMMANDS if "localhost" in command]


@pytest.fixture
def folder(tmp_path):
    for name, _, text in BLOCKS:
        if name:
            (tmp_path / name).write_text(text)
    return tmp_path


def answer(call):
    if "parcel" in call.text:
        frames = scripted.delta("stop", content="Shipping"), scripted.usage(call.tokens, 1)
        return [scripted.HEAD, 0.15, *map(scripted.event, frames), scripted.END]
    steps = list(scripted.plain(call, ttft=0.05, gap=0))
    steps.insert(3, 0.1)  # so that even a busy machine reads the first token by itself
    return steps


def measure(words, folder):
    """Runs the guide's one command that holds `words`. Returns its run folder and the calls."""
    (command,) = (command for command in LOADS if words in command)
    prefix = "--llm-" if command.startswith("locust ") else "--"
    with scripted.Server(answer, context=8192) as server:
        command = command.replace("http://localhost:8000", server.url)
        command = re.sub(r"users \S+", "users 2,3" if words == "context" else "users 2", command)
        command = re.sub(r"rate \S+", "rate 30", command)
        done = run(*shlex.split(command), f"{prefix}duration=0.5", cwd=folder)
    # Locust itself exits with 1 after any failure, and the guide's task rejects some replies.
    assert done.returncode == (1 if command.startswith("locust ") else 0), done.output
    (out,) = folder.glob("runs/*")
    return out, server.calls


def test_the_guide_covers_every_field_and_built_in():
    assert [
        name for name in (*FIELDS, *builtin_names()) if not re.search(rf"\b{name}[`:]", GUIDE)
    ] == []
    assert len(LOADS) == 4, "give the new command a test below"


@pytest.mark.parametrize("text", PROFILES, ids=lambda text: text.split()[1])
def test_each_profile_is_valid_and_fits_the_schema(folder, text):
    (folder / "example.yaml").write_text(text)
    assert "Sample request" in preview(load_workload(folder / "example.yaml"))
    jsonschema.validate(json.loads(json.dumps(yaml.safe_load(text))), profile_schema([]))


def test_each_profile_command_works(folder):
    for command in COMMANDS:
        if command not in LOADS:
            done = run(*shlex.split(command.partition(" > ")[0]), cwd=folder)
            assert done.returncode == 0, done.output
    assert load_workload(folder / "fitted.yaml").parts[0].input_tokens.quantile(0.5) == 1200


def test_the_first_example_sends_its_lengths(folder):
    _, calls = measure("support.yaml", folder)
    assert {(call.tokens, call.max_tokens) for call in calls} == {(1200, 150)}


def test_the_open_loop_example_is_reported_by_rate(folder):
    out, _ = measure("bursty", folder)
    assert [(c["rate"], c["users"]) for c in read_json(out / "summary.json")["cells"]] == [
        (30, None)
    ]


def test_a_context_sweep_runs_the_grid_and_skips_what_the_server_cannot_hold(folder):
    out, calls = measure("context", folder)
    summary = read_json(out / "summary.json")
    grid = [(cell["input_tokens"], cell["users"]) for cell in summary["cells"]]
    assert grid == [(1024, 2), (1024, 3), (4096, 2), (4096, 3)]
    assert {(call.tokens, call.max_tokens) for call in calls} == {(1024, 1), (4096, 1)}
    assert any("Skipped 16384" in note for note in summary["notes"])


def test_a_python_profile_and_an_own_task_reach_the_same_report(folder):
    out, calls = measure("triage.py", folder)
    sent = {call.id: call for call in calls}
    rows = [row for row in read_csv(out / "requests.csv") if row["status"] != "cancelled"]
    seen = {
        (row["profile"], "parcel" in call.text, call.max_tokens, row["status"], row["error"])
        for row in rows
        if (call := sent[row["request_id"]])
    }
    assert seen == {
        ("drafts", False, 40, "ok", ""),
        ("Triage", True, 3, "ok", ""),
        ("Triage", False, 3, "rejected", "unknown label"),
    }
    assert {call.tokens for call in calls if call.body.get("ignore_eos")} == {300}
    (cell,) = read_json(out / "summary.json")["cells"]
    failed = {part["profile"]: part["failed"] > 0 for part in cell["parts"]}
    assert failed == {"drafts": False, "Triage": True}
