"""Our settings in Locust's configuration files, as `run` and `report` read them.

This uses the same parsers as Locust, but does not import it: that would patch the interpreter.
"""

import io
import os
import sys
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from configargparse import ConfigFileParserException, DefaultConfigFileParser

from locust_llm.master.options import RunCommandOptions, RunOptions
from locust_llm_core.errors import InputError, did_you_mean
from locust_llm_core.options import Option
from locust_llm_core.text import one_line
from locust_llm_core.text_files import read_text
from locust_llm_reports.options import ReportOptions

_LIMIT_BYTES = 1_000_000
_DECLARED = ReportOptions.declared() | RunCommandOptions.declared()
_AS_IN_LOCUST = (
    *("host", "processes", "expect_workers", "expect_workers_max_wait"),
    *("master_bind_host", "master_bind_port"),
)
# Each key's option.
KEYS = {
    (name if name in _AS_IN_LOCUST else f"llm_{name}").replace("_", "-"): name for name in _DECLARED
}
# Locust must let these pass, though only our own commands act on them.
NOT_FOR_LOCUST = {
    key
    for key, name in KEYS.items()
    if key.startswith("llm-") and name not in RunOptions.declared()
}
_LOCUSTS_OWN = ("users", "profile")  # which do not mean what ours of that name do
_ABOUT_THE_RUN = ("label", "input_tokens", "output_tokens")  # `report` has these for imports
# A flag for one of these replaces the file's value for any.
_ALTERNATIVES = ({"users", "rate", "traffic"}, {"host", "hosts"}, {"api_key_env", "api_key_file"})


def as_text(value: Any, declared: Option) -> str:
    """Return a value as it would be typed after its flag."""
    if isinstance(value, list):
        return (declared.joined_by or ",").join(map(str, value))
    return str(value).strip()


def for_run(path: Path, flags: Mapping[str, str]) -> dict[str, str]:
    """Return the file's settings, with the flags in their place."""
    items = _read(path)
    keys = {KEYS[key]: key for key in items if KEYS.get(key) in RunCommandOptions.declared()}
    if "hosts" in keys:
        keys.pop("host", None)  # it is for the suite's other users
    if "users" in items and not (keys.keys() | flags.keys()) & _ALTERNATIVES[0]:
        keys["users"] = "users"  # Locust would hold that level for its run time
        if "run-time" in items:
            keys.setdefault("duration", "run-time")
    if str(items.get("processes")) == "-1":
        items["processes"] = os.cpu_count()
    _say_unused(path, "run", [key for key in items if key not in keys.values()])
    replaced = set(flags).union(*(names for names in _ALTERNATIVES if names & flags.keys()))
    return _texts(path, items, {n: key for n, key in keys.items() if n not in replaced}) | {**flags}


def for_report(path: Path, flags: Mapping[str, str]) -> dict[str, str]:
    """Return the file's settings for a report, with the flags in their place."""
    items = _read(path)
    wanted = ReportOptions.declared().keys() - {*_ABOUT_THE_RUN, *flags}
    keys = {KEYS[key]: key for key in items if KEYS.get(key) in wanted}
    return _texts(path, items, keys) | {**flags}


def _read(path: Path) -> dict[str, Any]:
    text = read_text(path, _LIMIT_BYTES)
    try:
        items = _toml(text) if path.suffix.lower() == ".toml" else _conf(text)
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path} is not valid TOML: {error}. Mend that place.") from None
    except ConfigFileParserException as error:
        line = str(error).partition(" in ")[0]  # the rest may hold a secret
        raise InputError(f"{path}: {line}. Write each setting like llm-users = 1,4,16.") from None
    if not items:
        raise InputError(
            f"{path} has no settings. Write them like llm-users = 1,4,16, or in a .toml file like "
            "llm-users = [1, 4, 16] under [tool.locust]."
        )
    for key in items:
        _check_key(path, key)
    return items


def _toml(text: str) -> dict[str, Any]:
    tools = tomllib.loads(text).get("tool")
    table = tools.get("locust") if isinstance(tools, dict) else None
    return table if isinstance(table, dict) else {}


def _conf(text: str) -> dict[str, Any]:
    items = DefaultConfigFileParser().parse(io.StringIO(text))
    return {key.removeprefix("--"): value for key, value in items.items()}


def _check_key(path: Path, key: str) -> None:
    """Refuse a key that is meant to be ours. Any other may be Locust's, or a locustfile's own."""
    if key in KEYS or key in _LOCUSTS_OWN:
        return
    plain = key.lower().replace("_", "-")
    meant = next((each for each in (plain, f"llm-{plain}") if each in KEYS), None)
    if meant or plain.startswith("llm"):
        hint = did_you_mean(meant or plain, KEYS) or " The keys are the flags, after llm-."
        raise InputError(f"{path}: {key!r:.60} is not a setting.{hint}")


def _texts(path: Path, items: Mapping[str, Any], keys: Mapping[str, str]) -> dict[str, str]:
    """Return each option's text. It is parsed here too, so that an error names the file and key."""
    texts = {name: as_text(items[key], _DECLARED[name]) for name, key in keys.items()}
    for name, text in texts.items():
        place = f"{path}: {keys[name]}"
        if not text or text.lower() in ("true", "false"):
            raise InputError(f"{place} has no value. Give one, or remove the line.")
        _DECLARED[name].parse(text, place)
    return texts


def _say_unused(path: Path, command: str, keys: list[str]) -> None:
    if keys:
        print(one_line(f"{path}: `{command}` does not use {', '.join(keys)}."), file=sys.stderr)
