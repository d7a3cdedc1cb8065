"""`locust-llm run`: a sweep, and its report."""

import argparse
import gc

from locust_llm.master.options import add_options, given_options
from locust_llm_core.errors import InputError

_CLUSTER_FLAGS = (
    ("--processes", "N", "worker processes to start on this machine"),
    ("--expect-workers", "N", "workers that are started elsewhere, with `locust-llm worker`"),
    ("--expect-workers-max-wait", "TIME", "how long they may take to arrive; default: 2m"),
    ("--master-bind-host", "ADDRESS", "where to listen for them; default: every address"),
    ("--master-bind-port", "PORT", "default: 5557"),
)
_LAUNCH_FLAGS = (
    ("--launch", "COMMAND", "start this server first and stop it afterwards; no shell is used"),
    ("--vary", "NAME=A,B", "repeat for each value of {NAME} in the command, or of that variable"),
    ("--launch-timeout", "TIME", "how long it may take to become healthy; default: 1h"),
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        "With no --profile: classification and generation. With no load: 1 to 128 users, doubling."
    )
    parser.add_argument("--host", metavar="URL", help="the server, like http://localhost:8000")
    add_options(parser)
    parser.add_argument("--resume", action="store_true", help="run the cells that --out lacks")
    for title, flags in (("more cores", _CLUSTER_FLAGS), ("launching", _LAUNCH_FLAGS)):
        group = parser.add_argument_group(title)
        for flag, metavar, purpose in flags:
            group.add_argument(flag, metavar=metavar, help=purpose)


def main(arguments: argparse.Namespace) -> int:
    for name, value in vars(arguments).items():
        if isinstance(value, str) and not value.strip():  # as from an unset shell variable
            raise InputError(f"--{name.replace('_', '-')} is empty. Give a value, or leave it out.")
    gc.disable()  # imports make no garbage, and looking for it takes a fifth of their time
    import locust  # noqa: F401  # first, as it patches ssl

    from locust_llm.hooks.run_command import Errand

    gc.freeze()
    gc.enable()
    names = [flag[2:].replace("-", "_") for flag, _, _ in _CLUSTER_FLAGS + _LAUNCH_FLAGS]
    extras = {name: text for name in names if (text := getattr(arguments, name)) is not None}
    return Errand(given_options(arguments), extras, arguments.resume).carry_out()
