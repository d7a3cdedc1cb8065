"""Each kind of workload against a real server, whose own counts must equal ours."""

import json

import pytest
from PIL import Image
from processes import read_csv, read_json
from real_servers import assert_counts_are_the_servers_own, given, run

from locust_llm_core.workload.files.loading import find_profile

pytestmark = pytest.mark.timeout(900)
AT_ONCE = "\narrivals: all_at_once\n"  # so that no request is cancelled


@pytest.fixture
def measure(tmp_path):
    def measure(url, profile, *flags):
        """Returns the rows and the summary, once every request has succeeded and been counted."""
        (path := tmp_path / "profile.yaml").write_text(profile)
        done = run(url, "--profile", path, *flags, "--out", tmp_path / "out")
        print(done.output)
        assert done.returncode in (0, 1)  # a slow server may miss a built-in's SLO
        assert "counts_disagree" not in done.output
        rows = read_csv(tmp_path / "out/requests.csv")
        assert {(row["status"], row["estimated"]) for row in rows} == {("ok", "False")}
        assert_counts_are_the_servers_own(url, tmp_path / "out")
        assert all(row["asked_input_tokens"] in ("", row["input_tokens"]) for row in rows)
        return rows, read_json(tmp_path / "out/summary.json")

    return measure


def built_in(name):
    return find_profile(name).read_text() + AT_ONCE


@pytest.mark.parametrize(("transport", "encoding"), [("fast", "float"), ("openai", "base64")])
def test_embeddings(measure, tmp_path, transport, encoding):
    profile = built_in("embeddings") + f"extra_body: {{encoding_format: {encoding}}}"
    rows, _ = measure(given("EMBEDDINGS_URL"), profile, "--users", 4, "--transport", transport)
    assert [(row["inputs"], row["ttft_ms"]) for row in rows] == [("16", "")] * 4
    assert all(row["asked_input_tokens"] for row in rows)
    assert "TTFT" not in (tmp_path / "out/report.md").read_text()


def test_structured_output(measure):
    rows, _ = measure(given("URL"), built_in("structured"), "--users", 4, "--input-tokens", 200)
    assert "stop" in {row["finish_reason"] for row in rows}
    assert {row["asked_output_tokens"] for row in rows} == {""}


@pytest.mark.parametrize("choice", ["required", "none"])
def test_an_agent(measure, choice):
    profile = (
        "name: a\ninput_tokens: 600\noutput_tokens: 10\ntool_calls: 2\ntool_result_tokens: 300\n"
        "tools: [{name: go, parameters: {type: object, properties: {to: {enum: [up, down]}}}}]\n"
        f"tool_call_tokens: 50\ntool_time: 200ms\ntool_choice: {choice}{AT_ONCE}"
    )
    rows, summary = measure(given("TOOLS_URL"), profile, "--users", 3)
    (cell,) = summary["cells"]
    lengths = [turn["input_tokens_mean"] for turn in cell["by_turn"]]
    assert lengths[0] + 600 < lengths[1] + 300 < lengths[2]
    assert cell["by_turn"][2]["cache_hit_share"] > 0.5
    assert (cell["tasks"], len(rows)) == (3, 9)


def test_a_traces_prefixes_hit_the_cache_as_the_trace_allows(measure, tmp_path):
    prompts = [[0, 1], [0, 2], [3, 4], [0, 1, 5], [3, 4, 6], [0, 7]]
    (tmp_path / "trace.jsonl").write_text(
        "\n".join(
            json.dumps(
                {"timestamp": 8000 * n, "input_length": 512 * len(ids) - 100}
                | {"output_length": 4, "hash_ids": ids}
            )
            for n, ids in enumerate([*ids, 100 + n] for n, ids in enumerate(prompts))
        )
    )
    _, summary = measure(given("URL"), "name: t\narrivals: {process: trace, path: trace.jsonl}")
    (cell,) = summary["cells"]
    assert cell["cache_allowed_share"] == pytest.approx(6 * 512 / (20 * 512 - 600), abs=0.03)
    assert cell["cache_hit_share"] == pytest.approx(cell["cache_allowed_share"], abs=0.03)


@pytest.mark.parametrize("images", ["{count: 2, width: 500, height: 300}", "photos"])
def test_images(measure, tmp_path, images):
    (tmp_path / "photos").mkdir()
    for name in ("a.png", "b.jpg", "c.png"):
        Image.effect_noise((320, 240), 60).save(tmp_path / "photos" / name)
    profile = f"name: images\ninput_tokens: 60\noutput_tokens: 8\nimages: {images}{AT_ONCE}"
    rows, summary = measure(given("IMAGES_URL"), profile, "--users", 3)
    assert all(int(row["asked_input_tokens"]) > 60 + 16 * int(row["images"]) for row in rows)
    assert any("an image costs" in note for note in summary["notes"])


def test_an_adapter_beside_its_base(measure):
    lengths = {"input_tokens": 100, "output_tokens": 8}
    parts = [{"name": "base", **lengths}, {"name": "tuned", "model": given("ADAPTER"), **lengths}]
    mix = json.dumps([{"profile": part} for part in parts])
    _, summary = measure(given("URL"), f"name: both\nmix: {mix}{AT_ONCE}", "--users", 8)
    assert [part["profile"] for part in summary["cells"][0]["parts"]] == ["base", "tuned"]
