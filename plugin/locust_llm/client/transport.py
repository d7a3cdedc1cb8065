"""What both transports promise."""

from collections.abc import Iterator
from typing import Protocol

from locust_llm.client.exchange import Exchange

LINGER_S = 1.0  # how long a body may stay open after [DONE]


class UnansweredError(ConnectionError):
    def __init__(self, reused: bool) -> None:
        super().__init__("the server closed the connection with no answer")
        self.reused = reused


class Connection(Protocol):
    def perform(self, exchange: Exchange) -> None:
        """Send once, and feed the reply to its end. Raise OSError if no reply began."""

    def close(self) -> None:
        """Close it. The next request opens a new one."""


def causes(error: BaseException | None) -> Iterator[BaseException]:
    """Yield the error, then each that led to it."""
    for _ in range(16):
        if error is None:
            return
        yield error
        error = error.__cause__ or error.__context__
