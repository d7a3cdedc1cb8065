"""The options of a report. This imports nothing slow, so that `--help` stays quick."""

import re
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from locust_llm_core.errors import InputError
from locust_llm_core.flags import flag
from locust_llm_core.model.roofline import Hardware, parse_hardware
from locust_llm_core.options import Options, as_lines, as_text, option
from locust_llm_core.slo import Slo, parse_slo
from locust_llm_core.units import parse_count, parse_positive, parse_share

_advice = partial(option, group="advice", may_change_on_resume=True)
_comparison = partial(option, group="comparison")
_imported = partial(option, group="imported results")


def _parse_kubernetes_name(text: str, what: str) -> str:
    """Check a name that goes into YAML and PromQL."""
    if not re.fullmatch(r"[a-z0-9]([-a-z0-9]{0,52}[a-z0-9])?", text):
        raise InputError(
            f"{what}: {text!r:.60} is not a Kubernetes name. Use up to 54 lower-case letters, "
            "digits and inner hyphens."
        )
    return text


def _parse_xml_path(text: str, what: str) -> Path:
    """Check the name, so that a slip cannot replace a run's file or a source."""
    if not text.lower().endswith(".xml"):
        raise InputError(f"{what}: {text!r:.80} must end in .xml, like gates.xml.")
    return Path(text).expanduser()


@dataclass(frozen=True, kw_only=True)
class JunitOptions(Options):
    """Apart from the advice's options, since a run does not save it."""

    junit: Path | None = _advice(
        _parse_xml_path, "FILE", "write what passed and what failed there, as JUnit XML"
    )

    def clear_junit(self) -> None:
        """Remove an earlier result, which CI would take for this one's, and try the path now."""
        if not self.junit:
            return
        try:
            self.junit.parent.mkdir(parents=True, exist_ok=True)
            self.junit.write_bytes(b"")
            self.junit.unlink()
        except OSError as error:
            raise InputError(
                f"{flag('junit')}: cannot write {self.junit}: {error.strerror}. Name another file."
            ) from None


@dataclass(frozen=True, kw_only=True)
class AdviceOptions(Options):
    """What a run saves for its report, and a later report may replace."""

    slo: Slo | None = option(
        parse_slo,
        "LIMITS",
        "limits like 'ttft_p95<1.2s,user_tps_p5>20', or 'chat:e2e_p99<30s' for one part of a mix; "
        "exit 1 if no level meets them",
        group="advice",
        form_label="Latency limits",
        several="For several limits, join them with commas: 'ttft_p95<1.2s,e2e_p99<30s'.",
    )
    target_rate: float | None = _advice(
        parse_positive, "R", "requests per second to size the fleet for", form_label="Target rate"
    )
    headroom: float = _advice(
        parse_share, "PCT", "the share of each replica to leave unused", default="20"
    )
    price_per_hour: float | None = _advice(
        parse_positive, "PRICE", "what one replica costs", form_label="Price an hour"
    )
    replicas: int = _advice(
        parse_count,
        "N",
        "how many replicas were measured together, unless several hosts tell",
        default="1",
    )
    hardware: Hardware | None = _advice(
        parse_hardware, "CHIPS", "one replica's chips, like v6e-2x2, for the roofline check"
    )
    model_config: str | None = _advice(
        as_text, "NAME_OR_FILE", "the model's config.json, for the roofline check", is_path=True
    )

    def check_hardware(self) -> None:
        if self.model_config and not self.hardware:
            raise InputError(f"{flag('model_config')} needs {flag('hardware')}, like v6e-2x2.")


@dataclass(frozen=True, kw_only=True)
class ReportOptions(JunitOptions, AdviceOptions):
    deployment: str = _advice(
        _parse_kubernetes_name, "NAME", "the Deployment that autoscaling/ scales", default="vllm"
    )
    namespace: str = _advice(_parse_kubernetes_name, "NAME", "its namespace", default="default")
    cluster: str | None = _advice(
        _parse_kubernetes_name, "NAME", "its cluster, where one Prometheus serves several"
    )
    baseline: str | None = _comparison(
        as_text, "LABEL", "compare with this run, and divide all throughput by its own"
    )
    fail_on_regression: float | None = _comparison(
        parse_share, "PCT", "exit 1 if a run is this much worse than the first"
    )
    label: str = _imported(
        as_text, "TEXT", "their name", unset="", unset_means="the model column, or the file's name"
    )
    input_tokens: int | None = _imported(
        parse_count, "N", "the prompts' length, where no column gives it"
    )
    output_tokens: int | None = _imported(
        parse_count, "N", "the replies' length, where no column gives it"
    )
    latency_unit: str | None = _imported(
        as_text, "UNIT", "s or ms, for latency columns that name none"
    )
    column: tuple[str, ...] = _imported(
        as_lines,
        "FIGURE=HEADING",
        "say what a column holds, like users=Clients or 'ttft_p95_ms=First token'",
        unset=(),
        joined_by="\n",
    )
