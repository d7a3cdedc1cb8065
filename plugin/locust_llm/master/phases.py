"""One attempt at a cell: the warm-up, the window, and the wait for the window's requests to end."""

import math
from collections.abc import Callable

import gevent

from locust_llm.analysis.process import AnalysisProcess
from locust_llm.hooks.workers import Workers
from locust_llm.master.recorder import Recorder
from locust_llm.master.settings import Settings
from locust_llm.worker.protocol import REPORT_EVERY_S, SLOT_S, WorkerReport
from locust_llm_core.runfolder.records import CellRecord

_SPAWN_PATIENCE_S = 10.0
_ASK_EVERY_S = 2.0


class CutShortError(Exception):
    """The attempt cannot go on as it is, but the run can."""


def _slot_after(at: float) -> float:
    return math.ceil(at / SLOT_S) * SLOT_S


def _slot_before(at: float) -> float:
    return math.floor(at / SLOT_S) * SLOT_S


class Attempt:
    def __init__(
        self,
        record: CellRecord,
        settings: Settings,
        workers: Workers,
        recorder: Recorder,
        check: Callable[[], None],
    ) -> None:
        """`check` is called all along, and raises to end the attempt."""
        self.record = record
        self._settings, self._workers, self._recorder, self._check = (
            settings,
            workers,
            recorder,
            check,
        )
        self.phase, self.progress = "warming up", 0.0
        self.start: float | None = None
        self._cut_at = math.inf
        self._first_sent, self._last_ended = math.inf, 0.0
        self._user_samples = self._users_seen = 0

    @property
    def settled_at(self) -> float:
        """Every request begun before this has ended, so a window may close here at no cost."""
        return _slot_before(
            min((report.ended_before for report in self._workers.reports), default=0.0)
        )

    def take(self, report: WorkerReport) -> None:
        record = self.record
        if (report.cell, report.attempt) != (
            record.cell,
            record.attempt,
        ) or record.state != "running":
            return
        record.dataset_rows_used = max(record.dataset_rows_used, report.rows_used)
        if self.start is not None or record.finite:
            record.loop_lag_max_ms = max(record.loop_lag_max_ms, round(report.lag_ms, 1))
            record.overloaded |= report.overloaded
        for row in report.rows if record.finite else ():
            self._first_sent = min(self._first_sent, row.sent_at)
            self._last_ended = max(self._last_ended, row.sent_at + row.open_ms / 1e3)

    def warm_up(self, users: int, spawned: Callable[[], bool], hurry_s: float = math.inf) -> None:
        """Until every user has started and those first requests are out of the way.

        They met an emptier server than later ones will. Their prefills would inflate any window,
        so even a short --warmup waits for those.
        """
        self._until(lambda reports: spawned() and all(report.ramped_at for report in reports))
        give_up_at = self._workers.now() + _SPAWN_PATIENCE_S
        self._until(
            lambda reports: (
                sum(t.users for t in reports) == users or self._workers.now() > give_up_at
            )
        )
        ramped_at, began_at = self._workers.now(), self.record.started_at
        if not users:  # an open loop is at its level once one request has had time to end
            self._until(lambda _: self.record.rows > 0)
            ramped_at = self._workers.now()
        warmup_s = self._settings.warmup_s
        self._until(lambda reports: min(report.answered_before for report in reports) >= ramped_at)
        if warmup_s is None:
            self._until(
                lambda reports: (
                    min(report.ended_before for report in reports) >= ramped_at
                    or self._workers.now() > began_at + hurry_s
                )
            )
        # Requests left over from the level before are in another cell's rows.
        self._until(lambda reports: min(report.ended_before for report in reports) >= began_at)
        self.start = _slot_after(max(self._workers.now(), began_at + (warmup_s or 0.0)))
        self._until(lambda _: self._workers.now() >= (self.start or 0.0))
        self.phase = "measuring"

    def measure(self, analysis: AnalysisProcess) -> tuple[float, float]:
        assert self.start is not None
        if (duration_s := self._settings.duration_s) is None:
            return self._measure_until_tight(analysis, self.start)
        end = self.start + _slot_after(duration_s)
        while self.settled_at < end:
            self.progress = min(1.0, (self._workers.now() - self.start) / duration_s)
            if self.progress == 1:
                self.phase = "finishing the window's requests"
            self._poll()
            self._recorder.fold_gaps(self.start, min(end, self.settled_at))
        return self.start, end

    def hold(self) -> None:
        """Until something raises."""
        assert self.start is not None
        while True:
            settled_at = self.settled_at
            try:
                self._poll()
            except CutShortError:
                self.cut(settled_at)  # since then, stopped users may have dropped requests
                raise
            self._recorder.fold_gaps(self.start, self.settled_at)

    def cut(self, at: float) -> None:
        self._cut_at = min(self._cut_at, at)

    def run_out(self) -> tuple[float, float]:
        self.phase = "measuring"
        self._until(lambda reports: all(report.state == "exhausted" for report in reports))
        start = min(self._first_sent, self._workers.now())
        return start, max(self._last_ended, start + 1e-3)

    def window_so_far(self) -> tuple[float, float] | None:
        """What can be kept of an attempt that was ended from outside."""
        end = _slot_before(min(self.settled_at, self._cut_at))
        return None if self.start is None or end <= self.start else (self.start, end)

    def finish(self, start: float, end: float) -> None:
        record = self.record
        if record.users and self._user_samples and not record.finite:
            record.users_alive = min(1.0, self._users_seen / self._user_samples / record.users)
        members = self._workers.members.values()
        record.faults += [
            f"{m.name} {m.report.fault}." for m in members if m.report and m.report.fault
        ]
        self._recorder.finish(record, start, end)

    def _measure_until_tight(self, analysis: AnalysisProcess, start: float) -> tuple[float, float]:
        time_scale = self._recorder.info.server.time_scale
        asked_at = start
        while True:
            self._poll()
            end = self.settled_at
            # Asking gets dearer as the rows grow, so it gets rarer.
            if end - asked_at >= max(_ASK_EVERY_S / time_scale, 0.1 * (end - start)):
                asked_at = end
                window, self.progress = analysis.settled_window(
                    self._recorder, self.record, start, end
                )
                if window:
                    return window

    def _until(self, reached: Callable[[list[WorkerReport]], bool]) -> None:
        while not ((reports := self._workers.reports) and reached(reports)):
            self._poll()

    def _poll(self) -> None:
        gevent.sleep(REPORT_EVERY_S / 2)
        self._check()
        if self.phase == "measuring" and (reports := self._workers.reports):
            self._user_samples += 1
            self._users_seen += sum(report.llm_users for report in reports)
