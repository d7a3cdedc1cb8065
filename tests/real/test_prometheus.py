"""The manifests' queries and rules, on a real Prometheus that scrapes a real vLLM."""

import contextlib
import json
import os
import shutil
import subprocess
import threading
import time
import urllib.error
import urllib.parse
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import pytest
import yaml
from processes import ROOT, free_port, wait_until

from locust_llm_reports.advice.results import analyze
from locust_llm_reports.formats.manifests import to_manifests
from locust_llm_reports.options import ReportOptions
from locust_llm_reports.sources.loading import load_sources

URL = os.environ.get("LOCUST_LLM_REAL_URL", "").rstrip("/").removesuffix("/v1")
WINDOW_S = 20  # in place of two minutes
PROMPT_WORDS = 4000  # as in the classification profile
OVERLOAD_USERS = 64

pytestmark = [
    pytest.mark.timeout(900),
    pytest.mark.skipif(not shutil.which("prometheus"), reason="prometheus is not installed"),
]


def manifests(**names):
    options = ReportOptions.parse({"slo": "ttft_p95<1s", "namespace": "serving"} | names)
    result = analyze(load_sources([ROOT / "tests/promises/plan-1/results.csv"], options))[0]
    texts = (text for text in to_manifests(result, options).values())
    quick = (t.replace("[120s", f"[{WINDOW_S}s").replace("15s", "1s") for t in texts)
    return {found["kind"]: found for text in quick for found in yaml.safe_load_all(text)}


def get(url, body=None):
    headers = {"Content-Type": "application/json"}
    if url.startswith(URL) and (key := os.environ.get("OPENAI_API_KEY")):
        headers["Authorization"] = f"Bearer {key}"
    request = urllib.request.Request(url, body and json.dumps(body).encode(), headers)
    with urllib.request.urlopen(request, timeout=300) as reply:
        return reply.read()


class Prometheus:
    def __init__(self, port):
        self.url = f"http://127.0.0.1:{port}"

    def value(self, query):
        reply = get(f"{self.url}/api/v1/query?{urllib.parse.urlencode({'query': query})}")
        results = json.loads(reply)["data"]["result"]
        assert len(results) <= 1, "KEDA refuses several values"
        return float(results[0]["value"][1]) if results else None

    def triggers(self, **names):
        triggers = manifests(**names)["ScaledObject"]["spec"]["triggers"]
        return {each["name"]: self.value(each["metadata"]["query"]) for each in triggers}

    def recorded(self):
        """Return what hpa.yaml asks for, under the names of KEDA's triggers."""
        metrics = manifests()["HorizontalPodAutoscaler"]["spec"]["metrics"]
        series = (metric["pods"]["metric"]["name"].split("|")[1] for metric in metrics)
        values = [self.value(name + '{pod="vllm-0"}') for name in series]
        return dict(zip(("in-flight", "waiting", "latency", "rate"), values, strict=True))

    def has_scraped(self):
        try:
            return None not in self.recorded().values()
        except OSError:
            return False


@pytest.fixture(scope="module")
def prometheus(tmp_path_factory):
    if not URL:
        pytest.skip("it needs: make test-real URL=...")
    if b"vllm:" not in get(URL + "/metrics"):
        pytest.skip("the manifests are for vLLM")
    folder, port, server = (
        tmp_path_factory.mktemp("prometheus"),
        free_port(),
        urllib.parse.urlsplit(URL),
    )

    def job(name, *clusters):
        labels = [{"namespace": "serving", "pod": f"{name}-0", "cluster": c} for c in clusters]
        targets = [{"targets": [server.netloc], "labels": each} for each in labels]
        return {"job_name": name, "scheme": server.scheme, "static_configs": targets}

    config = {
        "global": {"scrape_interval": "1s"},
        "rule_files": ["rules.yaml"],
        "scrape_configs": [job("vllm", "east"), job("vllm-large", "east", "west")],
    }
    (folder / "prometheus.yaml").write_text(yaml.safe_dump(config))
    (folder / "rules.yaml").write_text(yaml.safe_dump(manifests()["Rules"]["spec"]))
    command = ["prometheus", "--config.file=prometheus.yaml", "--storage.tsdb.path=data"]
    command.append(f"--web.listen-address=127.0.0.1:{port}")
    with subprocess.Popen(command, cwd=folder, stderr=subprocess.DEVNULL) as process:
        try:
            wait_until(Prometheus(port).has_scraped)
            yield Prometheus(port)
        finally:
            process.kill()


def test_only_this_deployment_is_counted_and_doubt_gives_no_value(prometheus):
    assert None not in prometheus.triggers().values()
    assert None not in prometheus.triggers(deployment="vllm-large", cluster="west").values()
    for names in ({"deployment": "vllm-large"}, {"deployment": "absent"}, {"namespace": "other"}):
        assert set(prometheus.triggers(**names).values()) == {None}


@contextlib.contextmanager
def load(users, prompt_words, max_tokens):
    """The times at which requests ended, and those at which they were refused."""
    model = json.loads(get(URL + "/v1/models"))["data"][0]["id"]
    body = {"model": model, "max_tokens": max_tokens, "ignore_eos": True}
    ends, refusals, stop = [], [], threading.Event()

    def user():
        while not stop.is_set():
            prompt = f"{time.time_ns()}" + " word" * prompt_words
            try:
                get(URL + "/v1/completions", body | {"prompt": prompt})
                ends.append(time.monotonic())
            except urllib.error.HTTPError as error:
                if error.code != 503:
                    raise
                refusals.append(time.monotonic())
                stop.wait(1)

    with ThreadPoolExecutor(users) as pool:
        running = [pool.submit(user) for _ in range(users)]
        try:
            wait_until(lambda: ends or any(each.done() for each in running), 600)
            yield ends, refusals
        finally:
            stop.set()
            for each in running:
                each.result()


def rate_of(times):
    now = time.monotonic()
    return sum(now - WINDOW_S < at for at in times) / WINDOW_S


@pytest.mark.parametrize(
    ("users", "max_tokens"), [(1, 1), (1, 10), (4, 10)], ids=["context", "classification", "four"]
)
def test_the_triggers_follow_a_load_that_is_nearly_all_prefill(prometheus, users, max_tokens):
    with load(users, PROMPT_WORDS, max_tokens) as (ends, _):
        time.sleep(WINDOW_S + 3)
        rate, keda, hpa = rate_of(ends), prometheus.triggers(), prometheus.recorded()
        held = 'vllm:num_requests_running{job="vllm"} + vllm:num_requests_waiting{job="vllm"}'
        gauges = prometheus.value(f"avg_over_time(sum({held})[{WINDOW_S}s:1s])")
    print(f"{users} users at {rate} requests/s: the gauges held {gauges}\nKEDA {keda}\nHPA {hpa}")
    for seen in (keda, hpa):
        assert seen["in-flight"] == pytest.approx(users, rel=0.4)
        assert seen["rate"] == pytest.approx(rate, rel=0.2, abs=2 / WINDOW_S)
        assert seen["latency"] == pytest.approx(users / rate, rel=0.4)


def test_the_rate_counts_what_the_admission_limit_refuses(prometheus):
    with load(OVERLOAD_USERS, 10, 100) as (ends, refusals):
        if not refusals:
            pytest.skip(f"it needs a vLLM with --max-num-queued-reqs below {OVERLOAD_USERS}")
        time.sleep(WINDOW_S + 3)
        ended, refused = rate_of(ends), rate_of(refusals)
        keda, hpa = prometheus.triggers(), prometheus.recorded()
    print(f"{ended} ended and {refused} were refused a second\nKEDA {keda}\nHPA {hpa}")
    for seen in (keda, hpa):
        assert seen["rate"] - ended == pytest.approx(refused, rel=0.25)
