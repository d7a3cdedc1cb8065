"""Draws conversations from a workload: their parts, lengths and pauses, with no text."""

import bisect
import itertools
import math
import random
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from locust_llm_core.workload.arrivals import Arrival
from locust_llm_core.workload.distributions import Distribution, shares
from locust_llm_core.workload.prompts import SHORTEST_OPENING_WORDS
from locust_llm_core.workload.workload import DatasetRow, Message, Part, Workload


@dataclass(slots=True)
class Turn:
    new_tokens: int | None  # of the whole first prompt, then of each follow-up; None in a dataset
    output_tokens: int | None  # None leaves it to the model
    think_s: float = 0.0
    messages: list[Message] | None = None  # a dataset's own


@dataclass(slots=True)
class Conversation:
    part: Part
    turns: list[Turn]
    cacheable_tokens: int | None = None  # of the first prompt: the template and any shared prefix
    prefix: int = 0  # which of the part's shared prefixes it opens with
    repeated: bool = False  # the dataset has wrapped around
    row: DatasetRow | None = None


class Conversations:
    """All of a conversation is drawn when it begins, so the order of replies changes nothing."""

    def __init__(
        self,
        workload: Workload,
        overheads: Mapping[str, int],
        *,
        seed: int,
        cell: int,
        worker: int = 0,
        workers: int = 1,
        rows_used: int = 0,
    ) -> None:
        """`overheads` are each part's tokens of template and system prompt."""
        self._parts, self._overheads = workload.parts, overheads
        self._part_ends = list(itertools.accumulate(part.share for part in self._parts))[:-1]
        self._seed = f"{seed}/{cell}/{worker}"
        self._streams: dict[str, Iterator[float]] = {}
        self._worker, self._workers = worker, workers
        self._next_rows = {p.name: math.floor(rows_used * p.share + 1e-6) for p in self._parts}

    @property
    def rows_used(self) -> int:
        """The largest over all workers is a `rows_used` with which the next cell repeats no row."""
        return max(math.ceil(self._next_rows[p.name] / p.share - 1e-7) for p in self._parts)

    def draw(self, arrival: Arrival | None = None) -> Conversation:
        part = self._parts[0]
        if self._part_ends:
            part = self._parts[bisect.bisect(self._part_ends, self._share("part"))]
        turns = self._draw(part, "turns", part.turns) or 1
        if part.synthetic:
            conversation = self._synthetic(part, turns, arrival)
        else:
            conversation = self._from_dataset(part, turns, arrival)
        low, high = part.think_range_s
        for turn in conversation.turns:
            turn.output_tokens = turn.output_tokens or self._draw(
                part, "output", part.output_tokens
            )
            turn.think_s = low + (high - low) * self._share("think") if high else 0.0
        return conversation

    def _synthetic(self, part: Part, turns: int, arrival: Arrival | None) -> Conversation:
        traced = arrival or _NOT_TRACED
        asked = traced.input_tokens or self._draw(part, "input", part.input_tokens) or 0
        cacheable = self._overheads[part.name] + part.prefix_tokens
        lengths: list[int | None] = [max(asked, cacheable + SHORTEST_OPENING_WORDS)]
        lengths += [self._draw(part, "next", part.followup_tokens) for _ in range(turns - 1)]
        conversation = Conversation(
            part, [Turn(n, traced.output_tokens) for n in lengths], cacheable
        )
        if part.prefix_tokens:
            conversation.prefix = int(self._share(f"prefix/{part.name}") * part.prefix_count)
        return conversation

    def _from_dataset(self, part: Part, turns: int, arrival: Arrival | None) -> Conversation:
        laps, index = divmod(self._next_rows[part.name] + self._worker, len(part.rows))
        self._next_rows[part.name] += self._workers
        row = part.rows[index]
        said = _turns_of(row)[:turns] if part.turns else [row.messages]
        output = (arrival or _NOT_TRACED).output_tokens if part.output_tokens else row.output_tokens
        own = [Turn(None, output, messages=messages) for messages in said]
        return Conversation(part, own, repeated=laps > 0, row=row)

    def _share(self, stream: str) -> float:
        if stream not in self._streams:
            self._streams[stream] = shares(random.Random(f"{self._seed}/{stream}"))
        return next(self._streams[stream])

    def _draw(self, part: Part, stream: str, distribution: Distribution | None) -> int | None:
        if distribution is None:
            return None
        if distribution.kind == "fixed":
            return distribution.minimum
        return distribution.quantile(self._share(f"{stream}/{part.name}"))


_NOT_TRACED = Arrival(0.0)


def _turns_of(row: DatasetRow) -> list[list[Message]]:
    """Return the row's side of the conversation: the model will supply the other."""
    turns: list[list[Message]] = [[]]
    for message in row.messages:
        if message["role"] not in ("assistant", "tool"):
            turns[-1].append(message)
        elif turns[-1] and turns[-1][-1]["role"] == "user":
            turns.append([])
    return [turn for turn in turns if turn]
