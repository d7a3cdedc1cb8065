"""The manifests' queries and rules, on a real Prometheus that scrapes a real vLLM."""

import json
import os
import shutil
import subprocess
import threading
import time
import urllib.parse
import urllib.request

import pytest
import yaml
from processes import ROOT, free_port, wait_until

from locust_llm_reports.advice.results import analyze
from locust_llm_reports.formats.manifests import to_manifests
from locust_llm_reports.options import ReportOptions
from locust_llm_reports.sources.loading import load_sources

URL = os.environ.get("LOCUST_LLM_REAL_URL", "").rstrip("/").removesuffix("/v1")
WINDOW_S = 20  # in place of two minutes
PROMPT_WORDS = 3000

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
    assert URL, "name the server: make test-real URL=http://127.0.0.1:8000"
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


@pytest.mark.parametrize("users", [1, 4])
def test_the_triggers_follow_a_load_that_is_nearly_all_prefill(prometheus, users):
    model = json.loads(get(URL + "/v1/models"))["data"][0]["id"]
    ends, stop = [], threading.Event()

    def user():
        while not stop.is_set():
            prompt = f"{time.time_ns()}" + " word" * PROMPT_WORDS
            get(URL + "/v1/completions", {"model": model, "prompt": prompt, "max_tokens": 1})
            ends.append(time.monotonic())

    threads = [threading.Thread(target=user) for _ in range(users)]
    for thread in threads:
        thread.start()
    try:
        wait_until(lambda: len(ends) >= users, 600)
        time.sleep(WINDOW_S + 3)
        keda, hpa, now = prometheus.triggers(), prometheus.recorded(), time.monotonic()
        held = 'vllm:num_requests_running{job="vllm"} + vllm:num_requests_waiting{job="vllm"}'
        gauges = prometheus.value(f"avg_over_time(sum({held})[{WINDOW_S}s:1s])")
    finally:
        stop.set()
        for thread in threads:
            thread.join()
    rate = sum(now - WINDOW_S < end <= now for end in ends) / WINDOW_S
    print(f"{users} users at {rate} requests/s: the gauges held {gauges}\nKEDA {keda}\nHPA {hpa}")
    for seen in (keda, hpa):
        assert seen["in-flight"] == pytest.approx(users, rel=0.4)
        assert seen["rate"] == pytest.approx(rate, rel=0.2, abs=2 / WINDOW_S)
        assert seen["latency"] == pytest.approx(users / rate, rel=0.4)
