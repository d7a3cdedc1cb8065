"""The one small HTTP client, for all but the load: preflight, metrics and health checks."""

import json
import logging
import ssl
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any
from urllib.parse import urljoin

import gevent
import msgspec
import urllib3
from requests.utils import get_auth_from_url
from urllib3.contrib.socks import SOCKSProxyManager

from locust_llm.access.secrets import SECRETS
from locust_llm.access.urls import shown
from locust_llm.client.exchange import safe_message
from locust_llm.client.target import Target, address_of, proxy_for, tls_context
from locust_llm.client.transport import causes
from locust_llm_core.errors import InputError
from locust_llm_core.flags import flag
from locust_llm_core.version import VERSION

Origin = tuple[bool, str, int]  # TLS, host name and port

_LARGEST_BODY_BYTES = 8 * 2**20
_KEPT_CONNECTIONS = 8  # to each host: as many as preflight uses at once


class UnreachableError(InputError):
    """No answer came at all."""


@dataclass(frozen=True)
class Response:
    status: int
    body: bytes  # empty if it was too large
    location: str = ""  # where a redirect leads

    @property
    def json(self) -> Any:
        """The body's value, or None unless it is JSON that came with success."""
        try:
            return json.loads(self.body) if self.status < 300 else None
        except (ValueError, RecursionError):
            return None


class HttpClient:
    """Asks a target's host with its secrets and its proxy, and any other host with neither."""

    def __init__(
        self, targets: Sequence[Target], profile_headers: Mapping[str, str] | None = None
    ) -> None:
        self._targets = {address_of(target.host)[:3]: target for target in targets}
        self._ca_pem = targets[0].ca_pem
        self._profile_headers = {name.lower(): v for name, v in (profile_headers or {}).items()}
        self._managers: dict[Origin, urllib3.PoolManager] = {}

    def close(self) -> None:
        for manager in self._managers.values():
            manager.clear()

    def ask(
        self, url: str, body: object = None, *, patience_s: float, redirects: int = 0
    ) -> Response:
        """GET the URL, or POST `body` as JSON. Raise UnreachableError if nothing comes in time."""
        try:
            with gevent.Timeout(patience_s, TimeoutError):
                response = self._ask_twice(url, body, patience_s)
                while response.location and redirects:
                    url, redirects = urljoin(url, response.location), redirects - 1
                    response = self._ask_twice(url, body, patience_s)
        except (urllib3.exceptions.HTTPError, OSError, ValueError) as error:
            raise UnreachableError(self._explain(url, list(causes(error)), patience_s)) from None
        return response

    def _ask_twice(self, url: str, body: object, patience_s: float) -> Response:
        try:
            return self._ask(url, body, patience_s)
        except urllib3.exceptions.ProtocolError:  # a kept-alive connection was closing
            return self._ask(url, body, patience_s)

    def _ask(self, url: str, body: object, patience_s: float) -> Response:
        origin = address_of(url)[:3]
        target = self._targets.get(origin)
        if origin not in self._managers:
            self._managers[origin] = self._manager(origin[0], target.proxy if target else None)
        headers = {"user-agent": f"locust-llm/{VERSION}"}
        if target:
            headers |= self._profile_headers | target.credentials()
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
        if len(content) > _LARGEST_BODY_BYTES:
            content = b""
        return Response(response.status, content, response.get_redirect_location() or "")

    def _manager(self, tls: bool, proxy: str | None) -> urllib3.PoolManager:
        settings: dict[str, Any] = {"maxsize": _KEPT_CONNECTIONS}
        if tls:
            settings["ssl_context"] = tls_context(self._ca_pem)
        if proxy is None:
            return urllib3.PoolManager(**settings)
        user, password = get_auth_from_url(proxy)
        SECRETS.hide_from_now_on([password])
        if proxy.startswith("socks"):
            return SOCKSProxyManager(proxy, user or None, password or None, **settings)
        login = urllib3.make_headers(proxy_basic_auth=f"{user}:{password}") if user else None
        return urllib3.ProxyManager(proxy, proxy_headers=login, **settings)

    def _explain(self, url: str, chain: list[BaseException], patience_s: float) -> str:
        for cause in chain:
            if isinstance(cause, ssl.SSLCertVerificationError):
                return (
                    f"The certificate of {shown(url)} is not trusted: {cause.verify_message}. "
                    f"Give its authority's PEM file with {flag('ca_file')}, and use the name that "
                    "it is for."
                )
        reason = safe_message(str(chain[-1]))
        if any(isinstance(cause, TimeoutError) for cause in chain):
            reason = f"no answer in {patience_s:g} s"
        target = next(iter(self._targets.values()))
        if target.proxy:
            return (
                f"Cannot reach {shown(url)} through the proxy: {reason}. Check {flag('host')}, and "
                "the proxy in https_proxy, http_proxy or all_proxy. To go without it, unset that "
                "variable or add the host to no_proxy."
            )
        fix = f"Check {flag('host')}, http or https, and that the server is running."
        if proxy_for(target.host):
            fix += f" Only {flag('transport')} openai uses a proxy."
        return f"Cannot reach {shown(url)}: {reason}. {fix}"


def _hide_secrets(record: logging.LogRecord) -> bool:
    record.msg, record.args = SECRETS.hide(record.getMessage()), ()
    return True


# At --loglevel DEBUG it logs each URL, with the query.
for _name in ("urllib3.connectionpool", "urllib3.connection"):
    logging.getLogger(_name).addFilter(_hide_secrets)
