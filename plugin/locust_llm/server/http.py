"""The one small HTTP client, for all but the load: preflight, metrics and health checks."""

import json
import ssl
from dataclasses import dataclass
from typing import Any

import gevent
import msgspec
import urllib3
from requests.utils import get_auth_from_url
from urllib3.contrib.socks import SOCKSProxyManager

from locust_llm.client.exchange import safe_message
from locust_llm.client.target import Target, address_of, proxy_for, tls_context
from locust_llm.client.transport import causes
from locust_llm_core.errors import InputError
from locust_llm_core.flags import flag
from locust_llm_core.version import VERSION

_LARGEST_BODY_BYTES = 8 * 2**20
_KEPT_CONNECTIONS = 8  # to each host: as many as preflight uses at once


class UnreachableError(InputError):
    """No answer came at all."""


@dataclass(frozen=True)
class Response:
    status: int
    body: bytes  # empty if it was too large

    @property
    def json(self) -> Any:
        """The body's value, or None unless it is JSON that came with success."""
        try:
            return json.loads(self.body) if self.status < 300 else None
        except (ValueError, RecursionError):
            return None


class HttpClient:
    """Asks the target's host as the load does, with its key and proxy, and others with neither."""

    def __init__(self, target: Target) -> None:
        self._target = target
        self._managers: dict[tuple[bool, str, int], urllib3.PoolManager] = {}

    def close(self) -> None:
        for manager in self._managers.values():
            manager.clear()

    def ask(self, url: str, body: object = None, *, patience_s: float) -> Response:
        """GET the URL, or POST `body` as JSON. Raise UnreachableError if nothing comes in time."""
        try:
            with gevent.Timeout(patience_s, TimeoutError):
                try:
                    return self._ask(url, body, patience_s)
                except urllib3.exceptions.ProtocolError:  # a kept-alive connection was closing
                    return self._ask(url, body, patience_s)
        except (urllib3.exceptions.HTTPError, OSError, ValueError) as error:
            raise _unreachable(self._target, list(causes(error)), patience_s) from None

    def _ask(self, url: str, body: object, patience_s: float) -> Response:
        origin = address_of(url)[:3]
        own = origin == address_of(self._target.host)[:3]
        if origin not in self._managers:
            self._managers[origin] = self._manager(origin[0], self._target.proxy if own else None)
        headers = {"user-agent": f"locust-llm/{VERSION}"}
        if own and (key := self._target.api_key):
            headers["authorization"] = f"Bearer {key}"
        if body is not None:
            headers["content-type"] = "application/json"
        response = self._managers[origin].request(
            "GET" if body is None else "POST",
            url,
            body=None if body is None else msgspec.json.encode(body),
            headers=headers,
            timeout=patience_s,
            retries=False,
            redirect=False,
            preload_content=False,
        )
        try:
            content = response.read(_LARGEST_BODY_BYTES + 1)
        finally:
            response.close()  # which leaves a connection open only if all was read
        return Response(response.status, content if len(content) <= _LARGEST_BODY_BYTES else b"")

    def _manager(self, tls: bool, proxy: str | None) -> urllib3.PoolManager:
        settings: dict[str, Any] = {"maxsize": _KEPT_CONNECTIONS}
        if tls:
            settings["ssl_context"] = tls_context(self._target.ca_pem)
        if proxy is None:
            return urllib3.PoolManager(**settings)
        user, password = get_auth_from_url(proxy)
        if proxy.startswith("socks"):
            return SOCKSProxyManager(proxy, user or None, password or None, **settings)
        login = urllib3.make_headers(proxy_basic_auth=f"{user}:{password}") if user else None
        return urllib3.ProxyManager(proxy, proxy_headers=login, **settings)


def _unreachable(target: Target, chain: list[BaseException], patience_s: float) -> UnreachableError:
    for cause in chain:
        if isinstance(cause, ssl.SSLCertVerificationError):
            return UnreachableError(
                f"The certificate of {target.host} is not trusted: {cause.verify_message}. "
                f"Give its authority's PEM file with {flag('ca_file')}, and use the name that it "
                "is for."
            )
    reason = safe_message(str(chain[-1]), "")
    if any(isinstance(cause, TimeoutError) for cause in chain):
        reason = f"no answer in {patience_s:g} s"
    fix = f"Check {flag('host')}, http or https, and that the server is running."
    if target.transport == "fast" and proxy_for(target.host):
        fix += f" Only {flag('transport')} openai uses a proxy."
    return UnreachableError(f"Cannot reach {target.host}: {reason}. {fix}")
