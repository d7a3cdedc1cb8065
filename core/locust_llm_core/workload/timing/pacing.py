"""When a closed loop's users start, and when one comes back after a failure. It has no clock.

Users start evenly over one request's duration, so that they never move in lockstep. That duration
is not known beforehand, and grows with the load. So one user, the pilot, goes first, and the others
start as its request passes their share of the way.
"""

import math
import random
from dataclasses import dataclass

_FRAMES_TO_JUDGE_BY = 4
_OVERDUE = 0.1  # of a cycle
_LONGEST_S = 300.0
_BLIND_S = 1.0  # the cycle to assume when no request succeeds
_FIRST_BACK_OFF_S, _LONGEST_BACK_OFF_S = 0.01, 1.0


def back_off_s(failures_in_a_row: int, chance: random.Random) -> float:
    """Return a pause with jitter, so that users who failed together do not come back together."""
    longest = min(_LONGEST_BACK_OFF_S, _FIRST_BACK_OFF_S * 2 ** min(failures_in_a_row - 1, 16))
    return chance.uniform(longest / 2, longest)


@dataclass(frozen=True, slots=True)
class Pilot:
    """How far the first user's request has come."""

    began_at: float
    pause_s: float  # that follows it
    max_tokens: int | None
    first_at: float | None
    last_at: float | None
    frames: int
    ended_at: float | None

    @property
    def cycle_s(self) -> float | None:
        """How long it takes from one request to the next, as far as can be told."""
        if self.ended_at is not None:
            ends_at = self.ended_at
        elif (
            self.first_at
            and self.last_at
            and self.max_tokens
            and self.frames >= _FRAMES_TO_JUDGE_BY
        ):
            gap_s = (self.last_at - self.first_at) / (self.frames - 1)
            ends_at = self.first_at + gap_s * (self.max_tokens - 1)
        else:
            return None
        return min(_LONGEST_S, max(1e-3, ends_at - self.began_at + self.pause_s))


class Ramp:
    """Says when the users after the pilot start.

    Each of several workers has a pilot and a ramp. `shift`, a share of the gap between two of its
    users, moves a worker's users in between those of the others.
    """

    def __init__(self, users: int, began_at: float, shift: float = 0.0) -> None:
        self._users, self._began_at, self._shift = users, began_at, shift
        self._cycle_s = 0.0
        self._origin = began_at
        self._places: list[float] | None = None  # in cycles from the origin, the latest first
        self._follows_pilot = True

    @property
    def done(self) -> bool:
        return self._users <= 1 or self._places == []

    @property
    def next_at(self) -> float:
        """When the next user is due, going by the pilot so far. Infinite until that is known."""
        return self._origin + self._places[-1] * self._cycle_s if self._places else math.inf

    def advance(self, now: float, pilot: Pilot | None, troubled: bool = False) -> int:
        """Return how many users start now. `troubled` says that an earlier pilot failed."""
        if self.done:
            return 0
        if pilot and self._follows_pilot:
            self._cycle_s = pilot.cycle_s or self._cycle_s
        if not self._cycle_s:
            if now - self._began_at <= (2 * _BLIND_S if troubled else _LONGEST_S):
                return 0
            self._cycle_s = _BLIND_S
        if self._places is None:
            self._places = self._first_places(now, pilot)
        ended_early = pilot and pilot.ended_at and now - self.next_at > _OVERDUE * self._cycle_s
        if ended_early and self._follows_pilot:
            # It stopped before its limit, or its frames held several tokens.
            left = len(self._places)
            self._places = [(place + self._shift) / left for place in reversed(range(left))]
            self._origin, self._follows_pilot = now, False
        starting = 0
        while self.next_at <= now:
            self._places.pop()
            starting += 1
        return starting

    def _first_places(self, now: float, pilot: Pilot | None) -> list[float]:
        """Return every place. Those that the pilot has passed are filled on its next round."""
        self._origin = pilot.began_at if pilot else self._began_at
        first = math.ceil((now - self._origin) / self._cycle_s * self._users)
        places = reversed(range(first, first + self._users))
        return [(place + self._shift) / self._users for place in places if place % self._users]
