"""The options that say how to reach the server. This imports neither Locust nor ssl."""

import re
from dataclasses import dataclass
from functools import partial
from typing import Literal
from urllib.parse import urlsplit

from locust_llm_core.errors import InputError
from locust_llm_core.options import Options, as_text, option
from locust_llm_core.units import parse_seconds, split_values

_server = partial(option, group="the server")


def _parse_url(text: str, what: str) -> str:
    if "@" in text or "?" in text or "#" in text:
        raise InputError(
            f"{what}: give the URL with no user, password or query. A key goes in OPENAI_API_KEY."
        )
    url = (text if "://" in text else f"http://{text}").rstrip("/")
    try:
        parts = urlsplit(url)
        _ = parts.port, parts.netloc.encode("idna")  # each raises if it is malformed
        valid = parts.scheme in ("http", "https") and bool(parts.hostname)
    except ValueError:
        valid = False
    if not valid or not url.isprintable() or " " in url:
        raise InputError(f"{what}: {text!r:.200} is not a URL like http://localhost:8000.")
    return url


def _parse_host(text: str, what: str) -> str:
    return re.sub(r"/v1(/(chat/)?completions)?$", "", _parse_url(text, what))


def _parse_metrics_urls(text: str, what: str) -> tuple[str, ...]:
    urls = [_parse_url(item, what) for item in split_values(text, what) if item.lower() != "none"]
    return tuple(url if urlsplit(url).path else f"{url}/metrics" for url in urls)


def _parse_transport(text: str, what: str) -> str:
    if text.lower() not in ("fast", "openai"):
        raise InputError(f"{what}: {text.lower()!r} is unknown. Use fast or openai.")
    return text.lower()


@dataclass(frozen=True, kw_only=True)
class ServerOptions(Options):
    host: str = _server(
        _parse_host, "URL", "the server, like http://localhost:8000", unset="", short_flag="-H"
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
        unset_means="the host's /metrics",
        joined_by=",",
        may_change_on_resume=True,
    )
