"""Embeddings, agents, images, schemas, adapters and prefixes, from a profile to the report."""

import csv
import json
import re
from unittest import mock

import made_up_cells
import pytest
from processes import locust_llm, read_csv, read_json, simulator
from recorded_runs import RecordedRun

from locust_llm.cli.main import main
from locust_llm_reports.advice.autoscaling.in_flight import held_inputs

MIX = """
name: all
arrivals: all_at_once
mix:
  - profile:
      name: agent
      input_tokens: 600
      output_tokens: 4
      tools: [{name: go, parameters: {type: object, properties: {to: {enum: [up]}}}}]
      tool_calls: 2
      tool_time: 300ms
      tool_result_tokens: 300
  - profile: {name: photo, input_tokens: 50, output_tokens: 4, images: {width: 448, height: 448}}
  - profile:
      name: label
      model: tuned
      input_tokens: 50
      output_tokens: 40
      response_format: {type: object, properties: {label: {enum: [a]}}}
  - profile: {name: search, endpoint: embeddings, input_tokens: 50, batch: 8}
"""


@pytest.fixture(scope="module")
def url():
    with simulator("--lora-modules", "tuned") as url:
        yield url


def run(url, folder, profile, *flags):
    (path := folder / "profile.yaml").write_text(profile)
    done = locust_llm("run", "--host", url, "--profile", path, "--out", folder / "out", *flags)
    assert "counts_disagree" not in done.output
    (cell,) = read_json(folder / "out/summary.json")["cells"]
    assert cell["failed"] == 0
    return done.output, cell


def report(*arguments):
    with mock.patch("sys.argv", ["locust-llm", "report", *map(str, arguments)]):
        return main()


def report_with(out, **changes):
    """The report of these rows as if none were read late, which is up to this machine's load."""
    rows = [row | {"mistimed": False} | changes for row in read_csv(out / "requests.csv")]
    with open(out / "requests.csv", "w", newline="") as file:
        csv.writer(file).writerows([rows[0], *(row.values() for row in rows)])
    report(out)
    return (out / "report.md").read_text()


def test_each_part_of_a_mix_has_its_own_figures(url, tmp_path, undrawn):
    _, cell = run(url, tmp_path, MIX, "--users", 16)
    agent, label, photo, search = sorted(cell["parts"], key=lambda part: part["profile"])
    first, second, third = agent["by_turn"]
    assert first["input_tokens_mean"] == 600
    assert 900 < second["input_tokens_mean"] < third["input_tokens_mean"] - 300
    assert first["cache_hit_share"] < 0.1 < 0.5 < third["cache_hit_share"]
    assert agent["task_p50_ms"] > 2 * 300
    assert photo["input_tokens_mean"] == 50 + (448 // 56) ** 2
    assert (label["free_output_tokens_mean"], label["free_output_cut_share"]) == (2, 0)
    assert search["input_tokens_per_s"] == pytest.approx(50 * search["inputs_per_s"])
    assert search["ttft_p50_ms"] is None
    text = report_with(tmp_path / "out")
    assert "the turns of agent at 16 users" in text
    assert "for agent, a whole task takes" in text


def test_a_traces_hit_rate_comes_from_the_replies_or_the_servers_counters(url, tmp_path, undrawn):
    rows = (
        {"timestamp": 400 * n, "input_length": 2048, "output_length": 2}
        | {"hash_ids": [n % 2, 2 + n % 2, 10 + n, 20 + n]}
        for n in range(6)
    )
    (tmp_path / "t.jsonl").write_text("\n".join(map(json.dumps, rows)))
    profile = "name: t\narrivals: {process: trace, path: t.jsonl}"
    output, _ = run(url, tmp_path, profile, "--model", "gemma-3-12b")
    assert "cache hits 33% (34% allowed)" in output  # 4 of 6 prompts repeat a half
    by_counters = report_with(tmp_path / "out", cached_tokens="")
    # The scrapes may miss a request at either end.
    assert 25 <= int(re.search(r"the server reached (\d+)%", by_counters)[1]) <= 50
    assert "reached only 0%" in report_with(tmp_path / "out", cached_tokens=0)


def test_embeddings_have_inputs_a_second_and_no_word_of_a_first_token(tmp_path, undrawn, capsys):
    for label in ("old", "new"):
        recorded = RecordedRun(tmp_path / label, label, seats=4)
        recorded.batch = 32
        recorded.sweep(1, 4, 16, 64, profile="index", tokens=(8000, 0))
    folders = [tmp_path / name for name in ("old", "new", "out")]
    flags = ["--slo", "e2e_p50<3s", "--target-rate", "20", "--fail-on-regression", "10"]
    assert report(*folders[:2], "--out", folders[2], *flags) == 0
    for cell in read_json(tmp_path / "out/summary.json")["cells"]:
        assert cell["inputs_per_s"] == pytest.approx(32 * cell["requests_per_s"])
    files = [p for p in (tmp_path / "out").rglob("*") if p.suffix in (".md", ".html", ".yaml")]
    said = capsys.readouterr().out + "".join(path.read_text() for path in files)
    assert all(word in said for word in ("Inputs/s", "ScaledObject", "client_lag"))
    assert not re.findall(r"(?i).{0,40}(?:\bttft|\btpot|first.token)", said)


def test_a_batch_in_flight_counts_as_the_inputs_that_vllm_still_holds():
    light = made_up_cells.cell(1, 100, e2e_mean_ms=50, queue_wait_mean_ms=0, prefill_mean_ms=50)
    busy = made_up_cells.cell(8, 200, e2e_mean_ms=200, queue_wait_mean_ms=100, prefill_mean_ms=50)
    cap = made_up_cells.cell(6, 200)
    assert held_inputs(cap, [light, busy]) == 1
    cap.inputs_per_request = 16
    assert (held_inputs(cap, [light, busy]), held_inputs(cap, [cap])) == (12, 16)
