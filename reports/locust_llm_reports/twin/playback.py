"""Plays one cell's load against a twin's server, and chooses the window that is read."""

import itertools
import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from locust_llm_core.model.batching_server import BatchingServer
from locust_llm_core.model.replay import Draw, Played, Replay
from locust_llm_core.runfolder.histogram import bucket_ms
from locust_llm_core.runfolder.keys import FINITE_LOADS, CellKey, Load, Users, cell_key
from locust_llm_core.runfolder.measurement import Measurement
from locust_llm_core.runfolder.records import CellRecord
from locust_llm_core.runfolder.server_samples import ServerSample
from locust_llm_core.workload.conversations import Conversation, Conversations
from locust_llm_core.workload.timing.arrivals import Arrival, arrivals
from locust_llm_core.workload.timing.pacing import Ramp
from locust_llm_core.workload.timing.steady_start import first_requests, is_uniform
from locust_llm_core.workload.workload import Workload
from locust_llm_reports.cells.figures import add_figures
from locust_llm_reports.cells.rows import Rows
from locust_llm_reports.cells.summary import CellSummary
from locust_llm_reports.cells.window import Window

_FOR_EVER_S = 1e9
_SHORTEST_STRIDE_S, _STRIDES_SO_FAR = 0.25, 20
_ROUNDS = 2  # of conversations for each one in progress, in the warm-up
_ENOUGH_REQUESTS = 1500  # in a window, if they differ and so come in no waves
_MOST_WARM_UPS = 6
_STILL_FILLING = 1.04
_PAUSE_SHARE = 0.005  # of the longest wait, and so about the share of the queue that it lets go


class Sent(NamedTuple):
    """A conversation's first request, as a run recorded it."""

    at_s: float
    part: str
    input_tokens: int
    output_tokens: int


class Drawn:
    """A workload's conversations, drawn once for all the replays of a curve."""

    def __init__(self) -> None:
        self._conversations: list[Conversation] = []
        self._draw: Draw | None = None

    def from_the_start(self, draw: Draw) -> Draw:
        """`draw` is used only by the first caller, and goes on for the later ones."""
        first_draw = self._draw = self._draw or draw
        numbers, drawn = itertools.count(), self._conversations

        def draw_again(_: Arrival | None) -> Conversation:
            if (number := next(numbers)) == len(drawn):
                drawn.append(first_draw(None))
            return drawn[number]

        return draw_again


@dataclass(frozen=True, eq=False)
class Demand:
    """What is sent to the server in one cell."""

    workload: Workload
    load: Load
    seed: int = 0
    cell: int = 0
    max_in_flight: int = 2048
    requests: int | None = None  # a benchmark's whole number, whose users start together
    sent: Sequence[Sent] = ()  # in place of drawn arrivals
    window: Window | None = None  # in seconds from the start; None waits for a steady state
    uniform: bool = False  # as in a cell's record: its users start in the steady state
    drawn: Drawn | None = None  # shared only by demands of one workload, seed and cell

    @cached_property
    def key(self) -> CellKey:
        workload = self.workload
        return cell_key(workload.name, self.load, workload.input_tokens, workload.output_tokens)

    @cached_property
    def turns(self) -> int:
        """The requests of a usual conversation, in the part that has the most."""
        return math.ceil(max(part.mean_requests for part in self.workload.parts))

    @cached_property
    def longest(self) -> int:
        """The most tokens of a request, as far as is known beforehand."""
        lengths = (sent.input_tokens + sent.output_tokens for sent in self.sent)
        return max([self.workload.longest_request()[1], *lengths])


@dataclass(eq=False)
class Playback:
    demand: Demand
    window: Window = field(default_factory=lambda: Window(0.0, 0.0))
    played: list[Played] = field(default_factory=list)
    gaps: Counter[int] = field(default_factory=Counter)  # between tokens, in the window
    samples: list[ServerSample] = field(default_factory=list)
    overloaded: bool = False

    @property
    def record(self) -> CellRecord:
        workload, record = self.demand.workload, CellRecord.of(self.demand.key)
        record.window_start, record.window_end = self.window.start, self.window.end
        record.state, record.slo, record.overloaded = "finished", workload.slo, self.overloaded
        record.uniform = self.demand.uniform
        return record

    @cached_property
    def measurements(self) -> list[Measurement]:
        in_order = sorted(self.played, key=lambda played: played.job.arrived_at)
        return [played.measurement() for played in in_order]

    @cached_property
    def rows(self) -> Rows:
        def column(name: str) -> NDArray[Any]:
            values = list(map(attrgetter(name), self.measurements))
            return np.array(values, np.float64 if None in values else None)

        return Rows(column, len(self.played))

    @cached_property
    def figures(self) -> dict[str, float]:
        """By summary.csv's names and definitions."""
        gaps = {"itl_ms": list(map(bucket_ms, self.gaps)), "count": list(self.gaps.values())}
        record = self.record
        cell = CellSummary("", record.key)
        add_figures(
            cell, record, self.rows, Rows(lambda n: np.array(gaps[n]), len(self.gaps)), None
        )
        return cell.figures


def play(
    server: BatchingServer, demand: Demand, least_requests: int, *, paced: bool = False
) -> Playback:
    """Play the demand. A steady window holds at least `least_requests`.

    A `paced` server keeps its speed under any load, so it settles sooner.
    """
    replay, playback = Replay(server, _draw_of(demand), demand.cell), Playback(demand)
    _start(replay, demand)
    if not demand.window and (demand.requests or isinstance(demand.load, FINITE_LOADS)):
        replay.run_until(_FOR_EVER_S)
        playback.window, playback.gaps = Window(0.0, replay.now), server.take_gaps()
    else:
        _play_window(replay, server, playback, least_requests, paced)
    replay.stop()
    playback.played, playback.overloaded = replay.ended, replay.overloaded
    return playback


def _start(replay: Replay, demand: Demand) -> None:
    load = demand.load
    if demand.sent:
        replay.start_arrivals(Arrival(sent.at_s) for sent in demand.sent)
    elif isinstance(load, Users) and demand.requests:
        replay.start_together(load.level, demand.requests)
    elif demand.uniform and (firsts := first_requests(demand.workload, int(load.level))):
        replay.start_steady(firsts)
    elif isinstance(load, Users):
        replay.start_users(Ramp(load.level, replay.now))
    else:
        coming = arrivals(demand.workload, load.level, seed=demand.seed, worker=0, workers=1)
        limit = demand.max_in_flight if load.axis == "rate" else math.inf
        coming = _paused_when_full(coming, replay, limit)
        replay.start_arrivals(itertools.islice(coming, demand.requests), limit)


def _paused_when_full(coming: Iterable[Arrival], replay: Replay, most: float) -> Iterator[Arrival]:
    """Yield the arrivals, less most of those that would be turned away: they may be millions."""
    paused_s = 0.0
    for arrival in coming:
        if replay.overloaded and len(replay.open) >= most:
            paused_s += _PAUSE_SHARE * (replay.now - next(iter(replay.open)).arrived_at)
        yield replace(arrival, at_s=arrival.at_s + paused_s) if paused_s else arrival


def _play_window(
    replay: Replay, server: BatchingServer, playback: Playback, least_requests: int, paced: bool
) -> None:
    def run_until(is_done: Callable[[], bool], latest: float = math.inf) -> None:
        while replay.now < latest and not (replay.exhausted or is_done()):
            stride_s = max(_SHORTEST_STRIDE_S, replay.now / _STRIDES_SO_FAR)
            replay.run_until(min(latest, replay.now + stride_s))
            playback.samples.append(server.sample())

    demand = playback.demand
    if window := demand.window:
        run_until(lambda: False, window.start)
        server.take_gaps()
        run_until(lambda: False, window.end)
    else:
        run_until(lambda: _is_warm(replay, demand))
        warm = len(replay.ended)
        if demand.load.axis == "rate" and not paced:  # near capacity, the batch takes long to fill
            most = _MOST_WARM_UPS * warm
            run_until(lambda: len(replay.ended) >= most or not _is_filling(playback.samples))
        server.take_gaps()
        a_round = warm // _ROUNDS
        if not is_uniform(demand.workload):
            a_round = min(a_round, _ENOUGH_REQUESTS)
        start, wanted = replay.now, len(replay.ended) + max(least_requests, a_round)
        run_until(lambda: len(replay.ended) >= wanted)
        window = Window(start, replay.now)
    playback.window, playback.gaps, end = window, server.take_gaps(), window.end
    run_until(lambda: not replay.open or next(iter(replay.open)).arrived_at >= end)


def _is_warm(replay: Replay, demand: Demand) -> bool:
    if replay.ramped_at is None or replay.now < replay.ramped_at or not replay.ended:
        return False
    parts, turns = demand.workload.parts, demand.turns
    if replay.now < turns * max(part.think_range_s[1] for part in parts):
        return False
    served = sum(job.first_token_at is not None for job in replay.open)
    in_progress = demand.load.level if isinstance(demand.load, Users) else served
    # A queue turns over once while those who are served turn over many times.
    return len(replay.ended) >= turns * max(_ROUNDS * served, in_progress, _ROUNDS)


def _is_filling(samples: Sequence[ServerSample]) -> bool:
    earlier = next(sample for sample in samples if sample.at >= 0.6 * samples[-1].at)
    return (samples[-1].running or 0) > _STILL_FILLING * (earlier.running or 0) + 1


def _draw_of(demand: Demand) -> Draw:
    workload, seed, cell = demand.workload, demand.seed, demand.cell
    overheads = {part.name: len((part.system_prompt or "").split()) for part in workload.parts}
    if not demand.sent:
        draw = Conversations(workload, overheads, seed=seed, cell=cell).draw
        has_no_arrivals = isinstance(demand.load, Users) and not demand.uniform
        return demand.drawn.from_the_start(draw) if demand.drawn and has_no_arrivals else draw
    by_part = {
        part.name: Conversations(replace(workload, parts=[part]), overheads, seed=seed, cell=cell)
        for part in workload.parts
    }
    coming = iter(demand.sent)

    def draw_as_sent(_: Arrival | None) -> Conversation:
        sent = next(coming)
        conversation = by_part[sent.part].draw()
        first = conversation.turns[0]
        first.new_tokens, first.output_tokens = sent.input_tokens, sent.output_tokens
        return conversation

    return draw_as_sent
