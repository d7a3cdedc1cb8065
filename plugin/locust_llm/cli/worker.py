"""`locust-llm worker`: makes load for a master, which sends it everything but secrets."""

import argparse

from locust_llm.access.secrets import SECRETS
from locust_llm.cli.importing import locust_imported
from locust_llm.server.options import FOR_WORKERS, ServerOptions, keep_for_worker
from locust_llm_core.flags import command_line_flag
from locust_llm_core.options import add_flag
from locust_llm_core.units import parse_count, parse_seconds

EXAMPLE = "locust-llm worker --master-host load-master"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--master-host", default="127.0.0.1", metavar="HOST", help="default: %(default)s")
    add("--master-port", default="5557", metavar="PORT", help="default: %(default)s")
    add("--max-wait", default="5m", metavar="TIME", help="to find the master; default: %(default)s")
    add("--tied-to-stdin", action="store_true", help=argparse.SUPPRESS)
    secrets = parser.add_argument_group(
        "secrets", "As on the master, which never sends them. A URL is needed only for its query."
    )
    for name in FOR_WORKERS:
        add_flag(secrets, [command_line_flag(name)], ServerOptions.declared()[name])


def main(arguments: argparse.Namespace) -> int:
    port = parse_count(arguments.master_port, "--master-port", high=65535)
    patience_s = parse_seconds(arguments.max_wait, "--max-wait")
    SECRETS.take_from_parent()
    keep_for_worker(ServerOptions.given(arguments))
    with locust_imported():
        from locust_llm.hooks.commands.worker_command import work_for
    return work_for(arguments.master_host, port, patience_s, arguments.tied_to_stdin)
