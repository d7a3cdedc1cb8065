"""The real servers that `make test-real` was given, and what their own counters say."""

import os
import re
import urllib.request

import pytest
from processes import locust_llm, read_csv

COUNTERS = {
    "input": ("vllm:prompt_tokens_total", "llamacpp:prompt_tokens_total"),
    "output": ("vllm:generation_tokens_total", "llamacpp:tokens_predicted_total"),
}


def given(name):
    """The value of one of make's variables. A test that lacks it is skipped."""
    if not (value := os.environ.get(f"LOCUST_LLM_REAL_{name}")):
        pytest.skip(f"it needs: make test-real {name}=...")
    return value.rstrip("/").removesuffix("/v1")


def run(url, *flags):
    key = {name: os.environ[name] for name in ["OPENAI_API_KEY"] if name in os.environ}
    model = (
        os.environ.get("LOCUST_LLM_REAL_MODEL")
        if url == os.environ.get("LOCUST_LLM_REAL_URL")
        else None
    )
    chosen = ["--model", model] if model and "--model" not in flags else []
    return locust_llm("run", "--host", url, *chosen, *flags, env=key, timeout=800)


def assert_counts_are_the_servers_own(url, out):
    """For a run in which no request was cancelled, so that every token is in a row."""
    request = urllib.request.Request(url + "/metrics")
    if key := os.environ.get("OPENAI_API_KEY"):
        request.add_header("Authorization", f"Bearer {key}")
    page = urllib.request.urlopen(request, timeout=30).read().decode()
    pattern = r"^(?:{})(?:\{{.*\}})? (\S+)$"
    before = read_csv(out / "server.csv")[0]  # taken after preflight
    rise = {
        side: sum(map(float, re.findall(pattern.format("|".join(names)), page, re.M)))
        - float(before[f"{side}_tokens"])
        for side, names in COUNTERS.items()
    }
    rows = read_csv(out / "requests.csv")
    ours = {side: sum(int(row[f"{side}_tokens"]) for row in rows) for side in COUNTERS}
    if "llamacpp:" in page:  # which leaves out what it took from its cache
        ours["input"] -= sum(int(row["cached_tokens"] or 0) for row in rows)
    print(f"the server counted {rise}, and we {ours}")
    assert rise == ours
