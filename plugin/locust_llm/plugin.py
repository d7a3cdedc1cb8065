"""Joins us to the `locust` command. Importing `LLMUser` in a locustfile brings this in."""

import io
import signal
import sys
from typing import Any

import gevent
from locust import events
from locust.env import Environment
from locust.runners import MasterRunner, WorkerRunner

from locust_llm.hooks.events import LocustHooks
from locust_llm.hooks.logs import quieten_libraries
from locust_llm.hooks.settings.locust_flags import OURS, add_flags, say_what_was_passed_over
from locust_llm.hooks.settings.locust_options import take_secrets_out
from locust_llm.hooks.signals import Signals
from locust_llm.hooks.suite import stop_others_when_told
from locust_llm.hooks.user import LLMUser
from locust_llm.server.connection import targets_of
from locust_llm.web.form import Form, field_names
from locust_llm.web.page import Page
from locust_llm.web.page_tests import PageTests
from locust_llm.worker.worker import Worker
from locust_llm_core.flags import command_line_flag, current_spelling, spell_flags

__all__ = ["LLMUser"]


def _on_init(environment: Environment, **_: Any) -> None:
    quieten_libraries(environment)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    # `locust-llm web` has already said how its own flags are spelt.
    spell_flags({name: command_line_flag(name, "llm-") for name in OURS} | current_spelling())
    take_secrets_out(environment)
    gevent.get_hub().loop.update_now()  # or the time that imports took comes off --run-time
    main = gevent.getcurrent()
    signals = Signals([signal.SIGINT], lambda: gevent.kill(main, KeyboardInterrupt))
    if not isinstance(environment.runner, MasterRunner):
        worker = Worker(environment)
        stop_others_when_told(environment)
    if isinstance(environment.runner, WorkerRunner):
        environment.events.quitting.add_listener(lambda **_: worker.leave())
        return
    say_what_was_passed_over()
    classes: dict[str, Any] = environment.available_user_classes or {}
    if environment.web_ui and any(issubclass(each, LLMUser) for each in classes.values()):
        spell_flags(field_names())
        Page(PageTests(environment, signals, Form(environment)))
    else:
        LocustHooks(environment, signals, targets_of)


events.init_command_line_parser.add_listener(add_flags)
events.init.add_listener(_on_init)
