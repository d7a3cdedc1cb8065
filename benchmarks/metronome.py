"""A server that keeps exact time, and writes down the truth about each stream. Linux only.

usage: metronome.py LOG FIRST_TOKEN_MS GAP_MS even|uneven

A request begins when the kernel received its first bytes, and a token's time is read just before
it is sent, so this process's own delays are never charged to the client. One word is one token.
Every token's time goes to a file beside LOG, as doubles. At an uneven pace, each reply is up to a
tenth faster or slower, each gap varies by a fifth, and 3% of gaps are two to four times as long.
"""

import gc
import heapq
import json
import random
import select
import signal
import socket
import struct
import sys
import time
from array import array
from pathlib import Path

import httptools

LOG, FIRST_S, GAP_S = Path(sys.argv[1]), float(sys.argv[2]) / 1e3, float(sys.argv[3]) / 1e3
UNEVEN, CHANCE = sys.argv[4] == "uneven", random.Random(0)
TIMESTAMPS = 35
ENVELOPE = {"id": "chatcmpl-" + "0" * 32, "created": 1, "model": "metronome"}
OPENING = (
    b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"
)


def piece(text):
    data = f"data: {text}\n\n".encode()
    return f"{len(data):x}\r\n".encode() + data + b"\r\n"


def frame(chat, choices, **more):
    kind = "chat.completion.chunk" if chat else "text_completion"
    fields = {**ENVELOPE, "object": kind, "choices": choices, **more}
    return piece(json.dumps(fields, separators=(",", ":")))


def token(chat, finish):
    said = {"delta": {"content": " tick"}} if chat else {"text": " tick"}
    return frame(chat, [{"index": 0, **said, "logprobs": None, "finish_reason": finish}])


TOKENS = {(chat, end): token(chat, end) for chat in (True, False) for end in (None, "length")}
schedule, clients, truths = [], {}, []


def words_in(body):
    texts = [message["content"] for message in body.get("messages", [])] or [body.get("prompt", "")]
    flat = [t if isinstance(t, str) else " ".join(part["text"] for part in t) for t in texts]
    return sum(text.count(" ") + 1 for text in flat)


class Client:
    def __init__(self, connection):
        self.connection, self.parser = connection, httptools.HttpRequestParser(self)
        self.truth, self.stamp = None, 0.0

    def receive(self):
        try:
            data, extra, _, _ = self.connection.recvmsg(2**18, 64)
        except OSError:
            data = b""
        if not data:
            del clients[self.connection.fileno()]
            self.connection.close()
            return
        seconds, nanos = struct.unpack("ll", extra[0][2]) if extra else (time.time(), 0)
        self.stamp = seconds + nanos / 1e9
        self.parser.feed_data(data)

    def on_message_begin(self):
        self.began, self.name, self.body = self.stamp, "", b""

    def on_url(self, url):
        self.path = url.decode()

    def on_header(self, name, value):
        if name.lower() == b"x-request-id":
            self.name = value.decode()

    def on_body(self, body):
        self.body += body

    def on_message_complete(self):
        body = json.loads(self.body or "{}")
        if not self.path.endswith("completions"):
            self.answer(body)
            return
        self.chat, self.prompt = "chat" in self.path, words_in(body)
        self.wanted = body.get("max_tokens") or body.get("max_completion_tokens") or 1
        self.truth = {"id": self.name, "began": self.began, "times": array("d"), "whole": False}
        self.gap_s = GAP_S * CHANCE.uniform(0.9, 1.1)
        truths.append(self.truth)
        self.connection.send(OPENING)
        heapq.heappush(schedule, (self.began + FIRST_S, id(self), self))

    def answer(self, body):
        known = {
            "/health": {},
            "/v1/models": {"data": [{"id": "metronome", "max_model_len": 32768}]},
            "/tokenize": {"count": words_in(body), "tokens": [1] * words_in(body)},
        }
        status = "200 OK" if self.path in known else "404 Not Found"
        text = json.dumps(known.get(self.path, {}))
        fields = f"content-type: application/json\r\ncontent-length: {len(text)}"
        self.connection.send(f"HTTP/1.1 {status}\r\n{fields}\r\n\r\n{text}".encode())

    def emit(self, due):
        times = self.truth["times"]
        last = len(times) + 1 == self.wanted
        data = TOKENS[self.chat, "length" if last else None]
        if last:
            counts = {"prompt_tokens": self.prompt, "completion_tokens": self.wanted}
            counts["total_tokens"] = sum(counts.values())
            data += frame(self.chat, [], usage=counts) + piece("[DONE]") + b"0\r\n\r\n"
        now = time.time()
        try:
            self.connection.send(data)
        except OSError:
            return
        times.append(now)
        if last:
            self.truth["whole"] = True
        else:
            heapq.heappush(schedule, (due + (self.uneven_s() if UNEVEN else GAP_S), id(self), self))

    def uneven_s(self):
        draw = CHANCE.random()
        return self.gap_s * (2 + draw / 0.015 if draw < 0.03 else 0.8 + 0.4 * draw)


def write_log():
    streams, all_times = [], array("d")
    for truth in truths:
        if times := truth.pop("times"):
            ends = {"first": times[0], "last": times[-1]}
            streams.append(truth | ends | {"tokens": len(times), "times_from": len(all_times)})
            all_times += times
    LOG.write_text(json.dumps(streams))
    LOG.with_suffix(".times").write_bytes(all_times.tobytes())


def serve():
    listener = socket.create_server(("127.0.0.1", 0), backlog=8192)
    listener.setsockopt(socket.SOL_SOCKET, TIMESTAMPS, 1)
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    watch = select.epoll()
    watch.register(listener, select.EPOLLIN)
    print(f"http://127.0.0.1:{listener.getsockname()[1]}", flush=True)
    while True:
        for descriptor, _ in watch.poll(max(0, schedule[0][0] - time.time()) if schedule else -1):
            if descriptor in clients:
                clients[descriptor].receive()
            elif descriptor == listener.fileno():
                connection, _ = listener.accept()
                connection.setblocking(False)
                clients[connection.fileno()] = Client(connection)
                watch.register(connection, select.EPOLLIN)
        now = time.time()
        while schedule and schedule[0][0] <= now:
            due, _, client = heapq.heappop(schedule)
            client.emit(due)


gc.disable()  # a collection would hold up every stream
signal.signal(signal.SIGTERM, lambda *_: sys.exit())
try:
    serve()
finally:
    write_log()
