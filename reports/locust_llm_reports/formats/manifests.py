"""autoscaling/: Kubernetes manifests for one curve, each threshold with its derivation."""

import jinja2

from locust_llm_core.server_kinds import UNKNOWN, VLLM, ServerKind
from locust_llm_reports.advice.autoscaling import admission, autoscaler
from locust_llm_reports.advice.autoscaling.autoscaler import Autoscaler
from locust_llm_reports.advice.autoscaling.in_flight import held_inputs
from locust_llm_reports.advice.autoscaling.thresholds import IDLE_CLEARANCE, IN_FLIGHT_SHARE
from locust_llm_reports.advice.results import CurveResult
from locust_llm_reports.content import wording as say
from locust_llm_reports.options import ReportOptions

FILES = ("limit.yaml", "drain.yaml", "gateway.yaml", "monitoring.yaml", "hpa.yaml", "keda.yaml")
_DEFAULT_MOST_REPLICAS = 10
_EXIT_S = 20  # for vLLM to exit, once it has drained


def to_manifests(
    result: CurveResult, options: ReportOptions, planned: Autoscaler | None = None
) -> dict[str, str]:
    """Return the text of each file, or none for a curve with neither a cap nor a plan."""
    if not (cap := result.planned):
        return {}
    needed = result.replicas_needed or 0
    most = 2 * needed or _DEFAULT_MOST_REPLICAS
    if not (scaler := planned or (result.thresholds and Autoscaler(result.thresholds, 1, most))):
        return {}
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "templates/manifests"),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {
        "number": say.number,
        "percent": say.percent,
        "decimal": _decimal,
        "quantity": _quantity,
    }
    thresholds, shape = scaler.thresholds, result.shape
    facts = {
        "name": options.deployment,
        "namespace": options.namespace,
        "cluster": options.cluster,
        "subject": _in_comment(say.subject(result)),
        "slo": _in_comment(str(result.slo or "")),
        "cap": say.load_of(cap),
        "shape": shape,
        "cap_between": shape.cap_between and say.span(shape.cap_between, cap.unit),
        "replicas": say.counted(result.source.options.replicas, "replica"),
        "safe_rate": result.safe_rate,
        "needed": needed,
        "is_planned": planned is not None,
        "scaler": scaler,
        "thresholds": thresholds,
        "admission": thresholds.admission,
        "latency": thresholds.latency,
        "histogram": thresholds.latency and VLLM.latency_series[thresholds.latency.metric],
        "inputs": cap.inputs_per_request,
        "has_first_token": cap.has_first_token,
        "held_inputs": held_inputs(cap, result.curve.points),
        "grace_s": admission.UNROUTING_S + thresholds.admission.drain_s + _EXIT_S,
        "UNROUTING_S": admission.UNROUTING_S,
        "SLO_SHARE": admission.SLO_SHARE,
        "IN_FLIGHT_SHARE": IN_FLIGHT_SHARE,
        "IDLE_CLEARANCE": IDLE_CLEARANCE,
        "hpa": autoscaler,
    }
    info = result.source.info
    warning = _written_for_another(info.server.known_kind if info else UNKNOWN)
    return {name: warning + environment.get_template(f"{name}.j2").render(facts) for name in FILES}


def _written_for_another(kind: ServerKind) -> str:
    """Return a comment with what to change, if the server is known not to be vLLM."""
    if kind in (VLLM, UNKNOWN):
        return ""
    names = {
        VLLM.series["running"][0]: next(iter(kind.series.get("running", ())), None),
        VLLM.series["waiting"][0]: next(iter(kind.series.get("waiting", ())), None),
        VLLM.latency_series["e2e"]: kind.latency_series.get("e2e"),
        VLLM.requests_series: kind.requests_series,
        VLLM.flag_for("max_num_queued"): kind.flag_for("max_num_queued"),
    }
    return (
        f"# DO NOT APPLY AS IT IS: this is written for vLLM, and the server was {kind.title}.\n"
        "# The figures hold. These are the nearest names; check what each of them counts.\n"
        + "".join(f"#   {ours}: {its or 'none is known'}\n" for ours, its in names.items())
    )


def _in_comment(text: str) -> str:
    return "".join(c if c.isprintable() else " " for c in text)


def _decimal(value: float) -> str:
    return f"{value:.3f}".rstrip("0").rstrip(".")


def _quantity(value: float) -> str:
    """Kubernetes writes fractions in thousandths."""
    thousandths = round(value * 1000)
    return f"{thousandths}m" if thousandths % 1000 else str(thousandths // 1000)
