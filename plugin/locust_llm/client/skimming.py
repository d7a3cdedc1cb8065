"""Under heavy load, reads the middle of most replies in batches, as a read costs most of a token.

The kernel keeps a socket quiet until some number of bytes wait. A reply's first and last tokens
are still read as they come, so TTFT, TPOT and E2E stay exact. The gaps between the others are
lost, so ITL comes from a random sample of replies that are read in full.

A reply that ends inside a batch keeps its last packet's stamp, but is noticed up to `HOLD_S` late.
So replies are skimmed only as far as all recent ones have gone.
"""

import math
import random
from collections import OrderedDict, deque
from collections.abc import Callable
from typing import Any

import gevent

from locust_llm.client import clock
from locust_llm.client.exchange import Exchange
from locust_llm.client.stamped_socket import StampedSocket

HOLD_S = 0.5  # the longest that a socket goes unread
FEWEST_STREAMS = 128  # with fewer, every token is read as it comes
_SAMPLED_STREAMS = 32  # of each profile, at least
_BATCH_FRAMES = 32
_SHORTEST_REPLY_TOKENS = 16
_SIZE_MARGIN = 0.95  # later frames may be smaller than any so far
_PROOF_REPLIES = 16
_REMEMBERED_REPLIES = 256
_LATE_END_S = 0.001
_TICK_S = 0.025
_CHANCE = random.SystemRandom()  # a seeded one would repeat across forked workers


class Habits:
    """How one profile's recent replies ended, and whose turn it is to be in the sample."""

    def __init__(self) -> None:
        self.streams = 0
        self.reach = 0.0  # the share of max_tokens that a reply's frames are sure to number
        self._replies = 0
        self._least = self._least_before = 1.0
        self._late_ends: deque[bool] = deque(maxlen=_PROOF_REPLIES)
        self._weights: list[int] = []

    def draw_weight(self) -> int:
        """Return how many replies the next one's gaps stand for: one of each few stands for all."""
        if not self.reach and self._replies >= _PROOF_REPLIES:
            return 1
        if not self._weights:
            size = max(1, self.streams // _SAMPLED_STREAMS)
            self._weights = [0] * size
            self._weights[_CHANCE.randrange(size)] = size
        return self._weights.pop()

    def learn(self, share: float, late_end: bool) -> None:
        """Take a reply's frames over its max_tokens, and whether its body outlasted its finish."""
        self._replies += 1
        if self._replies % _REMEMBERED_REPLIES == 0:
            self._least_before, self._least = self._least, 1.0
        self._least = min(self._least, share)
        self._late_ends.append(late_end)
        least = min(self._least, self._least_before)
        # Where bodies end late, a finish inside a batch would get the stamp of a later packet.
        if self._replies < _PROOF_REPLIES or sum(self._late_ends) > _PROOF_REPLIES // 4:
            self.reach = 0.0
        else:
            self.reach = 1.0 if least == 1 else 0.9 * least


class Skim:
    """The reading of one reply, from its first token on."""

    def __init__(
        self,
        exchange: Exchange,
        habits: Habits,
        socket: StampedSocket,
        read: Callable[[], None],
        deadline_at: float,
    ) -> None:
        self.exchange, self.habits, self.socket, self.read = exchange, habits, socket, read
        self._until = deadline_at - 2 * HOLD_S
        self._frame_bytes = math.inf

    def bytes_to_wait_for(self, read_bytes: int, read_frames: int) -> int:
        """Return a size that the reply is sure to reach by its last token, given a read."""
        reply = self.exchange.reply
        if not reply.answering or self.socket.read_at > self._until:
            return 1
        if read_frames:
            self._frame_bytes = min(self._frame_bytes, read_bytes / read_frames)
        left = self.habits.reach * (self.exchange.request.max_tokens or 0) - reply.frames
        frames = min(_BATCH_FRAMES, left)
        if frames < 2 or self._frame_bytes == math.inf:
            return 1
        return int(frames * self._frame_bytes * _SIZE_MARGIN)


class Skimmer:
    """Chooses the replies to skim, and sees that none is left unread for long."""

    def __init__(self) -> None:
        self._streams = 0
        self._habits: dict[str, Habits] = {}
        self._held: OrderedDict[Skim, float] = OrderedDict()  # since when, the oldest first
        self._timer: Any = None

    def begin(
        self,
        exchange: Exchange,
        socket: StampedSocket,
        read: Callable[[], None],
        deadline_at: float,
    ) -> Skim | None:
        """Take a reply at its first token, and set its `itl_weight`. With 0 it is to be skimmed.

        Return None if its end cannot be foreseen, or if a time inside it is needed.
        """
        request, reply = exchange.request, exchange.reply
        foreseen = request.ignore_eos and (request.max_tokens or 0) >= _SHORTEST_REPLY_TOKENS
        if not (foreseen and socket.kernel_stamped) or reply.compressed:
            return None
        if exchange.watched or reply.answer_at is None or reply.over:
            return None
        if (habits := self._habits.get(request.profile)) is None:
            habits = self._habits[request.profile] = Habits()
        self._streams += 1
        habits.streams += 1
        if self._streams > FEWEST_STREAMS:
            exchange.itl_weight = habits.draw_weight()
        return Skim(exchange, habits, socket, read, deadline_at)

    def hold(self, skim: Skim, read_bytes: int, read_frames: int) -> None:
        """After a read, keep the socket quiet until its next batch has come."""
        size = skim.bytes_to_wait_for(read_bytes, read_frames)
        skim.socket.wake_at(size)
        self._held.pop(skim, None)
        if size > 1:
            self._held[skim] = skim.socket.read_at
            if self._timer is None:
                self._timer = gevent.get_hub().loop.timer(_TICK_S, _TICK_S)
                self._timer.start(self._read_overdue)

    def end(self, skim: Skim, ended_at: float | None) -> None:
        """Let go of a reply, and learn from how it ended. None means that we stopped it."""
        habits, request, reply = skim.habits, skim.exchange.request, skim.exchange.reply
        self._release(skim)
        self._streams -= 1
        habits.streams -= 1
        if not habits.streams:  # the next cell may have another server
            del self._habits[request.profile]
        if ended_at is None:
            return
        share = reply.frames / (request.max_tokens or 1)
        if reply.failure or reply.finish_reason != "length":
            share = 0.0
        too_short = share < habits.reach
        habits.learn(share, ended_at - (reply.finished_at or ended_at) > _LATE_END_S)
        if too_short:  # others may be too, so each is read now and planned anew
            for other in [other for other in self._held if other.habits is habits]:
                self._release(other)

    def _release(self, skim: Skim) -> None:
        if self._held.pop(skim, None):
            skim.socket.wake_at(1)

    def _read_overdue(self) -> None:
        held_since = clock.now() - HOLD_S + _TICK_S
        while self._held and (oldest := next(iter(self._held.items())))[1] < held_since:
            skim = oldest[0]
            skim.read()
            if self._held.get(skim) == oldest[1]:  # it has stalled
                self._release(skim)
        if not self._held:
            self._timer.stop()
            self._timer.close()
            self._timer = None


SKIMMER = Skimmer()
