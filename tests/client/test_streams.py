"""The ways in which servers reply and fail, through a real socket, for both transports.

The first token comes at 200 ms and the next a whole second later, so a busy machine cannot make
one look like the other.
"""

import gzip
import itertools
import socket
import zlib

import pytest
from processes import free_port
from scripted import (
    END,
    HANG_UP,
    HEAD,
    RESET,
    Server,
    chunk,
    delta,
    event,
    plain,
    response,
    sse,
    usage,
)

FIRST, LATER = 0.2, 1.0
ROLE = event(delta(role="assistant", content=""))
A, B, LAST = (event(delta(content="a")), event(delta(content="b")), delta("stop", content="c"))
DONE = event("[DONE]") + END
TAIL = event(LAST) + event(usage(9, 3)) + DONE
EARLY = event(delta("stop", role="assistant", content=""))
FOUR = event(delta(content="four words in one "))
REST = [LATER, B, TAIL]
TOOL = delta(tool_calls=[{"index": 0, "function": {"arguments": "{"}}])
WHOLE = {"choices": [{"message": {"content": "abc"}, "finish_reason": "stop"}], "usage": {}}
WHOLE["usage"] = usage(9, 3)["usage"]
ERROR = event({"error": {"message": "engine died"}})
ABC = {"text": "abc", "output_tokens": 3, "input_tokens": 9, "frames": 3, "estimated": False}


def counted(frame, tokens):
    return event(frame | {"usage": usage(9, tokens)["usage"]})


def framed(end):
    frames = [sse(delta(content="a")), sse(delta(content="b")), sse(LAST) + sse(usage(9, 3))]
    a, b, c = (chunk(frame.replace(b"\n", end)) for frame in frames)
    return [HEAD, FIRST, a, LATER, b, c, END]


def encoded(name):
    return HEAD[:-2] + f"Content-Encoding: {name}\r\n\r\n".encode()


def gzipped():
    packer = zlib.compressobj(wbits=31)
    frames = [sse(delta(content="a")), sse(delta(content="b")), sse(LAST) + sse(usage(9, 3))]
    a, b, c = (chunk(packer.compress(each) + packer.flush(zlib.Z_SYNC_FLUSH)) for each in frames)
    return [encoded("gzip"), FIRST, a, LATER, b, c, chunk(packer.flush()), END]


def byte_by_byte(data):
    return [step for byte in data for step in (bytes([byte]), 0.0002)]


FOLDED = b'event: message\nid: 1\ndata:{"choices":\ndata: [{"delta":{"content":"a"}}]}\n\n'
NOISE = [delta(), delta(content=None), delta(tool_calls=None), {"choices": [], "usage": None}]
FINE = {
    "role frame at once": ([HEAD + ROLE, FIRST, A, *REST], ABC),
    "headers after prefill": ([FIRST, HEAD + ROLE + A, *REST], ABC),
    "100 continue": ([b"HTTP/1.1 100 Continue\r\n\r\n" + HEAD, FIRST, A, *REST], ABC),
    "empty frames": ([HEAD, *map(event, NOISE), FIRST, A, *map(event, NOISE), *REST], ABC),
    "reasoning": ([HEAD, FIRST, event(delta(reasoning="hm")), *REST], {"text": "bc"}),
    "reasoning_content": ([HEAD, FIRST, event(delta(reasoning_content="hm")), *REST], {}),
    "tool calls": (
        [HEAD, ROLE, FIRST, event(TOOL), LATER, event(TOOL), counted(delta("tool_calls"), 2), DONE],
        {"frames": 2, "output_tokens": 2},
    ),
    "a space": ([HEAD, FIRST, event(delta(content=" ")), *REST], {"text": " bc"}),
    "a newline": ([HEAD, FIRST, event(delta(content="\n")), *REST], {"frames": 3}),
    "tokens with no text": (
        [
            HEAD + ROLE,
            FIRST,
            event(delta(content="")),
            LATER,
            event(delta("length", content="")),
            event(usage(9, 2)),
            DONE,
        ],
        {"text": "", "frames": 2, "output_tokens": 2},
    ),
    "blank frames before text": ([HEAD + ROLE + event(delta(content="")), FIRST, A, *REST], ABC),
    "four tokens a frame": (
        [HEAD, FIRST, FOUR, LATER, FOUR, FOUR, counted(delta("stop"), 12), DONE],
        {"output_tokens": 12, "frames": 3, "gaps": 2},
    ),
    "one frame": ([HEAD, FIRST, counted(LAST, 3), DONE], {"tpot_ms": None, "output_tokens": 3}),
    "plain json": ([FIRST, response(200, WHOLE)], {"tpot_ms": None, "text": "abc", "frames": 1}),
    "one token": ([HEAD, FIRST, counted(LAST, 1), DONE], {"tpot_ms": None, "gaps": 0}),
    "usage on the last frame": ([HEAD, FIRST, A, LATER, B, counted(LAST, 3), DONE], ABC),
    "usage on every frame": (
        [
            HEAD,
            FIRST,
            counted(delta(content="a"), 1),
            LATER,
            counted(delta(content="b"), 2),
            counted(LAST, 3),
            DONE,
        ],
        ABC,
    ),
    "no usage": ([HEAD, FIRST, A, LATER, B, event(LAST), DONE], {"estimated": True}),
    "stops early": ([HEAD, FIRST, A, *REST], {"output_tokens": 3, "asked_output_tokens": 8}),
    "split everywhere": (
        [HEAD, FIRST, A, LATER, *byte_by_byte(event(delta(content="€")) + TAIL)],
        {"text": "a€c", "frames": 3},
    ),
    "typed parts": (
        [HEAD, FIRST, event(delta(content=[{"type": "text", "text": "a"}])), *REST],
        ABC,
    ),
    "an early finish reason": ([HEAD + EARLY, FIRST, A, *REST], ABC),
    "gzip": (gzipped(), ABC),
    "crlf": (framed(b"\r\n"), ABC),
    "cr": (framed(b"\r"), ABC),
    "comments and fields": (
        [HEAD, chunk(b": ping\n\nretry: 5\n\n"), FIRST, chunk(FOLDED), *REST],
        ABC,
    ),
    "no done": ([HEAD, FIRST, A, LATER, B, counted(LAST, 3), END], ABC),
    "ends by closing": (
        [
            b"HTTP/1.1 200 OK\r\n\r\n",
            FIRST,
            sse(delta(content="a")),
            LATER,
            sse(delta(content="b")) + sse(LAST) + sse(usage(9, 3)),
            HANG_UP,
        ],
        ABC,
    ),
    "hangs up after done": ([HEAD, FIRST, A, LATER, B, TAIL[: -len(END)], HANG_UP], ABC),
    "stays open after done": ([HEAD, FIRST, A, LATER, B, TAIL[: -len(END)], 60], ABC),
}
HTML = b"<html><body><h1>Bad \x1b[31mGateway</h1></body></html>"
FAILURES = {
    "error before tokens": ([HEAD, ERROR, DONE], "stream_error", "engine died"),
    "error after tokens": ([HEAD, A, ERROR, DONE], "stream_error", "engine died"),
    "error after the finish": ([HEAD, event(LAST), ERROR, DONE], "stream_error", "engine died"),
    "error event": ([HEAD, chunk(b"event: error\ndata: no\n\n"), END], "stream_error", "no"),
    "error as json": ([response(200, {"error": "no room"})], "stream_error", "no room"),
    "hangs up": ([HEAD, A, HANG_UP], "cut", "broken off"),
    "hangs up in a frame": ([HEAD, A, B[:20], HANG_UP], "cut", "broken off"),
    "resets": ([HEAD, A, 0.3, RESET], "cut", "broken off"),
    "no finish reason": ([HEAD, A, B, event(usage(9, 2)), DONE], "cut", "no finish reason"),
    "hangs up after an early finish": ([HEAD, EARLY, A, HANG_UP], "cut", "broken off"),
    "all filtered": ([HEAD, event(delta("content_filter")), DONE], "empty", "content filter"),
    "unknown encoding": ([encoded("zstd"), A, DONE], "stream_error", "content-encoding: zstd"),
    "false encoding": ([encoded("gzip"), A, DONE], "stream_error", "content-encoding: gzip"),
    "gzipped refusal": (
        [response(429, gzip.compress(b"slow"), "content-encoding: gzip\r\n")],
        "http_error",
        "HTTP 429: slow",
    ),
    "abort": ([HEAD, A, event(delta("abort")), DONE], "stream_error", "abort"),
    "reason error": ([HEAD, A, event(delta("error")), DONE], "stream_error", "error"),
    "no tokens": ([HEAD, ROLE, counted(delta("stop"), 0), DONE], "empty", "no tokens"),
    "no body": ([response(200)], "empty", "no tokens"),
    "429": ([response(429, {"error": {"message": "slow"}})], "http_error", "HTTP 429: slow"),
    "500": ([response(500)], "http_error", "HTTP 500"),
    "503": ([response(503, HTML)], "http_error", "HTTP 503: Bad  [31mGateway"),
    "redirect": ([response(307, headers="location: /v1/completions\r\n")], "http_error", "307"),
    "echoes the key": ([response(400, b"bad sk-very-secret")], "http_error", "bad ***"),
    "not json": ([HEAD, A, event("{oops"), TAIL], "stream_error", "malformed"),
    "a list": ([HEAD, event([1]), TAIL], "stream_error", "malformed"),
    "another object": ([HEAD, event({"token": "a"}), TAIL], "stream_error", "token"),
    "wrong types": ([HEAD, event({"choices": "a"}), TAIL], "stream_error", "malformed"),
    "a web page": ([response(200, HTML)], "stream_error", "not a stream"),
    "not http": ([b"SSH-2.0-OpenSSH\r\n\r\n", HANG_UP], "stream_error", "not HTTP"),
    "closes unanswered": ([HANG_UP], "connect_error", "no answer"),
    "resets unanswered": ([RESET], "connect_error", ""),
}
SCRIPTS = {name: case[0] for name, case in (FINE | FAILURES).items()}


@pytest.fixture(scope="session")
def outcomes(send_all):
    with Server(lambda call: SCRIPTS[call.id]) as server:
        rows = send_all(*({"name": name, "host": server.url} for name in SCRIPTS))
        assert sorted(call.id for call in server.calls) == sorted(SCRIPTS), "a hidden retry"
    return {name: row for name, (row,) in zip(SCRIPTS, rows, strict=True)}


@pytest.mark.parametrize("name", FINE)
def test_a_fine_reply_is_ok_and_timed_at_its_first_token(outcomes, name):
    row, expected = outcomes[name], FINE[name][1]
    assert (row.status, row.error) == ("ok", "")
    assert 199 < row.ttft_ms < 1190
    assert (row.e2e_ms > 1199) == (LATER in SCRIPTS[name])
    assert {field: getattr(row, field) for field in expected} == expected


def test_the_first_answer_is_timed_apart_from_the_reasoning(outcomes):
    assert outcomes["reasoning"].answer_ms > 1199
    assert outcomes["role frame at once"].answer_ms == outcomes["role frame at once"].ttft_ms


def test_tpot_is_for_a_token_and_not_for_a_frame(outcomes):
    row = outcomes["four tokens a frame"]
    assert row.tpot_ms == pytest.approx((row.e2e_ms - row.ttft_ms) / 8)


@pytest.mark.parametrize("name", FAILURES)
def test_a_failure_has_its_status_and_message(outcomes, name):
    row, (_, status, message) = outcomes[name], FAILURES[name]
    assert (row.status, row.e2e_ms) == (status, None)
    assert message in row.error


def for_ever(*steps):
    return lambda _: itertools.chain(steps[:1], itertools.cycle(steps[1:]))


@pytest.mark.parametrize(
    "script",
    [
        pytest.param(lambda _: [60], id="silent"),
        pytest.param(lambda _: [HEAD, A, 60], id="stalls"),
        pytest.param(for_ever(HEAD, chunk(b": ping\n\n"), 0.01), id="pings"),
        pytest.param(for_ever(HEAD, A * 50), id="never stops"),
    ],
)
def test_the_deadline_covers_the_whole_request_and_closes_its_connection(send_all, script):
    with Server(script) as server:
        (rows,) = send_all({"host": server.url, "timeout_s": 0.4, "times": 2})
    assert [row.status for row in rows] == ["timeout"] * 2
    assert len({call.connection for call in server.calls}) == len(server.calls) > 0


@pytest.mark.parametrize(
    ("script", "status"),
    [
        pytest.param(for_ever(HEAD + chunk(b"data: "), chunk(b"x" * 65536)), "stream_error"),
        pytest.param(for_ever(HEAD, chunk(b"data: x" + b"x" * 9999 + b"\n")), "stream_error"),
        pytest.param(for_ever(HEAD + chunk(b"{"), chunk(b" " * 65536)), "stream_error"),
        pytest.param(for_ever(b"HTTP/1.1 200 OK\r\nx: ", b"x" * 65536), "stream_error"),
        pytest.param(for_ever(b"HTTP/1.1 200 OK\r\n", b"x: y\r\n" * 9999), "stream_error"),
        pytest.param(for_ever(b"HTTP/1.1 500 X\r\n\r\n", b"x" * 65536), "http_error"),
    ],
    ids=["line", "event", "json", "header", "headers", "error body"],
)
def test_what_is_endless_fails_at_a_size_limit(send_all, script, status):
    with Server(script) as server:
        ((row,),) = send_all({"host": server.url})
    assert row.status == status
    assert len(row.error) <= 300


def test_a_connection_is_kept_alive(send_all):
    with Server() as server:
        (rows,) = send_all({"host": server.url, "times": 3, "endpoint": "completions"})
    assert [(row.status, row.text) for row in rows] == [("ok", " word" * 8)] * 3
    assert len({call.connection for call in server.calls}) == 1
    assert server.calls[0].headers["authorization"] == "Bearer sk-very-secret"


@pytest.mark.parametrize("header", [b"", b"connection: close\r\n"])
@pytest.mark.parametrize(("idle_s", "pause_s"), [(0, 0), (0.02, 0.1), (0.05, 0)])
def test_a_server_that_closes_connections_causes_no_failure(send_all, header, idle_s, pause_s):
    head = HEAD[:-2] + header + b"\r\n"
    with Server(lambda _: [head + A + B + TAIL, idle_s, HANG_UP]) as server:
        (rows,) = send_all({"host": server.url, "times": 4, "pause_s": pause_s})
    assert [row.status for row in rows] == ["ok"] * 4
    assert len(server.calls) == 4


def test_a_request_that_meets_a_closing_connection_is_sent_again_once_and_says_so(send_all):
    replies = iter([[HEAD + A + B + TAIL], [0.1, HANG_UP]] * 2 + [[HANG_UP]])
    with Server(lambda _: next(replies)) as server:
        (rows,) = send_all({"host": server.url, "times": 3})
    assert [(row.status, row.resent) for row in rows] == [
        ("ok", False),
        ("ok", True),
        ("connect_error", True),
    ]
    assert rows[1].wait_ms > 99
    assert len(server.calls) == 5


@pytest.mark.parametrize("script", [[HEAD + A + B + TAIL], [HEAD + A, HANG_UP], [HANG_UP], None])
def test_requests_leave_no_cycles_whose_collection_would_stall_the_loop(send_all, script):
    with Server(lambda _: script) as server:
        host = server.url if script else f"http://127.0.0.1:{free_port()}"
        job = {"host": host, "transport": "fast", "garbage": True}
        (few,), (many,) = (send_all(job | {"times": times})[0] for times in (2, 40))
    assert many.objects <= few.objects


def test_a_refused_connection_is_a_connect_error(send_all):
    ((row,),) = send_all({"host": f"http://127.0.0.1:{free_port()}"})
    assert row.status == "connect_error"
    assert "refused" in row.error


def test_a_path_prefix_is_kept(send_all):
    with Server(prefix="/team/llm") as server:
        ((row,),) = send_all({"host": server.url})
    assert (row.status, server.calls[0].path) == ("ok", "/team/llm/v1/chat/completions")


def test_ipv6_works(send_all):
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        pytest.skip("this machine has no IPv6 loopback")
    with Server(address="::1") as server:
        ((row,),) = send_all({"host": server.url})
    assert row.status == "ok"


def test_tls_is_verified(send_all, certificate):
    with Server(lambda call: plain(call, ttft=FIRST), tls=certificate.context) as server:
        trusted, (untrusted,) = send_all(
            {"host": server.url, "times": 2, "ca_pem": certificate.ca_pem},
            {"host": server.url},
        )
    assert [(row.status, row.frames) for row in trusted] == [("ok", 8)] * 2
    assert all(row.ttft_ms > 199 for row in trusted)
    assert untrusted.status == "connect_error"
    assert "certificate" in untrusted.error
