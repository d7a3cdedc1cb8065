"""The `locust-llm` command. It imports only the subcommand that was named, to start fast."""

import argparse
import importlib
import io
import os
import sys

from locust_llm_core.errors import InputError
from locust_llm_core.options import KeepLast
from locust_llm_core.version import VERSION

_EXAMPLE = "locust-llm run --host http://localhost:8000 --profile generation --users auto"

# Each is a module here with EXAMPLE, add_arguments(parser) and main(arguments) -> exit code.
COMMANDS = {
    "run": "sweep a server and report how it scales",
    "report": "turn runs or imported results into curves and advice",
    "plan": "size a fleet and its autoscaler for a day's traffic",
    "calibrate": "measure a server briefly, and fit a model of it: its twin",
    "predict": "ask a twin about other workloads, loads or limits",
    "tune": "search a twin for the server limits that carry the most",
    "profile": "list, show, check, start or fit workload profiles",
    "web": "open Locust's web UI with the LLM tab",
    "worker": "generate load for a master on another machine",
    "simulate": "start a stand-in server",
    "padding": "estimate the best VLLM_TPU_BUCKET_PADDING_GAP",
    "mcp": "serve the Model Context Protocol over stdio",
}


class _Parser(argparse.ArgumentParser):
    """Ends its help with the examples of its command, unwrapped, so that they can be pasted."""

    examples = ""

    def format_help(self) -> str:
        own = [f"  {line}\n" for line in self.examples.splitlines() if line.startswith(self.prog)]
        return "".join([super().format_help(), "\nexample:\n", *own])


def build_parser(named: str) -> argparse.ArgumentParser:
    """Return a parser that knows the flags of the named command alone."""
    _Parser.examples = _EXAMPLE
    parser = _Parser(
        prog="locust-llm", description="Find how many users one LLM replica can carry."
    )
    parser.add_argument("--version", action="version", version=f"locust-llm {VERSION}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, purpose in COMMANDS.items():
        command = commands.add_parser(name, help=purpose, description=purpose, allow_abbrev=False)
        if name == named:
            command.register("action", None, KeepLast)
            module = importlib.import_module(f"locust_llm.cli.{name}")
            module.add_arguments(command)
            _Parser.examples = getattr(module, "EXAMPLE", "")
            command.set_defaults(main=module.main)
    return parser


def main() -> int:
    parser = build_parser("".join(sys.argv[1:2]))
    arguments, unknown = parser.parse_known_args()
    if unknown and "other_flags" not in arguments:  # a command that passes them on declares this
        parser.error(f"unrecognized arguments: {' '.join(unknown)}")
    arguments.other_flags = unknown
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        exit_code: int = arguments.main(arguments)
        sys.stdout.flush()
    except InputError as error:
        print(f"error: {error}", file=sys.stderr)
        return error.exit_code
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    return exit_code
