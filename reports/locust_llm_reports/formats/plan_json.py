"""plan.json. Every plan has every key, with null for what is not known."""

import json
from collections.abc import Sequence
from typing import Any

from locust_llm_core.workload.timing.traffic import Traffic
from locust_llm_reports.advice.autoscaling.autoscaler import STEP_S
from locust_llm_reports.advice.fleet.options import FleetOptions
from locust_llm_reports.advice.fleet.plan import Plan
from locust_llm_reports.advice.fleet.trial import Trial
from locust_llm_reports.formats.summaries import autoscaling_keys

FORMAT_VERSION = 1


def to_plan_json(plans: Sequence[Plan], traffic: Traffic, options: FleetOptions) -> str:
    entries = list(map(_plan, plans))
    content = {
        "format_version": FORMAT_VERSION,
        **entries[0],
        "traffic": traffic.path.name,
        "peak_rate": _rounded(traffic.peak),
        "startup_s": options.startup,
        "spike": options.spike,
        "spike_ramp_s": options.spike_ramp,
        "spike_hold_s": options.spike_hold,
        "spare": options.spare,
        "plans": entries,
    }
    return json.dumps(content, indent=2, allow_nan=False) + "\n"


def _rounded(value: float | None) -> float | None:
    return None if value is None else round(value, 4)


def _plan(plan: Plan) -> dict[str, Any]:
    result, sizing = plan.result, plan.sizing
    key, chosen = result.curve.key, sizing.chosen if sizing else None
    thresholds = chosen.autoscaler.thresholds if chosen else None
    others = {
        "fixed": sizing and sizing.fixed,
        "fixed_for_spike": sizing and sizing.fixed_for_spike,
        "without_warm_replicas": sizing and sizing.cold,
        "with_spare": sizing and sizing.with_spare,
    }
    warm = None
    if sizing and sizing.warm and sizing.cold:
        warm = sizing.warm.mean_replicas - sizing.cold.mean_replicas
    return {
        "label": result.curve.label,
        "profile": key.profile,
        "input_tokens": key.input_tokens,
        "output_tokens": key.output_tokens,
        "simulated": result.source.simulated,
        "predicted": result.source.predicted,
        "slo": result.slo and str(result.slo),
        "meets_slo": plan.meets_slo,
        "safe_rate": _rounded(result.safe_rate),
        "replicas_at_peak": sizing and sizing.replicas_at_peak,
        "monthly_cost_fixed": sizing and _rounded(plan.monthly_cost(sizing.fixed)),
        "monthly_cost_autoscaled": chosen and _rounded(plan.monthly_cost(chosen)),
        "warm_replicas": _rounded(warm),
        **_fleet(chosen),
        "autoscaling": thresholds and autoscaling_keys(thresholds),
        "replicas_by_hour": chosen and _by_hour(chosen.course.replicas),
        "alternatives": {
            name: trial and {"monthly_cost": _rounded(plan.monthly_cost(trial)), **_fleet(trial)}
            for name, trial in others.items()
        },
    }


def _fleet(trial: Trial | None) -> dict[str, Any]:
    spike = trial.worst_spike if trial else None
    unharmed = 0.0 if trial else None  # where no spike was asked for
    return {
        "min_replicas": trial and trial.autoscaler.min_replicas,
        "max_replicas": trial and trial.autoscaler.max_replicas,
        "mean_replicas": trial and _rounded(trial.mean_replicas),
        "minutes_outside_slo": trial and _rounded(trial.minutes_outside_slo()),
        "requests_shed": trial and round(trial.shed_a_day),
        "spike_minutes_outside_slo": spike.minutes_outside_slo if spike else unharmed,
        "spike_requests_shed": round(spike.shed) if spike else unharmed,
        "spike_recovery_minutes": spike.recovery_minutes if spike else unharmed,
    }


def _by_hour(replicas: Sequence[int]) -> list[int]:
    hour = 3600 // STEP_S
    return [max(replicas[start : start + hour]) for start in range(0, len(replicas), hour)]
