"""How a request gets from the socket to the scheduler's queue."""

import math
from collections import deque
from dataclasses import dataclass, field

from locust_llm_core.model.scheduler import Scheduler
from locust_llm_core.model.server import Job

_APART_S = 1e-6


@dataclass
class Intake:
    request_s: float = 0.0  # for the network, parsing and the like
    prompt_token_s: float = 0.0  # for tokenizing
    # vLLM's asynchronous scheduling plans a step while the one before it runs.
    plans_ahead: bool = False
    coming: deque[tuple[float, Job]] = field(default_factory=deque)  # with the time it is ready
    _began_idle: bool = False  # the latest step had none before it to be planned behind

    @property
    def next_at(self) -> float:
        return self.coming[0][0] if self.coming else math.inf

    def add(self, job: Job, now: float) -> None:
        ready_at = now + self.request_s + self.prompt_token_s * job.prompt_tokens
        if self.coming and ready_at > now:  # an idle server begins on the first of a burst alone
            ready_at = max(ready_at, self.coming[-1][0] + _APART_S)
        self.coming.append((ready_at, job))

    def remove(self, job: Job) -> None:
        self.coming = deque(entry for entry in self.coming if entry[1] is not job)

    def hand_over(self, scheduler: Scheduler, now: float, last_step_began_at: float) -> None:
        """Queue the jobs that a step which begins now can take."""
        planned_ahead = self.plans_ahead and bool(scheduler.running or scheduler.waiting)
        planned_at = last_step_began_at if planned_ahead else now
        while self.coming and self.coming[0][0] <= planned_at:
            scheduler.waiting.append(self.coming.popleft()[1])
        # Starting an idle accelerator takes the host about as long as reading one more request.
        has_time = planned_ahead and self._began_idle and self.next_at <= now
        if has_time and self.coming[0][1].arrived_at <= planned_at:
            scheduler.waiting.append(self.coming.popleft()[1])
        self._began_idle = not planned_ahead
