"""vLLM's continuous batching as a step function, with no clock and no I/O.

Running requests go first, then waiting ones in order of arrival, while the token budget, the
sequence limit and the KV cache allow. When the cache runs out, the newest request is put back in
the queue, and later computes again what the prefix cache has lost of it.
"""

from collections import deque
from dataclasses import dataclass, field

from locust_llm_core.model.prefix_cache import PrefixCache
from locust_llm_core.model.server import Job


@dataclass(frozen=True)
class Limits:
    max_num_seqs: int
    max_num_batched_tokens: int
    kv_cache_tokens: int  # at least the longest request's prompt and output, in whole blocks
    block_tokens: int = 1  # a request takes its room in blocks of this size
    prefix_caching: bool = True

    def room_for(self, tokens: int) -> int:
        return tokens + -tokens % self.block_tokens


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
    kv_tokens: int = 0  # in use while it runs


class Scheduler:
    def __init__(self, limits: Limits) -> None:
        self.limits = limits
        self.waiting: deque[Job] = deque()
        self.running: list[Job] = []
        self.kv_tokens = 0
        self._cache = PrefixCache(limits.kv_cache_tokens, limits.block_tokens)
        # Of each preempted job: what it had computed, and the room taken when all that is lost.
        self._preempted: dict[Job, tuple[int, int]] = {}

    def abort(self, job: Job) -> None:
        self._preempted.pop(job, None)
        if job.held:
            self._release(job)
        elif job in self.waiting:
            self.waiting.remove(job)

    def step(self) -> Step:
        """Choose the next batch, and leave every request as it is once that batch has run."""
        step, limits = Step(), self.limits
        self._advance_running(step)
        while (
            self.waiting
            and not step.preemptions
            and step.tokens < limits.max_num_batched_tokens
            and len(self.running) < limits.max_num_seqs
            and self._admit(self.waiting[0], step)
        ):
            self._advance(self.waiting.popleft(), step)
        step.kv_tokens = self.kv_tokens
        for job in step.finished:
            self._release(job)
        return step

    def _advance_running(self, step: Step) -> None:
        budget, block = self.limits.max_num_batched_tokens, self.limits.block_tokens
        decodes: list[int] = []  # the plain ones since `step` was last brought up to date

        def count_decodes() -> None:
            step.decodes += decodes
            step.tokens += len(decodes)
            step.generated += len(decodes)
            decodes.clear()

        may_run_out = len(self.running) > budget
        for job in self.running:  # preemption shortens the list from its end
            if may_run_out and step.tokens + len(decodes) == budget:
                break
            if (held := job.held) != job.computed:
                count_decodes()
                self._advance(job, step)
                may_run_out = True
                continue
            # A plain decode. This runs for most generated tokens, so it does the least it can.
            if not held % block and not self._grow(job, step):
                break
            job.held = job.computed = held = held + 1
            job.generated = generated = job.generated + 1
            decodes.append(held)
            if generated == job.max_tokens:
                step.finished.append(job)
        count_decodes()

    def repeats_of(self, step: Step) -> int:
        """Return how many further steps would decode the same requests, if none arrived."""
        if step.chunks or step.admitted or step.finished or step.preemptions or not step.decodes:
            return 0
        if len(step.decodes) < len(self.running):
            return 0
        steps = min([job.max_tokens - job.generated for job in self.running]) - 1
        block = self.limits.block_tokens
        blocks_each, spare_blocks = divmod(self._free_tokens // block, len(self.running))
        if steps <= blocks_each * block:
            return steps
        unused = sorted([-job.held % block for job in self.running])
        return min(steps, blocks_each * block + unused[spare_blocks])

    def decode_ahead(self, steps: int) -> None:
        """Take up to `repeats_of` steps at once."""
        block, new_blocks = self.limits.block_tokens, 0
        for job in self.running:
            new_blocks += ((job.held - 1) % block + steps) // block
            job.generated += steps
            job.held = job.computed = job.held + steps
        self._take(new_blocks * block)

    @property
    def _free_tokens(self) -> int:
        return self.limits.kv_cache_tokens - self.kv_tokens

    def _take(self, tokens: int) -> None:
        self.kv_tokens += tokens
        self._cache.taken_tokens += tokens

    def _grow(self, job: Job, step: Step) -> bool:
        """Give the job another block. Return False if it had to give way itself."""
        while self._free_tokens < self.limits.block_tokens:
            newest = self.running[-1]
            self._release(newest)
            self._preempted[newest] = newest.computed, self._cache.taken_tokens + self._free_tokens
            self.waiting.appendleft(newest)
            step.preemptions += 1
            if newest is job:
                return False
        self._take(self.limits.block_tokens)
        return True

    def _admit(self, job: Job, step: Step) -> bool:
        limits, cache, tokens = self.limits, self._cache, job.prompt_tokens + job.generated
        if not limits.prefix_caching:
            job.block_hashes = ()
        cached, shared = cache.find(job.block_hashes)
        if (room := limits.room_for(tokens) - shared) > self._free_tokens:
            return False
        computed, lost_at = self._preempted.pop(job, (0, 0))
        if limits.prefix_caching:
            kept = min(computed, lost_at - cache.taken_tokens)
            cached = max(cached, kept - kept % cache.block_tokens)
        job.held, job.computed = tokens, cached
        cache.hold(job.block_hashes)
        self._take(room)
        self.running.append(job)
        if job.cached_tokens is None:
            job.cached_tokens = cached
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
        self.kv_tokens -= self.limits.room_for(job.held)
        if job.block_hashes:
            self.kv_tokens += self._cache.release(job.block_hashes, self._free_tokens)
        job.held = 0
