"""Runs cells one after another: the levels of a plan, or those that Locust's user sets by hand."""

import math
from collections.abc import Callable, Iterator

import gevent

from locust_llm.analysis.process import Analyst, CellResult
from locust_llm.hooks.workers import Fleet
from locust_llm.master.phases import Attempt, CutShortError
from locust_llm.master.plan import Subject, same_cell
from locust_llm.master.preflight import Preparation
from locust_llm.master.recorder import Recorder
from locust_llm.master.settings import Settings
from locust_llm.server.liveness import Pulse, RunError
from locust_llm.worker.protocol import TICK_S, Begin, Tick
from locust_llm_core.runfolder.records import CellRecord

_ATTEMPTS = 3


class Sweep:
    def __init__(
        self,
        settings: Settings,
        preparation: Preparation,
        fleet: Fleet,
        recorder: Recorder,
        analyst: Analyst,
        say: Callable[[str], None],
        obituary: Callable[[], str | None],
    ) -> None:
        """`obituary` tells of the end of a server that we launched."""
        self._settings, self._preparation, self._fleet = settings, preparation, fleet
        self._recorder, self._analyst, self._say, self._obituary = recorder, analyst, say, obituary
        self._pulse = Pulse(preparation.target, preparation.probe, fleet.now())
        self._held_users: int | None = None
        self._next_users: int | None = None
        self.attempt: Attempt | None = None
        self.results: list[CellResult] = []
        self.planned: int | None = None  # cells in all, where that is known

    def take(self, tick: Tick) -> None:
        self._recorder.take(tick)
        self._pulse.take(tick)
        if self.attempt:
            self.attempt.take(tick)

    def run_plan(self, default_users: list[int]) -> None:
        settings, subjects = self._settings, self._preparation.briefs
        if settings.users != "auto":
            self.planned = sum(len(s.levels(settings, default_users)) for s in subjects)
        for subject in subjects:
            for level in subject.levels(settings, default_users) or self._search(subject):
                wanted = subject.record(level, settings)
                if not any(same_cell(wanted, r) for r in self._recorder.manifest.finished_cells):
                    self._run_cell(subject, level)

    def follow_locust(self, hurry_s: float) -> None:
        """Each count of users that Locust holds is a cell. It ends by being killed."""
        subject = next(iter(self._preparation.briefs))
        while True:
            afresh, self._next_users = self._next_users, None
            self._held_users = users = self._fleet.users_asked if afresh is None else afresh
            if not users:
                gevent.sleep(TICK_S)
                continue
            attempt = self._begin(subject, users)
            try:
                if afresh:
                    self._fleet.set_users(users)
                self._warm_up(attempt, users, hurry_s)
                attempt.hold()
            except RunError:
                attempt.cut(self._pulse.failing_since)  # a dead server's time is not its speed
                raise
            except CutShortError as trouble:
                self._close_held(attempt, str(trouble))
                if self._next_users is not None:
                    self._fleet.halt()
                    self._fleet.set_users(0)
                self._announce(attempt.record)
                if str(trouble):
                    self._fleet.set_users(self._fleet.users_asked)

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

    def _search(self, subject: Subject) -> Iterator[int]:
        like = subject.record(1, self._settings)
        while level := self._analyst.next_level(self._recorder.folder, like):
            yield level

    def _run_cell(self, subject: Subject, level: float) -> None:
        for attempts_left in reversed(range(_ATTEMPTS)):
            attempt = self._begin(subject, level)
            try:
                window = self._play(attempt)
                self._pulse.confirm_after_failures()
                attempt.finish(*window)
            except CutShortError as trouble:
                attempt.record.state = "abandoned"
                attempt.record.faults.append(str(trouble))
                if not attempts_left:
                    raise RunError(f"{trouble} That cell was tried {_ATTEMPTS} times.") from None
                self._note(f"{trouble} The cell is run again.")
            self._fleet.halt()
            self._fleet.set_users(0)
            self._check_disk()
            if attempt.record.state == "finished":
                self._recorder.save()
                self._announce(attempt.record)
                return

    def _play(self, attempt: Attempt) -> tuple[float, float]:
        record = attempt.record
        users = 0 if record.finite else record.users or 0
        self._fleet.set_users(users)
        if record.finite:
            return attempt.run_out()
        self._warm_up(attempt, users, math.inf)
        return attempt.measure(self._analyst)

    def _warm_up(self, attempt: Attempt, users: int, hurry_s: float) -> None:
        attempt.warm_up(users, self._fleet.spawned, hurry_s)
        if users:  # a locustfile may have other kinds of user too
            attempt.record.users = max(1, self._fleet.llm_users_asked())

    def _begin(self, subject: Subject, level: float) -> Attempt:
        settings, fleet, earlier = self._settings, self._fleet, self._recorder.manifest.cells
        record = subject.record(level, settings)
        for refusal in fleet.roll_call(self._preparation.target, subject.sockets(level, settings)):
            self._note(refusal)
        if not fleet.members:
            raise RunError("No worker is left. See their logs, and start them again.")
        tries = [other for other in earlier if same_cell(record, other)]
        record.cell = tries[0].cell if tries else max((r.cell for r in earlier), default=0) + 1
        record.attempt, record.workers = len(tries) + 1, len(fleet.members)
        record.started_at = fleet.now()
        used = (other.dataset_rows_used for other in earlier if other.profile == record.profile)
        closed = record.users is not None and not record.finite
        order = Begin(
            cell=record.cell,
            attempt=record.attempt,
            users=int(level) if closed else 0,
            open_level=None if closed else level,
            max_in_flight=subject.sockets(level, settings),
            rows_used=max(used, default=0),
        )
        self._recorder.begin(record)
        self._pulse = Pulse(self._preparation.target, self._preparation.probe, fleet.now())
        self.attempt = Attempt(record, settings, fleet, self._recorder, self._check)
        fleet.begin(self._preparation.briefs[subject], order)
        if settings.duration_s is None and not record.finite:
            gevent.spawn_later(TICK_S, self._analyst.wake)  # its imports then fall in the warm-up
        return self.attempt

    def _check(self) -> None:
        self._check_disk()
        if obituary := self._obituary():
            raise RunError(obituary)
        if trouble := self._fleet.trouble():
            raise CutShortError(trouble)
        if self._held_users not in (None, self._fleet.users_asked) or self._next_users is not None:
            raise CutShortError
        if ticks := self._fleet.ticks:
            self._pulse.check(ticks, self._fleet.now())

    def _check_disk(self) -> None:
        if self._recorder.write_error:
            raise RunError(self._recorder.write_error)

    def _announce(self, record: CellRecord) -> None:
        if record.state != "finished":  # too short, or an earlier attempt was better
            return
        try:
            result = self._analyst.result(self._recorder, record)
        except RunError as error:  # the rows are safe, and the accelerator's time is dear
            self._say(f"Cell {record.cell} is saved, but has no summary yet. {error}")
            return
        self.results = [r for r in self.results if r.record.cell != record.cell] + [result]
        number = len(self._recorder.manifest.finished_cells)
        self._say(f"[{number}{f'/{self.planned}' if self.planned else ''}] {result.line}")

    def _note(self, sentence: str) -> None:
        self._recorder.manifest.notes.append(sentence)
        self._say(sentence)
