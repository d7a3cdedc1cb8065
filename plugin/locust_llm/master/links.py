"""What the master needs of the world around it. Tests supply the same in virtual time."""

from collections.abc import Callable
from typing import Protocol, TypeVar

from locust_llm.analysis.questions import Answer, Question
from locust_llm.worker.protocol import SetWorkload, StartCell, WorkerReport
from locust_llm_core.text import Screen

Expected = TypeVar("Expected", bound=Answer)


class WorkersLink(Protocol):
    @property
    def count(self) -> int:
        """The workers that take part, as of the last `sync`."""

    @property
    def reports(self) -> list[WorkerReport]:
        """Each worker's latest in this cell, or nothing until all have been heard."""

    @property
    def users_asked(self) -> int:
        """The users that Locust has been told to run."""

    def now(self) -> float:
        """Return the run's clock: Unix seconds that no clock step moves."""

    def wait(self) -> None:
        """Let a moment pass, in which reports may come."""

    def listen(self, listener: Callable[[WorkerReport], None]) -> None:
        """Pass each report on, until `release`."""

    def sync(self, setup: SetWorkload, connections: int) -> list[str]:
        """Find the workers and their clocks. Return why any was turned away."""

    def begin(self, setup: SetWorkload, order: StartCell) -> None: ...

    def set_users(self, users: int) -> None: ...

    def spawned(self) -> bool:
        """Tell whether Locust has made all the users that it was asked for."""

    def llm_users_asked(self) -> int:
        """Return those of `users_asked` that are ours."""

    def llm_share(self, users: int) -> int:
        """Return how many will be ours, if Locust is told to run this many."""

    def trouble(self) -> str:
        """Say what has happened to a worker since the cell began, if anything has."""

    def faults(self) -> list[str]:
        """Say what the workers reported of their own failures in this cell."""

    def present(self) -> set[str]: ...

    def halt(self, grace_s: float = 0.0, *, last: bool = False) -> None:
        """Stop the load, and return once every worker's rows are in."""

    def release(self) -> None: ...


class AnalysisLink(Protocol):
    def wake(self) -> None:
        """Get ready, so that the first answer comes soon."""

    def ask(self, question: Question, expected: type[Expected]) -> Expected:
        """Return the answer, or raise RunError."""


class OutputLink(Protocol):
    @property
    def screen(self) -> Screen: ...

    def say(self, text: str) -> None: ...


class ServerLink(Protocol):
    def exit_message(self) -> str | None:
        """Say how a server that we launched ended, if it has."""

    def why_not_serving(self) -> str | None:
        """Send a short request, and say why it failed, if it did."""

    def why_not_answering(self) -> str | None:
        """Ask for anything at all, and say so if nothing comes back."""
