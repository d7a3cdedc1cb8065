"""Where requests go, and in what dialect."""

import functools
import os
import re
import ssl
from typing import Any, Literal, NamedTuple
from urllib.parse import quote, urlsplit

import msgspec
from requests.utils import get_environ_proxies, select_proxy

from locust_llm_core.errors import InputError
from locust_llm_core.workload.kinds import KINDS
from locust_llm_core.workload.request import Request


class Address(NamedTuple):
    tls: bool
    hostname: str
    port: int
    authority: str
    prefix: str


class Target(msgspec.Struct, frozen=True, kw_only=True):
    """Sent to workers, so it names the key's variable and never holds the key."""

    host: str
    model: str = ""
    transport: Literal["fast", "openai"] = "fast"
    timeout_s: float
    api_key_env: str
    ca_pem: str | None = None
    rejected_fields: tuple[str, ...] = ()

    @property
    def api_key(self) -> str:
        key = os.environ.get(self.api_key_env, "").strip()
        if not re.fullmatch(r"[ -~]*", key):
            raise InputError(
                f"The key in {self.api_key_env} has characters that a header cannot carry. "
                "Set it again."
            )
        return key

    @property
    def proxy(self) -> str | None:
        return proxy_for(self.host) if self.transport == "openai" else None

    def body(self, request: Request) -> dict[str, Any]:
        return KINDS[request.endpoint].body(request, self.model, self.rejected_fields)


@functools.cache
def address_of(host: str) -> Address:
    parts = urlsplit(host)
    tls = parts.scheme == "https"
    return Address(
        tls,
        parts.hostname or "",
        parts.port or (443 if tls else 80),
        parts.netloc.encode("idna").decode(),
        quote(parts.path, safe="/%:@"),
    )


def proxy_for(url: str) -> str | None:
    """Return the URL of the proxy that the environment names for this one, if it names any."""
    if not (proxy := select_proxy(url, get_environ_proxies(url))):
        return None
    if "://" not in proxy:
        return f"http://{proxy}"
    # Both of our clients then leave the host's name for the proxy to look up.
    return proxy.replace("socks5://", "socks5h://")


@functools.cache
def tls_context(ca_pem: str | None) -> ssl.SSLContext:
    context = ssl.create_default_context()
    if ca_pem:
        context.load_verify_locations(cadata=ca_pem)
    return context
