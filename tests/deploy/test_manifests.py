import configparser
import contextlib
import re

import kubernetes_validate
import pytest
import yaml
from processes import ROOT, free_port, locust_llm, read_csv, read_json, simulator, started

DEPLOY = ROOT / "deploy"
OBJECTS = {
    f"{found['kind']}/{found['metadata']['name']}": found
    for path in sorted(DEPLOY.glob("*.yaml"))
    for found in yaml.safe_load_all(path.read_text())
}
MASTER, WORKER, VLLM = (
    OBJECTS[name]["spec"]["template"]
    for name in ("Job/locust-llm-master", "Deployment/locust-llm-worker", "Deployment/vllm")
)


def container(pod):
    (only,) = pod["spec"]["containers"]
    return only


def selected(labels):
    pods = (MASTER, WORKER, VLLM)
    return [pod for pod in pods if labels.items() <= pod["metadata"]["labels"].items()]


def ports(pod):
    return {port["name"]: port["containerPort"] for port in container(pod)["ports"]}


@pytest.mark.parametrize("name", [name for name in OBJECTS if name != "PodMonitoring/vllm"])
def test_built_in_kinds_fit_the_kubernetes_schemas(name):
    kubernetes_validate.validate(OBJECTS[name], "1.32", strict=True)


@pytest.mark.parametrize(
    ("name", "pod", "number", "client", "argument"),
    [
        ("locust-llm-master", MASTER, 5557, WORKER, "--master-host=locust-llm-master"),
        ("vllm", VLLM, 8000, MASTER, "--host=http://vllm:8000"),
    ],
)
def test_each_service_leads_from_its_client_to_its_pod(name, pod, number, client, argument):
    service = OBJECTS[f"Service/{name}"]["spec"]
    (port,) = service["ports"]
    assert selected(service["selector"]) == [pod]
    assert port["port"] == ports(pod)[port["targetPort"]] == number
    assert argument in container(client)["args"]


def test_only_workers_may_reach_the_master():
    policy = OBJECTS["NetworkPolicy/locust-llm-master"]["spec"]
    ((source,),) = (rule["from"] for rule in policy["ingress"])
    assert selected(policy["podSelector"]["matchLabels"]) == [MASTER]
    assert selected(source["podSelector"]["matchLabels"]) == [WORKER]


def test_the_run_folder_is_on_a_volume_that_outlives_the_load_test():
    (mount,), (volume,) = container(MASTER)["volumeMounts"], MASTER["spec"]["volumes"]
    assert f"--out={mount['mountPath']}/sweep" in container(MASTER)["args"]
    assert f"PersistentVolumeClaim/{volume['persistentVolumeClaim']['claimName']}" in OBJECTS
    assert "kind: PersistentVolumeClaim" not in (DEPLOY / "load-test.yaml").read_text()


def test_vllm_uses_its_whole_slice_and_is_monitored():
    assert VLLM["spec"]["nodeSelector"]["cloud.google.com/gke-tpu-topology"] == "2x2"
    assert container(VLLM)["resources"]["limits"]["google.com/tpu"] == 4
    assert "--tensor-parallel-size=4" in container(VLLM)["args"]
    monitoring = OBJECTS["PodMonitoring/vllm"]["spec"]
    assert selected(monitoring["selector"]["matchLabels"]) == [VLLM]
    assert [ports(VLLM)[endpoint["port"]] for endpoint in monitoring["endpoints"]] == [8000]


def test_vllm_has_time_to_finish_its_streams_and_a_value_for_each_variable():
    defaults = OBJECTS["ConfigMap/vllm-defaults"]["data"]
    assert set(re.findall(r"\$\((\w+)\)", " ".join(container(VLLM)["args"]))) == set(defaults)
    pause_s = container(VLLM)["lifecycle"]["preStop"]["sleep"]["seconds"]
    assert VLLM["spec"]["terminationGracePeriodSeconds"] > pause_s + int(
        defaults["SHUTDOWN_TIMEOUT"]
    )


def test_the_image_gets_every_folder_of_the_package():
    setup = configparser.ConfigParser()
    setup.read(ROOT / "setup.cfg")
    needed = set(re.findall(r"= (\w+)", setup["options"]["package_dir"]))
    lines = re.findall(r"^COPY (\w.*) \S+$", (DEPLOY / "Dockerfile").read_text(), re.MULTILINE)
    assert set(" ".join(lines).split()) == needed | {"setup.cfg", "pyproject.toml", "README.md"}


def test_the_master_and_workers_run_with_the_arguments_of_their_pods(tmp_path):
    def arguments(pod, **local):
        command, *flags = container(pod)["args"]
        local = {f"--{name.replace('_', '-')}": value for name, value in local.items()}
        kept = [flag for flag in flags if flag.partition("=")[0] not in local]
        return [command, *kept, *(f"{flag}={value}" for flag, value in local.items())]

    port, replicas = free_port(), OBJECTS["Deployment/locust-llm-worker"]["spec"]["replicas"]
    worker = arguments(WORKER, master_host="127.0.0.1", master_port=port)
    with simulator() as url, contextlib.ExitStack() as stack:
        workers = [
            stack.enter_context(started("locust-llm", *worker, log=tmp_path / f"{number}.log"))
            for number in range(replicas)
        ]
        where = {"master_bind_host": "127.0.0.1", "master_bind_port": port, "out": tmp_path / "run"}
        load = {"users": 2, "output_tokens": 10, "duration": 0.5}
        done = locust_llm(*arguments(MASTER, host=url, **where, **load))
        assert [worker.wait(60) for worker in workers] == [0] * replicas
    assert read_json(tmp_path / "run/run.json")["state"] == "finished", done.output
    assert len({row["worker"] for row in read_csv(tmp_path / "run/requests.csv")}) == replicas
    assert (tmp_path / "run/report.html").exists()
