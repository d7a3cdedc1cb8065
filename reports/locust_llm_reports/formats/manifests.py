"""autoscaling/: Kubernetes manifests for one curve, each threshold with its derivation."""

import jinja2

from locust_llm_reports.advice.autoscaling import IDLE_CLEARANCE, IN_FLIGHT_SHARE
from locust_llm_reports.advice.results import CurveResult
from locust_llm_reports.content import wording as say
from locust_llm_reports.options import ReportOptions

FILES = ("limit.yaml", "monitoring.yaml", "hpa.yaml", "keda.yaml")
_HISTOGRAMS = {
    "e2e": "vllm:e2e_request_latency_seconds",
    "ttft": "vllm:time_to_first_token_seconds",
}
_DEFAULT_MOST_REPLICAS = 10


def to_manifests(result: CurveResult, options: ReportOptions) -> dict[str, str]:
    """Return the text of each file, or none for a curve without a cap."""
    thresholds, cap = result.thresholds, result.shape.at_cap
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
        "name": options.deployment,
        "namespace": options.namespace,
        "subject": "".join(c if c.isprintable() else " " for c in say.subject(result)),
        "cap": say.load_of(cap)
        + ("" if result.shape.cap_measured else ", estimated between levels"),
        "cap_reason": result.shape.cap_reason,
        "replicas": say.counted(result.source.options.replicas, "replica"),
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
