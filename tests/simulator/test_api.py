import json
import signal
import socket
import time

import openai
import pytest
import requests
from processes import locust_llm, simulator, started, wait_until

from locust_llm.server.metrics import parse_page
from locust_llm_core.server_kinds import VLLM

MODEL = "google/gemma-3-27b-it"


@pytest.fixture(scope="module")
def url():
    with simulator("--model", MODEL, "--max-model-len", 5000, "--time-scale", 4) as url:
        yield url


def metrics(url):
    return parse_page(requests.get(f"{url}/metrics").text, VLLM)


def complete(url, words, max_tokens, word="a", **more):
    body = {"prompt": f"{word} " * words, "max_tokens": max_tokens, **more}
    return requests.post(f"{url}/v1/completions", json=body, stream=more.get("stream", False))


def test_the_openai_sdk_reads_every_kind_of_reply(url):
    client = openai.OpenAI(base_url=f"{url}/v1", api_key="none")
    (model,) = client.models.list()
    assert (model.id, model.max_model_len) == (MODEL, 5000)
    chat = {"model": MODEL, "messages": [{"role": "user", "content": "one two three"}]}
    whole = client.chat.completions.create(**chat, max_completion_tokens=20)
    role, *frames, last = client.chat.completions.create(
        **chat, max_tokens=20, stream=True, stream_options={"include_usage": True}
    )
    assert (role.choices[0].delta.role, role.choices[0].delta.content) == ("assistant", "")
    text = "".join(frame.choices[0].delta.content for frame in frames)
    assert text == whole.choices[0].message.content and len(text.split()) == 20
    assert frames[-1].choices[0].finish_reason == "length"
    assert last.choices == [] and last.usage == whole.usage
    assert requests.post(f"{url}/tokenize", json=chat).json()["count"] == last.usage.prompt_tokens
    plain = client.completions.create(model=MODEL, prompt="a b", max_tokens=20, stream=True)
    assert "".join(frame.choices[0].text for frame in plain) == text


def test_it_says_that_it_is_simulated(url):
    version = requests.get(f"{url}/version").json()
    assert (version["simulated"], version["time_scale"]) == (True, 4)


def test_a_repeated_prompt_hits_the_cache_and_the_counters_agree(url):
    before = metrics(url)
    counts = [complete(url, 100, 3, "again").json()["usage"] for _ in range(2)]
    assert [usage["prompt_tokens_details"]["cached_tokens"] for usage in counts] == [0, 96]
    rise = {name: value - before[name] for name, value in metrics(url).items()}
    assert (rise["input_tokens"], rise["output_tokens"], rise["cached_tokens"]) == (200, 6, 96)
    assert rise["finished"] == 2


def test_output_past_the_context_is_cut_silently(url):
    assert complete(url, 4995, 100).json()["usage"]["completion_tokens"] == 5


@pytest.mark.parametrize(
    ("body", "status"),
    [
        (json.dumps({"prompt": "a " * 5000}), 400),
        ('{"prompt": "a", "model": "other"}', 404),
        ('{"prompt": "a", "max_tokens": 0}', 400),
        ('{"messages": [{"role": "user", "content": "a"}]}', 400),
        (b'{"prompt": "\xff"}', 400),
        ("{", 400),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_request_gets_an_error_object(url, body, status):
    response = requests.post(f"{url}/v1/completions", data=body)
    assert response.status_code == response.json()["error"]["code"] == status


def test_hanging_up_aborts_the_request(url):
    finished = metrics(url)["finished"]
    with complete(url, 10, 4900, stream=True):
        wait_until(lambda: metrics(url)["running"] == 1)
    wait_until(lambda: metrics(url)["running"] == 0)
    assert (metrics(url)["finished"], metrics(url)["kv_usage"]) == (finished, 0)


def test_steps_shorter_than_a_timer_add_up_to_the_modelled_time():
    with simulator("--model", "gemma-3-27b", "--time-scale", 40) as url:
        began = time.monotonic()
        complete(url, 1, 1000)
        took_s, page = time.monotonic() - began, requests.get(f"{url}/metrics").text
    (line,) = [line for line in page.splitlines() if "e2e_request_latency_seconds_sum" in line]
    # Each step reads 54 GB of weights, and on average 500 tokens of cache at 508 kB.
    expected_s = 1000 * (54.02e9 + 500 * 508e3) / (4 * 1638e9) / 40
    assert float(line.split()[-1]) == pytest.approx(expected_s, rel=0.001)
    assert took_s >= expected_s


def test_a_smaller_gap_pads_less_and_each_bucket_compiles_once(monkeypatch):
    def prefills_s(*flags):
        with simulator("--no-enable-prefix-caching", *flags) as url:
            return [complete(url, 1100, 1) and metrics(url)["prefill_s"] for _ in range(2)]

    doubling, _ = prefills_s()
    monkeypatch.setenv("VLLM_TPU_BUCKET_PADDING_GAP", "128")
    first, both = prefills_s("--compile-time", "0.2")
    assert (both - first) / doubling == pytest.approx(1152 / 2048, rel=0.02)
    assert first == pytest.approx(0.2 + both - first, abs=1e-6)


def test_it_says_when_it_cannot_keep_time(tmp_path):
    log = tmp_path / "log"
    with started("locust-llm", "simulate", "--port", 0, "--time-scale", 10_000, log=log) as process:
        url = wait_until(lambda: log.read_text().partition("\n")[0])
        wait_until(lambda: complete(url, 1, 200) and "Cannot keep time" in log.read_text())
        assert metrics(url)["late_s"] > 0
        process.send_signal(signal.SIGTERM)
        assert process.wait() == 0


def test_a_key_guards_the_api_and_not_the_metrics(monkeypatch):
    monkeypatch.setenv("SIMULATOR_KEY", "sesame")
    with simulator("--api-key-env", "SIMULATOR_KEY") as url:
        assert requests.get(f"{url}/v1/models").status_code == 401
        assert requests.get(f"{url}/v1/models", headers={"Authorization": "Bearer sesame"}).ok
        assert requests.get(f"{url}/metrics").ok


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--model gemma-3-27b --hardware v6e-1", "do not fit in v6e-1"),
        ("--model gema-3-12b", "or one of gemma-3-12b"),
        ("--kv-cache-tokens 1k --max-model-len 2k", "--max-model-len"),
        ("--time-scale 0", "--time-scale"),
        ("--api-key-env NO_SUCH_VARIABLE", "--api-key-env"),
        ("", "Cannot listen"),
    ],
)
def test_bad_flags_are_named(flags, message):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        done = locust_llm("simulate", "--port", taken.getsockname()[1], *flags.split())
    assert done.returncode == 2 and message in done.stderr
