"""Distributions of whole numbers: lengths and turns. Each is drawn through its quantiles."""

import bisect
import itertools
import math
import random
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from statistics import NormalDist
from typing import Any

import msgspec

from locust_llm_core.workload import forms
from locust_llm_core.workload.fields import Field

MOST_TOKENS = 10_000_000
PARAMETERS = {
    "uniform": ("min", "max"),
    "normal": ("mean", "stddev"),
    "lognormal": ("median", "p95"),
    "histogram": ("bins",),
}

_TAIL = 0.001  # with no min or max, a bell curve ends this far from either end
_STRATA = 100
_NORMAL = NormalDist()
_Z95 = _NORMAL.inv_cdf(0.95)


class Distribution(msgspec.Struct, frozen=True):
    """A spread of counts. A draw beyond a bound takes its value, which keeps the median and p95."""

    kind: str  # "fixed", or a key of PARAMETERS
    parameters: dict[str, float] = {}
    minimum: int | None = None
    maximum: int | None = None
    bins: list[tuple[int, int, float]] = []  # first, last, share of all draws up to its end

    def quantile(self, share: float) -> int:
        value = max(round(self._unbounded(share)), self.minimum or 1)
        return min(value, self.maximum or MOST_TOKENS)

    def _unbounded(self, share: float) -> float:
        if self.bins:
            index = bisect.bisect(self.bins, share, hi=len(self.bins) - 1, key=lambda b: b[2])
            first, last, end = self.bins[index]
            start = self.bins[index - 1][2] if index else 0.0
            within = (share - start) / (end - start) if end > start else 1.0
            return min(last, first + int(within * (last - first + 1)))
        low_tail, high_tail = (1e-12 if bound else _TAIL for bound in (self.minimum, self.maximum))
        z = _NORMAL.inv_cdf(min(max(share, low_tail), 1 - high_tail))
        if self.kind == "normal":
            return self.parameters["mean"] + z * self.parameters["stddev"]
        median = self.parameters["median"]
        return median * math.pow(self.parameters["p95"] / median, z / _Z95)

    @property
    def largest(self) -> int:
        return self.quantile(1.0)

    def spread(self, points: int = 2000) -> list[int]:
        """Return evenly spaced quantiles, which stand for the whole distribution."""
        return [self.quantile((index + 0.5) / points) for index in range(points)]

    @property
    def mean(self) -> float:
        if self.kind == "fixed":
            return self.largest
        values = self.spread()
        return sum(values) / len(values)

    def describe(self) -> int | dict[str, Any]:
        if self.kind == "fixed":
            return self.largest
        described: dict[str, Any] = {"distribution": self.kind, **self.parameters}
        if self.kind == "histogram":
            starts = [0.0, *(end for _, _, end in self.bins)]
            described["bins"] = {
                bin_name(first, last): round(end - start, 9)
                for (first, last, end), start in zip(self.bins, starts, strict=False)
            }
        return described | {"min": self.quantile(0.0), "max": self.largest}


def bin_name(first: int, last: int) -> str:
    return str(first) if first == last else f"{first}-{last}"


def fixed(value: int) -> Distribution:
    return Distribution("fixed", {}, value, value, [(value, value, 1.0)])


def observed(values: Iterable[int]) -> Distribution:
    counts = Counter(values)
    return Distribution("histogram", bins=_cumulate([(v, v, n) for v, n in counts.items()]))


def shares(generator: random.Random) -> Iterator[float]:
    """Yield uniform draws, one from each hundredth in every hundred, in random order.

    A short cell then gets the distribution that was asked for, not a lucky or unlucky sample.
    """
    strata = list(range(_STRATA))
    while True:
        generator.shuffle(strata)
        for stratum in strata:
            yield (stratum + generator.random()) / _STRATA


def distribution_form(high: int) -> forms.Form[Distribution]:
    """Return the form of a count up to `high`, or of a distribution of such counts."""
    count, weight = forms.count(high).schema, forms.POSITIVE.schema
    bins = {"type": "object", "minProperties": 1, "additionalProperties": weight}
    schemas = [count]
    for kind, names in PARAMETERS.items():
        properties = {name: bins if name == "bins" else weight for name in names}
        properties |= {"distribution": {"const": kind}, "min": count, "max": count}
        schemas.append(forms.object_schema(properties, ["distribution", *names]))
    return forms.Form(lambda field: parse_distribution(field, high), {"anyOf": schemas})


def parse_distribution(field: Field, high: int = MOST_TOKENS) -> Distribution:
    if not isinstance(field.value, Mapping):
        return fixed(field.count(high))
    names = dict.fromkeys(["distribution", *itertools.chain(*PARAMETERS.values())])
    fields = field.fields(names)
    if "distribution" not in fields:
        raise field.error(f"distribution is missing. Add one of {', '.join(PARAMETERS)}.")
    kind = fields["distribution"].choice(PARAMETERS)
    for name, child in fields.items():
        if name not in ("distribution", "min", "max", *PARAMETERS[kind]):
            raise child.error(f"a {kind} distribution takes {' and '.join(PARAMETERS[kind])}.")
    field.fields(names, PARAMETERS[kind])
    low, top = (fields[name].count(high) if name in fields else None for name in ("min", "max"))
    if low and top and low > top:
        raise fields["min"].error(f"{low:,} is above max, {top:,}. Swap them.")
    if kind == "uniform":
        return Distribution(kind, {}, low, top, [(low or 1, top or high, 1.0)])
    if kind == "histogram":
        bins = _parse_bins(fields["bins"], high)
        median = Distribution(kind, bins=bins).quantile(0.5)
        if not (low or 1) <= median <= (top or high):
            raise fields["bins"].error(
                f"the median, {median:,}, lies outside min and max. Widen them."
            )
        return Distribution(kind, {}, low, top, bins)
    parameters = {name: _parse_size(fields[name], high) for name in PARAMETERS[kind]}
    for name, value in parameters.items():
        if name != "stddev" and not (low or 1) <= value <= (top or high):
            raise fields[name].error(f"{value:g} lies outside min and max. Widen them.")
    if kind == "lognormal" and parameters["p95"] <= parameters["median"]:
        raise fields["p95"].error("must be above the median. For one length, give just a number.")
    distribution = Distribution(kind, parameters, low, top)
    if distribution.largest > high:
        raise field.error(f"reaches past the limit of {high:,}. Add a max.")
    return distribution


def _parse_size(field: Field, high: int) -> float:
    # 4.000 is four thousand in much of the world: let the reader of counts refuse it.
    return field.count(high) if re.search(r"\.\d{3}$", str(field.value)) else field.positive(high)


def _parse_bins(field: Field, high: int) -> list[tuple[int, int, float]]:
    bins = []
    for name, weight in field.pairs().items():
        ends = [field.child(name, end).count(high) for end in name.split("-", 1)]
        if ends[0] > ends[-1]:
            raise weight.error("the range runs backwards. Write it like 100-199.")
        bins.append((ends[0], ends[-1], weight.positive()))
    if not bins:
        raise field.error("has no bins. Write them like {100-199: 3, 200-999: 1}.")
    for before, after in itertools.pairwise(sorted(bins)):
        if after[0] < before[1] or before[:2] == after[:2]:
            names = " and ".join(bin_name(*each[:2]) for each in (before, after))
            raise field.error(f"{names} overlap. Give each length one bin.")
    return _cumulate(bins)


def _cumulate(bins: list[tuple[int, int, float]]) -> list[tuple[int, int, float]]:
    bins = sorted(bins)
    ends = list(itertools.accumulate(weight for _, _, weight in bins))
    return [(first, last, end / ends[-1]) for (first, last, _), end in zip(bins, ends, strict=True)]
