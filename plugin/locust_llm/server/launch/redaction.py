"""Finds the secrets in a server's command and environment, to keep them out of what is saved."""

import contextlib
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from urllib.parse import unquote

from locust_llm.access.hiding import parts_of
from locust_llm.access.urls import secrets_in_query

_SECRET_WORD = re.compile(
    r"\w*(?:keys?|token|secrets?|passwords?|passwd|passphrase|credentials?)"
    r"|tokens|pass|pwd?|pin|auth|authorization|cookie|headers?|dsn|hft"
)
_NAMES_OF_PLACES = ("file", "path", "dir", "env")  # as in --api-key-file
_SWITCH = re.compile(r"(?i)[01]|true|false|on|off|yes|no|none|auto|\{\w+\}")
_NUMBER = re.compile(r"[\d.,]+[kKmM]?")
_LONGEST_PLAIN_NUMBER = 5  # in a variable that we do not know
_SERVERS_VARIABLE = re.compile(
    r"(VLLM|SGLANG|OLLAMA|LLAMA|TPU|LIBTPU|JAX|XLA|CUDA|NCCL|OMP|TORCH|MAX)_\w+"
)
_HARMLESS_VARIABLE = re.compile(
    r"(LD_LIBRARY_|PYTHON)?PATH|HOME|LANG|TMPDIR|HF_HOME|HF_HUB_CACHE|MODEL_IMPL_TYPE|OLLAMA_HOST"
    r"|(LIBTPU_INIT_ARGS|XLA_FLAGS|JAX_PLATFORMS|OLLAMA_KV_CACHE_TYPE|GLOO_SOCKET_IFNAME)"
    r"|VLLM_(\w+_(BACKEND|METHOD|LEVEL|PATH|ROOT|DIR|DEVICE)|HOST_IP)"
)
_ASSIGNMENT = re.compile(r"(?s)(?:--env=|-e(?=[A-Z]))?([A-Za-z_]\w*)=(.+)")
_URL = re.compile(r"[a-z][\w+.-]*://[^\s\"']+", re.IGNORECASE)
_NAMED_IN_TEXT = re.compile(
    r"""([\w-]+)["']?\s*[:=]\s*(?:"((?:[^"\\]|\\.)+)"|'([^']+)'|([^\s"',;{}]+))"""
)
_HEADER = re.compile(r"[\w-]+: *(.+)")
_KNOWN_KEYS = re.compile(r"\b(?:hf_|sk-|ya29\.|AIza)[\w.-]{20,}")


def is_secret(name: str, value: str) -> bool:
    """Tell whether the name of a flag, a variable or a field says that its value is secret."""
    words = re.findall(r"[a-z0-9]+", name.lower())
    if not words or words[-1] in _NAMES_OF_PLACES or _SWITCH.fullmatch(value):
        return False
    if _NUMBER.fullmatch(value):  # like --max-tokens 8, but not DB_PIN=1234
        return words[-1] != "tokens" and bool(_SECRET_WORD.fullmatch(words[-1]))
    return any(map(_SECRET_WORD.fullmatch, words))


def secrets_in_command(words: Sequence[str]) -> list[str]:
    """Return the values of secret flags, and those of all variables not known to be harmless."""
    found = []
    for name, value in settings_in(words):
        if name.startswith("-") and is_secret(name, value):
            found += parts_of(value) if len(value.split()) > 1 else [value]
        elif name in ("-H", "--header") and (header := _HEADER.fullmatch(value)):
            found += parts_of(header[1])
        elif name in ("-u", "--user") and not re.fullmatch(r"[\d:]+", value):
            found.append(value.partition(":")[2])
    for word in words:
        if (assigned := _ASSIGNMENT.fullmatch(word)) and not _is_harmless(*assigned.groups()):
            found.append(assigned[2])
        found += secrets_in_text(word)
        if len(word.split()) > 1:  # it may be a command of its own, as after `sh -c` or `ssh HOST`
            found += secrets_in_command(_inner_words(word))
    return [secret for secret in found if secret]


def secrets_in_environment(environment: Mapping[str, str]) -> list[str]:
    """Return the values that look secret. Hiding all the others would leave no log to read."""
    named = [
        value for name, value in environment.items() if name != "PWD" and is_secret(name, value)
    ]
    return named + [secret for value in environment.values() for secret in secrets_in_text(value)]


def secrets_in_text(text: str) -> list[str]:
    """Return a URL's login and query, a secret field of JSON, and keys of well-known forms."""
    found = _KNOWN_KEYS.findall(text)
    for url in _URL.findall(text):
        login = url.partition("://")[2].partition("?")[0].rpartition("@")[0]
        user, colon, password = login.partition(":")
        if colon:
            found += [password, unquote(password)]
        elif "/" not in user:  # a token may stand in place of the user
            found.append(user)
        found += secrets_in_query(url)
    for name, *forms in _NAMED_IN_TEXT.findall(text):
        if is_secret(name, value := "".join(forms)) and not value.startswith("//"):
            found.append(value)
    return [secret for secret in found if secret]


def settings_in(words: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Yield each NAME=value, and each word with the flag that it follows: one may take several."""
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


def _is_harmless(name: str, value: str) -> bool:
    if is_secret(name, value):
        return False
    if _NUMBER.fullmatch(value):
        return len(value) <= _LONGEST_PLAIN_NUMBER or bool(_SERVERS_VARIABLE.fullmatch(name))
    return bool(_SWITCH.fullmatch(value) or _HARMLESS_VARIABLE.fullmatch(name))


def _inner_words(word: str) -> list[str]:
    with contextlib.suppress(ValueError):
        lexer = shlex.shlex(word, posix=True, punctuation_chars=";&|")
        lexer.whitespace_split, lexer.commenters = True, ""
        if (words := list(lexer)) != [word]:
            return words
    return [piece.strip("'\"") for piece in word.split()]
