"""Runs the scheduler against the clock.

Each step starts when the last one was modelled to end, however late the event loop wakes, so
lateness delays a reply's delivery but never slows the modelled server. It is counted and logged.
"""

import asyncio
import logging
from collections.abc import Callable
from dataclasses import dataclass

from locust_llm.simulator.metrics_page import MetricsPage
from locust_llm_core.model.buckets import padded
from locust_llm_core.model.intake import Intake
from locust_llm_core.model.scheduler import Scheduler, Step
from locust_llm_core.model.server import Job
from locust_llm_core.model.step_times import StepModel

# Past this rate, frames carry several tokens. A reply's first and last are never held back.
_FRAMES_PER_S, _SCALED_FRAMES_PER_S = 8000, 2000
_LONGEST_TURN_S = 0.005  # of catching up, before the sockets get a turn
_LATE_SHARE, _LEAST_LATE_S = 0.1, 0.1
_COMPLAIN_EVERY_S = 5.0


@dataclass(slots=True)
class _Reply:
    send: Callable[[int], None]  # called with the number of tokens generated so far
    arrived_at: float
    scheduled_at: float = 0.0
    first_token_at: float = 0.0


class Engine:
    def __init__(
        self,
        scheduler: Scheduler,
        intake: Intake,
        steps: StepModel,
        metrics: MetricsPage,
        time_scale: float,
        compile_s: float,
    ) -> None:
        self._scheduler, self._steps, self._metrics = scheduler, steps, metrics
        self._intake = intake  # holds the arrivals that the modelled clock has yet to reach
        self._time_scale = time_scale
        self._frames_per_s = _SCALED_FRAMES_PER_S if time_scale > 1 else _FRAMES_PER_S
        self._compile_s = dict.fromkeys(steps.buckets, compile_s)
        self._loop = asyncio.get_running_loop()
        self._replies: dict[Job, _Reply] = {}
        self._step: Step | None = None  # in progress until _clock
        self._clock = self._flushed_at = self._sent_at = self._judged_at = self._loop.time()
        self._step_began_at = self._late_s = self._modelled_s = 0.0
        metrics.running.set_function(self._count_running)
        metrics.waiting.set_function(lambda: len(scheduler.waiting) + len(intake.coming))
        metrics.kv_usage.set_function(
            lambda: scheduler.kv_tokens / scheduler.limits.kv_cache_tokens
        )

    def submit(self, job: Job, send: Callable[[int], None]) -> None:
        self._replies[job] = _Reply(send, self._loop.time())
        self._intake.add(job, self._replies[job].arrived_at)
        if self._step is None:
            self._begin_step()
            self._loop.call_at(self._clock, self._catch_up)

    def abort(self, job: Job) -> None:
        if self._replies.pop(job, None):
            self._intake.remove(job)
            self._scheduler.abort(job)

    def _count_running(self) -> int:
        return len(self._scheduler.running) + (len(self._step.finished) if self._step else 0)

    def _catch_up(self) -> None:
        woke_at = self._loop.time()
        while self._step:
            self._end_step(self._step)
            now = self._loop.time()
            self._flush(now)
            self._begin_step()
            if self._step and (self._clock > now or now - woke_at > _LONGEST_TURN_S):
                self._loop.call_at(self._clock, self._catch_up)
                return

    def _flush(self, now: float) -> None:
        due = self._scheduler.running
        if now - self._flushed_at >= len(due) / self._frames_per_s:
            self._flushed_at = now
        elif now - self._sent_at >= 1 / _FRAMES_PER_S:
            due = due[:1]  # a client staggers its users by counting the oldest reply's frames
        else:
            return
        self._sent_at = now
        for job in due:
            self._replies[job].send(job.generated)

    def _begin_step(self) -> None:
        scheduler, intake = self._scheduler, self._intake
        if not (scheduler.running or scheduler.waiting):
            if not intake.coming:
                self._step = None
                return
            self._clock = max(self._clock, intake.next_at)
        intake.hand_over(scheduler, self._clock, self._step_began_at)
        self._step_began_at = self._clock
        self._step = step = scheduler.step()
        for job in step.admitted:
            self._replies[job].scheduled_at = self._clock
            if job.block_hashes:
                self._metrics.cache_queries.inc(job.prompt_tokens)
                self._metrics.cache_hits.inc(job.cached_tokens or 0)
        buckets = self._steps.buckets
        stall_s = self._compile_s.pop(padded(step.tokens, buckets), 0.0) if buckets else 0.0
        self._clock += (self._steps.step_seconds(step) + stall_s) / self._time_scale

    def _end_step(self, step: Step) -> None:
        metrics = self._metrics
        metrics.generation_tokens.inc(step.generated - sum(job.pools for job in step.finished))
        if step.preemptions:
            metrics.preemptions.inc(step.preemptions)
        for job in step.first_tokens:
            if reply := self._replies.get(job):
                reply.send(1)
                reply.first_token_at = self._clock
                metrics.prompt_tokens.inc(job.prompt_tokens)
                metrics.ttft.observe(self._clock - reply.arrived_at)
        for job in step.finished:
            if reply := self._replies.pop(job, None):
                reply.send(job.generated)
                metrics.finished.inc()
                metrics.e2e.observe(self._clock - reply.arrived_at)
                metrics.queue.observe(reply.scheduled_at - reply.arrived_at)
                metrics.prefill.observe(reply.first_token_at - reply.scheduled_at)
                metrics.decode.observe(self._clock - reply.first_token_at)
                self._note_lateness(reply)

    def _note_lateness(self, reply: _Reply) -> None:
        now = self._loop.time()
        late_s = max(0.0, now - self._clock)
        self._metrics.late.inc(late_s)
        self._late_s += late_s
        self._modelled_s += self._clock - reply.arrived_at
        if now - self._judged_at > _COMPLAIN_EVERY_S:
            if self._late_s > max(_LEAST_LATE_S, _LATE_SHARE * self._modelled_s):
                logging.warning(
                    "Cannot keep time: replies took %.0f%% longer than modelled. "
                    "Lower --time-scale, or free the machine.",
                    100 * self._late_s / self._modelled_s,
                )
            self._judged_at, self._late_s, self._modelled_s = now, 0.0, 0.0
