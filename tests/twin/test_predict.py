"""Questions to the stored twin, whose answers can be worked out by hand.

Its step takes 10 ms, or 0.1 ms for each token less 2.8 ms, and holds up to 4 requests.
"""

import json
import re
from operator import truediv
from pathlib import Path

import pytest
import requests
from processes import ROOT, read_csv, read_json, simulator

from locust_llm_core.model.twin import read_twin
from locust_llm_reports.twin import tuning

TWIN = ROOT / "tests/promises/twin-1/twin.json"
SHORT = "name: short\ninput_tokens: 20\noutput_tokens: 10\n"  # 10 steps, so 40 a second at most


@pytest.fixture
def ask(command):
    def run(name, *words, profile=SHORT):
        Path("own.yaml").write_text(profile)
        return command(name, TWIN, "--profile", "own.yaml", "--out", "out", *words)

    return run


def figures(name):
    return [float(row[name]) for row in read_csv("out/summary.csv")]


def test_every_figure_is_labelled_and_has_a_range(ask):
    code, said = ask("predict", "--users", "1,16", "--input-tokens", 20)
    assert code == 0 and "Predicted, not measured" in said and "Outside what" not in said
    assert "drift" not in said
    assert re.search(r"Prefill runs at 10,1\d\d tokens/s", said)
    assert figures("requests_per_s") == pytest.approx([1 / 0.102, 40], rel=0.02)
    assert figures("ttft_mean_ms") == pytest.approx([12, 310], rel=0.02)
    for row in read_csv("out/summary.csv"):
        assert (row["label"], row["predicted"]) == ("small (predicted)", "True")
        for name in ("total_tokens_per_s", "ttft_p95_ms", "tpot_mean_ms", "e2e_p50_ms"):
            low, value, high = (float(row[name + end]) for end in ("_low", "", "_high"))
            assert 0.8 * value < low < 0.96 * value and 1.04 * value < high < 1.2 * value


def test_another_limit_changes_the_answer_and_not_the_saved_twin(ask):
    _, said = ask("predict", "--users", 16, "--max-num-seqs", 2)
    assert figures("requests_per_s") == pytest.approx([20], rel=0.02)
    assert "These limits differ from the measured ones" in said
    assert read_twin(Path("out")) == read_twin(TWIN)


def test_a_delay_that_was_fitted_as_none_does_not_win_a_step(command):
    Path("twin.json").write_text(TWIN.read_text().replace('"request_ms": 2.0', '"request_ms": 0'))
    Path("own.yaml").write_text(SHORT)
    command("predict", "twin.json", "--profile", "own.yaml", "--users", 3, "--out", "out")
    assert figures("ttft_mean_ms") == pytest.approx([20], rel=0.02)


def test_a_shared_prefix_is_computed_once(ask):
    profile = "name: own\ninput_tokens: 1000\noutput_tokens: 2\nshared_prefix: {tokens: 512}\n"
    ask("predict", "--users", 1, profile=profile)
    assert figures("ttft_mean_ms") == pytest.approx([2 + 48.8 - 2.8], rel=0.03)


def test_outside_what_was_measured_the_range_widens_and_the_cell_is_named(ask):
    _, said = ask("predict", "--users", 1, "--input-tokens", "1000,4000,5000")
    inside, outside = map(truediv, figures("ttft_mean_ms_high"), figures("ttft_mean_ms"))
    assert inside == pytest.approx(1.1) and outside > 1.3
    assert "--profile own.yaml --input-tokens 4000 --output-tokens 10 --users 1" in said
    assert "Not predicted: short has about 5,010 tokens a request, over 4 times" in said


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--padding-gap", 128], "--padding-gap is for TPUs"),
        (["--kv-cache-tokens", 16], "do not fit in the KV cache of 16"),
        (["--against", "other.csv"], "Leave --profile out"),
        (["--rate", "1e6"], "--rate"),
    ],
)
def test_a_question_that_it_cannot_answer_is_refused(ask, words, message):
    code, said = ask("predict", *words)
    assert code == 2 and message in said


@pytest.mark.parametrize(
    ("old", "new", "exit_code", "message"),
    [
        ('"format_version": 1', '"format_version": 2', 2, "Upgrade locust-llm"),
        ('"request_ms": 2.0', '"request_ms": -2', 2, "terms.request_ms"),
        ('"notes": []', '"notes": [', 2, "is not a twin"),
        ('"misfit": ""', '"misfit": "It does not fit."', 3, "It does not fit."),
    ],
)
def test_a_twin_that_cannot_be_used_says_why(command, old, new, exit_code, message):
    Path("twin.json").write_text(TWIN.read_text().replace(old, new))
    code, said = command("predict", "twin.json")
    assert code == exit_code and message in said


def test_a_fleet_is_planned_from_a_twin(ask, command):
    Path("day.csv").write_text("time,rate\n0,50\n1800,200\n3600,50\n")
    flags = "--traffic", "day.csv", "--slo", "ttft_p95<200ms", "--headroom", "0%"
    code, said = ask("plan", *flags)
    plan = read_json("out/plan.json")
    assert code == 0 and plan["predicted"] and plan["label"] == "small (predicted)"
    assert 30 < plan["safe_rate"] < 39 and plan["replicas_at_peak"] in (6, 7)
    assert "Predicted advice, with its ranges" in said
    code, said = command("plan", TWIN, *flags)
    assert code == 2 and "is a twin. Give --profile" in said


def test_output_past_what_the_api_server_carried_is_called_too_hopeful(command):
    Path("twin.json").write_text(json.dumps(read_json(TWIN) | {"held_from_tokens_per_s": 150}))
    Path("own.yaml").write_text(SHORT)
    _, said = command("predict", "twin.json", "--profile", "own.yaml", "--users", "1,2")
    assert "Too hopeful from 2 users of short: at 150 output tokens/s" in said


def test_tuning_lifts_the_limit_that_binds(ask, monkeypatch):
    for name, few in {"_SEATS": (2, 16), "_BUDGETS": (1024,), "_LEAST_REQUESTS": 150}.items():
        monkeypatch.setattr(tuning, name, few)
    profile = "name: own\ninput_tokens: 1000\noutput_tokens: 40\n"
    code, said = ask("tune", "--slo", "ttft_p95<500ms", profile=profile)
    best, *others = read_csv("out/tune.csv")
    (present,) = (row for row in others if row["present"] == "True")
    assert code == 0 and int(best["max_num_seqs"]) > 4
    # Prefill alone allows 10 a second.
    assert 1.2 * float(present["rate"]) < float(best["rate"]) < 10
    assert float(best["rate_low"]) < float(best["rate"]) < float(best["rate_high"])
    assert re.search(r"Serve with: vllm serve example/small --max-num-seqs 16 ", said)
    assert "Keep the other flags that you serve with now" in said


def test_the_simulator_serves_a_twin_at_its_pace():
    body = {"model": "example/small", "prompt": "a " * 1000, "max_tokens": 21}
    with simulator("--twin", TWIN) as url:
        assert requests.get(f"{url}/version").json()["simulated"]
        reply = requests.post(f"{url}/v1/completions", json=body)
    assert reply.json()["usage"]["total_tokens"] == 1021
    assert reply.elapsed.total_seconds() > 0.097 + 20 * 0.01


def test_padding_needs_the_twin_of_a_tpu(command):
    code, said = command("padding", "--twin", TWIN, "--profile", "classification")
    assert code == 2 and "show no padding" in said
    Path("tpu.json").write_text(TWIN.read_text().replace('gap": null', 'gap": 0'))
    Path("own.yaml").write_text("name: own\ninput_tokens: 600\noutput_tokens: 2\n")
    code, said = command("padding", "--twin", "tpu.json", "--profile", "own.yaml", "--users", 1)
    assert code == 0 and re.search("Recommended: VLLM_TPU_BUCKET_PADDING_GAP=(64|128)", said)


def test_a_replay_s_own_noise_does_not_hide_the_knee(ask):
    lengths = "{distribution: histogram, bins: {2: 19, 900: 1}}"
    profile = f"name: own\ninput_tokens: 20\noutput_tokens: {lengths}\nturns: 3\n"
    _, said = ask("predict", "--users", "1,4,8", profile=profile)
    assert "Stops scaling" in said and "--duration" not in said
