"""Takes secrets out of Locust's options, which it sends to workers and shows in its pages."""

import logging
import sys
from typing import Any

from locust.env import Environment
from locust.runners import WorkerRunner

from locust_llm.hooks.user import LLMUser
from locust_llm.server.options import ServerOptions, keep_for_worker, without_secrets
from locust_llm_core.errors import InputError

logger = logging.getLogger("locust_llm")


def take_secrets_out(environment: Environment) -> None:
    try:
        _take_out(environment)
    except InputError as error:
        logger.error(error)
        sys.exit(2)


def _take_out(environment: Environment) -> None:
    options = environment.parsed_options
    assert options
    given = ServerOptions.given(options, "llm_")
    if isinstance(environment.runner, WorkerRunner):
        keep_for_worker(given)
    for name, text in without_secrets(given).items():
        setattr(options, f"llm_{name}", text)
    classes: dict[str, Any] = environment.available_user_classes or {}
    for holder in [environment, options, *(c for c in classes.values() if issubclass(c, LLMUser))]:
        if holder.host:
            holder.host = without_secrets({"host": holder.host.strip()})["host"]
    if environment.web_ui and options.llm_hosts:  # the page's Host field then holds them all
        named = ServerOptions.parse({"host": environment.host, "hosts": options.llm_hosts})
        named.check_server()
        environment.host, options.host, options.llm_hosts = named.hosts, named.hosts, ""
