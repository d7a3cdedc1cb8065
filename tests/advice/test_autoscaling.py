import math
import os
import re
from pathlib import Path

import jsonschema
import kubernetes_validate
import numpy as np
import promql_parser
import pytest
import yaml
from made_up_cells import cell
from processes import ROOT

from locust_llm_core.errors import InputError
from locust_llm_core.runfolder.records import RunInfo, ServerRecord
from locust_llm_core.slo import parse_slo
from locust_llm_reports.advice.results import Source, analyze
from locust_llm_reports.formats.manifests import to_manifests
from locust_llm_reports.options import AdviceOptions, ReportOptions

NAMES = ReportOptions(deployment="gemma", namespace="serving")

LEVELS = [1, 2, 4, 8, 16, 32, 64, 128, 256]
# Seconds for a request, by the requests in flight on a replica; its seats; the SLO on E2E.
SERVERS = {
    "flat until its seats are full": (lambda n: 4 * max(1, n / 32), 32, 6),
    "slower with every request": (lambda n: 2 + 0.2 * n, 256, 30),
    "held back by the slo": (lambda n: 2 + 0.2 * n, 256, 6),
    "less throughput past the knee": (lambda n: 3 * max(1, n / 16) ** 1.1, 16, 5),
}
TICK_S = 15


def measured(name, label="model"):
    e2e_s, seats, slo_s = SERVERS[name]
    made = [
        cell(
            users,
            100 * users / e2e_s(users),
            label=label,
            mean_in_flight=users,
            e2e_mean_ms=1e3 * e2e_s(users),
            server_waiting_mean=max(0, users - seats),
        )
        for users in LEVELS
    ]
    source = Source(
        Path("run"), made, AdviceOptions(slo=parse_slo(f"e2e_mean<{slo_s}s"), target_rate=100)
    )
    return analyze([source])[0]


def objects(result):
    texts = to_manifests(result, NAMES).values()
    found = [each for text in texts for each in yaml.safe_load_all(text)]
    return {"gateway" if "config.yaml" in e.get("data", ()) else e["kind"]: e for e in found}


OBJECTS = objects(measured("flat until its seats are full"))


def hpa_targets(hpa):
    texts = [metric["pods"]["target"]["averageValue"] for metric in hpa["spec"]["metrics"]]
    return [float(text[:-1]) / 1e3 if text.endswith("m") else float(text) for text in texts]


@pytest.mark.parametrize("kind", ["HorizontalPodAutoscaler", "ConfigMap", "gateway"])
def test_built_in_kinds_fit_the_kubernetes_schemas(kind):
    kubernetes_validate.validate(OBJECTS[kind], "1.32", strict=True)


def test_the_drain_patch_fits_the_example_and_outlasts_the_pause_and_vllms_own_wait():
    example = yaml.safe_load_all((ROOT / "deploy/vllm-tpu.yaml").read_text())
    deployment = next(each for each in example if each["kind"] == "Deployment")
    pod, patch = (each["spec"]["template"]["spec"] for each in (deployment, OBJECTS["Deployment"]))
    (container,), (patched,) = pod["containers"], patch["containers"]
    assert container["name"] == patched["name"]
    pod |= patch | {"containers": [container | patched]}
    kubernetes_validate.validate(deployment, "1.32", strict=True)
    limits = OBJECTS["ConfigMap"]
    assert "envFrom" not in patched  # a patch would replace the whole list, with its secrets
    assert {each["name"]: each["valueFrom"]["configMapKeyRef"] for each in patched["env"]} == {
        key: {"name": limits["metadata"]["name"], "key": key} for key in limits["data"]
    }
    assert set(re.findall(r"\$\((\w+)\)", " ".join(container["args"]))) < limits["data"].keys()
    pause_s = patched["lifecycle"]["preStop"]["sleep"]["seconds"]
    assert pod["terminationGracePeriodSeconds"] > pause_s + int(limits["data"]["SHUTDOWN_TIMEOUT"])


def closed(schema):
    """A cluster drops unknown fields without a word, so here they are errors."""
    if not isinstance(schema, dict):
        return schema
    schema = {key: closed(value) for key, value in schema.items()}
    is_object = schema.get("type") == "object" and "properties" in schema
    return {"additionalProperties": False, **schema} if is_object else schema


@pytest.mark.skipif("LOCUST_LLM_CRDS" not in os.environ, reason="see docs/autoscaling.md")
@pytest.mark.parametrize("kind", ["ScaledObject", "PodMonitoring", "Rules"])
def test_custom_kinds_fit_their_projects_schemas(kind):
    files = Path(os.environ["LOCUST_LLM_CRDS"]).glob("*.yaml")
    specs = (yaml.safe_load(file.read_text())["spec"] for file in files)
    spec = next(spec for spec in specs if spec["names"]["kind"] == kind)
    versions = {f"{spec['group']}/{each['name']}": each for each in spec["versions"]}
    schema = versions[OBJECTS[kind]["apiVersion"]]["schema"]["openAPIV3Schema"]
    jsonschema.validate(OBJECTS[kind], closed(schema))


def test_every_query_is_promql_over_metrics_that_vllm_publishes():
    rules = OBJECTS["Rules"]["spec"]["groups"][0]["rules"]
    queries = [rule["expr"] for rule in rules]
    queries += [each["metadata"]["query"] for each in OBJECTS["ScaledObject"]["spec"]["triggers"]]
    assert len(queries) == 8
    parsed = " ".join(promql_parser.parse(query).prettify() for query in queries)
    assert set(re.findall(r"vllm:(\w+)", parsed)) == {
        "num_requests_running",
        "num_requests_waiting",
        "request_success_total",
        "admission_rejections_total",
        "e2e_request_latency_seconds_sum",
        "e2e_request_latency_seconds_count",
    }
    metrics = OBJECTS["HorizontalPodAutoscaler"]["spec"]["metrics"]
    asked = {metric["pods"]["metric"]["name"].split("|")[1] for metric in metrics}
    assert asked == {rule["record"] for rule in rules}


def test_both_autoscalers_lead_with_80_percent_of_the_cap_and_add_the_queue_and_latency():
    triggers = OBJECTS["ScaledObject"]["spec"]["triggers"]
    assert {each["metadata"]["ignoreNullValues"] for each in triggers} == {"false"}
    targets = hpa_targets(OBJECTS["HorizontalPodAutoscaler"])
    safe_rate = measured("flat until its seats are full").safe_rate
    assert 7 < safe_rate < 8
    assert targets == [25.6, 4, 8.8, pytest.approx(0.8 * safe_rate, abs=0.01)]
    assert [float(each["metadata"]["threshold"]) for each in triggers] == targets
    assert [each["name"] for each in triggers if each["metricType"] == "Value"] == ["latency"]


def test_the_limit_is_the_most_in_flight_that_keep_nine_tenths_of_the_slo():
    # 32 take 4 s, so 43 take 5.4 s.
    limits = {"MAX_NUM_QUEUED_REQS": "43", "MAX_NUM_SEQS": "32", "SHUTDOWN_TIMEOUT": "30"}
    assert OBJECTS["ConfigMap"]["data"] == limits | {"MAX_NUM_QUEUED_TOKENS": "1000000000"}
    router = yaml.safe_load(OBJECTS["gateway"]["data"]["config.yaml"])
    assert router["plugins"][0]["parameters"]["maxConcurrency"] == 43
    assert router["flowControl"]["defaultRequestTTL"] == "600ms"


@pytest.mark.parametrize("name", SERVERS)
def test_a_full_replica_keeps_the_slo_and_asks_for_another(name):
    result, (e2e_s, _, slo_s) = measured(name), SERVERS[name]
    admitted = result.thresholds.admission.requests
    assert e2e_s(admitted) < slo_s
    assert admitted >= result.shape.at_cap.users
    assert admitted > 1.1 * result.thresholds.in_flight


class Workers:
    """Replicas that follow the measured curve, under the HPA's formula and the manifest's rules."""

    def __init__(self, result):
        self.points = result.curve.points
        hpa = objects(result)["HorizontalPodAutoscaler"]
        self.spec, self.targets = hpa["spec"], hpa_targets(hpa)
        self.history, self.wishes, self.in_flight = [1], [], 0.0

    def on_curve(self, figure):
        values = [each.figures[figure] for each in self.points]
        return float(np.interp(self.in_flight / self.history[-1], LEVELS, values))

    def arrive(self, rate):
        for _ in range(TICK_S):
            replicas = self.history[-1]
            done = self.on_curve("requests_per_s") * min(replicas, self.in_flight)
            self.in_flight += rate - done

    def scale(self):
        now, behavior = self.history[-1], self.spec["behavior"]
        latency_s = self.on_curve("e2e_mean_ms") / 1e3
        values = [self.in_flight / now, self.on_curve("server_waiting_mean"), latency_s]
        values.append(self.on_curve("requests_per_s") * min(1, self.in_flight / now))
        ratios = [value / target for value, target in zip(values, self.targets, strict=True)]
        self.wishes.append(max(now if abs(r - 1) <= 0.1 else math.ceil(now * r) for r in ratios))
        (up,), (down, by_share) = behavior["scaleUp"]["policies"], behavior["scaleDown"]["policies"]
        recent = self.wishes[-behavior["scaleDown"]["stabilizationWindowSeconds"] // TICK_S :]
        most = min(self.history[-up["periodSeconds"] // TICK_S :]) * (1 + up["value"] // 100)
        before = max(self.history[-down["periodSeconds"] // TICK_S :])
        least = min(before - down["value"], before * (100 - by_share["value"]) // 100)
        if self.wishes[-1] > now:
            wanted = max(now, min(self.wishes[-1], most))
        else:
            wanted = min(now, max(*recent, least))
        self.history.append(min(max(wanted, self.spec["minReplicas"]), self.spec["maxReplicas"]))


@pytest.mark.parametrize("loop", ["users", "rate"])
@pytest.mark.parametrize("name", SERVERS)
def test_a_rising_and_falling_load_settles_within_the_slo_and_gives_replicas_back(name, loop):
    result = measured(name)
    cap, workers = result.shape.at_cap, Workers(result)
    for caps in (0.3, 1.2, 3, 7, 4, 1.5, 0.02):  # the load, in what one replica carries at its cap
        for _ in range(2 * 3600 // TICK_S):
            if loop == "users":
                workers.in_flight = caps * cap.users
            else:
                workers.arrive(caps * cap.figures["requests_per_s"])
            workers.scale()
        (settled,) = set(workers.history[-1800 // TICK_S :])
        assert workers.on_curve("e2e_mean_ms") < result.slo.limits[0].limit_ms
        # Users who never pause send more as replicas are added, and so hold on to some.
        assert caps <= settled <= (2 if loop == "rate" else 4) * caps + 1
    assert settled == 1


def test_manifests_say_when_the_server_was_not_vllm():
    result = measured("held back by the slo")
    result.source.info = RunInfo(label="model", server=ServerRecord(kind="sglang"))
    for text in to_manifests(result, NAMES).values():
        assert text.startswith("# DO NOT APPLY AS IT IS")
        assert "vllm:num_requests_waiting: sglang:num_queue_reqs\n" in text
    assert objects(result) == objects(measured("held back by the slo"))
    result.source.info.server.kind = "vllm"
    assert "DO NOT" not in "".join(to_manifests(result, NAMES).values())


def test_a_label_stays_inside_its_comment():
    assert objects(measured("flat until its seats are full", "x\nkind: Pod\u2028a: b")) == OBJECTS


def test_a_name_that_kubernetes_would_refuse_is_refused():
    with pytest.raises(InputError, match="--deployment"):
        ReportOptions.parse({"deployment": 'my "app"'})


@pytest.mark.parametrize(("busy", "admitted"), [(1.0, 32), (0.5, 21)])
def test_users_who_pause_get_room_for_their_bursts(busy, admitted):
    made = [
        cell(n, 100 * min(n, 32), mean_in_flight=busy * n, e2e_mean_ms=1e3 * max(1, n / 32))
        for n in LEVELS
    ]
    (result,) = analyze([Source(Path("run"), made, AdviceOptions(slo=parse_slo("e2e_mean<1.01s")))])
    text = to_manifests(result, NAMES)["limit.yaml"]
    assert yaml.safe_load(text)["data"]["MAX_NUM_QUEUED_REQS"] == str(admitted)
    assert ("room for their bursts" in text) == (busy < 1)
