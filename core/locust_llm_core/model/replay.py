"""Plays a load against a modelled server in virtual time, as a worker does against a real one."""

import heapq
import itertools
import json
import math
import random
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

from locust_llm_core.model.prefix_cache import BLOCK_TOKENS
from locust_llm_core.model.server import Job, ModelServer
from locust_llm_core.runfolder.measurement import Measurement
from locust_llm_core.workload.conversations import Conversation, Turn
from locust_llm_core.workload.timing.arrivals import Arrival
from locust_llm_core.workload.timing.pacing import Pilot, Ramp, back_off_s
from locust_llm_core.workload.workload import TURN_TEMPLATE_TOKENS

Draw = Callable[[Arrival | None], Conversation]

_CHARACTERS_PER_TOKEN = 4
_OPEN_ENDED_TOKENS = 256  # for a reply whose length the profile leaves to the model
_FIRST_LOOK_S, _LOOKS_IN_A_RAMP = 0.002, 40


@dataclass(slots=True)
class _Speaker:
    """A user of a closed loop, or one arrival of an open loop."""

    returns: bool  # begins another conversation after this one
    conversation: Conversation | None = None
    number: int = 0  # of the conversation
    turn: int = 0
    known_tokens: int = 0  # of the earlier turns
    first: Arrival | None = None  # the lengths of a user's next conversation, in a steady start
    failures: int = 0


@dataclass(slots=True)
class Played:
    """One request of a replay. It is open until its job has an end."""

    job: Job
    conversation: Conversation
    turn: int  # from 1
    cacheable_tokens: int
    cancelled: bool = False

    def measurement(self) -> Measurement:
        job, sent_at = self.job, self.job.arrived_at
        row = Measurement(
            profile=self.conversation.part.name,
            turn=self.turn,
            sent_at=round(sent_at, 6),
            wait_ms=0.0,
            open_ms=round(((job.ended_at or sent_at) - sent_at) * 1e3, 3),
            frames=job.generated,
            asked_input_tokens=job.prompt_tokens,
            asked_output_tokens=job.max_tokens,
            cacheable_tokens=self.cacheable_tokens,
            http_status=job.refused_with or 200,
        )
        if job.first_token_at is not None:
            row.ttft_ms = round((job.first_token_at - sent_at) * 1e3, 3)
        if job.refused_with:
            row.status, row.error = "http_error", f"HTTP {job.refused_with}"
        elif self.cancelled:
            row.status = "cancelled"
        else:
            row.e2e_ms, row.finish_reason, row.cached_tokens = (
                row.open_ms,
                "length",
                job.cached_tokens,
            )
            row.input_tokens, row.output_tokens = job.prompt_tokens, job.max_tokens
        return row


class Replay:
    """One cell's load. Start users or arrivals, and then run it for as long as is needed."""

    def __init__(self, server: ModelServer, draw: Draw, seed: int = 0) -> None:
        self.server, self._draw, self._chance = server, draw, random.Random(seed)
        self.open: dict[Job, tuple[Played, _Speaker]] = {}  # oldest first
        self.ended: list[Played] = []  # the caller may empty it
        self.ramped_at: float | None = None
        self.overloaded = False  # an arrival found the most requests in flight
        self._due: list[tuple[float, int, _Speaker]] = []
        self._order = itertools.count()
        self._began_at = server.now
        self._arrivals: Iterator[Arrival] = iter(())
        self._next_arrival: Arrival | None = None
        self._max_in_flight = self._conversations_left = math.inf
        self._ramp: Ramp | None = None
        self._pilot: Played | None = None
        self._pilot_failed = False
        self._look_at = math.inf

    @property
    def now(self) -> float:
        return self.server.now

    @property
    def exhausted(self) -> bool:
        return not (self.open or self._due or self._next_arrival)

    def start_users(self, ramp: Ramp) -> None:
        self._ramp, self._look_at = ramp, self.now
        self._send(_Speaker(returns=True))

    def start_together(self, users: int, conversations: int) -> None:
        """Start all users now, and end after this many conversations, as a benchmark does."""
        self._conversations_left, self.ramped_at = conversations, self.now
        for _ in range(users):
            heapq.heappush(self._due, (self.now, next(self._order), _Speaker(returns=True)))

    def start_steady(self, firsts: Sequence[Arrival]) -> None:
        """Start a user with each of these first requests."""
        for first in firsts:
            speaker = _Speaker(returns=True, first=first)
            heapq.heappush(self._due, (self.now + first.at_s, next(self._order), speaker))
        self.ramped_at = self.now + firsts[-1].at_s

    def start_arrivals(self, arrivals: Iterable[Arrival], max_in_flight: float = math.inf) -> None:
        self._arrivals, self._max_in_flight = iter(arrivals), max_in_flight
        self._next_arrival, self.ramped_at = next(self._arrivals, None), self.now

    def run_until(self, at: float) -> None:
        """Play on until `at`. A load that comes to an end stops the clock there."""
        while not self.exhausted:
            arrival, due = self._next_arrival, self._due
            arrives_at = self._began_at + arrival.at_s if arrival else math.inf
            due_at = due[0][0] if due else math.inf
            then = min(at, arrives_at, due_at, self._look_at)
            if ended := self.server.run_until(then):
                for job in ended:
                    self._end(*self.open.pop(job))
            elif then == due_at:
                self._send(heapq.heappop(due)[-1])
            elif then == arrives_at:
                self._arrive(arrival)
            elif then == self._look_at:
                self._follow_ramp()
            else:
                return

    def stop(self) -> None:
        """Cancel the open requests, and send no more."""
        self.server.abort_all()
        for job, (played, _) in self.open.items():
            job.ended_at, played.cancelled = self.now, True
            self.ended.append(played)
        self.open, self._due, self._next_arrival = {}, [], None

    def _arrive(self, arrival: Arrival | None) -> None:
        self._next_arrival = next(self._arrivals, None)
        if len(self.open) >= self._max_in_flight:
            self.overloaded = True
        else:
            self._send(_Speaker(returns=False), arrival)

    def _follow_ramp(self) -> None:
        assert self._ramp
        for _ in range(self._ramp.advance(self.now, self._pilot_progress(), self._pilot_failed)):
            self._send(_Speaker(returns=True))
        if self._ramp.done:
            self.ramped_at, self._look_at = self.now, math.inf
        else:
            pause_s = max(_FIRST_LOOK_S, (self.now - self._began_at) / _LOOKS_IN_A_RAMP)
            self._look_at = min(self._ramp.next_at, self.now + pause_s)

    def _pilot_progress(self) -> Pilot | None:
        if (played := self._pilot) is None:
            return None
        job, think_s = played.job, played.conversation.turns[0].think_s
        frames = self.server.generated(job)
        return Pilot(
            job.arrived_at,
            think_s,
            job.max_tokens,
            job.first_token_at,
            self.now,
            frames,
            job.ended_at,
        )

    def _send(self, speaker: _Speaker, arrival: Arrival | None = None) -> None:
        if speaker.conversation is None:
            if not self._conversations_left:
                return
            self._conversations_left -= 1
            speaker.conversation = self._draw(arrival or speaker.first)
            speaker.number, speaker.first = self._chance.getrandbits(48), None
            speaker.turn = speaker.known_tokens = 0
        conversation = speaker.conversation
        new_tokens, output_tokens = turn_lengths(conversation.turns[speaker.turn])
        prompt = speaker.known_tokens + new_tokens
        job = Job(prompt, output_tokens, arrived_at=self.now)
        cacheable = speaker.known_tokens or conversation.cacheable_tokens or 0
        if (conversation.cacheable_tokens or 0) >= BLOCK_TOKENS or len(conversation.turns) > 1:
            # Nobody asks again for what a last turn adds, so those blocks need no names.
            is_last = speaker.turn + 1 == len(conversation.turns)
            named = min(prompt, cacheable + 1) if is_last else prompt
            job.block_hashes = _block_hashes(conversation, speaker.number, named)
        played = Played(job, conversation, speaker.turn + 1, cacheable)
        self._pilot = self._pilot or played
        self.server.submit(job)
        if job.refused_with:
            job.ended_at = self.now
            self._end(played, speaker)
        else:
            self.open[job] = played, speaker

    def _end(self, played: Played, speaker: _Speaker) -> None:
        self.ended.append(played)
        job, turns = played.job, played.conversation.turns
        if job.refused_with:
            speaker.failures += 1
            speaker.conversation, pause_s = None, back_off_s(speaker.failures, self._chance)
            if played is self._pilot:
                self._pilot, self._pilot_failed = None, True
        else:
            speaker.failures, pause_s = 0, turns[speaker.turn].think_s
            speaker.turn += 1
            speaker.known_tokens = job.prompt_tokens + job.max_tokens + TURN_TEMPLATE_TOKENS
            if speaker.turn == len(turns):
                speaker.conversation = None
        if speaker.conversation or speaker.returns:
            heapq.heappush(self._due, (self.now + pause_s, next(self._order), speaker))


def turn_lengths(turn: Turn) -> tuple[int, int]:
    """Return the tokens that a turn adds and asks for, estimated where a dataset does not say."""
    new_tokens = turn.new_tokens or max(
        1, len(json.dumps(turn.messages, ensure_ascii=False)) // _CHARACTERS_PER_TOKEN
    )
    return new_tokens, turn.output_tokens or _OPEN_ENDED_TOKENS


def _block_hashes(conversation: Conversation, number: int, prompt_tokens: int) -> list[int]:
    """Name each block of a prompt: alike within a shared prefix, and within a conversation."""
    shared = (conversation.cacheable_tokens or 0) // BLOCK_TOKENS
    prefix = hash((conversation.part.name, conversation.prefix))
    blocks = range((prompt_tokens - 1) // BLOCK_TOKENS)
    return [(prefix if block < shared else number) + block for block in blocks]
