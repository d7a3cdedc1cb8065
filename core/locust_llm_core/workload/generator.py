"""What one worker's users say during one cell."""

import bisect
import itertools
import math
import random
from collections.abc import Generator, Iterator

from locust_llm_core.workload.arrivals import Arrival
from locust_llm_core.workload.distributions import Distribution, shares
from locust_llm_core.workload.prompts import (
    SHORTEST_OPENING_WORDS,
    Calibration,
    Filler,
    request_body,
    user_message,
)
from locust_llm_core.workload.request import Request
from locust_llm_core.workload.workload import (
    TURN_TEMPLATE_TOKENS,
    DatasetRow,
    Message,
    Part,
    Workload,
)


class RequestGenerator:
    """All of a conversation is drawn when it begins, so the order of replies changes nothing."""

    def __init__(
        self,
        workload: Workload,
        calibration: Calibration,
        *,
        seed: int,
        run_key: str,
        cell: int,
        worker: int,
        workers: int,
        rows_used: int = 0,
    ) -> None:
        self._parts = workload.parts
        self._part_ends = list(itertools.accumulate(part.share for part in self._parts))[:-1]
        self._overheads = calibration.overheads
        self._filler = Filler(calibration.words or ["a"], run_key)
        self._seed = f"{seed}/{cell}/{worker}"
        self._streams: dict[str, Iterator[float]] = {}
        self._worker, self._workers = worker, workers
        self._next_rows = {p.name: math.floor(rows_used * p.share + 1e-6) for p in self._parts}

    @property
    def rows_used(self) -> int:
        """The largest over all workers is a `rows_used` with which the next cell repeats no row."""
        return max(math.ceil(self._next_rows[p.name] / p.share - 1e-7) for p in self._parts)

    def conversation(self, arrival: Arrival | None = None) -> Generator[Request, str, None]:
        """Yields each turn, and is sent the text of its reply."""
        part = self._parts[bisect.bisect(self._part_ends, self._share("part"))]
        turns = self._draw(part, "turns", part.turns) or 1
        traced_input = arrival.input_tokens if arrival else None
        output_tokens = arrival.output_tokens if arrival else None
        asked, cacheable, repeated = None, None, False
        followups: list[int] = []
        if part.synthetic:
            asked = traced_input or self._draw(part, "input", part.input_tokens)
            cacheable = self._overheads[part.name] + part.prefix_tokens
            asked = max(asked, cacheable + SHORTEST_OPENING_WORDS)
            opening = self._prefix(part) + self._filler.unique(asked - cacheable)
            followups = [self._draw(part, "next", part.followup_tokens) for _ in range(turns - 1)]
            texts = [opening, *(self._filler.unique(tokens - 1) for tokens in followups)]
            said = [[user_message(text)] for text in texts]
        else:
            row, repeated = self._next_row(part)
            said = _turns_of(row)[:turns] if part.turns else [row.messages]
            if not part.output_tokens:
                output_tokens = row.output_tokens
        outputs = [output_tokens or self._draw(part, "output", part.output_tokens) for _ in said]
        low, high = part.think_range_s
        pauses = [low + (high - low) * self._share("think") for _ in said]

        history: list[Message] = []
        known_tokens = asked or 0
        for turn, messages in enumerate(said):
            history = [*history, *messages]
            reply = yield Request(
                profile=part.name,
                endpoint=part.endpoint,
                body=request_body(part, history),
                max_tokens=outputs[turn] or None,
                ignore_eos=part.ignore_eos and bool(outputs[turn]),
                headers=part.headers,
                turn=turn + 1,
                asked_input_tokens=None if turn else asked,
                cacheable_tokens=cacheable,
                repeated=repeated,
                think_s=pauses[turn],
                needs_text=turn + 1 < len(said),
            )
            history = [*history, {"role": "assistant", "content": reply}]
            if turn < len(followups):
                cacheable = known_tokens + outputs[turn] + TURN_TEMPLATE_TOKENS
                known_tokens = cacheable + followups[turn]

    def _share(self, stream: str) -> float:
        if stream not in self._streams:
            self._streams[stream] = shares(random.Random(f"{self._seed}/{stream}"))
        return next(self._streams[stream])

    def _draw(self, part: Part, stream: str, distribution: Distribution | None) -> int:
        """0 where the part has no such distribution."""
        return distribution.quantile(self._share(f"{stream}/{part.name}")) if distribution else 0

    def _prefix(self, part: Part) -> str:
        if not part.prefix_tokens:
            return ""
        index = int(self._share(f"prefix/{part.name}") * part.prefix_count)
        return self._filler.prefix(part.name, index, part.prefix_tokens)

    def _next_row(self, part: Part) -> tuple[DatasetRow, bool]:
        laps, index = divmod(self._next_rows[part.name] + self._worker, len(part.rows))
        self._next_rows[part.name] += self._workers
        return part.rows[index], laps > 0


def _turns_of(row: DatasetRow) -> list[list[Message]]:
    """The row's side of the conversation: the model will supply the other."""
    turns: list[list[Message]] = [[]]
    for message in row.messages:
        if message["role"] not in ("assistant", "tool"):
            turns[-1].append(message)
        elif turns[-1] and turns[-1][-1]["role"] == "user":
            turns.append([])
    return [turn for turn in turns if turn]
