"""Runs one attempt at a cell: gives the orders, follows its phases, and records the outcome."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from locust_llm.analysis.questions import CellResult, ChooseWindow, SummarizeCell, WindowChoice
from locust_llm.master.cell.liveness import Liveness
from locust_llm.master.cell.phases import (
    AskIfEnough,
    CellPhases,
    Finish,
    Phase,
    Progress,
    Requests,
    Timing,
    slot_after,
)
from locust_llm.master.links import AnalysisLink, ServerLink, WorkersLink
from locust_llm.master.plan import CurveSpec
from locust_llm.master.recorder import Recorder
from locust_llm.worker.protocol import SetWorkload, StartCell, WorkerReport
from locust_llm_core.errors import RunError
from locust_llm_core.runfolder.keys import Load, Users
from locust_llm_core.runfolder.records import CellRecord
from locust_llm_core.workload.timing.steady_start import is_uniform
from locust_llm_core.workload.workload import Part


class CutShortError(Exception):
    """The attempt cannot go on as it is, but the run can."""


@dataclass
class Attempt:
    record: CellRecord
    phases: CellPhases
    liveness: Liveness
    first_sent: float = math.inf
    last_ended: float = 0.0
    user_samples: int = 0
    users_seen: int = 0
    successes: int = 0
    success_s: float = 0.0  # their lengths together

    @property
    def request_s(self) -> float:
        return self.success_s / max(1, self.successes)

    def take(self, report: WorkerReport) -> None:
        self.liveness.take(report)
        record = self.record
        if (report.cell, report.attempt) != (record.cell, record.attempt):
            return
        if record.state != "running":
            return
        record.dataset_rows_used = max(record.dataset_rows_used, report.rows_used)
        if self.phases.start is not None or record.finite:
            record.loop_lag_max_ms = max(record.loop_lag_max_ms, round(report.lag_ms, 1))
            record.overloaded |= report.overloaded
        lengths_ms = [row.open_ms for row in report.rows if row.status == "ok"]
        self.successes += len(lengths_ms)
        self.success_s += sum(lengths_ms) / 1e3
        if record.finite:
            for row in report.rows:
                self.first_sent = min(self.first_sent, row.sent_at)
                self.last_ended = max(self.last_ended, row.sent_at + row.open_ms / 1e3)


class CellRunner:
    def __init__(
        self,
        setups: dict[CurveSpec, SetWorkload],
        max_in_flight: int,
        recorder: Recorder,
        workers: WorkersLink,
        analysis: AnalysisLink,
        server: ServerLink,
        say: Callable[[str], None],
    ) -> None:
        self.setups, self._max_in_flight, self.recorder = setups, max_in_flight, recorder
        self.workers, self.analysis, self._server, self.say = workers, analysis, server, say
        self.attempt: Attempt | None = None  # the latest
        self.results: dict[int, tuple[CellRecord, CellResult]] = {}  # by cell
        workers.listen(self._take)

    def begin(
        self, curve: CurveSpec, load: Load, timing: Timing, *, drift_check: bool = False
    ) -> Attempt:
        workers, setup = self.workers, self.setups[curve]
        connections = curve.connections(load, self._max_in_flight)
        for refusal in workers.sync(setup, connections):
            self.note(refusal)
        if not workers.count:
            raise RunError("No worker is left. See their logs, and start them again.")
        record = curve.record(load)
        record.drift_check = drift_check
        record.workers, record.started_at = workers.count, workers.now()
        rows_used = self.recorder.dataset_rows_used(record.profile)
        requests = requests_of(curve, load, timing)
        record.self_timed = timing.duration_s is None and not record.finite
        record.uniform, record.rough = requests.uniform, timing.rough and record.self_timed
        self.recorder.begin(record)
        phases = CellPhases(load, timing, record.started_at, requests)
        self.attempt = Attempt(record, phases, Liveness(self._server, record.started_at))
        order = StartCell(
            cell=record.cell,
            attempt=record.attempt,
            load=load,
            max_in_flight=connections,
            rows_used=rows_used,
            steady_start=requests.uniform,
        )
        if timing.duration_s and math.isfinite(timing.duration_s):
            order.window_s = slot_after(timing.duration_s)
        workers.begin(setup, order)
        return self.attempt

    def step(self, attempt: Attempt) -> tuple[float, float] | None:
        """Let a moment pass. Return the window once the attempt is over."""
        self.workers.wait()
        self._check(attempt)
        if not (reports := self.workers.reports):
            return None
        phases, was_measuring = attempt.phases, attempt.phases.phase == Phase.MEASURING
        action = phases.advance(self._progress(attempt, reports))
        if was_measuring:
            attempt.user_samples += 1
            attempt.users_seen += sum(report.llm_users for report in reports)
        elif phases.phase == Phase.MEASURING and isinstance(attempt.record.key.load, Users):
            attempt.record.users = max(1, self.workers.llm_users_asked())  # others are not ours
        match action:
            case AskIfEnough(start, end):
                return self._ask_if_enough(attempt, start, end)
            case Finish(None):
                start = min(attempt.first_sent, self.workers.now())
                return start, max(attempt.last_ended, start + 1e-3)
            case Finish(window):
                return window
        if phases.start is not None and phases.has_fixed_start:
            self.recorder.fold_gaps(phases.start, phases.settled_at)
        elif (record := attempt.record).finite and record.rows:
            self.recorder.fold_gaps(attempt.first_sent, phases.settled_at)
            if record.course:
                played_s = self.workers.now() - record.started_at
                phases.share_done = min(1.0, played_s / record.course[-1][0])
        return None

    def finish(self, attempt: Attempt, start: float, end: float) -> None:
        record = attempt.record
        if record.users and attempt.user_samples and not record.finite:
            record.users_alive = min(1.0, attempt.users_seen / attempt.user_samples / record.users)
        record.faults += self.workers.faults()
        self.recorder.finish(record, start, end)

    def stop_load(self) -> None:
        self.workers.halt()
        self.workers.set_users(0)

    def announce(self, record: CellRecord, planned: int | None = None) -> None:
        """Print a finished cell's line."""
        if record.state != "finished":  # too short, or an earlier attempt was better
            return
        try:
            result = self.analysis.ask(SummarizeCell(self.recorder.rows_of(record)), CellResult)
        except RunError as error:  # the rows are safe, and the accelerator's time is dear
            self.say(f"Cell {record.cell} is saved, but has no summary yet. {error}")
            return
        self.results[record.cell] = record, result
        number = len(self.recorder.info.finished_cells)
        place = f"{number}/{planned}" if planned else number
        self.say("\n    ".join([f"[{place}] {result.line}", *result.new_warnings]))

    def note(self, sentence: str) -> None:
        self.recorder.info.notes.append(sentence)
        self.say(sentence)

    def check_disk(self) -> None:
        if self.recorder.write_error:
            raise RunError(self.recorder.write_error)

    def _take(self, report: WorkerReport) -> None:
        self.recorder.take(report)
        if self.attempt:
            self.attempt.take(report)

    def _check(self, attempt: Attempt) -> None:
        self.check_disk()
        if exit_message := self._server.exit_message():
            raise RunError(exit_message)
        if trouble := self.workers.trouble():
            raise CutShortError(trouble)
        if reports := self.workers.reports:
            attempt.liveness.check(reports, self.workers.now())

    def _progress(self, attempt: Attempt, reports: list[WorkerReport]) -> Progress:
        return Progress(
            now=self.workers.now(),
            ramped=self.workers.spawned() and all(report.ramped_at for report in reports),
            users=sum(report.users for report in reports),
            rows=attempt.record.rows,
            answered_before=min(report.answered_before for report in reports),
            ended_before=min(report.ended_before for report in reports),
            exhausted=all(report.state == "exhausted" for report in reports),
            request_s=attempt.request_s,
        )

    def _ask_if_enough(
        self, attempt: Attempt, start: float, end: float
    ) -> tuple[float, float] | None:
        if attempt.phases.is_long_enough(end - start):
            return start, end
        record = attempt.record
        question = ChooseWindow(self.recorder.rows_of(record), start, end, record.overloaded)
        choice = self.analysis.ask(question, WindowChoice)
        if choice.window is None:
            attempt.phases.go_on(choice.next_s, choice.expected_s)
        else:
            record.rough = choice.rough
        return choice.window


def requests_of(curve: CurveSpec, load: Load, timing: Timing) -> Requests:
    workloads = curve.workloads.values()
    is_self_timed = timing.duration_s is None and timing.warmup_s is None
    alike = curve.workload is not None and is_uniform(curve.workload)
    return Requests(
        uniform=is_self_timed and alike and isinstance(load, Users),
        turns=max((_many_turns(part) for each in workloads for part in each.parts), default=1),
        think_s=max((workload.think_s for workload in workloads), default=0.0),
    )


def _many_turns(part: Part) -> int:
    """Return the requests that all but a few of its conversations stay within."""
    calls = part.tool_calls.quantile(0.95) if part.tool_calls else 0
    return _many_messages(part) * (1 + calls)


def _many_messages(part: Part) -> int:
    if not part.turns:
        return 1
    turns = part.turns.quantile(0.95)
    said = sorted(sum(message["role"] == "user" for message in row.messages) for row in part.rows)
    return max(1, min(turns, said[int(0.95 * len(said))])) if said else turns
