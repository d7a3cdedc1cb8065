"""vLLM's continuous batching as a step function, with no clock and no I/O.

Running requests go first, then waiting ones in order of arrival, while the token budget, the
sequence limit and the KV cache allow. When the cache runs out, the newest request is put back in
the queue and later computed again from its start.
"""

from collections import deque
from dataclasses import dataclass, field

from locust_llm_core.model.prefix_cache import PrefixCache
from locust_llm_core.model.server import Job


@dataclass(frozen=True)
class Limits:
    max_num_seqs: int
    max_num_batched_tokens: int
    kv_cache_tokens: int  # at least the longest request's prompt and output


@dataclass(slots=True)
class Step:
    tokens: int = 0
    decodes: list[int] = field(default_factory=list)  # the length of each sequence
    chunks: list[tuple[int, int]] = field(default_factory=list)  # of prompts: start and end
    admitted: list[Job] = field(default_factory=list)  # for the first time
    first_tokens: list[Job] = field(default_factory=list)
    finished: list[Job] = field(default_factory=list)
    generated: int = 0
    preemptions: int = 0


class Scheduler:
    def __init__(self, limits: Limits) -> None:
        self.limits = limits
        self.waiting: deque[Job] = deque()
        self.running: list[Job] = []
        self.kv_tokens = 0
        self._cache = PrefixCache(limits.kv_cache_tokens)

    def abort(self, job: Job) -> None:
        if job.held:
            self._release(job)
        elif job in self.waiting:
            self.waiting.remove(job)

    def step(self) -> Step:
        """Choose the next batch, and leave every request as it is once that batch has run."""
        step, limits = Step(), self.limits
        for job in self.running:  # preemption shortens the list from its end
            if step.tokens == limits.max_num_batched_tokens:
                break
            if job.computed == job.held and not self._grow(job, step):
                break
            self._advance(job, step)
        while (
            self.waiting
            and not step.preemptions
            and step.tokens < limits.max_num_batched_tokens
            and len(self.running) < limits.max_num_seqs
            and self._admit(self.waiting[0], step)
        ):
            self._advance(self.waiting.popleft(), step)
        for job in step.finished:
            self._release(job)
        return step

    def repeats_of(self, step: Step) -> int:
        """Return how many further steps would decode the same requests, if none arrived."""
        if step.chunks or step.admitted or step.finished or step.preemptions or not step.decodes:
            return 0
        if len(step.decodes) < len(self.running):
            return 0
        room = (self.limits.kv_cache_tokens - self.kv_tokens) // len(self.running)
        return min(room, min([job.max_tokens - job.generated for job in self.running]) - 1)

    def decode_ahead(self, steps: int) -> None:
        """Take up to `repeats_of` steps at once."""
        for job in self.running:
            job.generated += steps
            job.held += steps
            job.computed += steps
        self.kv_tokens += steps * len(self.running)

    def _grow(self, job: Job, step: Step) -> bool:
        if self.kv_tokens == self.limits.kv_cache_tokens:
            newest = self.running[-1]
            self._release(newest)
            self.waiting.appendleft(newest)
            step.preemptions += 1
            if newest is job:
                return False
        job.held += 1
        self.kv_tokens += 1
        return True

    def _admit(self, job: Job, step: Step) -> bool:
        needed = job.prompt_tokens + job.generated
        if self.kv_tokens + needed > self.limits.kv_cache_tokens:
            return False
        job.held, job.computed = needed, 0
        self.kv_tokens += needed
        self.running.append(job)
        if job.cached_tokens is None:
            job.computed = self._cache.cached_tokens(job.block_hashes)
            job.cached_tokens = job.computed
            self._cache.add(job.block_hashes)
            step.admitted.append(job)
        return True

    def _advance(self, job: Job, step: Step) -> None:
        start, end = job.computed, job.held
        if end - start == 1:
            step.decodes.append(end)
        else:
            end = min(end, start + self.limits.max_num_batched_tokens - step.tokens)
            step.chunks.append((start, end))
        step.tokens += end - start
        job.computed = end
        if end == job.held:
            job.generated += 1
            step.generated += 1
            if job.generated == 1:
                step.first_tokens.append(job)
            if job.generated == job.max_tokens:
                step.finished.append(job)

    def _release(self, job: Job) -> None:
        self.running.remove(job)
        self.kv_tokens -= job.held
        job.held = 0
