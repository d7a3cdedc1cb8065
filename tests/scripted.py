"""An OpenAI-compatible server that replies as a test tells it to, and logs what it was sent.

A script takes a `Call` and yields steps: bytes to send, seconds to wait, or `HANG_UP`.
One word is one token. Preflight's probes get the plain reply unless `script_probes` is set.
"""

import contextlib
import json
import socket
import socketserver
import struct
import threading
import time
from dataclasses import dataclass, field

MODEL = "scripted"
TEMPLATE_TOKENS = 7
HANG_UP, RESET = object(), object()
HEAD = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"
END = b"0\r\n\r\n"


@dataclass
class Call:
    path: str
    headers: dict
    body: dict
    connection: int
    at: float = field(default_factory=time.time)

    @property
    def id(self):
        return self.headers.get("x-request-id", "")

    @property
    def text(self):
        return self.body.get("prompt") or " ".join(m["content"] for m in self.body["messages"])

    @property
    def tokens(self):
        return len(self.text.split()) + TEMPLATE_TOKENS * ("messages" in self.body)

    @property
    def max_tokens(self):
        return self.body.get("max_tokens") or self.body.get("max_completion_tokens") or 5


def chunk(data):
    return b"%x\r\n%s\r\n" % (len(data), data)


def sse(frame):
    text = frame if isinstance(frame, str) else json.dumps(frame, ensure_ascii=False)
    return f"data: {text}\n\n".encode()


def event(frame):
    return chunk(sse(frame))


def delta(finish=None, **fields):
    return {"choices": [{"index": 0, "delta": fields, "finish_reason": finish}]}


def usage(prompt, completion, **more):
    counts = {"prompt_tokens": prompt, "completion_tokens": completion, **more}
    return {"choices": [], "usage": counts}


def response(status, body=b"", headers=""):
    body = body if isinstance(body, bytes) else json.dumps(body).encode()
    return f"HTTP/1.1 {status} X\r\n{headers}content-length: {len(body)}\r\n\r\n".encode() + body


def plain(call, ttft=0.05, gap=0.005, tokens=None, counts=True, **more_usage):
    tokens = tokens or call.max_tokens
    yield HEAD
    for number in range(1, tokens + 1):
        yield ttft if number == 1 else gap
        finish = None if number < tokens else "length" if tokens == call.max_tokens else "stop"
        if "prompt" in call.body:
            yield event({"choices": [{"text": " word", "finish_reason": finish}]})
        else:
            yield event(delta(finish, content=" word"))
    counted = event(usage(call.tokens, tokens, **more_usage)) if counts else b""
    yield counted + event("[DONE]") + END


class _Handler(socketserver.StreamRequestHandler):
    disable_nagle_algorithm = True

    def handle(self):
        with contextlib.suppress(OSError):
            while (call := self._read()) and self._play(self.server.answer(call)):
                pass

    def _read(self):
        if not (line := self.rfile.readline()):
            return None
        at, headers = time.time(), {}
        while header := self.rfile.readline().strip():
            name, _, value = header.decode().partition(":")
            headers[name.lower()] = value.strip()
        size = int(headers.get("content-length", 0))
        if len(body := self.rfile.read(size)) < size:
            return None
        path, port = line.split()[1].decode(), self.client_address[1]
        return Call(path, headers, json.loads(body or "{}"), port, at)

    def _play(self, steps):
        due = time.monotonic()
        for step in steps:
            if step is RESET:
                self.request.setsockopt(
                    socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0)
                )
                self.rfile.close()
                self.request.close()
            if step in (HANG_UP, RESET) or self.server.stopped.is_set():
                return False
            if isinstance(step, bytes):
                self.request.sendall(step)
            else:
                due += step
                self.server.stopped.wait(max(0, due - time.monotonic()))
        return True


class Server(socketserver.ThreadingTCPServer):
    """`routes` maps a path to a whole response, or to None for a 404. `models` are all it takes."""

    daemon_threads = allow_reuse_address = True
    request_queue_size = 2048

    def __init__(
        self,
        script=plain,
        *,
        script_probes=False,
        routes=None,
        context=32768,
        models=(),
        key=None,
        prefix="",
        address="127.0.0.1",
        port=0,
        tls=None,
    ):
        self.address_family = socket.AF_INET6 if ":" in address else socket.AF_INET
        super().__init__((address, port), _Handler)
        self.script, self._script_probes, self._key = script, script_probes, key
        self._prefix, self._tls, self._models = prefix, tls, models
        listed = [{"id": name, "max_model_len": context} for name in models or [MODEL]]
        self._routes = {"/v1/models": response(200, {"data": listed}), **(routes or {})}
        self.requests = []  # of every kind
        self.calls = []  # the load, without preflight's probes
        self.stopped = threading.Event()
        self._connections = []
        self.port = self.server_address[1]
        host = f"[{address}]" if ":" in address else address
        self.url = f"{'https' if tls else 'http'}://{host}:{self.port}{prefix}"

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.stop()

    def stop(self):
        """As a crash would: every connection breaks."""
        if not self.stopped.is_set():
            self.shutdown()
            self.server_close()
            self.stopped.set()
            for connection in self._connections:
                with contextlib.suppress(OSError):
                    socket.socket.shutdown(connection, socket.SHUT_RDWR)

    def get_request(self):
        connection, peer = super().get_request()
        if self._tls:
            options = {"server_side": True, "do_handshake_on_connect": False}
            connection = self._tls.wrap_socket(connection, **options)
        self._connections.append(connection)
        return connection, peer

    def answer(self, call):
        self.requests.append(call)
        if not call.path.startswith(self._prefix):
            return [response(404)]
        path = call.path.removeprefix(self._prefix)
        if self._key and call.headers.get("authorization") != f"Bearer {self._key}":
            return [response(401, {"error": f"wrong key: {call.headers.get('authorization')}"})]
        if path in self._routes:
            return [self._routes[path] or response(404)]
        if path == "/tokenize":
            return [response(200, {"count": len(call.text.split())})]
        if not path.endswith(("/completions", "/embeddings")):
            return [response(404)]
        if self._models and call.body["model"] not in self._models:
            return [response(404, {"error": "no such model"})]
        if call.id.startswith("preflight"):
            return self.script(call) if self._script_probes else plain(call, ttft=0)
        self.calls.append(call)
        return self.script(call)
