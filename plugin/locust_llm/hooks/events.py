"""Listens to Locust's events, and runs a run for each test that Locust starts."""

import logging
import signal
import sys
from collections.abc import Callable
from typing import Any

import gevent
from locust.env import Environment
from locust.runners import STATE_RUNNING, STATE_SPAWNING

from locust_llm.client import clock
from locust_llm.client.target import Target
from locust_llm.hooks.progress import Terminal
from locust_llm.hooks.signals import Signals
from locust_llm.hooks.user import LLMUser, described
from locust_llm.hooks.workers import Workers
from locust_llm.master.manual import ManualLoad
from locust_llm.master.options import RunOptions
from locust_llm.master.plan import plan_curves
from locust_llm.master.recorder import refuse_used_folder
from locust_llm.master.run import Run, RunSpec
from locust_llm.server.options import without_secrets
from locust_llm_core.errors import InputError
from locust_llm_core.flags import flag
from locust_llm_core.runfolder.records import names_its_plan

logger = logging.getLogger("locust_llm")


class LocustHooks:
    """Lives on a master, or in a single process."""

    def __init__(
        self,
        environment: Environment,
        signals: Signals,
        targets_of: Callable[[RunOptions], list[Target]],
    ) -> None:
        """`targets_of` may refuse options, or withhold secrets, as the web form does."""
        self._targets_of = targets_of
        assert environment.runner and environment.parsed_options
        self.environment, self._signals = environment, signals
        self._runner, self._options = environment.runner, environment.parsed_options
        self.workers = Workers(environment)
        self.run: Run | None = None  # of the latest test
        self.error = ""  # why the latest test did not start, or stopped
        self._testing = False
        self._started_at = 0.0
        self._starter: Any = None  # the greenlet of Locust's own ramp
        environment.events.test_start.add_listener(self._on_test_start)
        environment.events.test_stopping.add_listener(self._on_test_stopping)
        environment.events.quitting.add_listener(self._on_quitting)

    def change_users(self, users: int) -> None:
        assert self.run and isinstance(self.run.cells, ManualLoad)
        if users != self.workers.users_asked:
            self._end_ramp(self._starter)
        self.run.cells.change_users(users)

    def _on_test_start(self, **_: Any) -> None:
        classes = [c for c in self.environment.user_classes if issubclass(c, LLMUser)]
        if self._testing or not classes:
            return
        self._testing, self._started_at = True, clock.now()
        self.run, self.error = None, ""
        try:
            output = sys.stderr if self._options.json else sys.stdout
            self.run = Run(self._spec(classes), self.workers, Terminal(output))
        except InputError as error:
            self.error = str(error)
        self._starter = gevent.getcurrent()
        gevent.spawn(self._carry_out, self.run, self._starter)

    def _spec(self, classes: list[type[LLMUser]]) -> RunSpec:
        given = RunOptions.given(self._options, "llm_")
        if host := self.environment.host or ("hosts" not in given and classes[0].host):
            given["host"] = host.strip()
        if not self.environment.web_ui:  # a listener of the locustfile's may have set the host
            given = without_secrets(given)
        options = RunOptions.parse(given)
        targets = self._targets_of(options)
        if self._options.headless:
            refuse_used_folder(options.out)
        users, run_time_s = self._runner.target_user_count or 1, self._options.run_time
        curves = plan_curves(options, list(map(described, classes)), [users])
        planned = options.users or options.rate or options.duration
        manual = not planned and len(curves) == 1 and not curves[0].finite
        if self.environment.shape_class and not manual:
            raise InputError(
                "The locustfile's load shape and a sweep would both set the users. Remove the "
                f"shape, or {flag('users')}, {flag('rate')}, {flag('duration')} and all but one "
                "profile and length."
            )
        command = ["locust", "-f", self._options.locustfile, "--headless", "-u", str(users)]
        if run_time_s:
            command += ["-t", f"{run_time_s}s"]
        if options.host:
            given["host"] = options.host
        return RunSpec(
            options=options,
            targets=targets,
            curves=curves,
            command=command + RunOptions.repeating_flags(given, "llm-"),
            resumable=names_its_plan(given),
            manual=manual,
            run_time_s=run_time_s,
            stop_timeout_s=self.environment.stop_timeout or 0.0,
        )

    def _carry_out(self, run: Run | None, starter: Any) -> None:
        # Locust is in the middle of starting, and is told nothing until it has.
        while self._runner.state not in (STATE_SPAWNING, STATE_RUNNING) and not starter.dead:
            gevent.sleep(0.01)
        if run is None or not run.spec.manual:
            self._take_over(starter)
        if run:
            run.run()
            self.error = run.error
        if self.error:
            logger.error(self.error)
        if not self.environment.web_ui or self._options.autoquit >= 0:
            exit_code = run.exit_code if run else 2
            if run and not run.spec.manual:
                exit_code = self._signals.exit_code or exit_code
            if exit_code and not self.environment.process_exit_code:
                self.environment.process_exit_code = exit_code
        if self._testing and run is self.run:
            self._take_over(starter)
            self._end_test()

    def _take_over(self, starter: Any) -> None:
        self._end_ramp(starter)
        self.workers.set_users(0)

    def _end_ramp(self, starter: Any) -> None:
        if isinstance(starter, gevent.Greenlet):
            starter.kill()

    def _end_test(self) -> None:
        web_ui = self.environment.web_ui
        if web_ui:
            self._runner.stop()
            if self._options.autoquit < 0:
                return
            gevent.sleep(self._options.autoquit)
        self._runner.quit()
        if web_ui:
            web_ui.stop()

    def _on_test_stopping(self, **_: Any) -> None:
        self._testing = False
        if run := self.run:
            limit_s = run.spec.run_time_s
            if limit_s and clock.now() - self._started_at > limit_s - 1:
                run.let_the_window_fill()
            run.stop()
            gevent.sleep(0)  # lets the exit code be set

    def _on_quitting(self, **_: Any) -> None:
        self._testing = False
        if self.run:
            if self.run.stage in ("preflight", "load"):
                self._signals.exit_code = self._signals.exit_code or 128 + signal.SIGTERM
            self.run.stop()
            gevent.sleep(0)
