"""Where requests go, and in what dialect."""

import functools
import ssl
from typing import Any, Literal, NamedTuple
from urllib.parse import quote, urlsplit

import msgspec
from requests.utils import get_environ_proxies, select_proxy

from locust_llm.access.secrets import KEY_FILE, SECRETS
from locust_llm.access.urls import below, lacks_secrets
from locust_llm_core.flags import flag
from locust_llm_core.workload.kinds import KINDS
from locust_llm_core.workload.request import Endpoint, Request


class Address(NamedTuple):
    tls: bool
    hostname: str
    port: int
    authority: str


class Target(msgspec.Struct, frozen=True, kw_only=True):
    """One host. It is sent to workers, so it names its secrets and never holds them."""

    host: str  # as it is shown
    api_path: str = "/v1"  # under the host
    replica: str = ""  # what the run folder calls it
    model: str = ""
    transport: Literal["fast", "openai"] = "fast"
    timeout_s: float
    api_key_env: str
    api_key_in_file: bool = False
    api_key_header: str = ""
    header_names: tuple[str, ...] = ()
    trusted: bool = True  # not if it was typed into the web page
    ca_pem: str | None = None
    rejected_fields: tuple[str, ...] = ()

    @property
    def api_key(self) -> str:
        if self.api_key_in_file:
            return SECRETS.key_in_file()
        return SECRETS.key_in_variable(self.api_key_env)

    @property
    def proxy(self) -> str | None:
        return proxy_for(self.host) if self.transport == "openai" else None

    def untrusted(self) -> "Target":
        """Return a target that is sent no key and no header of the user's."""
        return msgspec.structs.replace(
            self, api_key_env="", api_key_in_file=False, header_names=(), trusted=False
        )

    def needs(self) -> dict[str, str]:
        """Return what must be among the names in SECRETS, each with the flag that gives it."""
        needs = {name: f"{flag('header')} '{name}: VALUE'" for name in self.header_names}
        if lacks_secrets(self.host):
            needs[self.host] = f"{flag('host')} with the whole query of {self.host}"
        if self.api_key_in_file:
            needs[KEY_FILE] = flag("api_key_file")
        return needs

    def credentials(self) -> dict[str, str]:
        """Return the user's headers and the key's. Only a key from a file ever changes."""
        headers = {name: SECRETS.headers[name] for name in self.header_names}
        if (key := self.api_key) and self.api_key_header:
            headers[self.api_key_header] = key
        elif key:
            headers["authorization"] = f"Bearer {key}"
        return headers

    def url(self, path: str) -> str:
        """Return the whole URL of a path under the host. It is for sending, never for showing."""
        return below(SECRETS.whole_url(self.host), path)

    def shown_url(self, path: str) -> str:
        return below(self.host, path)

    def request_paths(self) -> dict[Endpoint, str]:
        """Return what follows POST in each kind of request."""
        paths = {}
        for endpoint, kind in KINDS.items():
            parts = urlsplit(self.url(self.api_path + kind.path))
            path = quote(parts.path, safe="/%:@!$&'()*+,;=")
            paths[endpoint] = f"{path}?{parts.query}" if parts.query else path
        return paths

    def body(self, request: Request) -> dict[str, Any]:
        return KINDS[request.endpoint].body(request, self.model, self.rejected_fields)


@functools.lru_cache(maxsize=1024)
def address_of(url: str) -> Address:
    parts = urlsplit(url)
    tls = parts.scheme == "https"
    port = parts.port or (443 if tls else 80)
    return Address(tls, parts.hostname or "", port, parts.netloc.encode("idna").decode())


@functools.cache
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
