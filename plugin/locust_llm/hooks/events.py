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
from locust_llm.hooks.workers import Fleet
from locust_llm.master.options import add_options, as_flags, given_options, with_prefix
from locust_llm.master.plan import plan_subjects
from locust_llm.master.recorder import refuse_used_folder
from locust_llm.master.run import Conductor, Job
from locust_llm.master.settings import Settings, parse_settings
from locust_llm.web.page import Page
from locust_llm.worker.worker import Agent
from locust_llm_core.errors import InputError

logger = logging.getLogger("locust_llm")


class Station:
    """Conducts a run for each test that Locust starts, on a master or a single process."""

    def __init__(self, environment: Environment, signals: Signals) -> None:
        assert environment.runner and environment.parsed_options
        self.environment, self._signals = environment, signals
        self._runner, self._options = environment.runner, environment.parsed_options
        self.fleet = Fleet(environment)
        self.conductor: Conductor | None = None  # of the latest test
        self.error = ""  # why the latest test did not start, or stopped
        self.confined: Callable[[Settings], Settings] = lambda settings: settings
        self._testing = False
        self._started_at = 0.0
        self._starter: Any = None  # the greenlet of Locust's own ramp
        environment.events.test_start.add_listener(self._on_test_start)
        environment.events.test_stopping.add_listener(self._on_test_stopping)
        environment.events.quitting.add_listener(self._on_quitting)

    def change_users(self, users: int) -> None:
        assert self.conductor and self.conductor.sweep
        if users != self.fleet.users_asked:
            self._end_ramp(self._starter)
        self.conductor.sweep.hold_afresh(users)

    def _on_test_start(self, **_: Any) -> None:
        classes = [c for c in self.environment.user_classes if issubclass(c, LLMUser)]
        if self._testing or not classes:
            return
        self._testing, self._started_at = True, monotonic()
        self.conductor, self.error = None, ""
        try:
            output = sys.stderr if self._options.json else sys.stdout
            self.conductor = Conductor(self._job(classes), self.environment, self.fleet, output)
        except InputError as error:
            self.error = with_prefix(str(error))
        self._starter = gevent.getcurrent()
        gevent.spawn(self._conduct, self.conductor, self._starter)

    def _job(self, classes: list[type[LLMUser]]) -> Job:
        given = given_options(self._options, "llm_")
        if host := self.environment.host or classes[0].host:
            given["host"] = host.strip()
        settings = self.confined(parse_settings(given))
        if self._options.headless:
            refuse_used_folder(settings.out)
        subjects = plan_subjects(settings, classes)
        planned = settings.users or settings.rates or settings.duration_s
        hold = not planned and len(subjects) == 1 and not subjects[0].finite
        if self.environment.shape_class and not hold:
            raise InputError(
                "The locustfile's load shape and a sweep would both set the users. Remove the "
                "shape, or --users, --rate, --duration and all but one profile and length."
            )
        users, run_time_s = self._runner.target_user_count or 1, self._options.run_time
        command = ["locust", "-f", self._options.locustfile, "--headless", "-u", str(users)]
        return Job(
            settings=settings,
            subjects=subjects,
            command=command
            + (["-t", f"{run_time_s}s"] if run_time_s else [])
            + as_flags(settings.options, "llm-"),
            default_users=[users],
            hold=hold,
            run_time_s=run_time_s,
        )

    def _conduct(self, conductor: Conductor | None, starter: Any) -> None:
        # Locust is in the middle of starting, and is told nothing until it has.
        while self._runner.state not in (STATE_SPAWNING, STATE_RUNNING) and not starter.dead:
            gevent.sleep(0.01)
        if conductor is None or not conductor.job.hold:
            self._take_over(starter)
        if conductor:
            conductor.run()
            self.error = with_prefix(conductor.error)
        if self.error:
            logger.error(self.error)
        if not self.environment.web_ui or self._options.autoquit >= 0:
            exit_code = conductor.exit_code if conductor else 2
            if conductor and not conductor.job.hold:
                exit_code = self._signals.exit_code or exit_code
            if exit_code and not self.environment.process_exit_code:
                self.environment.process_exit_code = exit_code
        if self._testing and conductor is self.conductor:
            self._take_over(starter)
            self._end_test()

    def _take_over(self, starter: Any) -> None:
        self._end_ramp(starter)
        self.fleet.set_users(0)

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
        if conductor := self.conductor:
            limit_s = conductor.job.run_time_s
            if limit_s and monotonic() - self._started_at > limit_s - 1:
                conductor.let_the_window_fill()
            conductor.stop()
            gevent.sleep(0)  # lets the exit code be set

    def _on_quitting(self, **_: Any) -> None:
        self._testing = False
        if self.conductor:
            if self.conductor.stage in ("preflight", "load"):
                self._signals.exit_code = self._signals.exit_code or 128 + signal.SIGTERM
            self.conductor.stop()
            gevent.sleep(0)


def _on_parser(parser: Any) -> None:
    add_options(parser, to_locust=True)


def _on_init(environment: Environment, **_: Any) -> None:
    quieten_libraries(environment)
    gevent.get_hub().loop.update_now()  # or the time that imports took comes off --run-time
    main = gevent.getcurrent()
    signals = Signals([signal.SIGINT], lambda: gevent.kill(main, KeyboardInterrupt))
    if not isinstance(environment.runner, MasterRunner):
        agent = Agent(environment)
    if isinstance(environment.runner, WorkerRunner):
        environment.events.quitting.add_listener(lambda **_: agent.leave())
        return
    station = Station(environment, signals)
    classes: dict[str, Any] = environment.available_user_classes or {}
    if environment.web_ui and any(issubclass(each, LLMUser) for each in classes.values()):
        Page(station)


events.init_command_line_parser.add_listener(_on_parser)
events.init.add_listener(_on_init)
