"""What `locust-llm run` does: one run, or one for each variant of a server that it launches."""

import contextlib
import dataclasses
import shlex
import signal
import sys
from collections.abc import Iterator
from pathlib import Path

import gevent

from locust_llm.analysis.process import AnalysisProcess
from locust_llm.hooks.runners import Engine, WorkerOptions, engine
from locust_llm.hooks.signals import Signals, hang_up
from locust_llm.hooks.user import ProfileUser
from locust_llm.master.options import as_flags
from locust_llm.master.plan import plan_curves
from locust_llm.master.progress import StatusLine, progress_bar
from locust_llm.master.recorder import folder_name, refuse_used_folder, unused_folder
from locust_llm.master.resume import earlier_run, resumed_settings
from locust_llm.master.run import Run, RunSpec
from locust_llm.master.settings import parse_settings
from locust_llm.server.launcher import LaunchedServer, Variant, launched, redacted, variants
from locust_llm.server.liveness import RunError
from locust_llm_core.errors import InputError
from locust_llm_core.units import parse_count, parse_seconds

_DEFAULT_PROFILES = "classification,generation"
_SAY_EVERY_S = 30  # that a launch is still going on, where there is no terminal
_MOST_PROCESSES = 256


class Errand:
    def __init__(self, given: dict[str, str], extras: dict[str, str], resume: bool) -> None:
        """`extras` are the flags that only this command has."""
        if resume and "out" not in given:
            raise InputError("--resume needs --out, the folder of the run to carry on.")
        if "launch" not in extras and extras.keys() & {"vary", "launch_timeout"}:
            raise InputError("--vary and --launch-timeout need --launch, the server's command.")
        self._given, self._extras, self._resume = given, extras, resume
        self._launch_s = parse_seconds(extras.get("launch_timeout", "1h"), "--launch-timeout")
        self._run_now: Run | None = None
        self._folders: list[Path] = []
        self._comparison: Path | None = None

    def carry_out(self) -> int:
        specs = self._plan()
        main = gevent.getcurrent()

        def interrupt() -> None:
            if self._run_now:
                self._run_now.say("Stopping, and saving the finished cells.")
                self._run_now.interrupt()
            else:
                gevent.kill(main, KeyboardInterrupt)

        signals = Signals([signal.SIGINT, signal.SIGTERM, *hang_up()], interrupt)
        exit_codes, cluster = [], self._cluster(specs[0][0])
        with contextlib.suppress(KeyboardInterrupt), engine(cluster, _say) as running:
            for spec, variant in specs:
                if not signals.exit_code:
                    exit_codes.append(self._run(spec, variant, running))
        if self._comparison and len(self._folders) > 1:
            exit_codes.append(self._compare(self._comparison))
        return signals.exit_code or max(exit_codes)

    def _plan(self) -> list[tuple[RunSpec, Variant | None]]:
        if "launch" not in self._extras:
            return [(self._spec(self._given), None)]
        given, specs = self._given, list[tuple[RunSpec, Variant | None]]()
        folder = Path(given.get("out") or unused_folder(None, given.get("label", "launched")))
        for variant in variants(self._extras["launch"], self._extras.get("vary")):
            own = {"host": variant.url, **given, "out": str(folder)}
            if variant.name:
                self._comparison = folder.expanduser()
                own["out"] = str(folder / folder_name(variant.name))
                own["label"] = f"{given.get('label', '')} {variant.name}".strip()
            specs.append((self._spec(own), variant))
        if len({spec.settings.out for spec, _ in specs}) < len(specs):
            raise InputError("--vary: two values differ only in punctuation. Keep one.")
        if not self._resume:
            refuse_used_folder(self._comparison)
        return specs

    def _spec(self, given: dict[str, str]) -> RunSpec:
        earlier = earlier_run(given) if self._resume else None
        if earlier:
            settings = resumed_settings(given, self._extras, earlier)
        else:
            settings = parse_settings({"profile": _DEFAULT_PROFILES, **given})
            refuse_used_folder(settings.out)
        extras = dict(self._extras)
        if "launch" in extras:
            extras["launch"] = redacted(extras["launch"])
        settings = dataclasses.replace(settings, options=settings.options | extras)
        flags = as_flags({"profile": _DEFAULT_PROFILES, **self._given} | extras)
        curves = plan_curves(settings, [ProfileUser])
        command = ["locust-llm", "run", *flags]
        return RunSpec(settings=settings, curves=curves, command=command, earlier=earlier)

    def _cluster(self, spec: RunSpec) -> WorkerOptions:
        options = spec.settings.options

        def count(name: str, default: int, high: int) -> int:
            flag = "--" + name.replace("_", "-")
            return parse_count(options[name], flag, high=high) if name in options else default

        processes = count("processes", 0, _MOST_PROCESSES)
        remote = count("expect_workers", 0, 10_000)
        wait = options.get("expect_workers_max_wait", "2m")
        return WorkerOptions(
            processes if processes > 1 or remote else 0,
            remote,
            options.get("master_bind_host", "*"),
            count("master_bind_port", 5557, 65535),
            parse_seconds(wait, "--expect-workers-max-wait"),
        )

    def _run(self, spec: RunSpec, variant: Variant | None, running: Engine) -> int:
        folder = spec.settings.out
        if spec.earlier and spec.earlier.state == "finished" and folder:
            _say(f"{folder} lacks no cell.")
            self._folders.append(folder)
            return _report([folder], folder)
        spec.before_load = running.await_workers
        run = Run(spec, running.environment, running.workers, sys.stdout)
        try:
            with self._server(spec, variant) as server:
                self._run_now = run
                spec.exit_message = server.exit_message if server else spec.exit_message
                with progress_bar(run):
                    run.run()
        except InputError as error:  # the other variants may still start
            run.error, run.exit_code = str(error), 2
        self._run_now = None
        if run.error:
            print(f"error: {run.error}", file=sys.stderr)
        if recorder := run.recorder:
            self._folders += [recorder.folder] * bool(recorder.info.finished_cells)
            if recorder.info.state != "finished" or recorder.write_error:
                again = "the same command, with" if variant else "locust-llm run"
                out = shlex.quote(str(self._comparison or recorder.folder))
                print(f"To run the missing cells: {again} --resume --out {out}", file=sys.stderr)
        return run.exit_code

    @contextlib.contextmanager
    def _server(self, spec: RunSpec, variant: Variant | None) -> Iterator[LaunchedServer | None]:
        if variant is None or spec.settings.out is None:
            yield None
            return
        target, log, line = spec.settings.target, spec.settings.out / "server.log", StatusLine()
        said = 0

        def on_wait(waited_s: float, last_line: str) -> None:
            nonlocal said
            line.show(text := f"Waiting for the server, {waited_s:.0f} s: {last_line}")
            if not line.visible and waited_s // _SAY_EVERY_S > said:
                said += 1
                _say(text)

        _say(f"Launching the server{f' with {variant.name}' * bool(variant.name)}. Its log: {log}")
        with contextlib.ExitStack() as stack:
            stack.callback(line.show, "")
            key, limit_s = target.api_key, self._launch_s
            server = stack.enter_context(
                launched(variant, target.host, log, timeout_s=limit_s, on_wait=on_wait, api_key=key)
            )
            line.show("")
            yield server

    def _compare(self, folder: Path) -> int:
        _say("\nThe variants side by side:")
        return _report(self._folders, folder)


def _report(folders: list[Path], out: Path) -> int:
    with contextlib.closing(AnalysisProcess(sys.stdout)) as analysis:
        try:
            return analysis.report(folders, out)
        except RunError as error:
            print(f"error: {error}", file=sys.stderr)
            return 3


def _say(text: str) -> None:
    with contextlib.suppress(OSError, UnicodeError):
        print(text, flush=True)
