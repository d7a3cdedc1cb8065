"""A server's command line, and its variations. It is split into words, and no shell sees it."""

import itertools
import math
import os
import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass

from locust_llm.access.hiding import HIDDEN, pattern_of
from locust_llm.server.launch.redaction import (
    is_secret,
    secrets_in_command,
    secrets_in_text,
    settings_in,
)
from locust_llm_core.errors import InputError
from locust_llm_core.flags import flag
from locust_llm_core.server_kinds import kind_started_by
from locust_llm_core.units import parse_count

_NAME = r"[A-Za-z_][A-Za-z0-9_]*"
_MOST_VARIANTS = 100
_CONTAINER_TOOLS = ("docker", "podman")
_PORT_VARIABLES = ("PORT", "LLAMA_ARG_PORT", "OLLAMA_HOST")
_EVERY_ADDRESS = ("", "0.0.0.0", "::", "localhost")


@dataclass(frozen=True)
class Variant:
    name: str  # like `SEQS=64 GAP=0`; empty when nothing is varied
    argv: list[str]
    env: dict[str, str]  # on top of our own environment

    @property
    def command(self) -> str:
        """As it would be typed into a shell, with its secrets hidden."""
        variables = [f"{name}={value}" for name, value in self.env.items()]
        words = shlex.split(redacted(shlex.join([*variables, *self.argv])))
        assigned = (word.partition("=") for word in words[: len(variables)])
        quoted = [f"{name}={shlex.quote(value)}" for name, _, value in assigned]
        return " ".join([*quoted, shlex.join(words[len(variables) :])])

    def changed(self, name: str, settings: Mapping[str, int]) -> "Variant":
        """Return it with these flags and variables, in place of any that it has."""
        argv, env = list(self.argv), dict(self.env)
        for setting, value in settings.items():
            spelt = re.escape(setting).replace(r"\-", "[-_]")
            pattern = re.compile(rf"(?<![\w-])({spelt}[= ])[^\s'\"]+")
            places = [n for n, word in enumerate(argv[:-1]) if re.fullmatch(spelt, word)]
            if any(map(pattern.search, argv)):  # joined by =, or inside a quoted command
                argv = [pattern.sub(rf"\g<1>{value}", word) for word in argv]
            elif setting.startswith("-") and places:
                argv[places[-1] + 1] = str(value)
            elif setting.startswith("-") and _ends_in_a_script(argv):
                raise InputError(
                    f"{flag('launch')}: a flag after the quoted command would be ignored. Write "
                    f"{setting}, with its present value, inside the quotes."
                )
            elif setting.startswith("-"):
                argv += [setting, str(value)]
            elif os.path.basename(argv[0]) in _CONTAINER_TOOLS and "run" in argv:
                argv.insert(argv.index("run") + 1, f"--env={setting}={value}")
            else:
                env[setting] = str(value)
        return Variant(name, argv, env)

    @property
    def settings(self) -> dict[str, str]:
        """Its variables and its flags, also those of a command within it. The last one counts."""
        words = [word for words in self.argv for word in words.split()]
        found = os.environ | self.env
        for name, value in settings_in(words):
            if name in ("-e", "--env"):
                name, _, value = value.partition("=")
            found[name.replace("_", "-") if name.startswith("-") else name] = value
        return found

    @property
    def url(self) -> str:
        """Where the command's --host and --port, or its server's defaults, say it will listen."""
        flags = dict(settings_in(self.argv))
        host = flags.get("--host", "")
        if host in _EVERY_ADDRESS:
            host = "127.0.0.1"
        elif ":" in host:
            host = f"[{host}]"
        return f"{'https' if '--ssl-certfile' in flags else 'http'}://{host}:{self._port(flags)}"

    def _port(self, flags: dict[str, str]) -> int:
        if "--port" in flags:
            return parse_count(flags["--port"], f"{flag('launch')}: --port", high=65535)
        # A container's published port, or one in a variable, comes before the default.
        published = [text for name, text in settings_in(self.argv) if name in ("-p", "--publish")]
        places = [text.rpartition(":")[0] for text in published]
        places += [self.env.get(name, "") for name in _PORT_VARIABLES]
        ports = (re.fullmatch(r"(?:.*:)?([0-9]{2,5})", place) for place in places)
        return next((int(port[1]) for port in ports if port), kind_started_by(self.argv).port)


def _ends_in_a_script(argv: list[str]) -> bool:
    return bool(re.search(r"sh( -\w+)* -\w*c$", " ".join(argv[:-1])))


def variants(command: str, vary: str | None) -> list[Variant]:
    """Return a variant for each combination of the lines of `vary`, which read NAME=a,b,c."""
    words = _split(command)
    axes = [_parse_vary(line) for line in vary.split("\n")] if vary else []
    names = [name for name, _ in axes]
    if twice := [name for name in names if names.count(name) > 1]:
        raise InputError(f"{flag('vary')}: {twice[0]} is varied twice. List its values once.")
    if (count := math.prod(len(values) for _, values in axes)) > _MOST_VARIANTS:
        raise InputError(
            f"{flag('vary')}: that makes {count:,} launches, over the limit of {_MOST_VARIANTS}. "
            "Let `locust-llm tune` narrow them down."
        )
    for word in words:
        if (other := re.search(rf"(?:^|=)\{{({_NAME})\}}$", word)) and other[1] not in names:
            raise InputError(
                f"{flag('launch')}: nothing fills {{{other[1]}}}. "
                f"Add {flag('vary')} {other[1]}=a,b."
            )
    combinations = itertools.product(*(values for _, values in axes))
    return [_variant(words, dict(zip(names, values, strict=True))) for values in combinations]


def _variant(words: list[str], values: dict[str, str]) -> Variant:
    """Each value fills its {NAME}, or else sets that variable."""
    argv = [re.sub(rf"\{{({_NAME})\}}", lambda m: values.get(m[1], m[0]), word) for word in words]
    env = {}
    while argv and re.match(f"{_NAME}=", argv[0]):
        variable, _, env[variable] = argv.pop(0).partition("=")
    if not argv:
        raise InputError(f"{flag('launch')} names no program. Write it like 'vllm serve MODEL'.")
    env |= {name: value for name, value in values.items() if f"{{{name}}}" not in " ".join(words)}
    return Variant(" ".join(f"{name}={value}" for name, value in values.items()), argv, env)


def _split(command: str) -> list[str]:
    try:
        return shlex.split(re.sub(r"\\\r?\n", "", command))
    except ValueError as error:
        raise InputError(f"{flag('launch')}: {error}. Quote words as for a shell.") from None


def _parse_vary(vary: str) -> tuple[str, list[str]]:
    name, _, listed = (part.strip() for part in vary.partition("="))
    values = [value.strip() for value in listed.split(",")]
    if not re.fullmatch(_NAME, name) or not all(values) or not listed.isprintable():
        raise InputError(
            f"{flag('vary')}: write a name and its values, like SEQS=64,128, and put {{SEQS}} in "
            f"{flag('launch')} unless the name is an environment variable."
        )
    if len(set(values)) < len(values):
        raise InputError(f"{flag('vary')}: a value is listed twice. Keep one.")
    if any(is_secret(name, value) or secrets_in_text(value) for value in values):
        raise InputError(
            f"{flag('vary')}: {name} looks like a secret, and its values would be published. "
            f"Set it in {flag('launch')}, and make a run for each value."
        )
    return name, values


def redacted(command: str) -> str:
    """Return the command as it may be saved and shown."""
    words = _split(command)
    if not (secrets := secrets_in_command(words)):
        return command
    pattern = pattern_of(secrets)
    return shlex.join(pattern.sub(HIDDEN, word) for word in words)


def is_saved_as(command: str, saved: str) -> bool:
    """Tell whether `saved` is this command with some secrets hidden, by whichever release."""
    if redacted(command) == redacted(saved):
        return True
    words, saved_words = _split(command), _split(saved)
    patterns = [".*".join(map(re.escape, word.split(HIDDEN))) for word in saved_words]
    return len(words) == len(patterns) and all(
        re.fullmatch(pattern, word, re.DOTALL)
        for pattern, word in zip(patterns, words, strict=True)
    )
