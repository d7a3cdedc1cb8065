"""The options that say how to reach the server. This imports neither Locust nor ssl."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Literal

from locust_llm.access.hiding import HIDDEN
from locust_llm.access.secrets import SECRETS
from locust_llm.access.urls import parse_hosts, parse_metrics_urls, shown, split_urls
from locust_llm_core.errors import InputError
from locust_llm_core.flags import flag
from locust_llm_core.options import Options, as_text, option
from locust_llm_core.units import parse_seconds
from locust_llm_core.workload.request import CLIENT_HEADERS, HEADER_NAME

_server = partial(option, group="the server")
_URL_PARSERS = {"host": parse_hosts, "hosts": parse_hosts, "metrics_url": parse_metrics_urls}
FOR_WORKERS = ("host", "hosts", "header", "api_key_file")


def without_secrets(given: Mapping[str, str]) -> dict[str, str]:
    """Move the secrets in these options to SECRETS. Every front end does this first."""
    texts = dict(given)
    for name, parse in _URL_PARSERS.items():
        if re.search("[?@]", texts.get(name, "")):
            texts[name] = ",".join(map(SECRETS.keep_url, parse(texts[name], flag(name))))
    if "header" in texts:
        headers = _parse_headers(texts["header"], flag("header"))
        if len({name.lower() for name, _ in headers}) < len(headers):
            raise InputError(f"{flag('header')}: a header is given twice. Keep one.")
        for name, value in headers:
            if value != HIDDEN:
                SECRETS.keep_header(name, value)
        texts["header"] = "\n".join(f"{name}: {HIDDEN}" for name, _ in headers)
    return texts


def keep_for_worker(given: Mapping[str, str]) -> None:
    """Keep the secrets that a worker was given, since its master will only name them."""
    if "api_key_file" in without_secrets(given):
        SECRETS.keep_key_file(given["api_key_file"])


def _parse_headers(text: str, what: str) -> list[tuple[str, str]]:
    """Return each name and value. No error shows a value, or what may be one."""
    headers = []
    for line in text.split("\n"):
        name, colon, value = (part.strip() for part in line.partition(":"))
        if not colon or not HEADER_NAME.fullmatch(name):
            raise InputError(f"{what}: write a name, a colon and a value, like 'X-Team: search'.")
        _parse_header_name(name, what)
        if not (value and value.isascii() and value.isprintable()):
            raise InputError(f"{what}: {name} needs a value, as one line of ASCII text.")
        headers.append((name, value))
    return headers


def _parse_header_names(text: str, what: str) -> tuple[str, ...]:
    return tuple(sorted({name.lower() for name, _ in _parse_headers(text, what)}))


def _parse_header_name(text: str, what: str) -> str:
    if not HEADER_NAME.fullmatch(text):
        raise InputError(f"{what}: give only the header's name, like api-key, and not the key.")
    if CLIENT_HEADERS.fullmatch(text.lower()):
        raise InputError(f"{what}: locust-llm sets {text} itself. Leave it out.")
    return text.lower()


def _parse_hosts(text: str, what: str) -> str:
    hosts = list(map(shown, parse_hosts(text, what)))
    if twice := [host for host in hosts if hosts.count(host) > 1]:
        raise InputError(f"{what}: {twice[0]} is listed twice. Keep one.")
    return ",".join(hosts)


def _parse_metrics_urls(text: str, what: str) -> tuple[str, ...]:
    return tuple(dict.fromkeys(map(shown, parse_metrics_urls(text, what))))


def _parse_transport(text: str, what: str) -> str:
    if text.lower() not in ("fast", "openai"):
        raise InputError(f"{what}: {text.lower()!r} is unknown. Use fast or openai.")
    return text.lower()


@dataclass(frozen=True, kw_only=True)
class ServerOptions(Options):
    host: str = _server(
        _parse_hosts,
        "URL",
        "the server, like http://localhost:8000",
        unset="",
        short_flag="-H",
        several="To share the load, give --hosts URL,URL.",
    )
    hosts: str = _server(
        _parse_hosts, "URL,URL", "several replicas, which share the load", unset="", joined_by=","
    )
    model: str = _server(
        as_text,
        "NAME",
        "the model to ask for",
        unset="",
        unset_means="the server's only model",
        form_label="Model",
    )
    # The default is above the queue wait of a thousand users on one replica.
    timeout: float = _server(
        parse_seconds,
        "TIME",
        "deadline for a whole request",
        default="30m",
        form_label="Request timeout",
    )
    transport: Literal["fast", "openai"] = _server(
        _parse_transport, "NAME", "fast, or openai to go through a proxy", default="fast"
    )
    api_key_env: str = _server(
        as_text,
        "NAME",
        "the variable that holds the key",
        default="OPENAI_API_KEY",
        may_change_on_resume=True,
    )
    api_key_file: str | None = _server(
        as_text,
        "FILE",
        "a file that holds the key, read again whenever it changes",
        is_path=True,
        may_change_on_resume=True,
    )
    api_key_header: str = _server(
        _parse_header_name,
        "NAME",
        "the header that carries the bare key, like api-key",
        unset="",
        unset_means="Authorization, after Bearer",
        may_change_on_resume=True,
    )
    header: tuple[str, ...] = _server(
        _parse_header_names,
        "'NAME: VALUE'",
        "a header for every request to the host, whose value is never saved",
        unset=(),
        joined_by="\n",
        may_change_on_resume=True,
    )
    ca_file: str | None = _server(
        as_text,
        "FILE",
        "a PEM file with the server's certificate authority",
        is_path=True,
        may_change_on_resume=True,
    )
    metrics_url: tuple[str, ...] | None = _server(
        _parse_metrics_urls,
        "URL",
        "a replica's metrics, or none",
        unset_means="each host's /metrics",
        joined_by=",",
        may_change_on_resume=True,
    )

    @property
    def urls(self) -> list[str]:
        """The hosts that get the load."""
        return split_urls(self.hosts or self.host)

    def check_server(self) -> None:
        if not set(split_urls(self.host)) <= set(self.urls):
            raise InputError(
                f"{flag('host')} and {flag('hosts')} name different servers. Give one of them."
            )
        if self.api_key_file and "api_key_env" in self.typed:
            raise InputError(
                f"{flag('api_key_file')} and {flag('api_key_env')} both say where the key is. "
                "Give one of them."
            )
