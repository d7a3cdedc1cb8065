"""Listens to Locust's events, and runs a run for each test that Locust starts."""

import dataclasses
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
from locust_llm.hooks.dashboard import Dashboard
from locust_llm.hooks.locust_spec import plan_test
from locust_llm.hooks.progress import Terminal
from locust_llm.hooks.signals import Signals
from locust_llm.hooks.workers import Workers
from locust_llm.master.levels.manual import ManualLoad
from locust_llm.master.options import RunOptions, parse_address
from locust_llm.master.run import Run, RunSpec
from locust_llm_core.errors import InputError
from locust_llm_core.flags import flag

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
        self._suite = self.workers.suite
        self._dashboard = _dashboard_at(self._options.llm_prometheus)
        self.run: Run | None = None  # of the latest test
        self.error = ""  # why the latest test did not start, or stopped
        self._testing = False
        self._started_at = 0.0
        self._starter: Any = None  # the greenlet of Locust's own ramp
        self._final_users: dict[str, int] = {}  # by class, where we stopped them before Locust did
        environment.events.test_start.add_listener(self._on_test_start)
        environment.events.test_stopping.add_listener(self._on_test_stopping)
        environment.events.test_stop.add_listener(self._on_test_stop)
        environment.events.quitting.add_listener(self._on_quitting)

    def change_users(self, users: int) -> None:
        assert self.run and isinstance(self.run.cells, ManualLoad)
        if users != self.workers.users_asked:
            self._end_ramp(self._starter)
        self.run.cells.change_users(users)

    def _on_test_start(self, **_: Any) -> None:
        if self._testing:
            return
        self._suite.others_kept = None
        if left_out := self._suite.left_out:
            logger.info(f"Not started, since no task is left to them: {', '.join(left_out)}")
        if not self._suite.ours:
            return
        self._testing, self._started_at = True, clock.now()
        self.run, self.error = None, ""
        self._starter = gevent.getcurrent()
        try:
            spec = self._plan()
            if self._suite.others_kept:
                spec = dataclasses.replace(spec, await_workers=self._await_others)
            output = sys.stderr if self._options.json else sys.stdout
            self.run = Run(spec, self.workers, Terminal(output))
            if self._dashboard:
                self._dashboard.follow(self.run)
        except InputError as error:
            self.error = str(error)
        gevent.spawn(self._carry_out, self.run, self._starter)

    def _plan(self) -> RunSpec:
        return plan_test(self.environment, self._suite, self._targets_of)

    def _await_others(self) -> None:
        """Let Locust's own ramp start the suite's other users, before a sweep's first cell."""
        if isinstance(self._starter, gevent.Greenlet):
            self._starter.join()
        self.workers.set_users(0)

    def _carry_out(self, run: Run | None, starter: Any) -> None:
        # Locust is in the middle of starting, and is told nothing until it has.
        while self._runner.state not in (STATE_SPAWNING, STATE_RUNNING) and not starter.dead:
            gevent.sleep(0.01)
        if run is None or not (run.spec.manual or self._suite.others_kept):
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
        if not (self._testing and run is self.run):
            return
        if run and self._others_go_on(run):
            logger.info("The LLM run is over. The other users go on until the test ends.")
            if not run.spec.manual:
                self.workers.set_users(0)
        else:
            self._take_over(starter)
            self._end_test()

    def _others_go_on(self, run: Run) -> bool:
        """Tell whether the suite outlasts a run that had begun. Without -t, a sweep is the test."""
        if run.spec.manual:
            return bool(run.recorder and self._suite.others)
        return bool(run.recorder and self._suite.others_kept and run.spec.run_time_s)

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
            self._stop(run)

    def _stop(self, run: Run) -> None:
        if self._suite.others and run.stage != "over":
            self._stop_others()
        run.stop()
        gevent.sleep(0)  # lets the exit code be set

    def _stop_others(self) -> None:
        """Stop the suite's other users now. Locust would first wait for our report."""
        runner = self._runner
        for ramp in {self._starter, runner.spawning_greenlet} - {gevent.getcurrent()}:
            self._end_ramp(ramp)  # it would start them again
        counts = getattr(runner, "reported_user_classes_count", runner.user_classes_count)
        self._final_users = self._final_users or dict(counts)
        self._suite.stop_others()

    def _on_test_stop(self, **_: Any) -> None:
        if self._final_users:  # for the ratios in Locust's own report
            self._runner.final_user_classes_count, self._final_users = self._final_users, {}

    def _on_quitting(self, **_: Any) -> None:
        self._testing = False
        if self.run:
            if self.run.stage in ("preflight", "load"):
                self._signals.exit_code = self._signals.exit_code or 128 + signal.SIGTERM
            self._stop(self.run)


def _dashboard_at(address: str) -> Dashboard | None:
    try:
        return Dashboard(*parse_address(address, flag("prometheus"))) if address else None
    except InputError as error:
        logger.error(error)
        sys.exit(2)
