"""The openai SDK, as the transport that goes through proxies."""

import contextlib
from typing import Any

import gevent
import httpx2
import openai

from locust_llm.client import clock
from locust_llm.client.exchange import Exchange
from locust_llm.client.lag import LagMonitor
from locust_llm.client.target import Target, address_of, tls_context
from locust_llm.client.transport import LINGER_S, UnansweredError, causes
from locust_llm_core.version import VERSION
from locust_llm_core.workload.kinds import KINDS

_SDK_HEADERS_KEPT = ("content-length", "content-type")


class _ReplyReadError(openai.OpenAIError):
    """Leaves the SDK once we have the reply: it would read an error's body with no bound."""


class _LingeredError(BaseException):
    """The body stayed open after its end. No library takes this for an error of its own."""


class SdkConnection:
    def __init__(self, target: Target, lag: LagMonitor) -> None:
        self._target, self._lag = target, lag
        self._client: openai.OpenAI | None = None
        self._connecting_since: float | None = None

    def perform(self, exchange: Exchange) -> None:
        self._client = self._client or self._open()
        self._exchange, self._reused = exchange, True
        request = exchange.request
        try:
            self._client.post(
                KINDS[request.endpoint].path,
                cast_to=httpx2.Response,
                body=self._target.body(request),
            )
        except _ReplyReadError:
            pass
        except openai.APIConnectionError as error:
            cause = [*causes(error)][-1]
            if not exchange.sent_at:
                raise ConnectionError(str(cause)) from None
            if isinstance(cause, OSError) or "disconnected" in str(cause):
                raise UnansweredError(self._reused) from None
            exchange.reply.fail("stream_error", f"the reply is not HTTP: {cause}")
        finally:
            self._stop_connect_clock()

    def close(self) -> None:
        if self._client:
            self._client.close()
        self._client = None

    def _open(self) -> openai.OpenAI:
        target = self._target
        http = httpx2.Client(
            # Loading the authorities takes long, and plain HTTP never consults them.
            verify=tls_context(target.ca_pem) if address_of(target.host).tls else False,
            proxy=target.proxy,
            trust_env=False,  # so that preflight and the load cannot choose different proxies
            event_hooks={"request": [self._address], "response": [self._read]},
        )
        return openai.OpenAI(
            base_url=target.host.partition("?")[0],
            api_key="none",  # it insists on one
            max_retries=0,
            timeout=None,
            http_client=http,
        )

    def _address(self, request: httpx2.Request) -> None:
        """Set the URL and every header. The SDK adds some from OPENAI_ variables, for any host."""
        target, own = self._target, self._exchange.request
        request.url = httpx2.URL(target.url(target.api_path + KINDS[own.endpoint].path))
        request.headers = httpx2.Headers(
            {name: request.headers[name] for name in _SDK_HEADERS_KEPT}
        )
        request.headers["host"] = address_of(target.host).authority
        request.headers["user-agent"] = f"locust-llm/{VERSION}"
        request.headers["accept-encoding"] = "identity"
        request.headers["x-request-id"] = self._exchange.request_id
        request.headers.update(own.headers)
        request.headers.update(target.credentials())
        request.extensions["trace"] = self._trace

    def _trace(self, step: str, details: dict[str, Any]) -> None:
        if step.endswith("connect_tcp.started"):
            self._reused, self._connecting_since = False, clock.now()
        elif step.endswith("send_request_headers.started") and details["request"].method == b"POST":
            self._stop_connect_clock()
            self._exchange.sent_at = clock.now()

    def _stop_connect_clock(self) -> None:
        if self._connecting_since is not None:
            self._exchange.connect_s += clock.now() - self._connecting_since
            self._connecting_since = None

    def _read(self, response: httpx2.Response) -> None:
        exchange, reply = self._exchange, self._exchange.reply
        reply.begin(response.status_code, response.headers.get("content-encoding", ""))
        at, clean, chunks = clock.now(), True, response.iter_raw()
        try:
            for count, chunk in enumerate(chunks):
                at, timed = clock.now(), reply.first_at is not None
                reply.feed(chunk, at)
                if not timed and reply.first_at is not None:
                    exchange.judge_first_token(self._lag.lag_s())
                if reply.over:
                    break
                if count % 256 == 255:
                    gevent.sleep(1e-6)  # a server that never pauses must not starve the deadline
            with contextlib.suppress(_LingeredError), gevent.Timeout(LINGER_S, _LingeredError):
                if not reply.failure:
                    next(chunks, None)  # the body's end, which frees the connection for reuse
        except httpx2.HTTPError:
            at, clean = clock.now(), reply.over
        exchange.ended_at = at
        if reply.inputs:
            exchange.judge_whole_reply(at, self._lag.lag_s())
        reply.end(at, clean=clean)
        raise _ReplyReadError
