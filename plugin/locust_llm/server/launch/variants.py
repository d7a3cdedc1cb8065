"""A server's command line, and its variations. It is split into words, and no shell sees it."""

import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from locust_llm_core.errors import InputError
from locust_llm_core.units import parse_count

HIDDEN = "***"
_NAME = r"[A-Za-z_][A-Za-z0-9_]*"
_SECRET_NAME = re.compile(r"(?i)(?:.*[-_])?(?:(?:api)?key|token|secret|password)")
_EVERY_ADDRESS = ("", "0.0.0.0", "::", "localhost")


@dataclass(frozen=True)
class Variant:
    name: str  # like NAME=a; empty when nothing is varied
    argv: list[str]
    env: dict[str, str]  # on top of our own environment

    @property
    def url(self) -> str:
        """Where the command's --host and --port say that it will listen."""
        flags = dict(_settings(self.argv))
        port = parse_count(flags.get("--port", "8000"), "--launch: --port", high=65535)
        host = flags.get("--host", "")
        host = "127.0.0.1" if host in _EVERY_ADDRESS else f"[{host}]" if ":" in host else host
        return f"{'https' if '--ssl-certfile' in flags else 'http'}://{host}:{port}"


def variants(command: str, vary: str | None) -> list[Variant]:
    """`vary` reads NAME=a,b,c. It fills each {NAME}, or else sets that environment variable."""
    words = _split(command)
    name, values = _parse_vary(vary) if vary else ("", [""])
    for word in words:
        if (other := re.search(rf"(?:^|=)\{{({_NAME})\}}$", word)) and other[1] != name:
            raise InputError(f"--launch: nothing fills {{{other[1]}}}. Add --vary {other[1]}=a,b.")
    placeholder = f"{{{name}}}"
    fills = bool(name) and any(placeholder in word for word in words)
    found = []
    for value in values:
        argv = [word.replace(placeholder, value) if fills else word for word in words]
        env = {}
        while argv and re.match(f"{_NAME}=", argv[0]):
            variable, _, env[variable] = argv.pop(0).partition("=")
        if not argv:
            raise InputError("--launch names no program. Write it like 'vllm serve MODEL'.")
        if name and not fills:
            env[name] = value
        found.append(Variant(f"{name}={value}" if name else "", argv, env))
    return found


def _split(command: str) -> list[str]:
    try:
        return shlex.split(re.sub(r"\\\r?\n", "", command))
    except ValueError as error:
        raise InputError(f"--launch: {error}. Quote words as for a shell.") from None


def _parse_vary(vary: str) -> tuple[str, list[str]]:
    name, _, listed = (part.strip() for part in vary.partition("="))
    values = [value.strip() for value in listed.split(",")]
    if not re.fullmatch(_NAME, name) or not all(values) or not listed.isprintable():
        raise InputError(
            "--vary: write a name and its values, like SEQS=64,128, and put {SEQS} in --launch "
            "unless the name is an environment variable."
        )
    if len(set(values)) < len(values):
        raise InputError("--vary: a value is listed twice. Keep one.")
    if _SECRET_NAME.fullmatch(name):
        raise InputError(f"--vary: {name} looks like a secret, and its values would be published.")
    return name, values


def _settings(words: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Each NAME=value, and each word with the flag that it follows: a flag may take several."""
    flag = ""
    for word in words:
        if re.match(r"-*[\w.-]+=", word) and (word[0] == "-" or not flag):
            name, _, value = word.partition("=")
            flag = ""
            yield name, value
        elif word.startswith("-"):
            flag = word
        elif flag:
            yield flag, word


def secrets_in(words: Sequence[str]) -> list[str]:
    """The values of flags and variables with names like --api-key and HF_TOKEN."""
    assigned = [(name, value) for name, _, value in (word.partition("=") for word in words)]
    pairs = [*_settings(words), *assigned]
    named = [value for name, value in pairs if value and _SECRET_NAME.fullmatch(name)]
    # A word may be a command line of its own, as after `sh -c` or `ssh HOST`.
    inner = [secrets_in(word.split()) for word in words if len(word.split()) > 1]
    return named + [secret.strip("'\"") for secrets in inner for secret in secrets]


def hide(text: str, secrets: Sequence[str]) -> str:
    for secret in sorted(filter(None, secrets), key=len, reverse=True):
        edge = r"(?<![\w.-]){}(?![\w-])" if len(secret) < 8 else "{}"  # "x" is in every line
        text = re.sub(edge.format(re.escape(secret)), HIDDEN, text)
    return text


def redacted(command: str) -> str:
    """The command as it may be saved and shown."""
    words = _split(command)
    secrets = secrets_in(words)
    return shlex.join(hide(word, secrets) for word in words) if secrets else command
