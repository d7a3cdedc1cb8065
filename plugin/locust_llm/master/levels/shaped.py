"""Follows a Locust load shape. Its whole course is recorded, and a level that it holds is a cell.

While the users change, the load runs under an attempt that has no window and holds no user back:
the shape's own spawn rate says when each starts.
"""

import math

from locust_llm.master.cell.phases import Timing
from locust_llm.master.cell.runner import Attempt, CellRunner, CutShortError
from locust_llm.master.levels.manual import ManualLoad
from locust_llm.master.options import RunOptions
from locust_llm.worker.protocol import WorkerReport
from locust_llm_core.runfolder.keys import Users

_HELD_S = 1.5  # Locust asks a shape once a second
_SHORTEST_WINDOW_S = 2.0
_MOST_ATTEMPTS = 200  # run.json is written whole for each
_MOST_POINTS = 2000
_SAVE_EVERY_S = 30.0
_NEVER_WARM = Timing(duration_s=math.inf, warmup_s=1e9)


class UserCourse:
    """The users over time, as points joined by straight lines, in bounded memory."""

    def __init__(self) -> None:
        self.points: list[tuple[float, float]] = [(0.0, 0)]
        self._shortest_s = 0.25

    def add(self, at_s: float, users: int) -> None:
        points = self.points
        if len(points) > 1 and points[-2][1] == points[-1][1] == users:
            points[-1] = round(at_s, 2), users
        elif at_s - points[-1][0] >= self._shortest_s:
            points.append((round(at_s, 2), users))
        if len(points) > _MOST_POINTS:
            self._thin_out()

    def _thin_out(self) -> None:
        """Keep the lowest and the highest of every eight points, so that no spike is lost."""
        first, *middle, last = self.points
        groups = (middle[start : start + 8] for start in range(0, len(middle), 8))
        by_users = [sorted(group, key=lambda point: point[1]) for group in groups]
        kept = {point for group in by_users for point in (group[0], group[-1])}
        self.points[:] = [first, *sorted(kept), last]


class ShapedLoad(ManualLoad):
    def __init__(self, runner: CellRunner, options: RunOptions, run_time_s: float | None) -> None:
        super().__init__(runner, options, run_time_s)
        self._course = UserCourse()
        self._began_at = self._saved_at = 0.0
        self._changing: Attempt | None = None

    def run(self) -> None:
        """Keep measuring until the greenlet is killed or the server goes."""
        runner, workers = self._runner, self._workers
        curve = next(iter(runner.setups))
        workers.listen(self._note_users)
        while True:
            attempt = self._changing = runner.begin(curve, Users(0), _NEVER_WARM)
            if not self._began_at:
                self._began_at, attempt.record.course = (
                    attempt.record.started_at,
                    self._course.points,
                )
            trouble = self._follow_changes(attempt)
            self._close(attempt, trouble)
            if trouble:
                continue
            self._held_users, self._cut_at = workers.users_asked, math.inf
            attempt = runner.begin(curve, Users(workers.llm_users_asked()), self._timing)
            self._close(attempt, self._hold(attempt))
            self._announce(attempt)

    def _follow_changes(self, attempt: Attempt) -> str:
        """Return once a level is being held, or with the trouble that a worker met."""
        runner, workers = self._runner, self._workers
        asked, changed_at = -1, 0.0
        while True:
            try:
                runner.step(attempt)
            except CutShortError as trouble:
                return str(trouble)
            now, users = workers.now(), sum(report.llm_users for report in workers.reports)
            runner.recorder.fold_gaps(attempt.record.started_at, now)
            if (asked, attempt.record.users) != (workers.users_asked, users):
                asked, attempt.record.users, changed_at = workers.users_asked, users, now
            is_held = now - changed_at >= _HELD_S and 0 < users == workers.llm_users_asked()
            if is_held and len(runner.recorder.info.cells) < _MOST_ATTEMPTS:
                return ""

    def _note_users(self, latest: WorkerReport) -> None:
        now = self._workers.now()
        if self._began_at and latest.state == "running" and (reports := self._workers.reports):
            self._course.add(now - self._began_at, sum(report.llm_users for report in reports))
        if now - self._saved_at > _SAVE_EVERY_S:
            self._saved_at = now
            self._runner.recorder.save()

    def _close(self, attempt: Attempt, trouble: str) -> None:
        start = attempt.phases.start
        if start and min(attempt.phases.settled_at, self._cut_at) - start < _SHORTEST_WINDOW_S:
            attempt.phases.start = None  # a step of a ramp, and no level
        super()._close(attempt, trouble)
        if attempt is self._changing:
            # With no users of their own, these share a cell number that no held level has.
            attempt.record.state, attempt.record.users = "changing", 0
