"""`make test-real URL=...`: against a real vLLM or llama.cpp that nobody else is using."""

import os
import re
import urllib.request

import pytest
from processes import locust_llm, read_csv

URL = os.environ.get("LOCUST_LLM_REAL_URL", "").rstrip("/").removesuffix("/v1")
COUNTERS = {
    "input": ("vllm:prompt_tokens_total", "llamacpp:prompt_tokens_total"),
    "output": ("vllm:generation_tokens_total", "llamacpp:tokens_predicted_total"),
}

pytestmark = pytest.mark.timeout(900)


@pytest.fixture(autouse=True)
def needs_a_url():
    assert URL, "name the server: make test-real URL=http://127.0.0.1:8000"


def counters():
    key = os.environ.get("OPENAI_API_KEY")
    request = urllib.request.Request(URL + "/metrics")
    if key:
        request.add_header("Authorization", f"Bearer {key}")
    page = urllib.request.urlopen(request, timeout=30).read().decode()
    pattern = r"^(?:{})(?:\{{.*\}})? (\S+)$"
    return {
        side: sum(map(float, re.findall(pattern.format("|".join(names)), page, re.M)))
        for side, names in COUNTERS.items()
    }, "llamacpp:" in page


def run(*flags):
    key = {name: os.environ[name] for name in ["OPENAI_API_KEY"] if name in os.environ}
    return locust_llm("run", "--host", URL, *flags, env=key, timeout=800)


@pytest.mark.parametrize("transport", ["fast", "openai"])
@pytest.mark.parametrize("endpoint", ["chat", "completions"])
def test_lengths_are_exact_and_counts_agree_with_the_servers_own(tmp_path, endpoint, transport):
    # All at once, so that no request is cancelled and every token is in a row.
    (profile := tmp_path / "batch.yaml").write_text(
        f"name: batch\nendpoint: {endpoint}\ninput_tokens: 300\noutput_tokens: 24\n"
        "arrivals: {process: all_at_once}\n"
    )
    run("--profile", profile, "--users", 8, "--transport", transport, "--out", tmp_path / "out")
    rows = read_csv(tmp_path / "out/requests.csv")
    seen = [(row["status"], row["input_tokens"], row["output_tokens"]) for row in rows]
    assert seen == [("ok", "300", "24")] * 8
    before = read_csv(tmp_path / "out/server.csv")[0]  # taken after preflight
    after, leaves_out_cached = counters()
    cached = sum(int(row["cached_tokens"] or 0) for row in rows) * leaves_out_cached
    rise = {side: after[side] - float(before[f"{side}_tokens"]) for side in after}
    print(f"the server counted {rise}, and took {cached} from its cache")
    assert rise == {"input": 8 * 300 - cached, "output": 8 * 24}


def test_a_sweep_ends_in_a_curve(tmp_path):
    lengths = ("--input-tokens", 200, "--output-tokens", 20)
    load = ("--users", "1,4", "--duration", 15)
    done = run("--profile", "generation", *lengths, *load, "--out", tmp_path)
    print(done.output)
    cells = read_csv(tmp_path / "summary.csv")
    assert [(cell["users"], cell["failed"]) for cell in cells] == [("1", "0"), ("4", "0")]
    for cell in cells:
        assert not re.search("lengths|estimated|cache|buffering|counts", cell["warnings"])
    assert done.returncode == 0


def test_preflight_knows_the_servers_context_and_models(tmp_path):
    too_long = run("--profile", "generation", "--input-tokens", "9999k", "--out", tmp_path)
    assert (too_long.returncode, "context is" in too_long.stderr) == (2, True)
    unknown = run("--model", "no-such-model", "--out", tmp_path)
    assert (unknown.returncode, "It serves" in unknown.stderr) == (2, True)
