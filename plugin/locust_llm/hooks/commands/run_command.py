"""What `locust-llm run` does: one run, or one for each variant of a server that it launches."""

import contextlib
import dataclasses
import shlex
import signal
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import gevent

from locust_llm.analysis.process import AnalysisProcess
from locust_llm.hooks.commands.runners import Started, start_runner
from locust_llm.hooks.dashboard import Dashboard
from locust_llm.hooks.progress import Terminal, progress_bar
from locust_llm.hooks.signals import Signals, hang_up
from locust_llm.hooks.user import ProfileUser, described
from locust_llm.master.levels.agenda import Agenda
from locust_llm.master.options import DEFAULT_PROFILES, RunCommandOptions
from locust_llm.master.plan import plan_curves, within_context
from locust_llm.master.recorder import folder_name, refuse_used_folder, unused_folder
from locust_llm.master.resume import earlier_run, resumed_curves, resumed_options
from locust_llm.master.run import Run, RunSpec, report
from locust_llm.server.connection import targets_of
from locust_llm.server.launch.launcher import launched
from locust_llm.server.launch.variants import Variant, redacted, variants
from locust_llm.server.options import without_secrets
from locust_llm_core.errors import InputError, RunError
from locust_llm_core.runfolder.tried import Tried
from locust_llm_core.server_kinds import UNKNOWN

_SAY_EVERY_S = 30  # that a launch is still going on, where there is no terminal


@dataclasses.dataclass(frozen=True)
class _Planned:
    spec: RunSpec
    options: RunCommandOptions
    variant: Variant | None
    predicted: str = ""


def run_variants(
    given: dict[str, str],
    *,
    resume: bool,
    chosen: Sequence[tuple[Variant, str]] = (),
    adapt: Callable[[RunSpec], RunSpec] = lambda spec: spec,
) -> int:
    """Carry out the command, and return its exit code.

    `chosen` are variants to launch in place of the command's, each with what a twin predicted.
    """
    given = without_secrets(given)
    if resume and "out" not in given:
        raise InputError("--resume needs --out, the folder of the run to carry on.")
    if "launch" not in given and given.keys() & {"vary", "launch_timeout"}:
        raise InputError("--vary and --launch-timeout need --launch, the server's command.")
    if "launch" not in given:
        return _Runs(None, adapt).carry_out([_plan(given, {}, None, resume)])
    folder = Path(given.get("out") or unused_folder(None, given.get("label", "launched")))
    planned = []
    for variant, predicted in chosen or [
        (v, "") for v in variants(given["launch"], given.get("vary"))
    ]:
        # A chosen variant is saved with its own command, which is what repeats it.
        command = {"launch": variant.command} if chosen else {}
        each = _plan(given | command, _settings_of(variant, given, folder), variant, resume)
        planned.append(dataclasses.replace(each, predicted=predicted))
    if len({each.options.out for each in planned}) < len(planned):
        raise InputError("--vary: two values differ only in punctuation. Keep one.")
    comparison = folder.expanduser() if chosen or "vary" in given else None
    if not resume:
        refuse_used_folder(comparison)
    return _Runs(comparison, adapt).carry_out(planned)


def _settings_of(variant: Variant, given: dict[str, str], folder: Path) -> dict[str, str]:
    own = {"out": str(folder)}
    if "hosts" not in given:
        own["host"] = given.get("host", variant.url)
    if variant.name:
        own["out"] = str(folder / folder_name(variant.name))
        own["label"] = f"{given.get('label', '')} {variant.name}".strip()
    return own


def _plan(
    given: dict[str, str], own: dict[str, str], variant: Variant | None, resume: bool
) -> _Planned:
    """Plan one run. `own` are the settings in which a variant departs from those given."""
    shown = {"profile": DEFAULT_PROFILES, **given}
    if "launch" in shown:
        shown["launch"] = redacted(shown["launch"])
    earlier = earlier_run(given | own) if resume else None
    if earlier:
        options = resumed_options(given | own, earlier)
    else:
        options = RunCommandOptions.parse(shown | own)
        refuse_used_folder(options.out)
    if "launch" in shown:
        options.typed["launch"] = shown["launch"]
    users = [described(ProfileUser)]
    spec = RunSpec(
        options=options,
        targets=targets_of(options),
        launched=variant,
        curves=resumed_curves(options, users, earlier) if earlier else plan_curves(options, users),
        command=["locust-llm", "run", *RunCommandOptions.repeating_flags(shown)],
        earlier=earlier,
    )
    return _Planned(spec, options, variant)


def _is_done(spec: RunSpec, folder: Path) -> bool:
    """Tell whether a resumed run has nothing to measure, and so needs no server."""
    assert spec.earlier
    curves, _ = within_context(spec.curves, spec.earlier.server.context_tokens, UNKNOWN)
    with contextlib.closing(AnalysisProcess()) as analysis:
        try:
            return Agenda(curves, spec.earlier, folder, analysis).is_done()
        except RunError as error:
            raise InputError(str(error)) from None


class _Runs:
    """Runs the planned runs in turn, on one set of workers."""

    def __init__(self, comparison: Path | None, adapt: Callable[[RunSpec], RunSpec]) -> None:
        self._adapt = adapt
        self._comparison = comparison  # where the variants' joint report goes
        self._terminal = Terminal(sys.stdout)
        self._running: Run | None = None
        self._tried: list[Tried] = []
        self._dashboard: Dashboard | None = None
        self._junit: Path | None = None

    def carry_out(self, planned: list[_Planned]) -> int:
        main = gevent.getcurrent()
        self._junit = planned[0].options.junit
        if address := planned[0].options.prometheus:
            self._dashboard = Dashboard(*address)

        def interrupt() -> None:
            if self._running:
                self._terminal.say("Stopping, and saving the finished cells.")
                self._running.interrupt()
            else:
                gevent.kill(main, KeyboardInterrupt)

        signals = Signals([signal.SIGINT, signal.SIGTERM, *hang_up()], interrupt)
        exit_codes = []
        with (
            contextlib.suppress(KeyboardInterrupt),
            start_runner(planned[0].options, self._terminal.say) as started,
        ):
            for each in planned:
                if not signals.exit_code:
                    exit_codes.append(self._run(each, started))
        if self._comparison and len(self._tried) > 1 and any(map(Tried.has_cells, self._tried)):
            self._terminal.say("\nThe variants side by side:")
            for each in planned[len(self._tried) :]:
                self._note(each, stopped=True)
            exit_codes = [self._report(self._comparison, self._tried)]
        return signals.exit_code or max(exit_codes)

    def _run(self, planned: _Planned, started: Started) -> int:
        spec, folder = planned.spec, planned.options.out
        if spec.earlier and spec.earlier.state == "finished" and folder and _is_done(spec, folder):
            self._terminal.say(f"{folder} already has every cell.")
            self._note(planned)
            return self._report(folder)
        try:
            with self._server(planned) as served:
                ready = dataclasses.replace(served, await_workers=started.await_workers)
                self._running = run = Run(self._adapt(ready), started.workers, self._terminal)
                if self._dashboard:
                    self._dashboard.follow(run)
                with progress_bar(run, self._terminal):
                    run.run()
        except InputError as error:  # the other variants may still start
            print(f"error: {error}", file=sys.stderr)
            self._note(planned, f"It did not start: {error}")
            return 2
        finally:
            self._running = None
        self._say_how_it_ended(run, planned)
        stopped = bool(run.recorder and run.recorder.info.state == "interrupted")
        self._note(planned, run.error, stopped=stopped)
        return run.exit_code

    def _note(self, planned: _Planned, failure: str = "", *, stopped: bool = False) -> None:
        if variant := planned.variant:
            first, *log = failure.split("\n")
            folder, cause = str(planned.options.out), "".join([first, *log[-1:]])
            self._tried.append(
                Tried(variant.name, variant.command, folder, cause, planned.predicted, stopped)
            )

    def _say_how_it_ended(self, run: Run, planned: _Planned) -> None:
        if run.error:
            print(f"error: {run.error}", file=sys.stderr)
        if not (recorder := run.recorder):
            return
        if recorder.info.resumable and (recorder.info.state != "finished" or recorder.write_error):
            again = "the same command, with" if planned.variant else "locust-llm run"
            out = shlex.quote(str(self._comparison or recorder.folder))
            print(f"To run the missing cells: {again} --resume --out {out}", file=sys.stderr)

    @contextlib.contextmanager
    def _server(self, planned: _Planned) -> Iterator[RunSpec]:
        """Launch the run's server, if it has one, for as long as the block lasts."""
        spec, variant, terminal = planned.spec, planned.variant, self._terminal
        if variant is None or planned.options.out is None:
            yield spec
            return
        log, said = planned.options.out / "server.log", 0

        def on_wait(waited_s: float, last_line: str) -> None:
            nonlocal said
            terminal.show_status(text := f"Waiting for the server, {waited_s:.0f} s: {last_line}")
            if not terminal.has_status_line and waited_s // _SAY_EVERY_S > said:
                said += 1
                terminal.say(text)

        server_name = f"the server with {variant.name}" if variant.name else "the server"
        terminal.say(f"Launching {server_name}. Its log: {log}")
        limit_s = planned.options.launch_timeout
        try:
            with launched(variant, spec.targets, log, timeout_s=limit_s, on_wait=on_wait) as server:
                terminal.show_status("")
                yield dataclasses.replace(spec, exit_message=server.exit_message)
        finally:
            terminal.show_status("")

    def _report(self, out: Path, tried: Sequence[Tried] = ()) -> int:
        with contextlib.closing(AnalysisProcess()) as analysis:
            try:
                return report(analysis, [out], out, self._terminal, self._junit, tried)
            except RunError as error:
                print(f"error: {error}", file=sys.stderr)
                return 3
