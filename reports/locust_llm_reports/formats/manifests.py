"""autoscaling/: Kubernetes manifests for one curve, each threshold with its derivation."""

import re
from dataclasses import dataclass

import jinja2

from locust_llm_core.errors import InputError
from locust_llm_reports.advice.autoscaling import IDLE_CLEARANCE, IN_FLIGHT_SHARE
from locust_llm_reports.advice.results import CurveResult
from locust_llm_reports.content import wording as say

FILES = ("limit.yaml", "monitoring.yaml", "hpa.yaml", "keda.yaml")
_HISTOGRAMS = {
    "e2e": "vllm:e2e_request_latency_seconds",
    "ttft": "vllm:time_to_first_token_seconds",
}
_DEFAULT_MOST_REPLICAS = 10


@dataclass(frozen=True)
class KubernetesNames:
    """The Deployment to scale. Both names go into YAML and PromQL, so both are checked."""

    deployment: str
    namespace: str

    def __post_init__(self) -> None:
        for flag, name in (("--deployment", self.deployment), ("--namespace", self.namespace)):
            if not re.fullmatch(r"[a-z0-9]([-a-z0-9]{0,52}[a-z0-9])?", name):
                raise InputError(
                    f"{flag}: {name!r:.60} is not a Kubernetes name. Use up to 54 lower-case "
                    "letters, digits and inner hyphens."
                )


def to_manifests(result: CurveResult, target: KubernetesNames) -> dict[str, str]:
    """The text of each file, or none for a curve without a cap."""
    thresholds, cap = result.thresholds, result.curve.at(result.shape.cap)
    if not thresholds or not cap:
        return {}
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {"number": say.number, "quantity": _quantity}
    needed = cap.figures.get("replicas_needed")
    facts = {
        "name": target.deployment,
        "namespace": target.namespace,
        "subject": "".join(c if c.isprintable() else " " for c in say.subject(result)),
        "cap": say.load_of(cap),
        "cap_reason": result.shape.cap_reason,
        "replicas": say.counted(result.source.deployment.replicas, "replica"),
        "thresholds": thresholds,
        "latency": thresholds.latency,
        "histogram": thresholds.latency and _HISTOGRAMS[thresholds.latency.metric],
        "share": say.percent(IN_FLIGHT_SHARE),
        "clearance": IDLE_CLEARANCE,
        "needed": needed,
        "most_replicas": 2 * needed if needed else _DEFAULT_MOST_REPLICAS,
    }
    return {name: environment.get_template(f"{name}.j2").render(facts) for name in FILES}


def _quantity(value: float) -> str:
    """Kubernetes writes fractions in thousandths."""
    thousandths = round(value * 1000)
    return f"{thousandths}m" if thousandths % 1000 else str(thousandths // 1000)
