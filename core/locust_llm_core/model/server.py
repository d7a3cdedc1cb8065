"""What the replay needs of a modelled server."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from locust_llm_core.runfolder.server_samples import ServerSample


@dataclass(eq=False, slots=True)
class Job:
    """One request inside a modelled server. Times are in seconds."""

    prompt_tokens: int
    max_tokens: int
    block_hashes: Sequence[int] = ()
    cached_tokens: int | None = None  # known from its first step on
    computed: int = 0
    generated: int = 0
    held: int = 0  # of the KV cache; a prompt's room is taken whole on admission
    arrived_at: float = 0.0
    scheduled_at: float = 0.0
    first_token_at: float | None = None
    ended_at: float | None = None
    refused_with: int | None = None  # an HTTP status
    pools: bool = False  # a text to embed: its one token stands for its vector


class ModelServer(Protocol):
    now: float

    def submit(self, job: Job) -> None:
        """Take a job that arrives now. One that is refused gets its status at once."""

    def run_until(self, at: float) -> list[Job]:
        """Move `now` to `at`, or to the first moment when jobs end, and return those."""

    def abort_all(self) -> None:
        """Drop every job, and leave each with the tokens that it had by now."""

    def generated(self, job: Job) -> int:
        """Return how many of the job's tokens have been sent by now."""

    def take_gaps(self) -> Counter[int]:
        """Return the histogram of the gaps between tokens since this was last called."""

    def sample(self) -> ServerSample | None:
        """Return what its /metrics would say now, if it has any."""
