"""Draws conversations from a workload: their parts, lengths and pauses, with no text."""

import bisect
import itertools
import math
import random
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from locust_llm_core.workload.content.images import Image
from locust_llm_core.workload.content.length_tie import output_share
from locust_llm_core.workload.distributions import Distribution, shares
from locust_llm_core.workload.prompts import SHORTEST_OPENING_WORDS
from locust_llm_core.workload.timing.arrivals import Arrival
from locust_llm_core.workload.workload import DatasetRow, Message, Part, Workload


@dataclass(slots=True)
class Turn:
    new_tokens: int | None  # of the whole first prompt, then of each follow-up; None in a dataset
    output_tokens: int | None  # None leaves it to the model
    think_s: float = 0.0
    messages: list[Message] | None = None  # a dataset's own
    calls_tool: bool = False  # so think_s is the tool's time, and the next turn brings its result


@dataclass(slots=True)
class Conversation:
    part: Part
    turns: list[Turn]
    cacheable_tokens: int | None = None  # of the first prompt: the template and any shared prefix
    prefix: int = 0  # which of the part's shared prefixes it opens with
    repeated: bool = False  # the dataset has wrapped around
    row: DatasetRow | None = None
    images: Sequence[Image] = ()  # whose tokens are not among the first turn's
    batch: Sequence[int] = ()  # the length of each synthetic text to embed
    block_ids: Sequence[int] = ()  # a trace's, for the first prompt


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
        self._prefixes = workload.prefixes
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
        turns, number = self._draw(part, "turns", part.turns) or 1, self._next_rows[part.name]
        if part.embeds:
            conversation = self._batch(part, arrival)
        elif part.synthetic:
            conversation = self._synthetic(part, turns, arrival)
        else:
            conversation = self._from_dataset(part, turns, arrival)
        for turn in conversation.turns:
            turn.output_tokens = turn.output_tokens or self._draw(
                part, "output", part.output_tokens
            )
            turn.think_s = self._pause_s("think", part.think_range_s)
        if part.images:
            self._add_images(conversation, number)
        if part.tool_calls:
            conversation.turns = [t for turn in conversation.turns for t in self._calls(part, turn)]
        return conversation

    def _synthetic(self, part: Part, turns: int, arrival: Arrival | None) -> Conversation:
        traced = arrival or _NOT_TRACED
        asked, output = traced.input_tokens, traced.output_tokens
        if part.length_tie and not (asked or output):
            asked, output = self._tied_lengths(part)
        asked = asked or self._draw(part, "input", part.input_tokens) or 0
        overhead = self._overheads[part.name]
        cacheable = overhead + part.prefix_tokens
        first = max(asked, cacheable + SHORTEST_OPENING_WORDS)
        conversation = Conversation(part, [Turn(first, output)], cacheable)
        for _ in range(turns - 1):
            followup = self._draw(part, "next", part.followup_tokens)
            conversation.turns.append(Turn(followup, traced.output_tokens))
        if prefix := part.shared_prefix:
            conversation.prefix = int(self._share(f"prefix/{part.name}") * prefix.count)
            shared = min(round(prefix.share * first), first - SHORTEST_OPENING_WORDS)
            conversation.cacheable_tokens = max(cacheable, shared)
        elif self._prefixes and traced.row is not None:
            conversation.block_ids = memoryview(self._prefixes.ids[traced.row]).cast("q")
            shared = self._prefixes.shared_tokens[traced.row]
            conversation.cacheable_tokens = min(first, overhead + shared)
        return conversation

    def _tied_lengths(self, part: Part) -> tuple[int, int]:
        assert part.length_tie and part.input_tokens and part.output_tokens
        share = self._share(f"input/{part.name}")
        tied = output_share(part.length_tie, share, self._share(f"tie/{part.name}"))
        return part.input_tokens.quantile(share), part.output_tokens.quantile(tied)

    def _batch(self, part: Part, arrival: Arrival | None) -> Conversation:
        size = self._draw(part, "batch", part.batch) or 1
        if not part.synthetic:
            texts = [self._from_dataset(part, 1, None) for _ in range(size)]
            messages = [message for text in texts for message in text.turns[0].messages or ()]
            return Conversation(
                part, [Turn(None, None, messages=messages)], repeated=texts[-1].repeated
            )
        overhead, traced = self._overheads[part.name], (arrival or _NOT_TRACED).input_tokens
        asked = (traced or self._draw(part, "input", part.input_tokens) or 0 for _ in range(size))
        lengths = [max(tokens, overhead + SHORTEST_OPENING_WORDS) for tokens in asked]
        return Conversation(part, [Turn(sum(lengths), None)], overhead * size, batch=lengths)

    def _add_images(self, conversation: Conversation, number: int) -> None:
        """`number` counts the part's conversations on all workers, so files are used in order."""
        part, images = conversation.part, conversation.part.images
        if not images or images.column:
            return
        count = self._draw(part, "images", images.count) or 1
        if not images.path:
            sides = ("width", images.width), ("height", images.height)
            conversation.images = [
                Image(self._draw(part, *sides[0]) or 0, self._draw(part, *sides[1]) or 0)
                for _ in range(count)
            ]
            return
        self._next_rows[part.name] = number + self._workers
        files, first = part.image_files, (number + self._worker) * images.count.largest
        conversation.images = [files[index % len(files)] for index in range(first, first + count)]
        conversation.repeated |= first + count > len(files)

    def _calls(self, part: Part, answer: Turn) -> Iterator[Turn]:
        """Yield the turns that lead from a user's message to its answer."""
        turn = answer
        for _ in range(self._draw(part, "calls", part.tool_calls) or 0):
            limit = self._draw(part, "call", part.tool_call_tokens)
            tool_s = self._pause_s("tool", part.tool_range_s)
            yield replace(turn, output_tokens=limit, think_s=tool_s, calls_tool=True)
            result = self._draw(part, "result", part.tool_result_tokens)
            turn = replace(answer, new_tokens=result, messages=None)
        yield turn

    def _pause_s(self, stream: str, range_s: tuple[float, float]) -> float:
        low, high = range_s
        return low + (high - low) * self._share(stream) if high else 0.0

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
