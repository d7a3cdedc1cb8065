"""`locust-llm worker`: makes load for a master, which sends it everything but the key."""

import argparse

from locust_llm_core.units import parse_count, parse_seconds


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--master-host", default="127.0.0.1", metavar="HOST", help="default: %(default)s")
    add("--master-port", default="5557", metavar="PORT", help="default: %(default)s")
    add("--max-wait", default="5m", metavar="TIME", help="for the master; default: %(default)s")
    add("--tied-to-stdin", action="store_true", help=argparse.SUPPRESS)


def main(arguments: argparse.Namespace) -> int:
    port = parse_count(arguments.master_port, "--master-port", high=65535)
    patience_s = parse_seconds(arguments.max_wait, "--max-wait")
    import locust  # noqa: F401  # first, as it patches ssl

    from locust_llm.hooks.worker_command import work_for

    return work_for(arguments.master_host, port, patience_s, arguments.tied_to_stdin)
