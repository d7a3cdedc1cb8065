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


def host_is_for_others(environment: Environment) -> bool:
    """Tell whether --llm-hosts names our servers, and leaves -H to the suite's other classes."""
    assert environment.parsed_options
    classes: dict[str, Any] = environment.available_user_classes or {}
    has_others = not all(issubclass(each, LLMUser) for each in classes.values())
    return has_others and bool(environment.parsed_options.llm_hosts)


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
    ours = [each for each in classes.values() if issubclass(each, LLMUser)]
    for_others = host_is_for_others(environment)
    for holder in ours if for_others else [environment, options, *ours]:
        if holder.host:
            holder.host = without_secrets({"host": holder.host.strip()})["host"]
    # The page's Host field then holds them all.
    if environment.web_ui and options.llm_hosts and not for_others:
        named = ServerOptions.parse({"host": environment.host, "hosts": options.llm_hosts})
        named.check_server()
        environment.host, options.host, options.llm_hosts = named.hosts, named.hosts, ""
