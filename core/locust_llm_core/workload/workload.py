"""A profile with its files read: all that a worker needs, in a form that can be sent to it."""

import hashlib
from typing import Annotated, Any, Literal, get_args

import msgspec
from msgspec.structs import asdict, astuple, replace

from locust_llm_core.errors import InputError
from locust_llm_core.flags import flag
from locust_llm_core.workload import forms
from locust_llm_core.workload.distributions import (
    MOST_TOKENS,
    Distribution,
    distribution_form,
    fixed,
)
from locust_llm_core.workload.fields import Field
from locust_llm_core.workload.forms import ProfileField
from locust_llm_core.workload.request import EXTRA_BODY, HEADERS, SAMPLING, Endpoint

Process = Literal["constant", "poisson", "gamma", "all_at_once", "trace"]
Message = dict[str, Any]

TURN_TEMPLATE_TOKENS = 16  # an allowance for what a chat template adds around each later turn
FOLLOWUP_TOKENS = 50
MOST_TURNS = 1000
MOST_ROWS = 100_000_000
MOST_PREFIXES = 1_000_000


class DatasetRow(msgspec.Struct, array_like=True):
    """One prompt or conversation of a dataset."""

    messages: list[Message]
    output_tokens: int | None = None
    body: dict[str, Any] | None = None  # further fields of its requests, such as tools

    @property
    def constrains_reply(self) -> bool:
        """Whether a grammar ends the reply. ignore_eos would carry it on past that end."""
        if not self.body:
            return False
        free_choice = self.body.get("tool_choice", "auto") in ("auto", "none")
        return not free_choice or self.body.get("response_format", {}).get("type", "text") != "text"


class DatasetSource(msgspec.Struct, frozen=True):
    path: str
    column: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()
    rows: int | None = None


class SharedPrefix(msgspec.Struct, frozen=True):
    tokens: int
    count: int = 1


def _check_think_time(range_s: tuple[float, float], field: Field) -> None:
    if range_s[0] > range_s[1]:
        raise field.pairs()["min"].error("is above max. Swap them.")


_DATASET = forms.either(
    forms.PATH,
    forms.group(
        DatasetSource,
        {
            "path": forms.PATH,
            "column": forms.TEXTS,
            "ignore": forms.TEXTS,
            "rows": forms.count(MOST_ROWS),
        },
        required=["path"],
    ),
    DatasetSource,
)
_SHARED_PREFIX = forms.group(
    SharedPrefix,
    {"tokens": forms.count(MOST_TOKENS), "count": forms.count(MOST_PREFIXES)},
    required=["tokens"],
)
_BOUNDS = {"min": forms.DURATION, "max": forms.DURATION}
_THINK_TIME = forms.either(
    forms.DURATION,
    forms.group(lambda min, max: (min, max), _BOUNDS, required=_BOUNDS),
    lambda seconds: (seconds, seconds),
)


def _saved_dataset(part: "Part") -> object:
    # A row with no body keeps the digest that stored runs have.
    rows = [astuple(row) if row.body else (row.messages, row.output_tokens) for row in part.rows]
    return {"rows": len(rows), "sha256": _digest(rows)} if rows else None


def _saved_followup(part: "Part") -> object:
    return part.followup_tokens.describe() if part.turns and part.synthetic else None


def _saved_think_time(part: "Part") -> object:
    low, high = part.think_range_s
    return {"min": low, "max": high} if high else None


class Part(msgspec.Struct, kw_only=True):
    """One kind of request.

    An attribute with a ProfileField is read from the profile, put in its schema, sent to the
    workers and saved in run.json.
    """

    name: str
    share: float = 1.0  # of the workload's conversations
    rows: list[DatasetRow] = []

    input_tokens: Annotated[
        Distribution | None,  # None for a dataset
        ProfileField(
            "The prompt's length as the server counts it, template and prefixes included.",
            distribution_form(MOST_TOKENS),
        ),
    ] = None
    output_tokens: Annotated[
        Distribution | None,  # None leaves it to the dataset's row or the model
        ProfileField("The reply's length.", distribution_form(MOST_TOKENS)),
    ] = None
    dataset: Annotated[
        DatasetSource | None,
        ProfileField(
            "Your own prompts, as JSON, Parquet, CSV or text, in place of input_tokens.",
            _DATASET,
            saved=_saved_dataset,
        ),
    ] = None
    system_prompt: Annotated[
        str | None, ProfileField("Text that opens every request.", forms.TEXT)
    ] = None
    shared_prefix: Annotated[
        SharedPrefix | None,
        ProfileField(
            "Openings that requests share, so that the prefix cache is hit on purpose.",
            _SHARED_PREFIX,
        ),
    ] = None
    turns: Annotated[
        Distribution | None,
        ProfileField(
            "Requests in a conversation. Each carries the model's earlier replies.",
            distribution_form(MOST_TURNS),
        ),
    ] = None
    followup_tokens: Annotated[
        Distribution,
        ProfileField(
            "The length of the user's message in each turn after the first.",
            distribution_form(MOST_TOKENS),
            saved=_saved_followup,
        ),
    ] = fixed(FOLLOWUP_TOKENS)
    think_range_s: Annotated[
        tuple[float, float],
        ProfileField(
            "The pause after each reply.",
            forms.checked(_THINK_TIME, _check_think_time),
            name="think_time",
            saved=_saved_think_time,
        ),
    ] = (0.0, 0.0)
    endpoint: Annotated[
        Endpoint,
        ProfileField(
            "chat for /v1/chat/completions, or completions for /v1/completions.",
            forms.choice(get_args(Endpoint)),
            saved=lambda part: part.endpoint,
        ),
    ] = "chat"
    ignore_eos: Annotated[
        bool,
        ProfileField(
            "false lets the model stop early, which makes output_tokens a limit.",
            forms.FLAG,
            saved=lambda part: part.ignore_eos,
        ),
    ] = True
    sampling: Annotated[
        dict[str, Any],  # saved with extra_body
        ProfileField("Sampling settings.", SAMPLING, saved=lambda part: None),
    ] = {}
    extra_body: Annotated[
        dict[str, Any],
        ProfileField(
            "Further fields of the request's body, sent as they are.",
            EXTRA_BODY,
            saved=lambda part: part.body or None,
        ),
    ] = {}
    headers: Annotated[
        dict[str, str],  # whose values may be secrets
        ProfileField(
            "Further HTTP headers.", HEADERS, saved=lambda part: sorted(part.headers) or None
        ),
    ] = {}

    @property
    def body(self) -> dict[str, Any]:
        return self.sampling | self.extra_body

    @property
    def prefix_tokens(self) -> int:
        return self.shared_prefix.tokens if self.shared_prefix else 0

    @property
    def prefix_count(self) -> int:
        return self.shared_prefix.count if self.shared_prefix else 0

    @property
    def synthetic(self) -> bool:
        return not self.rows

    @property
    def mean_output_tokens(self) -> float | None:
        if self.output_tokens:
            return self.output_tokens.mean
        lengths = [row.output_tokens or 0 for row in self.rows]
        return sum(lengths) / len(lengths) if all(lengths) else None

    @property
    def longest_request(self) -> int:
        if self.output_tokens:
            output = self.output_tokens.largest
        else:
            output = max(row.output_tokens or 0 for row in self.rows)
        if not self.input_tokens:
            return output
        later_turns = self.turns.largest - 1 if self.turns else 0
        turn = self.followup_tokens.largest + TURN_TEMPLATE_TOKENS + output
        return self.input_tokens.largest + output + later_turns * turn

    def describe(self) -> dict[str, Any]:
        """Leave out what is at its default, so that a new field lets stored runs resume."""
        described: dict[str, Any] = {"name": self.name}
        defaults = Part(name=self.name)
        for name, (attribute, declared) in PART_FIELDS.items():
            if declared.saved:
                described[name] = declared.saved(self)
            elif (value := getattr(self, attribute)) != getattr(defaults, attribute):
                described[name] = _plain(value)
        return {name: value for name, value in described.items() if value is not None}


PART_FIELDS = forms.declared_fields(Part)


def _plain(value: object) -> object:
    """Return the value as it will be read back from run.json."""
    if isinstance(value, Distribution):
        return value.describe()
    if isinstance(value, msgspec.Struct):
        return {name: _plain(item) for name, item in asdict(value).items()}
    return msgspec.json.decode(msgspec.json.encode(value))


class Trace(msgspec.Struct):
    """A log's requests in order, from time 0. Lengths are empty where the profile's apply."""

    at_s: list[float]
    input_tokens: list[int | None] = []  # None is drawn from the others
    output_tokens: list[int | None] = []


class Workload(msgspec.Struct, kw_only=True):
    name: str
    parts: list[Part]
    slo: str | None = None
    process: Process = "poisson"
    cv: float = 1.0  # of the gaps between a gamma process's arrivals
    trace: Trace | None = None
    traffic: list[tuple[float, float]] = []  # seconds and rates for the arrivals to follow
    notes: list[str] = []  # on what was skipped, assumed or left unread in its files

    @property
    def input_tokens(self) -> int | None:
        """Return the mean length of a conversation's first prompt."""
        return self._mean([p.input_tokens.mean if p.input_tokens else None for p in self.parts])

    @property
    def output_tokens(self) -> int | None:
        return self._mean([part.mean_output_tokens for part in self.parts])

    def _mean(self, means: list[float | None]) -> int | None:
        if None in means:
            return None
        return round(sum(p.share * (mean or 0) for p, mean in zip(self.parts, means, strict=True)))

    @property
    def think_s(self) -> float:
        requests = [part.share * (part.turns.mean if part.turns else 1) for part in self.parts]
        pauses = [sum(part.think_range_s) / 2 for part in self.parts]
        return sum(n * pause for n, pause in zip(requests, pauses, strict=True)) / sum(requests)

    @property
    def trace_rate(self) -> float | None:
        return (len(self.trace.at_s) - 1) / self.trace.at_s[-1] if self.trace else None

    def with_lengths(self, input_tokens: int | None, output_tokens: int | None) -> "Workload":
        """Return the workload with every part at these lengths. None keeps the profile's own."""
        if input_tokens:
            self._check_room_for(input_tokens)
        asked = {"input_tokens": input_tokens, "output_tokens": output_tokens}
        lengths = {name: fixed(tokens) for name, tokens in asked.items() if tokens}
        return replace(
            self,
            parts=[replace(part, **lengths) for part in self.parts],
            trace=self.trace and replace(self.trace, **{name: [] for name in lengths}),
        )

    def _check_room_for(self, input_tokens: int) -> None:
        for part in self.parts:
            if not part.synthetic:
                raise InputError(
                    f"{flag('input_tokens')}: {part.name} sends a dataset's prompts as they are. "
                    "Drop the flag, or use a profile with input_tokens."
                )
            if part.prefix_tokens >= input_tokens:
                raise InputError(
                    f"{flag('input_tokens')}: {input_tokens:,} leaves no room after "
                    f"{part.name}'s shared prefix of {part.prefix_tokens:,} tokens. Ask for more."
                )

    def longest_request(self) -> tuple[str, int]:
        """Return a part's name and its largest input plus output, less any dataset's input."""
        return max(((p.name, p.longest_request) for p in self.parts), key=lambda pair: pair[1])

    def describe(self) -> dict[str, Any]:
        """Return what run.json keeps, and a resumed run must match. It has no dataset's text."""
        arrivals: dict[str, Any] = {"process": self.process}
        if self.process == "gamma":
            arrivals["cv"] = self.cv
        if self.trace:
            arrivals["trace"] = {"requests": len(self.trace.at_s), "sha256": _digest(self.trace)}
        if [part.name for part in self.parts] == [self.name]:
            content = self.parts[0].describe()
        else:
            content = {"mix": [{"profile": p.describe(), "weight": p.share} for p in self.parts]}
        return {"name": self.name, **content, "arrivals": arrivals, "slo": self.slo}


def _digest(content: object) -> str:
    return hashlib.sha256(msgspec.msgpack.encode(content)).hexdigest()
