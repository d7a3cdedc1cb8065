"""The default transport. Reads run in gevent's hub, so a user's greenlet wakes once a request."""

from functools import partial
from typing import Any

import gevent
import msgspec

from locust_llm.client import clock
from locust_llm.client.exchange import Exchange
from locust_llm.client.first_token_poll import BEHIND_S, FIRST_TOKENS
from locust_llm.client.lag import LagMonitor
from locust_llm.client.response import Response
from locust_llm.client.stamped_socket import StampedSocket
from locust_llm.client.target import Target, address_of, tls_context
from locust_llm.client.transport import LINGER_S, UnansweredError
from locust_llm_core.version import VERSION

_READ, _WRITE = 1, 2


class FastConnection:
    def __init__(self, target: Target, lag: LagMonitor) -> None:
        self._target, self._lag = target, lag
        self._address = address_of(target.host)
        self._headers = {
            "host": self._address.authority,
            "user-agent": f"locust-llm/{VERSION}",
            "content-type": "application/json",
            "accept-encoding": "identity",
        }
        self._headers |= target.credentials()
        self._paths = target.request_paths()
        self._socket: StampedSocket | None = None
        self._watchers: list[Any] = []
        self._reading: Response | None = None
        self._unsent = memoryview(b"")

    def perform(self, exchange: Exchange) -> None:
        reused = self._socket is not None
        socket = self._socket or self._open(exchange)
        self._unsent = memoryview(socket.seal(self._encode(exchange)))
        read = partial(self._read, socket)
        self._reading = response = Response(
            exchange, socket, read, self._lag, self._target.timeout_s
        )
        exchange.sent_at = response.at = clock.now()
        try:
            self._write()
            response.settled.wait()
            if not response.ended and not exchange.reply.failure:
                response.settled.clear()  # [DONE] has come, and the body's end should follow
                response.settled.wait(LINGER_S)
        finally:
            self._reading = None
            response.close()
        exchange.ended_at = response.at
        if self._unsent or not response.reusable:
            self.close()
        if not response.begun:
            raise UnansweredError(reused)
        exchange.reply.end(response.at, clean=response.clean or exchange.reply.over)

    def close(self) -> None:
        for watcher in self._watchers:
            watcher.stop()
            watcher.close()
        if self._socket:
            FIRST_TOKENS.discard(self._socket.fileno())
            self._socket.close()
        self._socket, self._watchers, self._reading = None, [], None

    def _open(self, exchange: Exchange) -> StampedSocket:
        tls = tls_context(self._target.ca_pem) if self._address.tls else None
        began_at = clock.now()
        try:
            self._socket = socket = StampedSocket(self._address, tls)
        finally:
            exchange.connect_s += clock.now() - began_at
        loop = gevent.get_hub().loop
        self._watchers = [loop.io(socket.fileno(), _READ), loop.io(socket.fileno(), _WRITE)]
        self._watchers[0].start(self._read, socket)
        return socket

    def _encode(self, exchange: Exchange) -> bytes:
        request = exchange.request
        body = msgspec.json.encode(self._target.body(request))
        if self._target.api_key_in_file:
            self._headers |= self._target.credentials()
        headers = self._headers | {name.lower(): text for name, text in request.headers.items()}
        headers |= {"x-request-id": exchange.request_id, "content-length": str(len(body))}
        fields = "".join([f"{name}: {text}\r\n" for name, text in headers.items()])
        path = self._paths[request.endpoint]
        return f"POST {path} HTTP/1.1\r\n{fields}\r\n".encode() + body

    def _write(self) -> None:
        assert self._socket
        try:
            self._unsent = self._unsent[self._socket.send(self._unsent) :]
        except BlockingIOError:
            pass
        except OSError:  # the read that follows finds the server's answer or the break
            self._watchers[1].stop()
            return
        if self._unsent:
            self._watchers[1].start(self._write)
        else:
            self._unsent = memoryview(b"")  # lets go of the prompt
            self._watchers[1].stop()

    def _read(self, socket: StampedSocket) -> None:
        response = self._reading
        try:
            data = socket.read(response.at if response else 0.0)
        except BlockingIOError:
            return
        except OSError:
            data = None
        if data and response and not response.ended:
            response.take(data)
            if (
                socket.read_at - socket.arrived_at > BEHIND_S
                and socket.read_at > FIRST_TOKENS.due_at
                and not response.skimmed  # whose bytes wait on purpose
            ):
                FIRST_TOKENS.look(socket.read_at)
        elif data != b"":  # closed, or speaking out of turn
            if response:
                response.take_close()
            self.close()
