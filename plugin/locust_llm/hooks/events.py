"""Joins us to the `locust` command. Importing `LLMUser` in a locustfile brings this in."""

import logging
import signal
import sys
from collections.abc import Callable
from time import monotonic
from typing import Any

import gevent
from locust import events
from locust.env import Environment
from locust.runners import STATE_RUNNING, STATE_SPAWNING, MasterRunner, WorkerRunner

from locust_llm.hooks.logs import quieten_libraries
from locust_llm.hooks.signals import Signals
from locust_llm.hooks.user import LLMUser
from locust_llm.hooks.workers import Workers
from locust_llm.master.options import add_options, as_flags, given_options, with_prefix
from locust_llm.master.plan import plan_curves
from locust_llm.master.recorder import refuse_used_folder
from locust_llm.master.run import Run, RunSpec
from locust_llm.master.settings import Settings, parse_settings
from locust_llm.web.page import Page
from locust_llm.worker.worker import Worker
from locust_llm_core.errors import InputError

logger = logging.getLogger("locust_llm")


class LocustHooks:
    """Conducts a run for each test that Locust starts, on a master or a single process."""

    def __init__(self, environment: Environment, signals: Signals) -> None:
        assert environment.runner and environment.parsed_options
        self.environment, self._signals = environment, signals
        self._runner, self._options = environment.runner, environment.parsed_options
        self.workers = Workers(environment)
        self.run: Run | None = None  # of the latest test
        self.error = ""  # why the latest test did not start, or stopped
        self.confined: Callable[[Settings], Settings] = lambda settings: settings
        self._testing = False
        self._started_at = 0.0
        self._starter: Any = None  # the greenlet of Locust's own ramp
        environment.events.test_start.add_listener(self._on_test_start)
        environment.events.test_stopping.add_listener(self._on_test_stopping)
        environment.events.quitting.add_listener(self._on_quitting)

    def change_users(self, users: int) -> None:
        assert self.run and self.run.sweep
        if users != self.workers.users_asked:
            self._end_ramp(self._starter)
        self.run.sweep.hold_afresh(users)

    def _on_test_start(self, **_: Any) -> None:
        classes = [c for c in self.environment.user_classes if issubclass(c, LLMUser)]
        if self._testing or not classes:
            return
        self._testing, self._started_at = True, monotonic()
        self.run, self.error = None, ""
        try:
            output = sys.stderr if self._options.json else sys.stdout
            self.run = Run(self._spec(classes), self.environment, self.workers, output)
        except InputError as error:
            self.error = with_prefix(str(error))
        self._starter = gevent.getcurrent()
        gevent.spawn(self._conduct, self.run, self._starter)

    def _spec(self, classes: list[type[LLMUser]]) -> RunSpec:
        given = given_options(self._options, "llm_")
        if host := self.environment.host or classes[0].host:
            given["host"] = host.strip()
        settings = self.confined(parse_settings(given))
        if self._options.headless:
            refuse_used_folder(settings.out)
        curves = plan_curves(settings, classes)
        planned = settings.users or settings.rates or settings.duration_s
        hold = not planned and len(curves) == 1 and not curves[0].finite
        if self.environment.shape_class and not hold:
            raise InputError(
                "The locustfile's load shape and a sweep would both set the users. Remove the "
                "shape, or --users, --rate, --duration and all but one profile and length."
            )
        users, run_time_s = self._runner.target_user_count or 1, self._options.run_time
        command = ["locust", "-f", self._options.locustfile, "--headless", "-u", str(users)]
        return RunSpec(
            settings=settings,
            curves=curves,
            command=command
            + (["-t", f"{run_time_s}s"] if run_time_s else [])
            + as_flags(settings.options, "llm-"),
            default_users=[users],
            hold=hold,
            run_time_s=run_time_s,
        )

    def _conduct(self, run: Run | None, starter: Any) -> None:
        # Locust is in the middle of starting, and is told nothing until it has.
        while self._runner.state not in (STATE_SPAWNING, STATE_RUNNING) and not starter.dead:
            gevent.sleep(0.01)
        if run is None or not run.spec.hold:
            self._take_over(starter)
        if run:
            run.run()
            self.error = with_prefix(run.error)
        if self.error:
            logger.error(self.error)
        if not self.environment.web_ui or self._options.autoquit >= 0:
            exit_code = run.exit_code if run else 2
            if run and not run.spec.hold:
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
            if limit_s and monotonic() - self._started_at > limit_s - 1:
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


def _on_parser(parser: Any) -> None:
    add_options(parser, to_locust=True)


def _on_init(environment: Environment, **_: Any) -> None:
    quieten_libraries(environment)
    gevent.get_hub().loop.update_now()  # or the time that imports took comes off --run-time
    main = gevent.getcurrent()
    signals = Signals([signal.SIGINT], lambda: gevent.kill(main, KeyboardInterrupt))
    if not isinstance(environment.runner, MasterRunner):
        worker = Worker(environment)
    if isinstance(environment.runner, WorkerRunner):
        environment.events.quitting.add_listener(lambda **_: worker.leave())
        return
    hooks = LocustHooks(environment, signals)
    classes: dict[str, Any] = environment.available_user_classes or {}
    if environment.web_ui and any(issubclass(each, LLMUser) for each in classes.values()):
        Page(hooks)


events.init_command_line_parser.add_listener(_on_parser)
events.init.add_listener(_on_init)
