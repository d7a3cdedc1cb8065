"""The life of one attempt at a cell, as a state machine with no clock and no I/O.

    starting -> warming up -> measuring -> finishing -> (Finish)

The caller gives it the workers' progress, again and again, and does what it returns.
"""

import math
from dataclasses import dataclass
from enum import StrEnum

from locust_llm.worker.protocol import SLOT_S
from locust_llm_core.runfolder.keys import FINITE_LOADS, Load, Users

_SPAWN_PATIENCE_S = 10.0
_SHORTEST_WINDOW_S = 5.0
_SHORTEST_SCALED_S = 1.0  # under a simulator's fast clock: room for a few scrapes of its metrics


class Phase(StrEnum):
    STARTING = "starting"
    WARMING_UP = "warming up"
    MEASURING = "measuring"
    FINISHING = "finishing the window's requests"


@dataclass(frozen=True, kw_only=True)
class Timing:
    duration_s: float | None = None  # None leaves it to the stopping rule; infinite holds for ever
    warmup_s: float | None = None  # None lasts until steady
    longest_warmup_s: float = math.inf  # of that default
    longest_window_s: float = math.inf  # the stopping rule gets no more, once it has had this
    time_scale: float = 1.0
    rough: bool = False  # the level is not expected to decide the answer

    @property
    def shortest_window_s(self) -> float:
        return slot_after(max(_SHORTEST_WINDOW_S / self.time_scale, _SHORTEST_SCALED_S))


@dataclass(frozen=True, kw_only=True)
class Requests:
    """What the warm-up needs to know of the workload."""

    uniform: bool = False  # only the window's own requests will count, so it can begin early
    turns: int = 1  # of a long conversation
    think_s: float = 0.0  # between two of them


@dataclass(frozen=True, kw_only=True)
class Progress:
    """All workers together. Times are on the run's clock."""

    now: float
    ramped: bool  # every user has had its turn to start
    users: int
    rows: int
    answered_before: float  # every request begun before this has had its first token
    ended_before: float
    exhausted: bool  # a finite load has been played to its end
    request_s: float = 0.0  # the mean length of those that have ended


@dataclass(frozen=True)
class AskIfEnough:
    """Ask the stopping rule about this stretch."""

    start: float
    end: float


@dataclass(frozen=True)
class Finish:
    """The attempt is over. A finite load has no window but that of its rows."""

    window: tuple[float, float] | None


def slot_after(at: float) -> float:
    return math.ceil(at / SLOT_S) * SLOT_S


def slot_before(at: float) -> float:
    return math.floor(at / SLOT_S) * SLOT_S


class CellPhases:
    def __init__(
        self, load: Load, timing: Timing, began_at: float, requests: Requests | None = None
    ) -> None:
        self._load, self._timing, self._began_at = load, timing, began_at
        self._requests = requests or Requests()
        self.phase = Phase.MEASURING if isinstance(load, FINITE_LOADS) else Phase.STARTING
        self.share_done = 0.0
        self.start: float | None = None  # of the window
        self.settled_at = 0.0  # every request begun before this has ended
        self._spawn_deadline = self._loaded_at = math.inf
        self._conversation_s: float | None = None
        self._next_window_s = timing.shortest_window_s  # to ask the stopping rule about
        self.expected_window_s = timing.duration_s or self._next_window_s

    @property
    def has_fixed_start(self) -> bool:
        """Whether the window's start is final, and its end not yet reached."""
        return self._timing.duration_s is not None and self.phase == Phase.MEASURING

    def advance(self, progress: Progress) -> AskIfEnough | Finish | None:
        self.settled_at = slot_before(progress.ended_before)
        if isinstance(self._load, FINITE_LOADS):
            return Finish(None) if progress.exhausted else None
        if self.phase == Phase.STARTING and self._is_loaded(progress):
            self.phase, self._loaded_at = Phase.WARMING_UP, progress.now
        if self.phase == Phase.WARMING_UP:
            self._warm_up(progress)
        if self.start is None or self.phase == Phase.WARMING_UP:
            return None
        if self._timing.duration_s is None:
            return self._ask_when_settled(progress, self.start)
        return self._keep_time(progress, self.start, self._timing.duration_s)

    def go_on(self, next_window_s: float, expected_window_s: float) -> None:
        """Take the stopping rule's answer that the window is too short."""
        next_window_s = min(next_window_s, self._timing.longest_window_s)
        self._next_window_s = slot_after(max(next_window_s, self._next_window_s + SLOT_S))
        self.expected_window_s = max(expected_window_s, self._next_window_s)

    def is_long_enough(self, window_s: float) -> bool:
        return window_s >= self._timing.longest_window_s

    def _is_loaded(self, progress: Progress) -> bool:
        if not progress.ramped:
            return False
        if not isinstance(self._load, Users):
            return progress.rows > 0  # an open loop is at its level once one request has ended
        self._spawn_deadline = min(self._spawn_deadline, progress.now + _SPAWN_PATIENCE_S)
        return progress.users == self._load.level or progress.now > self._spawn_deadline

    def _warm_up(self, progress: Progress) -> None:
        if self.start is None and self._is_warm(progress):
            earliest = self._began_at + (self._timing.warmup_s or 0.0)
            self.start = slot_after(max(progress.now, earliest))
        if self.start is not None and progress.now >= self.start:
            self.phase = Phase.MEASURING

    def _is_warm(self, progress: Progress) -> bool:
        """Tell whether the first requests, which met an emptier server, are out of the way.

        Their prefills would inflate any window, so even a short --warmup waits for those.
        """
        if progress.answered_before < self._loaded_at:
            return False
        if progress.ended_before < self._began_at:  # the level before left requests open
            return False
        hurried = progress.now > self._began_at + self._timing.longest_warmup_s
        if hurried or self._requests.uniform or self._timing.warmup_s is not None:
            return True
        if progress.ended_before < self._loaded_at:
            return False
        # Until the first conversations are over, the later turns are missing from the load. Their
        # length is judged once, since an overloaded server's requests slow without end.
        if self._conversation_s is None:
            turns, think_s = self._requests.turns, self._requests.think_s
            self._conversation_s = (turns - 1) * (think_s + progress.request_s)
        return progress.now >= self._loaded_at + self._conversation_s

    def _ask_when_settled(self, progress: Progress, start: float) -> AskIfEnough | None:
        expected_s = self.expected_window_s + progress.request_s
        self.share_done = max(self.share_done, min(0.95, (progress.now - start) / expected_s))
        end = start + self._next_window_s
        return AskIfEnough(start, end) if self.settled_at >= end else None

    def _keep_time(self, progress: Progress, start: float, duration_s: float) -> Finish | None:
        self.share_done = min(1.0, (progress.now - start) / duration_s)
        if self.share_done < 1:
            return None
        self.phase, end = Phase.FINISHING, start + slot_after(duration_s)
        return Finish((start, end)) if self.settled_at >= end else None
