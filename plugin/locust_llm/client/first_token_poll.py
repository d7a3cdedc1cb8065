"""When the loop is behind, reads first tokens out of turn, before the next takes their stamp."""

from collections.abc import Callable
from typing import Any

from gevent.monkey import get_original

from locust_llm.client.stamped_socket import HAS_STAMPS

BEHIND_S = 0.003
_READABLE = 1


class FirstTokenPoll:
    def __init__(self) -> None:
        self.due_at = 0.0
        self._readers: dict[int, Callable[[], None]] = {}
        self._sockets: Any = get_original("select", "poll")() if HAS_STAMPS else None

    def add(self, descriptor: int, read: Callable[[], None]) -> None:
        if self._sockets:
            self._readers[descriptor] = read
            self._sockets.register(descriptor, _READABLE)

    def discard(self, descriptor: int) -> None:
        if self._readers.pop(descriptor, None):
            self._sockets.unregister(descriptor)

    def look(self, now: float) -> None:
        self.due_at = now + BEHIND_S + len(self._readers) * 1e-5  # a long queue then costs little
        for descriptor, _ in self._sockets.poll(0):
            if read := self._readers.get(descriptor):
                read()


FIRST_TOKENS = FirstTokenPoll()
