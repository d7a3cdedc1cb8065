import socket

import pytest

from locust_llm.client.first_token_poll import FirstTokenPoll
from locust_llm.client.stamped_socket import HAS_STAMPS


@pytest.mark.skipif(not HAS_STAMPS, reason="it protects kernel stamps, which only Linux has")
def test_only_awaited_sockets_that_have_bytes_are_read_out_of_turn():
    lookout, read = FirstTokenPoll(), []
    pairs = {name: socket.socketpair() for name in ("ready", "silent", "answered")}
    for name, (ours, servers) in pairs.items():
        lookout.add(ours.fileno(), lambda name=name: read.append(name))
        if name != "silent":
            servers.send(b"token")
    lookout.discard(pairs["answered"][0].fileno())
    lookout.look(5.0)
    assert read == ["ready"]
    assert lookout.due_at > 5.0
