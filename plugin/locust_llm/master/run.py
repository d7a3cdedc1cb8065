"""One run from preflight to report. However it ends, what was measured is saved."""

import shlex
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import gevent
from gevent.event import Event

from locust_llm.analysis.process import AnalysisProcess
from locust_llm.analysis.questions import WriteReport, WrittenReport
from locust_llm.client.target import Target
from locust_llm.master.cell.runner import Attempt, CellRunner
from locust_llm.master.class_hosts import preflight_each_host
from locust_llm.master.levels.forecast import roughly
from locust_llm.master.levels.manual import ManualLoad
from locust_llm.master.levels.shaped import ShapedLoad
from locust_llm.master.levels.sweep import Sweep
from locust_llm.master.links import AnalysisLink, OutputLink, WorkersLink
from locust_llm.master.options import RunOptions
from locust_llm.master.plan import CurveSpec
from locust_llm.master.preflight import Preflight, run_preflight
from locust_llm.master.recorder import Recorder, unused_folder
from locust_llm.master.resume import carry_on
from locust_llm.server.checks import ServerChecks
from locust_llm.server.launch.variants import Variant
from locust_llm.server.scraping import Scraping
from locust_llm_core.errors import InputError, RunError
from locust_llm_core.runfolder.records import STOPPED, RunInfo
from locust_llm_core.runfolder.tried import Tried


@dataclass(frozen=True, kw_only=True)
class RunSpec:
    options: RunOptions
    targets: list[Target]
    class_hosts: dict[str, str] = field(default_factory=dict)  # as in SetWorkload
    launched: Variant | None = None  # the server's command, if we run it
    curves: list[CurveSpec]
    command: list[str]
    resumable: bool = True
    manual: bool = False  # Locust sets the users, and says when to stop
    shaped: bool = False  # it does so by a LoadTestShape
    run_time_s: float | None = None  # Locust's own limit
    stop_timeout_s: float = 0.0  # how long open requests may go on after the last cell
    earlier: RunInfo | None = None  # the run to carry on
    sweep: Callable[[CellRunner, RunOptions], Sweep] = Sweep
    writes_report: bool = True
    await_workers: Callable[[], None] = lambda: None
    exit_message: Callable[[], str | None] = lambda: None  # of a server that we launched
    before_report: Callable[["Run"], None] = lambda _: None  # once the run's folder is complete


class Run:
    def __init__(self, spec: RunSpec, workers: WorkersLink, output: OutputLink) -> None:
        self.spec, self.workers, self._output = spec, workers, output
        self.stage: Literal["preflight", "load", "report", "over"] = "preflight"
        self.error = ""
        self.exit_code = 0
        # These three exist once preflight has passed.
        self.runner: CellRunner | None = None
        self.cells: Sweep | ManualLoad | None = None
        self.scraping: Scraping | None = None
        self._analysis = AnalysisProcess()
        self._work = gevent.Greenlet(self._measure)
        self._state: Literal["finished", "interrupted", "failed"] = "interrupted"
        self._trouble_at_stop = ""
        self._said: list[str] = []
        self._over = Event()

    @property
    def recorder(self) -> Recorder | None:
        return self.runner.recorder if self.runner else None

    @property
    def attempt(self) -> Attempt | None:
        """The attempt that is running now."""
        latest = self.runner.attempt if self.runner and self.stage == "load" else None
        return latest if latest and latest.record.state == "running" else None

    @property
    def time_left(self) -> str:
        """Say how long a sweep should still take. Nothing for any other test."""
        forecast = self.cells.forecast if isinstance(self.cells, Sweep) else None
        return roughly(forecast.seconds_left()) if forecast else ""

    def run(self) -> None:
        """Block until the run is over. `exit_code` and `error` then say how it went."""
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
            self._trouble_at_stop = self.workers.trouble() if self.runner else ""
            self._work.kill(block=False)

    def stop(self) -> None:
        self.interrupt()
        self._over.wait()

    def let_the_window_fill(self) -> None:
        """Hold the load past Locust's time if, with slow requests, little would be kept."""
        attempt, now = self.attempt, self.workers.now()
        if not (attempt and isinstance(self.cells, ManualLoad)):
            return
        if latest := self.cells.overtime_until():
            self._output.say(
                "Time is up. The load is held until the requests begun by now have ended."
            )
            while attempt.phases.settled_at < now and self.workers.now() < latest:
                self.workers.wait()
                if self._work.dead:
                    return

    def _measure(self) -> None:
        spec = self.spec
        try:
            spec.options.clear_junit()
            plan = spec.options, spec.targets, spec.curves
            if spec.class_hosts:
                preflight = preflight_each_host(*plan, spec.class_hosts)
            else:
                preflight = run_preflight(*plan, spec.launched)
            spec.await_workers()
            self.runner = runner = self._open(preflight)
            if spec.manual:
                follower = ShapedLoad if spec.shaped else ManualLoad
                self.cells = follower(runner, spec.options, spec.run_time_s)
            else:
                self.cells = spec.sweep(runner, spec.options)
            self.cells.run()
            self._state = "finished"
        except (InputError, RunError) as error:
            self._fail(spec.exit_message() or str(error), 2 if isinstance(error, InputError) else 3)

    def _fail(self, error: str, exit_code: int) -> None:
        self.error, self.exit_code, self._state = error, exit_code, "failed"

    def _open(self, preflight: Preflight) -> CellRunner:
        spec, options, workers, info = self.spec, self.spec.options, self.workers, preflight.info
        setups, most = preflight.setups, options.max_in_flight
        connections = (curve.connections(load, most) for curve in setups for load in curve.loads)
        if refusals := workers.sync(next(iter(setups.values())), max(connections, default=1)):
            raise InputError(" ".join(refusals))
        info.started_at, info.command, info.resumable = workers.now(), spec.command, spec.resumable
        if spec.manual:
            info.options["hold"] = True
        notes = list(info.notes)
        if spec.earlier and options.out:
            recorder = Recorder(options.out, carry_on(spec.earlier, info))
        else:
            recorder = Recorder(unused_folder(options.out, info.label), info)
        self.scraping = Scraping(
            options.metrics_url,
            spec.targets,
            preflight.profile_headers,
            _scrape_every_s(options, info),
            recorder.take_samples,
            workers.now,
        )
        self.stage = "load"
        for sentence in (_opening(recorder), *notes):
            self._say(sentence)
        checks = ServerChecks(preflight.probes, spec.exit_message)
        return CellRunner(setups, most, recorder, workers, self._analysis, checks, self._say)

    def _say(self, text: str) -> None:
        """Print the text, which the report then leaves out."""
        self._said.append(text)
        self._output.say(text)

    def _wrap_up(self) -> None:
        self.stage = "report"
        self.workers.halt(self.spec.stop_timeout_s, last=True)
        if self._work.exception:  # gevent has printed it
            self._fail(f"This is a bug in locust-llm: {self._work.exception!r}", 3)
        elif self._trouble_at_stop and not self.workers.present():
            self._fail(f"{self._trouble_at_stop} No worker is left.", 3)
        if self.recorder and self.scraping:
            if isinstance(self.cells, ManualLoad):
                self.cells.keep_what_was_held(self._trouble_at_stop)
            self._close(self.recorder, self.scraping.close())
            self.spec.before_report(self)
            if self.spec.writes_report:
                self._report(self.recorder)
        self.workers.release()

    def _close(self, recorder: Recorder, notes: list[str]) -> None:
        info = recorder.info
        held_to_the_end = self.spec.manual and self._state == "interrupted"
        info.state = "finished" if held_to_the_end else self._state
        for record in info.cells:
            if record.state == "running":
                record.state = "abandoned"
        if held_to_the_end and not (info.finished_cells or self.spec.shaped):
            notes.append(
                "The test ended before its warm-up did, so there is no cell. Once all users have "
                "started, run it for at least four times as long as one request takes. A higher "
                "spawn rate (-r) starts them sooner."
            )
        if self.error:
            info.stop_note = STOPPED + self.error
            notes.append(info.stop_note)
        info.notes += [note for note in notes if note not in info.notes]
        recorder.close()
        if recorder.write_error and not self.error:
            self.error, self.exit_code = recorder.write_error, 3

    def _report(self, recorder: Recorder) -> None:
        try:
            folder, junit = recorder.folder, self.spec.options.junit
            exit_code = report(
                self._analysis, [folder], folder, self._output, junit, said=self._said
            )
        except RunError as error:
            again = shlex.join(["locust-llm", "report", str(recorder.folder)])
            self.error = f"{self.error} No report was written: {error} Then run: {again}".strip()
            exit_code = 3
        if recorder.info.finished_cells or self.spec.shaped or not self.spec.manual:
            self.exit_code = self.exit_code or exit_code


def report(
    analysis: AnalysisLink,
    folders: Sequence[Path],
    out: Path,
    output: OutputLink,
    junit: Path | None = None,
    variants: Sequence[Tried] = (),
    said: Sequence[str] = (),
) -> int:
    """Write and print a report, and return its exit code."""
    question = WriteReport(list(map(str, folders)), str(out), output.screen, str(junit or ""))
    question.variants, question.said = list(variants), list(said)
    written = analysis.ask(question, WrittenReport)
    output.say(written.text)
    return written.exit_code


def _scrape_every_s(options: RunOptions, info: RunInfo) -> float:
    """Return about a second, or less where a window would hold too few samples for a diagnosis."""
    every_s = 1.0 / max(1.0, info.server.time_scale)
    if options.duration:
        every_s = min(every_s, options.duration / 10)
    return max(0.25, every_s)


def _opening(recorder: Recorder) -> str:
    server = recorder.info.server
    where = server.host
    if server.time_scale != 1:
        where += f" (simulated, at {server.time_scale:g} times real speed)"
    elif server.simulated:
        where += " (simulated)"
    model = server.model if server.model.isprintable() else ascii(server.model)
    return f"Measuring {model} at {where}. Saving to {recorder.folder}"
