"""What a report is asked for. It imports nothing slow, so that `--help` stays quick."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ReportOptions:
    """The flags of `locust-llm report`, as typed. An empty one falls back on the run's own."""

    slo: str = ""
    replicas: str = ""
    target_rate: str = ""
    price_per_hour: str = ""
    hardware: str = ""
    model_config: str = ""
    headroom: str = ""
    baseline: str = ""
    fail_on_regression: str = ""
    deployment: str = ""
    namespace: str = ""
    # For imported results.
    label: str = ""
    input_tokens: str = ""
    output_tokens: str = ""
    latency_unit: str = ""
    column: tuple[str, ...] = ()
