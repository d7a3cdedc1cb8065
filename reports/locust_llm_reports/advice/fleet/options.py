"""The options of a plan. This imports nothing slow, so that `--help` stays quick."""

from dataclasses import dataclass
from functools import partial

from locust_llm_core.errors import InputError
from locust_llm_core.options import Options, as_text, option
from locust_llm_core.units import parse_count, parse_positive, parse_seconds

_fleet = partial(option, group="the fleet")
_LONGEST_S = 6 * 3600
_HIGHEST_SPIKE = 100


def _parse_time(text: str, what: str) -> float:
    if (seconds := parse_seconds(text, what, zero=True)) > _LONGEST_S:
        raise InputError(f"{what}: {text} is longer than the limit of {_LONGEST_S // 3600}h.")
    return seconds


def _parse_spike(text: str, what: str) -> float:
    if (multiple := parse_positive(text.lower().removesuffix("x"), what, high=_HIGHEST_SPIKE)) < 1:
        raise InputError(f"{what}: {text} is below 1. For half as much traffic again, write 1.5.")
    return multiple


@dataclass(frozen=True, kw_only=True)
class FleetOptions(Options):
    traffic: str = _fleet(
        as_text, "FILE", "a table with the columns time and rate, or a request log", unset=""
    )
    profile: str | None = _fleet(
        as_text,
        "NAME_OR_FILE",
        "the traffic's workload, which a twin needs",
        unset_means="a plan for each that was measured",
    )
    startup: float = _fleet(
        _parse_time, "TIME", "from asking for a replica until it serves", default="10m"
    )
    spike: float = _fleet(
        _parse_spike, "N", "carry N times the rate of the moment, at any hour", default="1"
    )
    spike_ramp: float = _fleet(_parse_time, "TIME", "in which the spike is reached", default="5m")
    spike_hold: float = _fleet(_parse_time, "TIME", "for which it is then held", default="30m")
    spare: int = _fleet(
        partial(parse_count, low=0, high=100),
        "N",
        "replicas that can be lost at any hour with the SLO still met",
        default="0",
    )
    max_replicas: int | None = _fleet(parse_count, "N", "your quota", unset_means="no limit")
