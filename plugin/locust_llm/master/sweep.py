"""Runs cells one after another: the levels of a plan, or those that Locust's user sets by hand."""

import math
from collections.abc import Callable, Iterator

import gevent

from locust_llm.analysis.process import AnalysisProcess, CellResult
from locust_llm.hooks.workers import Workers
from locust_llm.master.phases import Attempt, CutShortError
from locust_llm.master.plan import CurveSpec, same_cell
from locust_llm.master.preflight import Preflight
from locust_llm.master.recorder import Recorder
from locust_llm.master.settings import Settings
from locust_llm.server.liveness import Liveness, RunError
from locust_llm.worker.protocol import REPORT_EVERY_S, StartCell, WorkerReport
from locust_llm_core.runfolder.records import CellRecord

_ATTEMPTS = 3


class Sweep:
    def __init__(
        self,
        settings: Settings,
        preflight: Preflight,
        workers: Workers,
        recorder: Recorder,
        analysis: AnalysisProcess,
        say: Callable[[str], None],
        exit_message: Callable[[], str | None],
    ) -> None:
        """`obituary` tells of the end of a server that we launched."""
        self._settings, self._preflight, self._workers = settings, preflight, workers
        self._recorder, self._analysis, self._say, self._exit_message = (
            recorder,
            analysis,
            say,
            exit_message,
        )
        self._liveness = Liveness(preflight.target, preflight.probe, workers.now())
        self._held_users: int | None = None
        self._next_users: int | None = None
        self.attempt: Attempt | None = None
        self.results: list[CellResult] = []
        self.planned: int | None = None  # cells in all, where that is known

    def take(self, report: WorkerReport) -> None:
        self._recorder.take(report)
        self._liveness.take(report)
        if self.attempt:
            self.attempt.take(report)

    def run_plan(self, default_users: list[int]) -> None:
        settings, curves = self._settings, self._preflight.setups
        if settings.users != "auto":
            self.planned = sum(len(s.levels(settings, default_users)) for s in curves)
        for curve in curves:
            for level in curve.levels(settings, default_users) or self._search(curve):
                wanted = curve.record(level, settings)
                if not any(same_cell(wanted, r) for r in self._recorder.info.finished_cells):
                    self._run_cell(curve, level)

    def follow_locust(self, hurry_s: float) -> None:
        """Each count of users that Locust holds is a cell. It ends by being killed."""
        curve = next(iter(self._preflight.setups))
        while True:
            afresh, self._next_users = self._next_users, None
            self._held_users = users = self._workers.users_asked if afresh is None else afresh
            if not users:
                gevent.sleep(REPORT_EVERY_S)
                continue
            attempt = self._begin(curve, users)
            try:
                if afresh:
                    self._workers.set_users(users)
                self._warm_up(attempt, users, hurry_s)
                attempt.hold()
            except RunError:
                attempt.cut(self._liveness.failing_since)  # a dead server's time is not its speed
                raise
            except CutShortError as trouble:
                self._close_held(attempt, str(trouble))
                if self._next_users is not None:
                    self._workers.halt()
                    self._workers.set_users(0)
                self._announce(attempt.record)
                if str(trouble):
                    self._workers.set_users(self._workers.users_asked)

    def hold_afresh(self, users: int) -> None:
        """Ends the held cell, and starts all users in turn as a sweep would.

        Users that Locust adds to a running test start together, and stay in lockstep.
        """
        if users != self._held_users or self._next_users is not None:
            self._next_users = users

    def keep_what_was_held(self, trouble: str) -> None:
        attempt = self.attempt
        if attempt and not any(result.record is attempt.record for result in self.results):
            self._close_held(attempt, trouble)
            self._announce(attempt.record)

    def _close_held(self, attempt: Attempt, trouble: str) -> None:
        if attempt.record.state != "running":
            return
        if trouble:
            attempt.record.faults.append(trouble)
            self._note(trouble)
        if window := attempt.window_so_far():
            attempt.finish(*window)
        else:
            attempt.record.state = "abandoned"

    def _search(self, curve: CurveSpec) -> Iterator[int]:
        like = curve.record(1, self._settings)
        while level := self._analysis.next_level(self._recorder.folder, like):
            yield level

    def _run_cell(self, curve: CurveSpec, level: float) -> None:
        for attempts_left in reversed(range(_ATTEMPTS)):
            attempt = self._begin(curve, level)
            try:
                window = self._play(attempt)
                self._liveness.confirm_after_failures()
                attempt.finish(*window)
            except CutShortError as trouble:
                attempt.record.state = "abandoned"
                attempt.record.faults.append(str(trouble))
                if not attempts_left:
                    raise RunError(f"{trouble} That cell was tried {_ATTEMPTS} times.") from None
                self._note(f"{trouble} The cell is run again.")
            self._workers.halt()
            self._workers.set_users(0)
            self._check_disk()
            if attempt.record.state == "finished":
                self._recorder.save()
                self._announce(attempt.record)
                return

    def _play(self, attempt: Attempt) -> tuple[float, float]:
        record = attempt.record
        users = 0 if record.finite else record.users or 0
        self._workers.set_users(users)
        if record.finite:
            return attempt.run_out()
        self._warm_up(attempt, users, math.inf)
        return attempt.measure(self._analysis)

    def _warm_up(self, attempt: Attempt, users: int, hurry_s: float) -> None:
        attempt.warm_up(users, self._workers.spawned, hurry_s)
        if users:  # a locustfile may have other kinds of user too
            attempt.record.users = max(1, self._workers.llm_users_asked())

    def _begin(self, curve: CurveSpec, level: float) -> Attempt:
        settings, workers, earlier = self._settings, self._workers, self._recorder.info.cells
        record = curve.record(level, settings)
        for refusal in workers.sync(self._preflight.target, curve.sockets(level, settings)):
            self._note(refusal)
        if not workers.members:
            raise RunError("No worker is left. See their logs, and start them again.")
        tries = [other for other in earlier if same_cell(record, other)]
        record.cell = tries[0].cell if tries else max((r.cell for r in earlier), default=0) + 1
        record.attempt, record.workers = len(tries) + 1, len(workers.members)
        record.started_at = workers.now()
        used = (other.dataset_rows_used for other in earlier if other.profile == record.profile)
        closed = record.users is not None and not record.finite
        order = StartCell(
            cell=record.cell,
            attempt=record.attempt,
            users=int(level) if closed else 0,
            open_level=None if closed else level,
            max_in_flight=curve.sockets(level, settings),
            rows_used=max(used, default=0),
        )
        self._recorder.begin(record)
        self._liveness = Liveness(self._preflight.target, self._preflight.probe, workers.now())
        self.attempt = Attempt(record, settings, workers, self._recorder, self._check)
        workers.begin(self._preflight.setups[curve], order)
        if settings.duration_s is None and not record.finite:
            gevent.spawn_later(
                REPORT_EVERY_S, self._analysis.wake
            )  # its imports then fall in the warm-up
        return self.attempt

    def _check(self) -> None:
        self._check_disk()
        if exit_message := self._exit_message():
            raise RunError(exit_message)
        if trouble := self._workers.trouble():
            raise CutShortError(trouble)
        if (
            self._held_users not in (None, self._workers.users_asked)
            or self._next_users is not None
        ):
            raise CutShortError
        if reports := self._workers.reports:
            self._liveness.check(reports, self._workers.now())

    def _check_disk(self) -> None:
        if self._recorder.write_error:
            raise RunError(self._recorder.write_error)

    def _announce(self, record: CellRecord) -> None:
        if record.state != "finished":  # too short, or an earlier attempt was better
            return
        try:
            result = self._analysis.result(self._recorder, record)
        except RunError as error:  # the rows are safe, and the accelerator's time is dear
            self._say(f"Cell {record.cell} is saved, but has no summary yet. {error}")
            return
        self.results = [r for r in self.results if r.record.cell != record.cell] + [result]
        number = len(self._recorder.info.finished_cells)
        self._say(f"[{number}{f'/{self.planned}' if self.planned else ''}] {result.line}")

    def _note(self, sentence: str) -> None:
        self._recorder.info.notes.append(sentence)
        self._say(sentence)
