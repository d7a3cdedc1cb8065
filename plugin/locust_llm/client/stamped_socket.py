"""A non-blocking socket, plain or TLS, that says when the kernel received what it reads."""

import _socket
import contextlib
import ssl
import struct
import sys
from time import time
from typing import Any

from gevent import socket

from locust_llm.client import clock
from locust_llm.client.target import Address

_SO_TIMESTAMPNS = 35
HAS_STAMPS = sys.platform == "linux"
_READ_BYTES = 65536
_CONNECT_S = 30
_DNS_KEPT_S = 30
_TIMESPEC = struct.Struct("ll")
_resolved: dict[Address, tuple[float, list[Any]]] = {}


class StampedSocket:
    def __init__(self, address: Address, tls: ssl.SSLContext | None) -> None:
        self.arrived_at = self.read_at = 0.0
        self.kernel_stamped = False
        self._wake_bytes = 1
        self._tls: ssl.SSLObject | None = None
        # TLS runs through memory, so that we still do the reads and get their stamps.
        self._incoming = ssl.MemoryBIO() if tls else None
        self._outgoing = ssl.MemoryBIO() if tls else None
        with _connect(address) as connected:
            connected.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            if HAS_STAMPS:
                with contextlib.suppress(OSError):
                    connected.setsockopt(socket.SOL_SOCKET, _SO_TIMESTAMPNS, 1)
            if tls:
                self._shake_hands(connected, tls, address.hostname)
            self._socket = _socket.socket(fileno=connected.detach())
        self._socket.setblocking(False)
        self.fileno, self.send, self.close = (
            self._socket.fileno,
            self._socket.send,
            self._socket.close,
        )

    def _shake_hands(self, connected: socket.socket, tls: ssl.SSLContext, hostname: str) -> None:
        assert self._incoming and self._outgoing
        self._tls = tls.wrap_bio(self._incoming, self._outgoing, server_hostname=hostname)
        while True:
            try:
                self._tls.do_handshake()
            except ssl.SSLWantReadError:
                connected.sendall(self._outgoing.read())
                if not (data := connected.recv(_READ_BYTES)):
                    raise ConnectionError("closed during the TLS handshake") from None
                self._incoming.write(data)
            else:
                connected.sendall(self._outgoing.read())
                return

    def seal(self, data: bytes) -> bytes:
        """Return what to send so that the server reads `data`."""
        if self._tls is None or self._outgoing is None:
            return data
        self._tls.write(data)
        return self._outgoing.read()

    def wake_at(self, size: int) -> None:
        """Have the socket count as readable only once that many bytes wait, or it has closed."""
        if size != self._wake_bytes and self.fileno() >= 0:
            self._wake_bytes = size
            self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVLOWAT, size)

    def read(self, not_before: float) -> bytes | None:
        """Return bytes, perhaps none yet, and set `arrived_at`. None means a closed socket."""
        if HAS_STAMPS:
            data, stamps, _, _ = self._socket.recvmsg(_READ_BYTES, 64)
        else:
            data, stamps = self._socket.recv(_READ_BYTES), []
        self.arrived_at = self.read_at = now = clock.now()
        self.kernel_stamped = False
        if stamps:
            # The stamp is wall-clock time, so only its age is used. An age that cannot be
            # true means that the clock was stepped.
            seconds, nanos = _TIMESPEC.unpack(stamps[0][2])
            at = now - (time() - seconds - nanos * 1e-9)
            if not_before - 1e-3 <= at <= now:
                self.arrived_at, self.kernel_stamped = (at if at > not_before else not_before), True
        if not data:
            return None
        return data if self._tls is None else self._unseal(data)

    def _unseal(self, data: bytes) -> bytes | None:
        assert self._tls and self._incoming
        self._incoming.write(data)
        plain = b""
        with contextlib.suppress(ssl.SSLWantReadError):
            while self._incoming.pending:
                if not (record := self._tls.read(_READ_BYTES)):
                    # The server said goodbye. Make the socket report it after these bytes.
                    with contextlib.suppress(OSError):
                        self._socket.shutdown(socket.SHUT_RD)
                    return plain or None
                plain += record
        return plain


def _connect(address: Address) -> socket.socket:
    expires_at, options = _resolved.get(address, (0.0, []))
    if clock.now() > expires_at:
        options = list(socket.getaddrinfo(address.hostname, address.port, 0, socket.SOCK_STREAM))
        _resolved[address] = (clock.now() + _DNS_KEPT_S, options)
    for number, (family, kind, protocol, _, peer) in enumerate(options, 1):
        with contextlib.ExitStack() as unless_connected:
            try:
                connected = unless_connected.enter_context(socket.socket(family, kind, protocol))
                connected.settimeout(_CONNECT_S)
                connected.connect(peer)
            except OSError:
                if number == len(options):
                    raise
            else:
                unless_connected.pop_all()
                return connected
    raise OSError("the name has no address")
