"""Ctrl-C and SIGTERM, heard between callbacks. Python would raise them in the middle of a read."""

import os
import signal
from collections.abc import Callable, Iterable

import gevent

from locust_llm.client import clock

_ECHO_S = 1.0  # wrappers such as `timeout` deliver one signal twice


def hang_up() -> list[signal.Signals]:
    """The signal of a closed terminal, unless `nohup` has said to ignore it."""
    number = getattr(signal, "SIGHUP", None)
    return [number] if number and signal.getsignal(number) != signal.SIG_IGN else []


class Signals:
    """The first calls `on_first`. A later one exits at once: finished cells are on disk."""

    def __init__(self, numbers: Iterable[signal.Signals], on_first: Callable[[], None]) -> None:
        self.exit_code = 0
        self._on_first, self._first_at = on_first, 0.0
        self._handlers = [gevent.signal_handler(n, self._hear, n) for n in numbers]

    def _hear(self, number: int) -> None:
        if not self.exit_code:
            self.exit_code, self._first_at = 128 + number, clock.now()
            self._on_first()
        elif clock.now() - self._first_at > _ECHO_S:
            os._exit(self.exit_code)
