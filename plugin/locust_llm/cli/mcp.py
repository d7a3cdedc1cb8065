"""`locust-llm mcp`: sweeps, reports and profiles as tools for an agent."""

import argparse
import importlib.util
from pathlib import Path

from locust_llm_core.errors import InputError

EXAMPLE = "locust-llm mcp --out runs"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--out",
        type=Path,
        default=Path("runs"),
        metavar="DIR",
        help="the one folder that the tools write under; default: runs",
    )


def main(arguments: argparse.Namespace) -> int:
    if importlib.util.find_spec("mcp") is None:
        raise InputError("This command needs the mcp extra: pip install 'locust-llm[mcp]'")
    from locust_llm.mcp.tools import build_server

    build_server(arguments.out.expanduser().absolute()).run()
    return 0
