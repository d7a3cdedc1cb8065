"""vLLM in virtual time: the scheduler, with a function that says how long each step takes."""

import math
from collections import Counter
from collections.abc import Callable

import msgspec

from locust_llm_core.model.intake import Intake
from locust_llm_core.model.scheduler import Limits, Scheduler, Step
from locust_llm_core.model.server import Job
from locust_llm_core.runfolder.histogram import bucket_of
from locust_llm_core.runfolder.server_samples import COUNTERS, ServerSample

StepTime = Callable[[Step], float]
_BAD_REQUEST = 400


class BatchingServer:
    def __init__(
        self,
        limits: Limits,
        step_seconds: StepTime,
        on_steps: Callable[[Step, int], None] | None = None,
        intake: Intake | None = None,
    ) -> None:
        """`on_steps` is told of each step as it ends, and how many like it were taken at once."""
        self.now = 0.0
        self.step_s = 0.0  # of the latest step
        self._scheduler, self._intake = Scheduler(limits), intake or Intake()
        self._step_seconds, self._on_steps = step_seconds, on_steps
        self._step: Step | None = None  # in progress
        self._step_began_at = 0.0
        self._gaps: Counter[int] = Counter()
        self._counts = dict.fromkeys(set(COUNTERS) - {"late_s", "dequeued"}, 0.0)

    def submit(self, job: Job) -> None:
        if job.prompt_tokens + job.max_tokens > self._scheduler.limits.kv_cache_tokens:
            job.refused_with = _BAD_REQUEST
        else:
            self._intake.add(job, self.now)

    def run_until(self, at: float) -> list[Job]:
        while self._step or (at > self.now and self._begin_step(at)):
            step, ends_at = self._step, self._step_began_at + self.step_s
            if step is None or ends_at > at:
                break
            self.now, self._step = ends_at, None
            self._end_step(step)
            if step.finished:
                return step.finished
            if (until := min(at, self._intake.next_at)) > self.now + self.step_s:
                self._repeat(step, until)
        self.now = at
        return []

    def abort_all(self) -> None:
        scheduler = self._scheduler
        self._intake.coming.clear()
        scheduler.waiting.clear()
        for job in list(scheduler.running):
            scheduler.abort(job)
        self._step = None

    def generated(self, job: Job) -> int:
        return job.generated if job.first_token_at else 0

    def take_gaps(self) -> Counter[int]:
        gaps, self._gaps = self._gaps, Counter()
        return gaps

    def sample(self) -> ServerSample:
        scheduler = self._scheduler
        gauges = ServerSample(
            at=self.now,
            replica="model",
            running=len(scheduler.running) + (len(self._step.finished) if self._step else 0),
            waiting=len(scheduler.waiting),
            kv_usage=scheduler.kv_tokens / scheduler.limits.kv_cache_tokens,
        )
        return msgspec.structs.replace(gauges, **self._counts)

    def _begin_step(self, before: float) -> bool:
        scheduler = self._scheduler
        if not (scheduler.running or scheduler.waiting):
            if self._intake.next_at >= before:
                return False
            self.now = max(self.now, self._intake.next_at)
        self._intake.hand_over(scheduler, self.now, self._step_began_at)
        self._step = step = scheduler.step()
        self._step_began_at, self.step_s = self.now, self._step_seconds(step)
        for job in step.admitted:
            job.scheduled_at = self.now
            self._counts["cached_tokens"] += job.cached_tokens or 0
        return True

    def _end_step(self, step: Step) -> None:
        counts = self._counts
        self._count_steps(step, 1, self.step_s)
        counts["preemptions"] += step.preemptions
        for job in step.first_tokens:
            job.first_token_at = self.now
            counts["input_tokens"] += job.prompt_tokens
        for job in step.finished:
            job.ended_at = self.now
            counts["finished"] += 1
            counts["queue_s"] += job.scheduled_at - job.arrived_at
            counts["prefill_s"] += (job.first_token_at or self.now) - job.scheduled_at

    def _repeat(self, step: Step, at: float) -> None:
        """Take the plain decodes that follow all at once, timed as the middle one of them."""
        steps = self._scheduler.repeats_of(step)
        while steps > 1:
            steps = int(min(steps, (at - self.now) / self.step_s))
            ahead = (steps + 1) // 2
            decodes = [length + ahead for length in step.decodes]
            middle = Step(step.tokens, decodes, generated=step.generated)
            self.step_s = self._step_seconds(middle)
            if steps and self.now + steps * self.step_s <= at:
                self._scheduler.decode_ahead(steps)
                self.now += steps * self.step_s
                self._step_began_at = self.now - self.step_s
                middle.kv_tokens = self._scheduler.kv_tokens
                self._count_steps(middle, steps, self.step_s)
                return
            steps = math.floor(steps * 0.99)

    def _count_steps(self, step: Step, count: int, step_s: float) -> None:
        self._counts["output_tokens"] += step.generated * count
        self._counts["steps"] += count
        self._counts["step_tokens"] += step.tokens * count
        if later_tokens := step.generated - len(step.first_tokens):
            self._gaps[bucket_of(step_s)] += later_tokens * count
        if self._on_steps:
            self._on_steps(step, count)
