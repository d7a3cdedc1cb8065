"""A profile and the rules that tie its fields together, the same for YAML and Python.

The fields of one kind of request are declared on Part, and those of the whole on ProfileSpec.
No file is opened here.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, NamedTuple, get_args

from locust_llm_core.slo import parse_slo
from locust_llm_core.workload import forms
from locust_llm_core.workload.content.prefixes import LARGEST_BLOCK, SMALLEST_BLOCK
from locust_llm_core.workload.fields import Field
from locust_llm_core.workload.forms import Form, ProfileField, Schema
from locust_llm_core.workload.kinds import KINDS
from locust_llm_core.workload.workload import MOST_TURNS, PART_FIELDS, Part, Process

MOST_PARTS = 100
LARGEST_CV = 10
_LONGEST_NAME = 80

_CONFLICTS = (
    ("dataset", "input_tokens", "A dataset's prompts are sent as they are."),
    ("dataset", "followup_tokens", "A dataset's later turns come from its own conversations."),
    ("dataset", "shared_prefix", "To share an opening among its prompts, use system_prompt."),
    ("dataset", "length_tie", "A dataset's rows have their own lengths."),
)
_NEEDS = {
    "tool_choice": "tools",
    "tool_calls": "tools",
    **dict.fromkeys(("tool_call_tokens", "tool_result_tokens", "tool_time"), "tool_calls"),
}
_FOR_CHAT = ("images", "tools")
_FOR_EMBEDDINGS = (
    *("name", "endpoint", "batch", "input_tokens", "dataset", "think_time", "model"),
    *("extra_body", "headers", "arrivals", "slo"),
)


class Profile:
    """A workload, with the fields of a profile's YAML. Raises InputError if one is wrong.

    >>> Profile(name="support-chat", input_tokens=1200, output_tokens=150)

    Paths are relative to the working directory.
    """

    def __init__(self, **fields: Any) -> None:
        self._fields = {name: value for name, value in fields.items() if value is not None}
        self.name = spec_of(self).name

    def __repr__(self) -> str:
        return f"Profile(name={self.name!r}, ...)"


class ArrivalsSpec(NamedTuple):
    process: Process = "poisson"
    cv: float = 1.0
    path: str | None = None  # of a trace
    columns: Mapping[str, str] | None = None  # its headings, by what they hold
    prefixes: bool | None = None  # whether to replay its hash_ids; by default, if it has them
    block_tokens: int | None = None  # that each of those stands for


class MixEntry(NamedTuple):
    profile: "ProfileSpec | str"  # text names a built-in or a file
    weight: float = 1.0
    slo: str | None = None  # in place of the profile's own


def parse_name(given: Field) -> str:
    name = given.text().strip()
    if not 0 < len(name) <= _LONGEST_NAME or not name.isprintable():
        raise given.error(
            f"use one line of 1 to {_LONGEST_NAME} characters, none of them invisible."
        )
    return name


def _parse_slo(slo: Field) -> str:
    return str(parse_slo(",".join(forms.TEXTS.read(slo)), slo.where))


def _check_arrivals(arrivals: ArrivalsSpec, field: Field) -> None:
    given = field.pairs() if isinstance(field.value, Mapping) else {}
    for key, owner, example in (("cv", "gamma", "2"), ("path", "trace", "requests.csv")):
        if key in given and arrivals.process != owner:
            raise given[key].error(f"applies only to process: {owner}. Change one of them.")
        if key not in given and arrivals.process == owner:
            raise field.error(f"{key} is missing. Write {{process: {owner}, {key}: {example}}}.")
    for key in ("columns", "prefixes", "block_tokens"):
        if key in given and arrivals.process != "trace":
            raise given[key].error("applies only to process: trace. Change one of them.")


def _parse_mix(mix: Field) -> list[MixEntry]:
    if "mix" in mix.path[:-1]:
        raise mix.error("a mix cannot hold a mix. List its profiles in the outer one.")
    if len(items := mix.items()) > MOST_PARTS:
        raise mix.error(f"has more than the limit of {MOST_PARTS} profiles.")
    for item in items:
        if model := item.pairs().get("model"):
            raise model.error(
                "belongs in the part's profile. Write it in that file, or like "
                "profile: {name: sql, model: sql-lora, input_tokens: 500, output_tokens: 100}."
            )
    return [_MIX_ENTRY.read(item) for item in items]


def _parse_mixed_profile(profile: Field) -> "ProfileSpec | str":
    if isinstance(profile.value, Profile):
        return spec_of(profile.value)
    if not isinstance(profile.value, Mapping):
        return forms.PATH.read(profile)
    for key, value in profile.pairs().items():
        if key == "arrivals":
            raise value.error("applies to the whole mix. Move it to the top level.")
    return parse_profile(profile)


_PROCESS = forms.choice(get_args(Process))
_ARRIVALS = forms.either(
    _PROCESS,
    forms.group(
        ArrivalsSpec,
        {
            "process": _PROCESS,
            "cv": forms.number(0.01, LARGEST_CV),
            "path": forms.PATH,
            "columns": forms.mapping(forms.TEXT),
            "prefixes": forms.FLAG,
            "block_tokens": forms.count(LARGEST_BLOCK, low=SMALLEST_BLOCK),
        },
        required=["process"],
    ),
    ArrivalsSpec,
)
_MIXED_PROFILE = Form(
    _parse_mixed_profile, {"anyOf": [{"$ref": "#/definitions/source"}, {"$ref": "#"}]}
)
_SLO = Form(_parse_slo, forms.TEXTS.schema)
_MIX_ENTRY = forms.group(
    MixEntry,
    {"profile": _MIXED_PROFILE, "weight": forms.POSITIVE, "slo": _SLO},
    required=["profile"],
)
_MIX = Form(_parse_mix, {"type": "array", "minItems": 1, "items": _MIX_ENTRY.schema})


@dataclass
class ProfileSpec:
    """A valid profile whose dataset, trace and parts are still to be read."""

    source: Field
    name: Annotated[
        str, ProfileField("What reports call this workload.", Form(parse_name, forms.TEXT.schema))
    ]
    mix: Annotated[
        Sequence[MixEntry], ProfileField("Profiles to run together, each with a weight.", _MIX)
    ] = ()
    arrivals: Annotated[
        ArrivalsSpec,
        ProfileField(
            "How requests arrive under --rate.", forms.checked(_ARRIVALS, _check_arrivals)
        ),
    ] = ArrivalsSpec()  # noqa: RUF009
    slo: Annotated[
        str | None,
        ProfileField("Limits on latency and speed, like ttft_p95<1.2s,user_tps>20.", _SLO),
    ] = None
    part: Part | None = None  # None for a mix


_WHOLE_FIELDS = forms.declared_fields(ProfileSpec)
_DECLARED = {"name": _WHOLE_FIELDS["name"], **PART_FIELDS, **_WHOLE_FIELDS}
FIELDS = {name: declared for name, (_, declared) in _DECLARED.items()}


def profile_schema(builtin_names: Sequence[str]) -> Schema:
    """Return the JSON Schema, for editors. The rules that tie fields together are not in it."""
    properties = {
        name: {"description": declared.purpose, **declared.form.schema}
        for name, declared in FIELDS.items()
    }
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "A locust-llm profile",
        **forms.object_schema(properties, ["name"]),
        "definitions": {"source": forms.TEXT.schema | {"examples": list(builtin_names)}},
    }


def spec_of(profile: Profile) -> ProfileSpec:
    return parse_profile(Field(profile._fields, lambda _: "Profile"))


def parse_profile(source: Field) -> ProfileSpec:
    given = source.fields(FIELDS, required=["name"])
    of_part = {name: field for name, field in given.items() if name in PART_FIELDS}
    if "mix" in given and of_part:
        first = next(iter(of_part.values()))
        raise first.error("does not apply to a mix. Set it in the mix's profiles.")
    spec = ProfileSpec(source, **_read({n: f for n, f in given.items() if n not in of_part}))
    if spec.mix:
        return spec
    for one, other, reason in _CONFLICTS:
        if one in given and other in given:
            raise given[other].error(f"cannot go with {one}. {reason}")
    spec.part = part = Part(name=spec.name, **_read(of_part))
    _check_endpoint(part, given)
    if "dataset" not in given and not spec.arrivals.path:
        lengths = ["input_tokens"] if part.embeds else ["input_tokens", "output_tokens"]
        source.fields(FIELDS, required=lengths)
    _check_part(part, given)
    _check_content(part, given)
    return spec


def _read(given: Mapping[str, Field]) -> dict[str, Any]:
    """Return the fields' values, by the attributes that hold them."""
    return {_DECLARED[name][0]: FIELDS[name].form.read(field) for name, field in given.items()}


def _check_endpoint(part: Part, given: Mapping[str, Field]) -> None:
    for name, field in given.items():
        if part.embeds and name not in _FOR_EMBEDDINGS:
            raise field.error("does not apply to endpoint: embeddings. Remove it.")
        if name in _FOR_CHAT and part.endpoint != "chat":
            raise field.error("needs the chat endpoint. Remove one of them.")
        if name == "batch" and not part.embeds:
            raise field.error("applies only to embeddings. Add `endpoint: embeddings`.")
    if part.embeds and "input" in part.extra_body:
        raise given["extra_body"].pairs()["input"].error("locust-llm sets this. Use dataset.")


def _check_content(part: Part, given: Mapping[str, Field]) -> None:
    for name, needed in _NEEDS.items():
        if name in given and needed not in given:
            raise given[name].error(f"needs {needed}. Add that, or remove this.")
    for name in ("response_format", "tools", "tool_choice"):
        if name in part.extra_body and (
            name in given or (name == "tool_choice" and part.tool_calls)
        ):
            raise given["extra_body"].pairs()[name].error(f"use the profile's own {name} field.")
    forced = part.tool_choice == "required" and not part.tool_calls
    if "ignore_eos" in given and part.ignore_eos and (part.response_format or forced):
        raise given["ignore_eos"].error(
            "a reply that follows a schema ends with it, and a server may crash if it must go on. "
            "Remove this field: output_tokens is then a limit."
        )
    if part.images and part.images.column and not part.dataset:
        raise given["images"].pairs()["column"].error("needs a dataset. Add one, or give a path.")
    calls, turns = part.tool_calls, part.turns
    if calls and (1 + calls.largest) * (turns.largest if turns else 1) > MOST_TURNS:
        raise given["tool_calls"].error(
            f"a conversation could pass the limit of {MOST_TURNS:,} requests. Lower it, or turns."
        )


def _check_part(part: Part, given: Mapping[str, Field]) -> None:
    if twice := [name for name in part.extra_body if name in part.sampling]:
        raise given["extra_body"].pairs()[twice[0]].error("is under sampling too. Keep one.")
    several_turns = part.turns is not None and part.turns.largest > 1
    if "followup_tokens" in given and not several_turns:
        raise given["followup_tokens"].error("needs turns above 1. Add turns, or remove it.")
    if several_turns and not KINDS[part.endpoint].takes_conversations:
        raise given["turns"].error("a conversation needs the chat endpoint. Remove one of them.")
    lengths = part.input_tokens
    if lengths and (shortest := lengths.minimum or lengths.quantile(0.5)) <= part.prefix_tokens:
        raise given["shared_prefix"].error(
            f"{part.prefix_tokens:,} tokens do not fit in an input of {shortest:,}, which "
            "includes the prefix. Shorten the prefix, or raise input_tokens."
        )
