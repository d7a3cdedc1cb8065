"""One run from preflight to report. However it ends, what was measured is saved."""

import contextlib
import math
import shlex
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, TextIO

import gevent
from gevent.event import Event
from locust.env import Environment

from locust_llm.analysis.process import AnalysisProcess
from locust_llm.hooks.workers import Workers
from locust_llm.master.plan import DEFAULT_USERS, CurveSpec
from locust_llm.master.preflight import Preflight, prepare
from locust_llm.master.recorder import Recorder, unused_folder
from locust_llm.master.resume import carry_on
from locust_llm.master.scraping import Scraping
from locust_llm.master.settings import Settings
from locust_llm.master.sweep import Sweep
from locust_llm.server.liveness import RunError
from locust_llm.worker.protocol import REPORT_EVERY_S, WorkerReport
from locust_llm_core.errors import InputError
from locust_llm_core.runfolder.records import RunInfo

_LONGEST_OVERTIME_S = 120.0


@dataclass(kw_only=True)
class RunSpec:
    settings: Settings
    curves: list[CurveSpec]
    command: list[str]
    default_users: list[int] = field(default_factory=lambda: DEFAULT_USERS)
    hold: bool = False  # Locust sets the users, and says when to stop
    run_time_s: float | None = None  # Locust's own limit
    earlier: RunInfo | None = None  # the run to carry on
    before_load: Callable[[], None] = lambda: None  # after preflight: waits for workers
    exit_message: Callable[[], str | None] = lambda: None


class Run:
    def __init__(
        self, spec: RunSpec, environment: Environment, workers: Workers, output: TextIO
    ) -> None:
        self.spec, self.workers, self._environment, self._output = (
            spec,
            workers,
            environment,
            output,
        )
        self.say: Callable[[str], None] = self._print
        self.watchers: list[Callable[[WorkerReport], None]] = []
        self.stage: Literal["preflight", "load", "report", "over"] = "preflight"
        self.error = ""
        self.exit_code = 0
        self.recorder: Recorder | None = None
        self.sweep: Sweep | None = None
        self.scraping: Scraping | None = None
        self._analysis = AnalysisProcess(output)
        self._work = gevent.Greenlet(self._work_through)
        self._state: Literal["finished", "interrupted", "failed"] = "interrupted"
        self._trouble_at_stop = ""
        self._over = Event()

    @property
    def folder(self) -> Path | None:
        return self.recorder.folder if self.recorder else None

    def run(self) -> None:
        """Blocks until the run is over. `exit_code` and `error` then say how it went."""
        try:
            self._work.start()
            self._work.join()
            self._wrap_up()
        finally:
            self._analysis.close()
            self.stage = "over"
            self._over.set()

    def interrupt(self) -> None:
        if not self._work.dead:
            self._trouble_at_stop = self.workers.trouble() if self.sweep else ""
            self._work.kill(block=False)

    def stop(self) -> None:
        self.interrupt()
        self._over.wait()

    def let_the_window_fill(self) -> None:
        """Locust's time is up. With slow requests, stopping now would leave little or nothing."""
        attempt, now = self.sweep and self.sweep.attempt, self.workers.now()
        if not (self.spec.hold and attempt and attempt.start) or self._work.dead:
            return
        if attempt.settled_at < (attempt.start + now) / 2:
            self.say("Time is up. The load is held until the requests begun by now have ended.")
            while attempt.settled_at < now and self.workers.now() < now + _LONGEST_OVERTIME_S:
                self._work.join(REPORT_EVERY_S)
                if self._work.dead:
                    return

    def _print(self, text: str) -> None:
        encoding = self._output.encoding or "utf-8"
        with contextlib.suppress(OSError):  # a lost terminal must not end hours of measuring
            print(text.encode(encoding, "replace").decode(encoding), file=self._output, flush=True)

    def _work_through(self) -> None:
        spec = self.spec
        try:
            preflight = prepare(spec.settings, spec.curves)
            spec.before_load()
            sweep = self._open(preflight)
            if spec.hold:
                sweep.follow_locust(spec.run_time_s / 3 if spec.run_time_s else math.inf)
            sweep.run_plan(spec.default_users)
            self._state = "finished"
        except (InputError, RunError) as error:
            self.error, self._state = spec.exit_message() or str(error), "failed"
            self.exit_code = 2 if isinstance(error, InputError) else 3

    def _open(self, preflight: Preflight) -> Sweep:
        spec, settings, workers, info = (
            self.spec,
            self.spec.settings,
            self.workers,
            preflight.info,
        )
        workers.reset_clock()
        levels = [(s, n) for s in preflight.setups for n in s.levels(settings, spec.default_users)]
        sockets = max((curve.sockets(level, settings) for curve, level in levels), default=1)
        if refusals := workers.sync(preflight.target, sockets):
            raise InputError(" ".join(refusals))
        info.started_at, info.command = workers.now(), spec.command
        if spec.hold:
            info.options["hold"] = True
        notes = list(info.notes)
        if spec.earlier and settings.out:
            recorder = Recorder(settings.out, carry_on(spec.earlier, info))
        else:
            recorder = Recorder(unused_folder(settings.out, info.label), info)
        self.recorder, self.scraping = recorder, Scraping(settings, recorder, workers.now)
        self.sweep = sweep = Sweep(
            settings, preflight, workers, recorder, self._analysis, self.say, spec.exit_message
        )
        self.watchers.insert(0, sweep.take)
        workers.on_report, self.stage = self._take, "load"
        for sentence in (_opening(recorder), *notes):
            self.say(sentence)
        return sweep

    def _take(self, report: WorkerReport) -> None:
        for watcher in self.watchers:
            watcher(report)

    def _wrap_up(self) -> None:
        self.stage = "report"
        self.workers.halt(self._environment.stop_timeout or 0.0, last=True)
        if self._work.exception:  # gevent has printed it
            self.error, self._state = f"A fault of ours: {self._work.exception!r}", "failed"
            self.exit_code = 3
        elif self._trouble_at_stop and not self.workers.present():
            self.error, self._state = f"{self._trouble_at_stop} No worker is left.", "failed"
            self.exit_code = 3
        if self.recorder and self.sweep and self.scraping:
            if self.spec.hold:
                self.sweep.keep_what_was_held(self._trouble_at_stop)
            self._close(self.recorder, self.scraping.close())
            self._report(self.recorder)
        self.workers.release()

    def _close(self, recorder: Recorder, notes: list[str]) -> None:
        info = recorder.info
        held_to_the_end = self.spec.hold and self._state == "interrupted"
        info.state = "finished" if held_to_the_end else self._state
        for record in info.cells:
            if record.state == "running":
                record.state = "abandoned"
        if held_to_the_end and not info.finished_cells:
            notes.append(
                "The test ended before its warm-up did, so there is no cell. Run it for at least "
                "four times as long as one request takes, after all users have started, which "
                "a higher spawn rate (-r) hastens."
            )
        if self.error:
            notes.append(f"Stopped: {self.error}")
        info.notes += [note for note in notes if note not in info.notes]
        recorder.close()
        if recorder.write_error and not self.error:
            self.error, self.exit_code = recorder.write_error, 3

    def _report(self, recorder: Recorder) -> None:
        try:
            exit_code = self._analysis.report([recorder.folder], recorder.folder)
        except RunError as error:
            again = shlex.join(["locust-llm", "report", str(recorder.folder)])
            self.error = f"{self.error} No report was written: {error} Then run: {again}".strip()
            exit_code = 3
        if recorder.info.finished_cells or not self.spec.hold:
            self.exit_code = self.exit_code or exit_code


def _opening(recorder: Recorder) -> str:
    server = recorder.info.server
    speed = f", with time running {server.time_scale:g} times faster" * (server.time_scale != 1)
    simulated = f" (simulated{speed})" * server.simulated
    model = server.model if server.model.isprintable() else ascii(server.model)
    return f"Measuring {model} at {server.host}{simulated}. Saving to {recorder.folder}"
