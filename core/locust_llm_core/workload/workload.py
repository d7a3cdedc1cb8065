"""A profile with its files read: all that a worker needs, in a form that can be sent to it."""

import hashlib
from typing import Any, Literal

import msgspec
from msgspec.structs import replace

from locust_llm_core.errors import InputError
from locust_llm_core.flags import flag
from locust_llm_core.workload.distributions import Distribution, fixed
from locust_llm_core.workload.request import Endpoint

Process = Literal["constant", "poisson", "gamma", "all_at_once", "trace"]
Message = dict[str, Any]

TURN_TEMPLATE_TOKENS = 16  # an allowance for what a chat template adds around each later turn
FOLLOWUP_TOKENS = 50


class DatasetRow(msgspec.Struct, array_like=True):
    """One prompt or conversation of a dataset."""

    messages: list[Message]
    output_tokens: int | None = None


class Part(msgspec.Struct, kw_only=True):
    """One kind of request."""

    name: str
    share: float = 1.0  # of the workload's conversations
    endpoint: Endpoint = "chat"
    input_tokens: Distribution | None = None  # None for a dataset
    output_tokens: Distribution | None = None  # None leaves it to the dataset's row or the model
    rows: list[DatasetRow] = []
    system_prompt: str | None = None
    prefix_tokens: int = 0
    prefix_count: int = 0
    turns: Distribution | None = None
    followup_tokens: Distribution = fixed(FOLLOWUP_TOKENS)
    think_range_s: tuple[float, float] = (0.0, 0.0)
    ignore_eos: bool = True
    body: dict[str, Any] = {}
    headers: dict[str, str] = {}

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
        prefix = {"tokens": self.prefix_tokens, "count": self.prefix_count}
        described = {
            "name": self.name,
            "endpoint": self.endpoint,
            "input_tokens": self.input_tokens and self.input_tokens.describe(),
            "output_tokens": self.output_tokens and self.output_tokens.describe(),
            "dataset": self.rows and {"rows": len(self.rows), "sha256": _digest(self.rows)},
            "system_prompt": self.system_prompt,
            "shared_prefix": self.prefix_tokens and prefix,
            "turns": self.turns and self.turns.describe(),
            "followup_tokens": self.turns and self.synthetic and self.followup_tokens.describe(),
            "think_time": self.think_range_s[1]
            and dict(zip(("min", "max"), self.think_range_s, strict=True)),
            "extra_body": self.body,
            "headers": sorted(self.headers),
        }
        return {k: v for k, v in described.items() if v} | {"ignore_eos": self.ignore_eos}


class Trace(msgspec.Struct):
    """Times run from 0, in order. A list of lengths is empty where the profile's own apply."""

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

    @property
    def input_tokens(self) -> int | None:
        """Of a conversation's first turn."""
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
        """Every part at these fixed lengths. None keeps the profile's own."""
        for part in self.parts if input_tokens else ():
            if not part.synthetic:
                raise InputError(
                    f"{flag('input_tokens')}: {part.name} sends a dataset's prompts as they are. "
                    "Drop the flag, or use a profile with input_tokens."
                )
            if part.prefix_tokens >= (input_tokens or 0):
                raise InputError(
                    f"{flag('input_tokens')}: {input_tokens:,} leaves no room after "
                    f"{part.name}'s shared prefix of {part.prefix_tokens:,} tokens. Ask for more."
                )
        asked = {"input_tokens": input_tokens, "output_tokens": output_tokens}
        lengths = {name: fixed(tokens) for name, tokens in asked.items() if tokens}
        return replace(
            self,
            parts=[replace(part, **lengths) for part in self.parts],
            trace=self.trace and replace(self.trace, **{name: [] for name in lengths}),
        )

    def longest_request(self) -> tuple[str, int]:
        """The part's name and its largest input plus output. A dataset's input counts as none."""
        return max(((p.name, p.longest_request) for p in self.parts), key=lambda pair: pair[1])

    def describe(self) -> dict[str, Any]:
        """For run.json: no dataset text, and no header values, which may be secrets."""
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
