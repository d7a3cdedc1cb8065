"""`locust-llm web`: Locust's own command, with a locustfile that plays any profile."""

import argparse
import socket
import sys
from importlib import resources
from typing import Any

from locust_llm.cli.importing import locust_imported
from locust_llm.master.options import RunOptions
from locust_llm_core.errors import InputError
from locust_llm_core.flags import command_line_flag, spell_flags

EXAMPLE = "locust-llm web -H http://localhost:8000 --profile generation"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        "These fill in the start form, or fix what it does not offer. Any other flag goes to "
        "Locust, like --web-host (default: 127.0.0.1), --web-port (8089), --processes or --master."
    )
    RunOptions.add_flags(parser)
    parser.set_defaults(other_flags=[])


def main(arguments: argparse.Namespace) -> int:
    if "--web-login" in arguments.other_flags:
        raise InputError(
            "--web-login needs a locustfile that sets up Locust's login. Add an LLMUser to that "
            "file, and start it with `locust -f`."
        )
    spell_flags({name: command_line_flag(name) for name in RunOptions.declared()})
    with locust_imported():
        import locust.main

    locust.events.init_command_line_parser.add_listener(_set_defaults)
    locust.events.init.add_listener(_check_port)
    locustfile = resources.files("locust_llm.web") / "locustfile.py"
    ours = RunOptions.repeating_flags(RunOptions.given(arguments), "llm-")
    ours += [f"--llm-out={arguments.out}"] if arguments.out else []
    sys.argv = ["locust", "-f", str(locustfile), *ours, *arguments.other_flags]
    locust.main.main()
    return 0


def _set_defaults(parser: argparse.ArgumentParser) -> None:
    # Users take their own turns to start, so a slow ramp would only add waiting.
    parser.set_defaults(web_host="127.0.0.1", spawn_rate=100)


def _check_port(web_ui: Any, **_: Any) -> None:
    """Exit with a message if the page's port is taken, where Locust would end in a traceback."""
    if not web_ui:
        return
    try:
        family = socket.AF_INET6 if ":" in web_ui.host else socket.AF_INET
        socket.create_server((web_ui.host, web_ui.port), family=family).close()
    except (OSError, OverflowError) as error:
        print(
            f"error: Cannot serve the page at {web_ui.host}:{web_ui.port}: {error}. "
            "Change --web-port or --web-host.",
            file=sys.stderr,
        )
        sys.exit(2)
