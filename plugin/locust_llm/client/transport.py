"""What both transports promise."""

from typing import Protocol

from locust_llm.client.exchange import Exchange

LINGER_S = 1.0  # how long a body may stay open after [DONE]


class UnansweredError(ConnectionError):
    def __init__(self, reused: bool) -> None:
        super().__init__("the server closed the connection with no answer")
        self.reused = reused


class Connection(Protocol):
    def perform(self, exchange: Exchange) -> None:
        """Sends once, and feeds the reply to its end. Raises OSError if no reply began."""

    def close(self) -> None:
        """The next request opens a new connection."""
