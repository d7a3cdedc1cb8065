"""One attempt at a cell: the warm-up, the window, and the wait for the window's requests to end."""

import math
from collections.abc import Callable

import gevent

from locust_llm.analysis.process import Analyst
from locust_llm.hooks.workers import Fleet
from locust_llm.master.recorder import Recorder
from locust_llm.master.settings import Settings
from locust_llm.worker.protocol import SLOT_S, TICK_S, Tick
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
        fleet: Fleet,
        recorder: Recorder,
        check: Callable[[], None],
    ) -> None:
        """`check` is called all along, and raises to end the attempt."""
        self.record = record
        self._settings, self._fleet, self._recorder, self._check = settings, fleet, recorder, check
        self.phase, self.progress = "warming up", 0.0
        self.start: float | None = None
        self._cut_at = math.inf
        self._first_sent, self._last_ended = math.inf, 0.0
        self._user_samples = self._users_seen = 0

    @property
    def settled_at(self) -> float:
        """Every request begun before this has ended, so a window may close here at no cost."""
        return _slot_before(min((tick.ended_before for tick in self._fleet.ticks), default=0.0))

    def take(self, tick: Tick) -> None:
        record = self.record
        if (tick.cell, tick.attempt) != (record.cell, record.attempt) or record.state != "running":
            return
        record.dataset_rows_used = max(record.dataset_rows_used, tick.rows_used)
        if self.start is not None or record.finite:
            record.loop_lag_max_ms = max(record.loop_lag_max_ms, round(tick.lag_ms, 1))
            record.overloaded |= tick.overloaded
        for row in tick.rows if record.finite else ():
            self._first_sent = min(self._first_sent, row.sent_at)
            self._last_ended = max(self._last_ended, row.sent_at + row.open_ms / 1e3)

    def warm_up(self, users: int, spawned: Callable[[], bool], hurry_s: float = math.inf) -> None:
        """Until every user has started and those first requests are out of the way.

        They met an emptier server than later ones will. Their prefills would inflate any window,
        so even a short --warmup waits for those.
        """
        self._until(lambda ticks: spawned() and all(tick.ramped_at for tick in ticks))
        give_up_at = self._fleet.now() + _SPAWN_PATIENCE_S
        self._until(
            lambda ticks: sum(t.users for t in ticks) == users or self._fleet.now() > give_up_at
        )
        ramped_at, began_at = self._fleet.now(), self.record.started_at
        if not users:  # an open loop is at its level once one request has had time to end
            self._until(lambda _: self.record.rows > 0)
            ramped_at = self._fleet.now()
        warmup_s = self._settings.warmup_s
        self._until(lambda ticks: min(tick.answered_before for tick in ticks) >= ramped_at)
        if warmup_s is None:
            self._until(
                lambda ticks: (
                    min(tick.ended_before for tick in ticks) >= ramped_at
                    or self._fleet.now() > began_at + hurry_s
                )
            )
        # Requests left over from the level before are in another cell's rows.
        self._until(lambda ticks: min(tick.ended_before for tick in ticks) >= began_at)
        self.start = _slot_after(max(self._fleet.now(), began_at + (warmup_s or 0.0)))
        self._until(lambda _: self._fleet.now() >= (self.start or 0.0))
        self.phase = "measuring"

    def measure(self, analyst: Analyst) -> tuple[float, float]:
        assert self.start is not None
        if (duration_s := self._settings.duration_s) is None:
            return self._measure_until_tight(analyst, self.start)
        end = self.start + _slot_after(duration_s)
        while self.settled_at < end:
            self.progress = min(1.0, (self._fleet.now() - self.start) / duration_s)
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
        self._until(lambda ticks: all(tick.state == "exhausted" for tick in ticks))
        start = min(self._first_sent, self._fleet.now())
        return start, max(self._last_ended, start + 1e-3)

    def window_so_far(self) -> tuple[float, float] | None:
        """What can be kept of an attempt that was ended from outside."""
        end = _slot_before(min(self.settled_at, self._cut_at))
        return None if self.start is None or end <= self.start else (self.start, end)

    def finish(self, start: float, end: float) -> None:
        record = self.record
        if record.users and self._user_samples and not record.finite:
            record.users_alive = min(1.0, self._users_seen / self._user_samples / record.users)
        members = self._fleet.members.values()
        record.faults += [f"{m.name} {m.tick.fault}." for m in members if m.tick and m.tick.fault]
        self._recorder.finish(record, start, end)

    def _measure_until_tight(self, analyst: Analyst, start: float) -> tuple[float, float]:
        time_scale = self._recorder.manifest.server.time_scale
        asked_at = start
        while True:
            self._poll()
            end = self.settled_at
            # Asking gets dearer as the rows grow, so it gets rarer.
            if end - asked_at >= max(_ASK_EVERY_S / time_scale, 0.1 * (end - start)):
                asked_at = end
                window, self.progress = analyst.settled_window(
                    self._recorder, self.record, start, end
                )
                if window:
                    return window

    def _until(self, reached: Callable[[list[Tick]], bool]) -> None:
        while not ((ticks := self._fleet.ticks) and reached(ticks)):
            self._poll()

    def _poll(self) -> None:
        gevent.sleep(TICK_S / 2)
        self._check()
        if self.phase == "measuring" and (ticks := self._fleet.ticks):
            self._user_samples += 1
            self._users_seen += sum(tick.llm_users for tick in ticks)
