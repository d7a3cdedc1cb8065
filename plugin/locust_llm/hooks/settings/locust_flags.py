"""Adds our options to Locust's command line and to its configuration files."""

import argparse
import logging
from collections.abc import Sequence
from typing import Any

from locust_llm.hooks.settings.config_file import NOT_FOR_LOCUST, as_text
from locust_llm.master.options import RunOptions
from locust_llm_core.flags import command_line_flag
from locust_llm_core.options import add_flag

logger = logging.getLogger("locust_llm")

OURS = {name: each for name, each in RunOptions.declared().items() if name != "host"}
_EXAMPLE = "locust -f locustfile.py --headless -H http://localhost:8000 --llm-users 1,4,16"
_passed_over: set[str] = set()  # keys of the configuration files


def add_flags(parser: Any) -> None:
    for name, declared in OURS.items():
        # Locust's form breaks on a default of None, and we draw our own fields.
        flags = [command_line_flag(name, "llm-")]
        add_flag(parser, flags, declared, default="", include_in_web_ui=False)
    parser.add_argument("--llm-help", action=_Help, include_in_web_ui=False)
    locusts_own = parser.convert_item_to_command_line_arg

    def convert(action: argparse.Action | None, key: str, value: Any) -> Any:
        if action is None and key in NOT_FOR_LOCUST:
            _passed_over.add(key)
            return []
        if action and (declared := OURS.get(action.dest.partition("llm_")[2])):
            value = as_text(value, declared)  # Locust would refuse a list
        return locusts_own(action, key, value)

    parser.convert_item_to_command_line_arg = convert


def say_what_was_passed_over() -> None:
    if _passed_over:
        logger.info(f"Only the locust-llm command uses {', '.join(sorted(_passed_over))}.")


class _Help(argparse.Action):
    """Lists our options. Locust answers --help before it reads the locustfile that imports us."""

    def __init__(self, option_strings: Sequence[str], dest: str) -> None:
        hidden = argparse.SUPPRESS
        super().__init__(option_strings, hidden, nargs=0, default=hidden, help=hidden)

    def __call__(self, parser: argparse.ArgumentParser, *_: Any, **__: Any) -> None:
        ours = argparse.ArgumentParser(
            usage="locust [Locust's options] [these options] [UserClass ...]",
            description="Without its first dashes, each is also a key of a configuration file.",
            add_help=False,
        )
        groups = {
            each.group: ours.add_argument_group(each.group or "the run") for each in OURS.values()
        }
        for name, declared in OURS.items():
            add_flag(groups[declared.group], [command_line_flag(name, "llm-")], declared)
        print(f"{ours.format_help()}\nexample:\n  {_EXAMPLE}")
        parser.exit()
