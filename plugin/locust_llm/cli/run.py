"""`locust-llm run`: a sweep, and its report."""

import argparse
from pathlib import Path

from locust_llm.cli.importing import locust_imported
from locust_llm.cli.report import add_config_flag
from locust_llm.master.options import RunCommandOptions
from locust_llm_core.errors import InputError
from locust_llm_core.flags import flag

EXAMPLE = """\
locust-llm run --host http://localhost:8000 --profile generation --users 1,4,16,64
locust-llm run --config locust.conf --slo 'ttft_p95<1.2s' --junit gates.xml"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        "With no --profile: classification and generation. With no load: 1 to 128 users, doubling, "
        "and up to four more levels to find the knee."
    )
    add_config_flag(parser)
    RunCommandOptions.add_flags(parser)
    parser.add_argument(
        "--resume",
        action="store_true",
        help="run the missing and invalid cells of --out, and add any --users or --rate to it",
    )


def main(arguments: argparse.Namespace) -> int:
    for name, value in vars(arguments).items():
        if isinstance(value, str) and not value.strip():  # as from an unset shell variable
            raise InputError(f"{flag(name)} is empty. Give a value, or leave it out.")
    with locust_imported():
        from locust_llm.hooks.commands.run_command import run_variants
    given = RunCommandOptions.given(arguments)
    if arguments.config:
        from locust_llm.hooks.settings.config_file import for_run

        given = for_run(Path(arguments.config), given)
    return run_variants(given, resume=arguments.resume)
