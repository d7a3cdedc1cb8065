"""A profile's fields and their rules, the same for YAML and Python. No file is opened here."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, cast, get_args

from locust_llm_core.slo import parse_slo
from locust_llm_core.workload.distributions import MOST_TOKENS, parse_distribution
from locust_llm_core.workload.fields import Field
from locust_llm_core.workload.kinds import KINDS
from locust_llm_core.workload.request import Endpoint, parse_body, parse_headers
from locust_llm_core.workload.workload import Part, Process, Workload

FIELDS = {
    "name": "What reports call this workload.",
    "input_tokens": "The prompt's length as the server counts it, template and prefixes included.",
    "output_tokens": "The reply's length.",
    "dataset": "A JSONL, JSON, CSV or text file of your own prompts, in place of input_tokens.",
    "system_prompt": "Text that opens every request.",
    "shared_prefix": "Openings that requests share, so that the prefix cache is hit on purpose.",
    "turns": "Requests in a conversation. Each carries the model's earlier replies.",
    "followup_tokens": "The length of the user's message in each turn after the first.",
    "think_time": "The pause after each reply.",
    "endpoint": "chat for /v1/chat/completions, or completions for /v1/completions.",
    "ignore_eos": "false lets the model stop early, which makes output_tokens a limit.",
    "sampling": "Sampling settings.",
    "extra_body": "Further fields of the request's body, sent as they are.",
    "headers": "Further HTTP headers.",
    "mix": "Profiles to run together, each with a weight.",
    "arrivals": "How requests arrive under --rate.",
    "slo": "Latency limits, like ttft_p95<1.2s,e2e_p99<30s.",
}
MIX_FIELDS = ("name", "mix", "arrivals", "slo")
MOST_TURNS = 1000
MOST_PARTS = 100
MOST_PREFIXES = 1_000_000
LARGEST_CV = 10
_LONGEST_NAME = 80

_CONFLICTS = (
    ("dataset", "input_tokens", "A dataset's prompts are sent as they are."),
    ("dataset", "followup_tokens", "A dataset's later turns come from its own conversations."),
    ("dataset", "shared_prefix", "To share an opening among its prompts, use system_prompt."),
)


@dataclass
class ProfileSpec:
    """A valid profile whose dataset, trace and parts are still to be read."""

    source: Field
    workload: Workload
    dataset: Field | None = None
    column: str | None = None
    trace: Field | None = None
    mix: list[tuple["ProfileSpec | Field", float]] = field(default_factory=list)


class Profile:
    """A workload, with the fields of a profile's YAML. Raises InputError if one is wrong.

    >>> Profile(name="support-chat", input_tokens=1200, output_tokens=150)

    Paths are relative to the working directory.
    """

    def __init__(self, **fields: Any) -> None:
        self._fields = {name: value for name, value in fields.items() if value is not None}
        self.name = spec_of(self).workload.name

    def __repr__(self) -> str:
        return f"Profile(name={self.name!r}, ...)"


def spec_of(profile: Profile) -> ProfileSpec:
    return parse_profile(Field(profile._fields, lambda _: "Profile"))


def parse_name(given: Field) -> str:
    name = given.text().strip()
    if not 0 < len(name) <= _LONGEST_NAME or not name.isprintable():
        raise given.error(
            f"use one line of 1 to {_LONGEST_NAME} characters, none of them invisible."
        )
    return name


def parse_profile(source: Field) -> ProfileSpec:
    fields = source.fields(FIELDS, required=["name"])
    name = parse_name(fields["name"])
    spec = ProfileSpec(source, Workload(name=name, parts=[]))
    if slo := fields.get("slo"):
        limits = slo.items() if isinstance(slo.value, list | tuple) else [slo]
        spec.workload.slo = str(parse_slo(",".join(map(Field.text, limits)), slo.where))
    if "arrivals" in fields:
        _parse_arrivals(fields["arrivals"], spec)
    if "mix" in fields:
        for key in fields:
            if key not in MIX_FIELDS:
                raise fields[key].error("does not apply to a mix. Set it in the mix's profiles.")
        spec.mix = _parse_mix(fields["mix"])
        return spec
    for one, other, reason in _CONFLICTS:
        if one in fields and other in fields:
            raise fields[other].error(f"cannot go with {one}. {reason}")
    if dataset := fields.get("dataset"):
        if isinstance(dataset.value, Mapping):
            options = dataset.fields(("path", "column"), required=["path"])
            dataset = options["path"]
            spec.column = options["column"].text() if "column" in options else None
        spec.dataset = _parse_path(dataset)
    elif not spec.trace:
        source.fields(FIELDS, required=["input_tokens", "output_tokens"])
    spec.workload.parts = [_parse_part(name, fields)]
    return spec


def _parse_path(path: Field) -> Field:
    value = os.fspath(path.value) if isinstance(path.value, os.PathLike) else path.text()
    return Field(value, path.locate, path.path)


def _parse_part(name: str, fields: dict[str, Field]) -> Part:
    part = Part(name=name, body=parse_body(fields.get("sampling"), fields.get("extra_body")))
    for key, value in fields.items():
        match key:
            case "input_tokens" | "output_tokens" | "followup_tokens":
                setattr(part, key, parse_distribution(value))
            case "turns":
                part.turns = parse_distribution(value, MOST_TURNS)
            case "system_prompt":
                part.system_prompt = value.text()
            case "shared_prefix":
                options = value.fields(("tokens", "count"), required=["tokens"])
                part.prefix_tokens = options["tokens"].count(MOST_TOKENS)
                part.prefix_count = options.get("count", value.child("count", 1)).count(
                    MOST_PREFIXES
                )
            case "think_time":
                part.think_range_s = _parse_think_time(value)
            case "endpoint":
                part.endpoint = cast(Endpoint, value.choice(get_args(Endpoint)))
            case "ignore_eos":
                part.ignore_eos = value.flag()
            case "headers":
                part.headers = parse_headers(value)
    several_turns = part.turns is not None and part.turns.largest > 1
    if "followup_tokens" in fields and not several_turns:
        raise fields["followup_tokens"].error("needs turns above 1. Add turns, or remove it.")
    if several_turns and not KINDS[part.endpoint].takes_conversations:
        raise fields["turns"].error("a conversation needs the chat endpoint. Remove one of them.")
    lengths = part.input_tokens
    if lengths and (shortest := lengths.minimum or lengths.quantile(0.5)) <= part.prefix_tokens:
        raise fields["shared_prefix"].error(
            f"{part.prefix_tokens:,} tokens do not fit in an input of {shortest:,}, which "
            "includes the prefix. Shorten the prefix, or raise input_tokens."
        )
    return part


def _parse_think_time(think_time: Field) -> tuple[float, float]:
    if not isinstance(think_time.value, Mapping):
        return think_time.seconds(), think_time.seconds()
    bounds = think_time.fields(("min", "max"), required=("min", "max"))
    low, high = bounds["min"].seconds(), bounds["max"].seconds()
    if low > high:
        raise bounds["min"].error("is above max. Swap them.")
    return low, high


def _parse_arrivals(arrivals: Field, spec: ProfileSpec) -> None:
    if isinstance(arrivals.value, Mapping):
        fields = arrivals.fields(("process", "cv", "path"), required=["process"])
    else:
        fields = {"process": arrivals}
    process = spec.workload.process = cast(Process, fields["process"].choice(get_args(Process)))
    for key, owner, example in (("cv", "gamma", "2"), ("path", "trace", "requests.csv")):
        if key in fields and process != owner:
            raise fields[key].error(f"applies only to process: {owner}. Change one of them.")
        if key not in fields and process == owner:
            raise arrivals.error(f"{key} is missing. Write {{process: {owner}, {key}: {example}}}.")
    if "cv" in fields:
        spec.workload.cv = fields["cv"].number(0.01, LARGEST_CV)
    if "path" in fields:
        spec.trace = _parse_path(fields["path"])


def _parse_mix(mix: Field) -> list[tuple[ProfileSpec | Field, float]]:
    if "mix" in mix.path[:-1]:
        raise mix.error("a mix cannot hold a mix. List its profiles in the outer one.")
    entries: list[tuple[ProfileSpec | Field, float]] = []
    if len(items := mix.items()) > MOST_PARTS:
        raise mix.error(f"has more than the limit of {MOST_PARTS} profiles.")
    for item in items:
        fields = item.fields(("profile", "weight"), required=["profile"])
        profile, weight = fields["profile"], fields.get("weight", item.child("weight", 1))
        if isinstance(profile.value, Profile):
            entries.append((spec_of(profile.value), weight.positive()))
        elif isinstance(profile.value, Mapping):
            for key, value in profile.pairs().items():
                if key in ("arrivals", "slo"):
                    raise value.error("applies to the whole mix. Move it to the top level.")
            entries.append((parse_profile(profile), weight.positive()))
        else:
            entries.append((_parse_path(profile), weight.positive()))
    return entries
