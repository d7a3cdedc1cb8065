"""vLLM's continuous batching as a step function, with no clock and no I/O.

Running requests go first, then waiting ones in order of arrival, while the token budget, the
sequence limit and the KV cache allow. When the cache runs out, the newest request is put back in
the queue and later computed again from its start.
"""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field

from locust_llm_core.model.prefix_cache import PrefixCache


@dataclass(frozen=True)
class Limits:
    max_num_seqs: int
    max_num_batched_tokens: int
    kv_cache_tokens: int  # at least the longest request's prompt and output


@dataclass(eq=False, slots=True)
class Request:
    prompt_tokens: int
    max_tokens: int
    block_hashes: Sequence[int] = ()
    cached_tokens: int | None = None  # known from its first step on
    computed: int = 0
    generated: int = 0
    held: int = 0  # of the KV cache; a prompt's room is taken whole on admission


@dataclass(slots=True)
class Step:
    tokens: int = 0
    decodes: list[int] = field(default_factory=list)  # the length of each sequence
    chunks: list[tuple[int, int]] = field(default_factory=list)  # of prompts: start and end
    admitted: list[Request] = field(default_factory=list)  # for the first time
    first_tokens: list[Request] = field(default_factory=list)
    finished: list[Request] = field(default_factory=list)
    generated: int = 0
    preemptions: int = 0


class Scheduler:
    def __init__(self, limits: Limits) -> None:
        self.limits = limits
        self.waiting: deque[Request] = deque()
        self.running: list[Request] = []
        self.kv_tokens = 0
        self._cache = PrefixCache(limits.kv_cache_tokens)

    def abort(self, request: Request) -> None:
        if request.held:
            self._release(request)
        elif request in self.waiting:
            self.waiting.remove(request)

    def step(self) -> Step:
        """Chooses the next batch, and leaves every request as it is once that batch has run."""
        step, limits = Step(), self.limits
        for request in self.running:  # preemption shortens the list from its end
            if step.tokens == limits.max_num_batched_tokens:
                break
            if request.computed == request.held and not self._grow(request, step):
                break
            self._advance(request, step)
        while (
            self.waiting
            and not step.preemptions
            and step.tokens < limits.max_num_batched_tokens
            and len(self.running) < limits.max_num_seqs
            and self._admit(self.waiting[0], step)
        ):
            self._advance(self.waiting.popleft(), step)
        for request in step.finished:
            self._release(request)
        return step

    def _grow(self, request: Request, step: Step) -> bool:
        if self.kv_tokens == self.limits.kv_cache_tokens:
            newest = self.running[-1]
            self._release(newest)
            self.waiting.appendleft(newest)
            step.preemptions += 1
            if newest is request:
                return False
        request.held += 1
        self.kv_tokens += 1
        return True

    def _admit(self, request: Request, step: Step) -> bool:
        needed = request.prompt_tokens + request.generated
        if self.kv_tokens + needed > self.limits.kv_cache_tokens:
            return False
        request.held, request.computed = needed, 0
        self.kv_tokens += needed
        self.running.append(request)
        if request.cached_tokens is None:
            request.computed = self._cache.cached_tokens(request.block_hashes)
            request.cached_tokens = request.computed
            self._cache.add(request.block_hashes)
            step.admitted.append(request)
        return True

    def _advance(self, request: Request, step: Step) -> None:
        start, end = request.computed, request.held
        if end - start == 1:
            step.decodes.append(end)
        else:
            end = min(end, start + self.limits.max_num_batched_tokens - step.tokens)
            step.chunks.append((start, end))
        step.tokens += end - start
        request.computed = end
        if end == request.held:
            request.generated += 1
            step.generated += 1
            if request.generated == 1:
                step.first_tokens.append(request)
            if request.generated == request.max_tokens:
                step.finished.append(request)

    def _release(self, request: Request) -> None:
        self.running.remove(request)
        self.kv_tokens -= request.held
        request.held = 0
