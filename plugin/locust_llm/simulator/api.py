"""The simulator's HTTP endpoints."""

import asyncio
import contextlib
import hmac
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import msgspec
from aiohttp import HttpVersion11, web
from aiohttp.typedefs import Handler
from prometheus_client import generate_latest

from locust_llm.simulator import openai_format, replies
from locust_llm.simulator.engine import Engine
from locust_llm.simulator.metrics_page import MetricsPage
from locust_llm_core.model.prefix_cache import block_hashes
from locust_llm_core.model.server import Job
from locust_llm_core.version import VERSION

_LARGEST_BODY_BYTES = 128 * 2**20
_DEFAULT_MAX_TOKENS = 16


class _Refusal(Exception):
    def __init__(self, status: int, kind: str, message: str) -> None:
        self.status = status
        self.error = {"message": message, "type": kind, "param": None, "code": status}


def _bad_request(message: str) -> _Refusal:
    return _Refusal(400, "BadRequestError", message)


@contextlib.contextmanager
def _refusing_bad_values() -> Iterator[None]:
    try:
        yield
    except (ValueError, RecursionError) as error:
        raise _bad_request(str(error)) from None


@dataclass(frozen=True)
class Api:
    engine: Engine
    metrics: MetricsPage
    model_name: str
    max_model_len: int
    time_scale: float
    prefix_caching: bool
    api_key: str | None
    adapters: tuple[str, ...] = ()

    def application(self) -> web.Application:
        @web.middleware
        async def guard(request: web.Request, handler: Handler) -> web.StreamResponse:
            try:
                self._check_key(request)
                return await handler(request)
            except _Refusal as refusal:
                return web.json_response({"error": refusal.error}, status=refusal.status)

        application = web.Application(middlewares=[guard], client_max_size=_LARGEST_BODY_BYTES)
        application.add_routes(
            [
                web.get("/health", self._health),
                web.get("/version", self._version),
                web.get("/metrics", self._metrics),
                web.get("/v1/models", self._models),
                web.post("/tokenize", self._tokenize),
                web.post("/v1/embeddings", self._embed),
                web.post("/v1/completions", self._complete),
                web.post("/v1/chat/completions", self._complete),
            ]
        )
        return application

    def _check_key(self, http: web.Request) -> None:
        if self.api_key and http.path.startswith("/v1"):  # vLLM guards no other path
            given = http.headers.get("Authorization", "").encode(errors="replace")
            if not hmac.compare_digest(given, f"Bearer {self.api_key}".encode()):
                raise _Refusal(401, "AuthenticationError", "Unauthorized")

    async def _health(self, _: web.Request) -> web.Response:
        return web.Response()

    async def _version(self, _: web.Request) -> web.Response:
        return web.json_response(
            {"version": VERSION, "simulated": True, "time_scale": self.time_scale}
        )

    async def _metrics(self, _: web.Request) -> web.Response:
        page = generate_latest(self.metrics.registry)
        return web.Response(body=page, content_type="text/plain", charset="utf-8")

    async def _models(self, _: web.Request) -> web.Response:
        model = {
            "id": self.model_name,
            "object": "model",
            "created": 0,
            "owned_by": "locust-llm",
            "max_model_len": self.max_model_len,
        }
        adapters = [model | {"id": name, "parent": self.model_name} for name in self.adapters]
        return web.json_response({"object": "list", "data": [model, *adapters]})

    async def _read(self, http: web.Request) -> openai_format.Body:
        with _refusing_bad_values():
            body = msgspec.json.decode(await http.read(), type=openai_format.Body)
        if body.model not in (None, self.model_name, *self.adapters):
            raise _Refusal(404, "NotFoundError", f"There is no model `{body.model}`.")
        return body

    async def _tokenize(self, http: web.Request) -> web.Response:
        with _refusing_bad_values():
            words = (await self._read(http)).tokens()
        tokens = [zlib.crc32(word.encode()) >> 14 for word in words]
        return web.json_response(
            {"count": len(tokens), "max_model_len": self.max_model_len, "tokens": tokens}
        )

    async def _embed(self, http: web.Request) -> web.Response:
        body = await self._read(http)
        if not body.input:
            raise _bad_request("This endpoint needs `input`.")
        texts = [body.input] if isinstance(body.input, str) else body.input
        jobs = [Job(len(text.split()) + 2, 1, pools=True) for text in texts]  # with its two ends
        if (longest := max(job.prompt_tokens for job in jobs)) > self.max_model_len:
            raise self._too_long(longest)
        await asyncio.gather(*(self._generate(job, lambda start, end: None) for job in jobs))
        tokens = sum(job.prompt_tokens for job in jobs)
        reply = replies.embeddings(body, body.model or self.model_name, len(jobs), tokens)
        return web.Response(body=reply, content_type="application/json")

    def _too_long(self, tokens: int) -> _Refusal:
        return _bad_request(
            f"The prompt has {tokens} tokens, and this model's maximum context length "
            f"is {self.max_model_len} tokens."
        )

    def _request(self, body: openai_format.Body, chat: bool, speech: replies.Speech) -> Job:
        tokens = body.tokens()
        if not tokens or chat != bool(body.messages):
            raise _bad_request(f"This endpoint needs `{'messages' if chat else 'prompt'}`.")
        if (room := self.max_model_len - len(tokens)) < 1:
            raise self._too_long(len(tokens))
        asked = body.max_completion_tokens or body.max_tokens
        if speech.tokens:
            asked = min(asked or room, len(speech.tokens))
        asked = asked or _DEFAULT_MAX_TOKENS
        salt = f"{body.model or self.model_name}/{body.cache_salt}"  # adapters share no cache
        hashes = block_hashes(tokens, salt) if self.prefix_caching else []
        return Job(len(tokens), min(asked, room), hashes)

    async def _complete(self, http: web.Request) -> web.StreamResponse:
        body, chat = await self._read(http), "chat" in http.path
        with _refusing_bad_values():
            speech = replies.speech_for(body)
            request = self._request(body, chat, speech)
        envelope = openai_format.Envelope(body.model or self.model_name, chat, bool(body.stream))
        if body.stream:
            response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
            try:
                await response.prepare(http)
            except ConnectionError:
                return response
            await self._generate(request, _streamer(http, body, request, envelope, speech))
            return response
        await self._generate(request, lambda start, end: None)
        counts = openai_format.usage(
            request.prompt_tokens, request.generated, request.cached_tokens
        )
        generated = request.generated
        reply = envelope.whole(speech.delta(0, generated), speech.finish_reason(generated), counts)
        return web.Response(body=reply, content_type="application/json")

    async def _generate(self, request: Job, write: Callable[[int, int], None]) -> None:
        done, sent = asyncio.Event(), 0

        def send(generated: int) -> None:
            nonlocal sent
            if generated > sent:
                write(sent, generated)
                sent = generated
                if generated == request.max_tokens:
                    done.set()

        self.engine.submit(request, send)
        try:
            await done.wait()
        finally:
            self.engine.abort(request)  # a client that hangs up cancels this task


def _streamer(
    http: web.Request,
    body: openai_format.Body,
    request: Job,
    envelope: openai_format.Envelope,
    speech: replies.Speech,
) -> Callable[[int, int], None]:
    """Writes straight to the socket: waking the handler's task would double a token's cost."""
    transport, chunked = http.transport, http.version >= HttpVersion11
    options = body.stream_options
    with_usage = bool(options and options.include_usage)
    continuous = bool(options and with_usage and options.continuous_usage_stats)

    def write(start: int, end: int) -> None:
        last = end == request.max_tokens
        if last or continuous or speech.tokens:
            counts = openai_format.usage(request.prompt_tokens, end, request.cached_tokens)
            more = {"usage": counts} if continuous else {}
            reason = speech.finish_reason(end) if last else None
            data = envelope.frame(speech.delta(start, end), reason, **more)
            if last:
                data += (envelope.usage_frame(counts) if with_usage else b"") + b"data: [DONE]\n\n"
        else:
            data = envelope.plain_frame(openai_format.words(start, end))
        if not start:
            data = envelope.role_frame() + data
        if transport and not transport.is_closing():
            transport.write(b"%x\r\n%b\r\n" % (len(data), data) if chunked else data)

    return write
