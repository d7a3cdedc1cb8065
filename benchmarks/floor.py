"""The yardstick for CPU: a gevent client that reads, stamps and parses tokens, and no more.

usage: floor.py PORT STREAMS SECONDS

It has no greenlets, deadlines, error handling or records, and sends one prompt over and over.
"""

import socket
import struct
import sys
from functools import partial

import gevent
import httptools
import msgspec

PORT, STREAMS, SECONDS = map(int, sys.argv[1:])
PAYLOAD = msgspec.json.encode({"messages": [{"content": "a " * 499}], "max_tokens": 100})
REQUEST = b"POST /v1/chat/completions HTTP/1.1\r\ncontent-length: %d\r\n\r\n" % len(PAYLOAD)
Said = msgspec.defstruct("Said", [("content", str)])
Option = msgspec.defstruct("Option", [("delta", Said)])
parse = msgspec.json.Decoder(msgspec.defstruct("Chunk", [("choices", list[Option])])).decode
loop = gevent.get_hub().loop


class Reader:
    def __init__(self):
        self.connection = socket.create_connection(("127.0.0.1", PORT))
        self.connection.setsockopt(socket.SOL_SOCKET, 35, 1)
        self.feed = httptools.HttpResponseParser(self).feed_data
        self.receive = partial(self.connection.recvmsg, 65536, 64)
        self.watcher = loop.io(self.connection.fileno(), 1)
        self.watcher.start(self.on_readable)
        self.on_message_complete()

    def on_readable(self):
        data, extra, _, _ = self.receive()
        self.stamp = struct.unpack("ll", extra[0][2]) if extra else None
        self.feed(data)

    def on_body(self, event):
        if event[6] != ord("[") and (choices := parse(event[6:]).choices):
            self.stamps.append(choices[0].delta.content and self.stamp)

    def on_message_complete(self):
        self.stamps = []
        self.connection.send(REQUEST + PAYLOAD)


readers = [gevent.spawn_later(2.18 * n / STREAMS, Reader) for n in range(STREAMS)]
gevent.sleep(SECONDS)
