"""Latency limits such as `ttft_p95<1.2s,e2e_p99<30s`."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from locust_llm_core.errors import InputError, did_you_mean
from locust_llm_core.units import parse_seconds

METRICS = ("ttft", "tpot", "itl", "e2e")
STATISTICS = ("mean", "p50", "p90", "p95", "p99")


@dataclass(frozen=True)
class Limit:
    metric: str
    statistic: str
    limit_ms: float

    @property
    def column(self) -> str:
        return f"{self.metric}_{self.statistic}_ms"

    def __str__(self) -> str:
        bound = f"{self.limit_ms / 1e3:g}s" if self.limit_ms >= 1e3 else f"{self.limit_ms:g}ms"
        return f"{self.metric}_{self.statistic}<{bound}"


@dataclass(frozen=True)
class Slo:
    limits: tuple[Limit, ...]

    def met_by(self, figures: Mapping[str, float]) -> bool | None:
        """None when no limit is broken but one was not measured."""
        if any(figures.get(limit.column, 0) >= limit.limit_ms for limit in self.limits):
            return False
        return True if all(limit.column in figures for limit in self.limits) else None

    def __str__(self) -> str:
        return ",".join(map(str, self.limits))


def parse_slo(text: str, what: str = "--slo") -> Slo:
    known = [f"{metric}_{statistic}" for metric in METRICS for statistic in STATISTICS]
    limits: dict[str, Limit] = {}
    for part in text.split(","):
        name, sign, bound = (piece.strip() for piece in part.partition("<"))
        name = re.sub(r"[\s-]+", "_", name.lower())
        if not sign:
            raise InputError(
                f"{what}: {part.strip()!r:.60} is not a limit. Write it like "
                "'ttft_p95<1.2s,e2e_p99<30s', in quotes on a command line."
            )
        if name not in known:
            raise InputError(
                f"{what}: unknown figure {name!r:.60}.{did_you_mean(name, known)} Join one of "
                f"{', '.join(METRICS)} with one of {', '.join(STATISTICS)}."
            )
        if name in limits:
            raise InputError(f"{what}: {name} is limited twice. Keep one.")
        bound = bound.removeprefix("=")
        seconds = parse_seconds(bound, f"{what} {name}")
        if not bound[-1].isalpha():
            raise InputError(f"{what}: {name}<{bound} has no unit. Write {bound}s or {bound}ms.")
        metric, statistic = name.split("_")
        limits[name] = Limit(metric, statistic, round(seconds * 1e3, 6))
    return Slo(tuple(limits.values()))
