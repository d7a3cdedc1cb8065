"""A profile with its files read: all that a worker needs, in a form that can be sent to it."""

import hashlib
from typing import Annotated, Any, Literal, get_args

import msgspec
from msgspec.structs import asdict, astuple, replace

from locust_llm_core.errors import InputError
from locust_llm_core.flags import flag
from locust_llm_core.slo import parse_slo
from locust_llm_core.workload import forms
from locust_llm_core.workload.content.images import (
    ANY_SIZE,
    IMAGES,
    Image,
    Images,
    Size,
    check_pixels,
    size_name,
)
from locust_llm_core.workload.content.length_tie import LENGTH_TIE, Tie
from locust_llm_core.workload.content.prefixes import TracePrefixes
from locust_llm_core.workload.content.schemas import RESPONSE_FORMAT, TOOLS, constrains_reply
from locust_llm_core.workload.content.tiles import Tiles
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
CALL_TEMPLATE_TOKENS = 48  # the same, around a call and its result
FOLLOWUP_TOKENS = 50
TOOL_CALL_TOKENS, TOOL_RESULT_TOKENS = 100, 200
MOST_BATCH = 2048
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
        return constrains_reply(self.body or {})


class DatasetSource(msgspec.Struct, frozen=True):
    path: str
    column: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()
    rows: int | None = None


class SharedPrefix(msgspec.Struct, frozen=True):
    tokens: int = 0
    count: int = 1
    share: float = 0.0  # of each prompt, in place of tokens


def _check_shared_prefix(prefix: SharedPrefix, field: Field) -> None:
    if prefix.tokens and prefix.share:
        raise field.pairs()["share"].error("cannot go with tokens. Keep one.")
    if not (prefix.tokens or prefix.share):
        raise field.error("tokens is missing. Add it, or a share of each prompt, like 0.5.")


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
    {
        "tokens": forms.count(MOST_TOKENS),
        "count": forms.count(MOST_PREFIXES),
        "share": forms.number(0.001, 1),
    },
)
_BOUNDS = {"min": forms.DURATION, "max": forms.DURATION}
_THINK_TIME = forms.either(
    forms.DURATION,
    forms.group(lambda min, max: (min, max), _BOUNDS, required=_BOUNDS),
    lambda seconds: (seconds, seconds),
)
_PAUSE = forms.checked(_THINK_TIME, _check_think_time)


def _saved_dataset(part: "Part") -> object:
    # A row with no body keeps the digest that stored runs have.
    rows = [astuple(row) if row.body else (row.messages, row.output_tokens) for row in part.rows]
    return {"rows": len(rows), "sha256": _digest(rows)} if rows else None


def _saved_followup(part: "Part") -> object:
    return part.followup_tokens.describe() if part.turns and part.synthetic else None


def _saved_pause(range_s: tuple[float, float]) -> object:
    low, high = range_s
    return {"min": low, "max": high} if high else None


def _saved_prefix(part: "Part") -> object:
    prefix = part.shared_prefix
    return prefix and {name: value for name, value in asdict(prefix).items() if value}


def _saved_images(part: "Part") -> object:
    if part.images and part.images.path:
        files = {"files": len(part.image_files), "sha256": _digest(part.image_files)}
        return part.images.describe() | files
    return part.images and part.images.describe()


class Part(msgspec.Struct, kw_only=True):
    """One kind of request.

    An attribute with a ProfileField is read from the profile, put in its schema, sent to the
    workers and saved in run.json.
    """

    name: str
    share: float = 1.0  # of the workload's conversations
    rows: list[DatasetRow] = []
    image_files: list[Image] = []  # for a dataset, only their sizes
    tiles: Tiles | None = None  # of which synthetic images are made
    image_tokens: dict[str, int] = {}  # what one costs, by its size, as preflight found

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
            forms.checked(_SHARED_PREFIX, _check_shared_prefix),
            saved=_saved_prefix,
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
            _PAUSE,
            name="think_time",
            saved=lambda part: _saved_pause(part.think_range_s),
        ),
    ] = (0.0, 0.0)
    length_tie: Annotated[
        Tie | None,
        ProfileField("How the reply's length goes with the prompt's, as a table.", LENGTH_TIE),
    ] = None
    images: Annotated[
        Images | None,
        ProfileField(
            "Images for the first message, whose tokens come on top of input_tokens.",
            IMAGES,
            saved=_saved_images,
        ),
    ] = None
    response_format: Annotated[
        Any,  # a path until the file is read
        ProfileField("The JSON Schema that replies must follow, or its file.", RESPONSE_FORMAT),
    ] = None
    tools: Annotated[
        Any,  # a path until the file is read
        ProfileField("The functions that the model may call, or their file.", TOOLS),
    ] = None
    tool_choice: Annotated[
        str | None,
        ProfileField(
            "Whether the model must call a tool, may, or writes text in the call's place.",
            forms.choice(("required", "auto", "none")),
        ),
    ] = None
    tool_calls: Annotated[
        Distribution | None,
        ProfileField(
            "The turns in which the model calls a tool, before each of its answers.",
            distribution_form(MOST_TURNS),
        ),
    ] = None
    tool_call_tokens: Annotated[
        Distribution,
        ProfileField("The most that the model writes for a call.", distribution_form(MOST_TOKENS)),
    ] = fixed(TOOL_CALL_TOKENS)
    tool_result_tokens: Annotated[
        Distribution,
        ProfileField("The length of a tool's result.", distribution_form(MOST_TOKENS)),
    ] = fixed(TOOL_RESULT_TOKENS)
    tool_range_s: Annotated[
        tuple[float, float],
        ProfileField(
            "How long a tool takes.",
            _PAUSE,
            name="tool_time",
            saved=lambda part: _saved_pause(part.tool_range_s),
        ),
    ] = (0.0, 0.0)
    model: Annotated[
        str | None,
        ProfileField("The model or adapter to ask, in place of the run's.", forms.TEXT),
    ] = None
    batch: Annotated[
        Distribution,
        ProfileField("The texts in a request for embeddings.", distribution_form(MOST_BATCH)),
    ] = fixed(1)
    endpoint: Annotated[
        Endpoint,
        ProfileField(
            "chat for /v1/chat/completions, or the path's own word: completions or embeddings.",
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

    def request_fields(self, calls_tool: bool) -> dict[str, Any]:
        """Return what the profile puts in the body of a turn that calls a tool, or answers."""
        fields = {"model": self.model, "tools": self.tools, "tool_choice": self.tool_choice}
        if calls_tool:
            fields["tool_choice"] = self.tool_choice or "required"
        else:
            fields["response_format"] = self.response_format
            if self.tool_calls:
                fields["tool_choice"] = "none"
        return {name: value for name, value in fields.items() if value} | self.body

    def holds_length(self, calls_tool: bool) -> bool:
        """Tell whether such a turn is sent with ignore_eos."""
        fields = self.request_fields(calls_tool)
        ends_with_call = calls_tool and fields["tool_choice"] != "none"
        return self.ignore_eos and not (self.embeds or ends_with_call or constrains_reply(fields))

    @property
    def embeds(self) -> bool:
        return self.endpoint == "embeddings"

    @property
    def has_turns(self) -> bool:
        """Tell whether a conversation may have several requests."""
        return bool(self.tool_calls or (self.turns and self.turns.largest > 1))

    @property
    def mean_requests(self) -> float:
        """Return the requests in a conversation."""
        turns, calls = (each.mean if each else 0 for each in (self.turns, self.tool_calls))
        return (turns or 1) * (1 + calls)

    def tokens_of(self, image: Image) -> int | None:
        """Return what the image costs, if preflight has shown it."""
        size = size_name((image.width, image.height))
        return self.image_tokens.get(size, self.image_tokens.get(ANY_SIZE))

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
        if self.embeds:
            return 0.0
        if self.output_tokens:
            return self.output_tokens.mean
        lengths = [row.output_tokens or 0 for row in self.rows]
        return sum(lengths) / len(lengths) if all(lengths) else None

    @property
    def longest_request(self) -> int:
        if self.output_tokens:
            output = self.output_tokens.largest
        else:
            output = max((row.output_tokens or 0 for row in self.rows), default=0)
        if not self.input_tokens:
            return output
        if self.tool_calls:
            call = self.tool_call_tokens.largest + self.tool_result_tokens.largest
            output += self.tool_calls.largest * (call + CALL_TEMPLATE_TOKENS)
        first = self.input_tokens.largest
        if self.images:
            first += self.images.count.largest * max(self.image_tokens.values(), default=0)
        later_turns = self.turns.largest - 1 if self.turns else 0
        turn = self.followup_tokens.largest + TURN_TEMPLATE_TOKENS + output
        return first + output + later_turns * turn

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
    prefixes: TracePrefixes | None = None  # the trace's
    notes: list[str] = []  # on what was skipped, assumed or left unread in its files

    @property
    def input_tokens(self) -> int | None:
        """Return the mean length of a conversation's first prompt."""
        return self._mean([p.input_tokens.mean if p.input_tokens else None for p in self.parts])

    @property
    def output_tokens(self) -> int | None:
        return self._mean([part.mean_output_tokens for part in self.parts]) or None

    def _mean(self, means: list[float | None]) -> int | None:
        if None in means:
            return None
        return round(sum(p.share * (mean or 0) for p, mean in zip(self.parts, means, strict=True)))

    @property
    def think_s(self) -> float:
        """Return the mean pause after a request, be it the user's or a tool's."""
        paused_s = 0.0
        for part in self.parts:
            answers = part.turns.mean if part.turns else 1
            calls = part.mean_requests - answers
            own_s = (answers * sum(part.think_range_s) + calls * sum(part.tool_range_s)) / 2
            paused_s += part.share * own_s
        return paused_s / sum(part.share * part.mean_requests for part in self.parts)

    @property
    def trace_rate(self) -> float | None:
        return (len(self.trace.at_s) - 1) / self.trace.at_s[-1] if self.trace else None

    def with_lengths(self, input_tokens: int | None, output_tokens: int | None) -> "Workload":
        """Return the workload with every part at these lengths. None keeps the profile's own."""
        if input_tokens:
            self._check_room_for(input_tokens)
        asked = {"input_tokens": input_tokens, "output_tokens": output_tokens}
        lengths = {name: fixed(tokens) for name, tokens in asked.items() if tokens}
        if output_tokens and all(part.embeds for part in self.parts):
            raise InputError(
                f"{flag('output_tokens')}: the profile {self.name!r} has `endpoint: embeddings`, "
                "which gives no output tokens. Leave it out."
            )
        if input_tokens and self.prefixes:
            raise InputError(
                f"{flag('input_tokens')}: {self.name} replays a trace's prefixes, which need its "
                "own lengths. Leave it out, or add `prefixes: false` to the profile's arrivals."
            )
        parts = [replace(part, **lengths) for part in self.parts]
        return replace(
            self,
            parts=[replace(part, output_tokens=None) if part.embeds else part for part in parts],
            trace=self.trace and replace(self.trace, **{name: [] for name in lengths}),
        )

    def with_image_size(self, size: Size | None) -> "Workload":
        """Return the workload with synthetic images of this size, which its name then shows."""
        if size is None:
            return self
        if not any(part.images and part.images.width for part in self.parts):
            raise InputError(
                f"{flag('image_size')}: {self.name} has no synthetic images. Leave it out, or add "
                "`images: {width: 896, height: 896}` to the profile."
            )
        name = f"{self.name}-{size_name(size)}"
        parts = [replace(p, name=name if p.name == self.name else p.name) for p in self.parts]
        for part in parts:
            if part.images and part.images.width:
                check_pixels(part.images.count.largest, size, flag("image_size"))
                part.images = replace(part.images, width=fixed(size[0]), height=fixed(size[1]))
        slo = self.slo and str(parse_slo(self.slo).with_part_renamed(self.name, name))
        return replace(self, name=name, parts=parts, slo=slo)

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
        if self.prefixes:
            arrivals["block_tokens"] = self.prefixes.block_tokens
            arrivals["prefixes"] = {"sha256": _digest(self.prefixes)}
        if [part.name for part in self.parts] == [self.name]:
            content = self.parts[0].describe()
        else:
            content = {"mix": [{"profile": p.describe(), "weight": p.share} for p in self.parts]}
        return {"name": self.name, **content, "arrivals": arrivals, "slo": self.slo}


def _digest(content: object) -> str:
    return hashlib.sha256(msgspec.msgpack.encode(content)).hexdigest()
