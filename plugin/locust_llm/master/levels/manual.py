"""Follows the users that are set by hand, or by a load shape. Each count that is held is a cell."""

import math

from locust_llm.master.cell.phases import Timing, slot_before
from locust_llm.master.cell.runner import Attempt, CellRunner, CutShortError
from locust_llm.master.options import RunOptions
from locust_llm_core.errors import RunError
from locust_llm_core.runfolder.keys import Users

_LONGEST_OVERTIME_S = 120.0


class ManualLoad:
    def __init__(self, runner: CellRunner, options: RunOptions, run_time_s: float | None) -> None:
        self._runner, self._workers = runner, runner.workers
        self._timing = Timing(
            duration_s=math.inf,
            warmup_s=options.warmup,
            longest_warmup_s=run_time_s / 3 if run_time_s else math.inf,
        )
        self._held_users: int | None = None
        self._next_users: int | None = None
        self._cut_at = math.inf  # nothing after it counts for the present cell
        self._announced: Attempt | None = None

    def run(self) -> None:
        """Keep measuring until the greenlet is killed or the server goes."""
        curve = next(iter(self._runner.setups))
        while True:
            afresh, self._next_users = self._next_users, None
            self._held_users = users = self._workers.users_asked if afresh is None else afresh
            if not (ours := self._workers.llm_share(users)):
                if afresh:  # all of them are of a suite's other classes
                    self._workers.set_users(users)
                self._workers.wait()
                continue
            attempt, self._cut_at = self._runner.begin(curve, Users(ours), self._timing), math.inf
            if afresh:
                self._workers.set_users(users)
            trouble = self._hold(attempt)
            self._close(attempt, trouble)
            if self._next_users is not None:
                self._runner.stop_load()
            self._announce(attempt)
            if trouble:
                self._workers.set_users(self._workers.users_asked)

    def change_users(self, users: int) -> None:
        """End the held cell, and start all users in turn as a sweep would.

        Users that Locust adds to a running test start together, and stay in lockstep.
        """
        if users != self._held_users or self._next_users is not None:
            self._next_users = users

    def overtime_until(self) -> float | None:
        """Return how long the load may outlast Locust's time, if stopping now would keep little."""
        attempt, now = self._runner.attempt, self._workers.now()
        start = attempt.phases.start if attempt else None
        if attempt and start and attempt.phases.settled_at < (start + now) / 2:
            return now + _LONGEST_OVERTIME_S
        return None

    def keep_what_was_held(self, trouble: str) -> None:
        if (attempt := self._runner.attempt) and attempt is not self._announced:
            self._close(attempt, trouble)
            self._announce(attempt)

    def _hold(self, attempt: Attempt) -> str:
        """Measure until the users change, or return the trouble that a worker met."""
        while True:
            # After this moment, users that were stopped may have dropped their requests.
            settled_at = attempt.phases.settled_at
            try:
                self._runner.step(attempt)
            except CutShortError as trouble:
                self._cut_at = settled_at
                return str(trouble)
            except RunError:
                self._cut_at = attempt.liveness.failing_since  # a dead server has no speed
                raise
            if self._held_users != self._workers.users_asked or self._next_users is not None:
                self._cut_at = settled_at
                return ""

    def _close(self, attempt: Attempt, trouble: str) -> None:
        record, start = attempt.record, attempt.phases.start
        if record.state != "running":
            return
        if trouble:
            record.faults.append(trouble)
            self._runner.note(trouble)
        end = slot_before(min(attempt.phases.settled_at, self._cut_at))
        if start is not None and end > start:
            self._runner.finish(attempt, start, end)
        else:
            record.state = "abandoned"

    def _announce(self, attempt: Attempt) -> None:
        self._runner.announce(attempt.record)
        self._announced = attempt
