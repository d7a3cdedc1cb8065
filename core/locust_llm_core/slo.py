"""Limits such as `ttft_p95<1.2s,user_tps_p5>20`, on a whole workload or on one part of a mix."""

import json
import math
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

from locust_llm_core.errors import InputError, did_you_mean
from locust_llm_core.units import parse_positive, parse_seconds

METRICS = ("ttft", "tpot", "itl", "e2e")
STATISTICS = ("mean", "p50", "p90", "p95", "p99")

# A user's tokens a second are one over TPOT, so the slowest 5% are TPOT's p95.
_SPEED = "user_tps"
_AS_SPEED = {"mean": "mean", "p50": "p50", "p90": "p10", "p95": "p5", "p99": "p1"}
_LATENCY_NAMES = {f"{metric}_{each}": (metric, each) for metric in METRICS for each in STATISTICS}
# Nobody limits the fastest 5%, so `user_tps_p95` can only mean 95% of the requests.
_SPEED_NAMES = {_SPEED: "mean"} | {
    f"{_SPEED}_{name}": statistic
    for statistic, own in _AS_SPEED.items()
    for name in (own, statistic)
}
_QUOTED = r'"(?:[^"\\]|\\["\\])*"'
_ENTRY = re.compile(
    rf"(?:^|,)(?:\s*(?P<part>{_QUOTED}|[^,<>]*)\s*:)?(?P<name>[^,<>]*)(?P<sign>[<>]?)(?P<bound>[^,]*)"
)


class Measured(Protocol):
    """A cell, or one part of its mix."""

    @property
    def profile(self) -> str: ...

    @property
    def figures(self) -> Mapping[str, float]: ...

    @property
    def upper_bounds(self) -> Mapping[str, float]: ...

    @property
    def parts(self) -> Sequence["Measured"]: ...


@dataclass(frozen=True)
class Limit:
    metric: str
    statistic: str
    limit_ms: float
    as_speed: bool = False  # a limit on TPOT that was written as tokens a second for each user
    part: str | None = None  # the profile, or the part of a mix, that it is for

    @property
    def column(self) -> str:
        return f"{self.metric}_{self.statistic}_ms"

    @property
    def name(self) -> str:
        """What stands before the sign."""
        figure = f"{self.metric}_{self.statistic}"
        if self.as_speed:
            figure = f"{_SPEED}_{_AS_SPEED[self.statistic]}"
        if self.part is None:
            return figure
        plain = not re.search(r'[,<>"]', self.part)
        return f"{self.part if plain else json.dumps(self.part, ensure_ascii=False)}:{figure}"

    @property
    def figure_name(self) -> str:
        """The figure as a report names it, like `TTFT p95 of chat`."""
        figure = f"{self.metric.upper()} {self.statistic}"
        if self.as_speed:
            figure = f"User speed {_AS_SPEED[self.statistic]}"
        return figure if self.part is None else f"{figure} of {self.part}"

    def subject_in(self, cell: Measured) -> Measured | None:
        """Return what it limits: the cell, one of its parts, or nothing there."""
        named = (each for each in (*cell.parts, cell) if each.profile == self.part)
        return cell if self.part is None else next(named, None)

    def figure_ms(self, cell: Measured) -> float | None:
        """Return the figure itself, and never a bound."""
        subject = self.subject_in(cell)
        return subject.figures.get(self.column) if subject else None

    def measured_ms(self, cell: Measured) -> float | None:
        """Return the figure. Where requests were too few, return a bound that settles the limit."""
        if not (subject := self.subject_in(cell)):
            return None
        if self.column in subject.figures or self.statistic == "mean":
            return subject.figures.get(self.column)
        if (most := subject.upper_bounds.get(self.column, math.inf)) < self.limit_ms:
            return most
        least = subject.figures.get(f"{self.metric}_p50_ms", 0.0)
        return least if least >= self.limit_ms else None

    def __str__(self) -> str:
        if self.as_speed:
            return f"{self.name}>{1e3 / self.limit_ms:g}"
        bound = f"{self.limit_ms / 1e3:g}s" if self.limit_ms >= 1e3 else f"{self.limit_ms:g}ms"
        return f"{self.name}<{bound}"


@dataclass(frozen=True)
class Slo:
    limits: tuple[Limit, ...]

    @property
    def on_whole(self) -> tuple[Limit, ...]:
        return tuple(limit for limit in self.limits if limit.part is None)

    @property
    def parts(self) -> list[str]:
        return list(dict.fromkeys(limit.part for limit in self.limits if limit.part))

    def for_part(self, part: str) -> "Slo":
        """Return a profile's limits as they stand in a mix that has it as a part."""
        return Slo(tuple(replace(each, part=part) for each in self.limits))

    def with_part_renamed(self, old: str, new: str) -> "Slo":
        return Slo(tuple(replace(e, part=new) if e.part == old else e for e in self.limits))

    def applying_to(self, cell: Measured) -> "Slo | None":
        """Return it without the limits that are for other profiles, or None if all are."""
        limits = tuple(limit for limit in self.limits if limit.subject_in(cell))
        return Slo(limits) if limits else None

    def shares_used(self, cell: Measured) -> dict[Limit, float | None]:
        """Return each figure over its limit, or None where it was not measured. 1 is too much."""
        measured = {each: each.measured_ms(cell) for each in self.limits if each.subject_in(cell)}
        return {each: None if ms is None else ms / each.limit_ms for each, ms in measured.items()}

    def met_in(self, cell: Measured) -> bool | None:
        """Tell whether it is met. None when no limit is broken but one was not measured."""
        shares = self.shares_used(cell).values()
        if any(share is not None and share >= 1 for share in shares):
            return False
        return None if None in shares else True

    def check_parts(self, names: Collection[str], what: str) -> None:
        """Refuse a limit that would apply to nothing, and so would always be met."""
        for part in self.parts:
            if part not in names:
                raise InputError(
                    f"{what}: no profile or part of a mix is named {part!r:.90}."
                    f"{did_you_mean(part, names)} The names are {', '.join(sorted(names))}."
                )

    def __str__(self) -> str:
        return ",".join(map(str, self.limits))


def parse_slo(text: str, what: str = "--slo") -> Slo:
    limits: dict[str, Limit] = {}
    for entry in _ENTRY.finditer(text):
        limit = _parse_limit(entry, what)
        if limit.name in limits:
            raise InputError(f"{what}: {limit.name} is limited twice. Keep one.")
        limits[limit.name] = limit
    return Slo(tuple(limits.values()))


def _parse_limit(entry: re.Match[str], what: str) -> Limit:
    name = re.sub(r"[\s-]+", "_", entry["name"].strip().lower())
    sign, bound = entry["sign"], entry["bound"].removeprefix("=").strip()
    if not sign:
        raise InputError(
            f"{what}: {entry[0].strip(', ')!r:.60} is not a limit. Write it like "
            "'ttft_p95<1.2s,user_tps_p5>20', in quotes on a command line."
        )
    part = (entry["part"] or "").strip()
    if re.fullmatch(_QUOTED, part):
        part = json.loads(part, strict=False)
    if name in _SPEED_NAMES:
        if sign != ">":
            raise InputError(f"{what}: {name} is a speed, so give its least, like {name}>20.")
        number = re.sub(r"(?i)\s*(tps|t(ok(ens?)?)?/s|/s)$", "", bound)
        speed = parse_positive(number, f"{what} {name}", high=1e6)
        return Limit("tpot", _SPEED_NAMES[name], 1e3 / speed, as_speed=True, part=part or None)
    if name not in _LATENCY_NAMES:
        raise InputError(
            f"{what}: unknown figure {name!r:.60}."
            f"{did_you_mean(name, [*_LATENCY_NAMES, *_SPEED_NAMES])} Join one of "
            f"{', '.join(METRICS)} with one of {', '.join(STATISTICS)}, or {_SPEED} with one of "
            f"{', '.join(_AS_SPEED.values())}."
        )
    if sign != "<":
        raise InputError(f"{what}: {name} is a time, so give its most, like {name}<2s.")
    seconds = parse_seconds(bound, f"{what} {name}")
    if not bound[-1].isalpha():
        raise InputError(f"{what}: {name}<{bound} has no unit. Write {bound}s or {bound}ms.")
    return Limit(*_LATENCY_NAMES[name], round(seconds * 1e3, 6), part=part or None)
