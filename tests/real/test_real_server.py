"""`make test-real URL=...`: against a real vLLM or llama.cpp that nobody else is using."""

import re

import pytest
import real_servers
from processes import read_csv
from real_servers import assert_counts_are_the_servers_own, given

pytestmark = pytest.mark.timeout(900)


def run(*flags):
    return real_servers.run(given("URL"), *flags)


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
    assert_counts_are_the_servers_own(given("URL"), tmp_path / "out")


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
