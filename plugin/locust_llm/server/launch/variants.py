"""A server's command line, and its variations. It is split into words, and no shell sees it."""

import os
import re
import shlex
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
_PORT_VARIABLES = ("PORT", "LLAMA_ARG_PORT", "OLLAMA_HOST")
_EVERY_ADDRESS = ("", "0.0.0.0", "::", "localhost")


@dataclass(frozen=True)
class Variant:
    name: str  # like NAME=a; empty when nothing is varied
    argv: list[str]
    env: dict[str, str]  # on top of our own environment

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


def variants(command: str, vary: str | None) -> list[Variant]:
    """Return a variant for each value of NAME=a,b,c. It fills {NAME}, or else sets a variable."""
    words = _split(command)
    name, values = _parse_vary(vary) if vary else ("", [""])
    for word in words:
        if (other := re.search(rf"(?:^|=)\{{({_NAME})\}}$", word)) and other[1] != name:
            raise InputError(
                f"{flag('launch')}: nothing fills {{{other[1]}}}. "
                f"Add {flag('vary')} {other[1]}=a,b."
            )
    placeholder = f"{{{name}}}"
    fills = bool(name) and any(placeholder in word for word in words)
    found = []
    for value in values:
        argv = [word.replace(placeholder, value) if fills else word for word in words]
        env = {}
        while argv and re.match(f"{_NAME}=", argv[0]):
            variable, _, env[variable] = argv.pop(0).partition("=")
        if not argv:
            raise InputError(
                f"{flag('launch')} names no program. Write it like 'vllm serve MODEL'."
            )
        if name and not fills:
            env[name] = value
        found.append(Variant(f"{name}={value}" if name else "", argv, env))
    return found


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
