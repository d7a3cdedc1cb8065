"""Scripted servers behind what companies put in front of them."""

import contextlib
import json
import select
import socket
import socketserver
import threading

from scripted import Server, plain, response


def quick(call):
    return plain(call, ttft=0.005, gap=0)


class Gateway(Server):
    """Serves the API under `base` alone. It refuses, and echoes, a request that lacks a secret."""

    def __init__(self, base="/v1", wants=None, query="", elsewhere=404, script=quick, **habits):
        super().__init__(script, **habits)
        self._base, self._query, self._elsewhere = base, query, elsewhere
        self.wants = wants or {}
        self.seen = []  # the path and the headers of each request, as they came

    def answer(self, call):
        self.seen.append((call.path, call.headers))
        path, _, query = call.path.partition("?")
        if path != "/metrics" and not path.startswith(f"{self._base}/"):
            return [response(self._elsewhere, b"<html>Welcome</html>")]
        if query != self._query or any(call.headers.get(k) != v for k, v in self.wants.items()):
            return [echo(401, call)]
        call.path = path if path == "/metrics" else "/v1" + path.removeprefix(self._base)
        if call.path not in ("/metrics", "/v1/models", "/v1/chat/completions"):
            return [response(self._elsewhere, b"<html>Welcome</html>")]
        return super().answer(call)


def echo(status, call):
    """Quotes all that was sent, as JSON within JSON, with its slashes escaped."""
    ours = ("host", "user-agent", "accept-encoding", "content-type", "content-length")
    sent = {name: text for name, text in call.headers.items() if name not in ours}
    quoted = json.dumps(sent | {"url": call.path}).replace("/", "\\/")
    return response(status, {"fault": quoted})


class _Socks(socketserver.BaseRequestHandler):
    def handle(self):
        with contextlib.suppress(OSError):
            client = self.request
            client.recv(16)
            client.sendall(b"\5\0")
            self.server.asked.append(client.recv(300)[5:-2].decode())
            with socket.create_connection(("127.0.0.1", self.server.leads_to)) as server:
                client.sendall(b"\5\0\0\1" + bytes(6))
                while data := (side := select.select([client, server], [], [])[0][0]).recv(65536):
                    (server if side is client else client).sendall(data)


@contextlib.contextmanager
def socks_proxy(leads_to):
    """Yields a SOCKS5 proxy that takes every name in `asked` to one port of this machine."""
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), _Socks) as proxy:
        proxy.daemon_threads, proxy.leads_to, proxy.asked = True, leads_to, []
        proxy.url = f"socks5://127.0.0.1:{proxy.server_address[1]}"
        threading.Thread(target=proxy.serve_forever, args=[0.02], daemon=True).start()
        yield proxy
        proxy.shutdown()
