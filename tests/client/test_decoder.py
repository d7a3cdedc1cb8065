import gzip
import json
import tracemalloc
import zlib
from pathlib import Path

import brotli
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scripted import delta, sse, usage

from locust_llm.client.reply.decoder import ReplyDecoder
from locust_llm.client.reply.events import EVENT_LIMIT_BYTES

CAPTURED = sorted(Path(__file__).with_name("captured").glob("*.sse"))
WORD, BLANK = sse(delta(content="é")), sse(delta(content=""))
COMPLETION = sse({"choices": [{"text": "a"}]})
FIRST_IN_BATCH = [WORD, WORD, COMPLETION, sse({"content": "a"} | delta(content="b"))]
NEARLY_PLAIN = [
    sse({"content": "other"} | delta(content="b")),
    WORD.replace("é".encode(), b'a""b'),
    WORD.replace("é".encode(), b"a\\"),
    WORD.replace("é".encode(), b"\xff"),
    WORD.replace('"é"'.encode(), b'"'),
    WORD[:-2] + WORD[6:],
    WORD[:-1] + WORD[6:],
    WORD[:-1],
    WORD.replace(b", ", b",\n"),
    sse({"choices": [{}]}),
]

json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(max_size=3),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(
            st.sampled_from(["choices", "delta", "content", "usage", "finish_reason", "error"]),
            inner,
        )
    ),
    max_leaves=6,
)
frames = st.one_of(
    st.builds(delta, st.sampled_from([None, None, "stop", "abort"]), content=st.text(max_size=3)),
    st.builds(delta, role=st.just("assistant"), content=st.sampled_from(["", None])),
    st.builds(delta, reasoning=st.text(max_size=3)),
    st.builds(delta, content=st.lists(st.just({"type": "text", "text": "a"}), max_size=2)),
    st.builds(usage, st.integers(0, 9), st.integers(0, 9)),
)
events = st.one_of(
    frames.map(sse),
    frames.map(sse),
    st.tuples(frames.map(sse), st.sampled_from([b"\r", b"\r\n"])).map(
        lambda pair: pair[0].replace(b"\n", pair[1])
    ),
    json_values.map(lambda value: sse(json.dumps(value))),
    st.sampled_from([sse("[DONE]"), b": ping\n\n", b"event: error\n", b"\n", b"\r", b" ", b"{"]),
    st.sampled_from([b"data:", b"\xef\xbb\xbf", b"id: 1\n", b"data: {\n"]),
    st.binary(max_size=6),
)


def decode(pieces, http_status=200, clean=True, keep_text=True, encoding=""):
    reply = ReplyDecoder(keep_text)
    reply.begin(http_status, encoding)
    for at, piece in pieces:
        reply.feed(piece, at)
    reply.end(1e3, clean=clean)
    return reply


def facts(reply):
    times = (reply.first_at, reply.answer_at, reply.finished_at, reply.gaps)
    return reply.failure, reply.frames, reply.text, reply.stated, reply.shown, times


@settings(max_examples=300)
@given(st.lists(events, max_size=8), st.randoms(), st.sampled_from([200, 200, 500]), st.booleans())
def test_any_split_of_any_stream_gives_the_same_facts(stream, random, http_status, clean):
    timed = [(float(at), piece) for at, piece in enumerate(stream, 1)]
    split = []
    for at, piece in timed:
        cuts = sorted(random.choices(range(len(piece) + 1), k=random.randint(1, 4)))
        split += [(at, piece[a:b]) for a, b in zip([0, *cuts], [*cuts, None], strict=True)]
    assert facts(decode(split, http_status, clean)) == facts(decode(timed, http_status, clean))
    short, full = (facts(decode(timed, keep_text=keep)) for keep in (False, True))
    assert short[:2] + short[3:] == full[:2] + full[3:]
    at_once = [(1.0, piece) for piece in stream]
    assert facts(decode([(1.0, b"".join(stream))])) == facts(decode(at_once))


@settings(max_examples=200)
@given(st.lists(st.sampled_from([WORD, WORD, BLANK, COMPLETION]), max_size=4), st.data())
def test_a_batch_gives_the_same_facts_as_its_chunks(batch, data):
    for odd in data.draw(st.lists(events | st.sampled_from(NEARLY_PLAIN), max_size=2)):
        batch.insert(data.draw(st.integers(0, len(batch))), odd)
    opening = [(1.0, WORD), (2.0, WORD), *[(2.5, data.draw(st.sampled_from(FIRST_IN_BATCH)))] * 4]
    reply = ReplyDecoder(keep_text=True)
    for at, piece in opening[:2]:
        reply.feed(piece, at)
    reply.feed_all([piece for _, piece in opening[2:]], 2.5)
    reply.feed_all(batch, 3.0)
    reply.end(1e3, clean=True)
    assert facts(reply) == facts(decode([*opening, *((3.0, piece) for piece in batch)]))


@pytest.mark.parametrize(
    ("encoding", "pack"),
    [
        ("gzip", gzip.compress),
        ("GZip", lambda body: gzip.compress(body[:99]) + gzip.compress(body[99:])),
        ("deflate", zlib.compress),
        ("br", lambda body: brotli.compress(body, quality=1)),
    ],
)
def test_a_compressed_body_is_read_in_any_pieces_and_within_the_size_limit(encoding, pack):
    body = pack(WORD * 2000 + sse(delta("stop")))
    for size in (1, len(body)):
        pieces = [(1.0, body[start : start + size]) for start in range(0, len(body), size)]
        reply = decode(pieces, encoding=encoding)
        assert (reply.failure, reply.frames) == (None, 2000)
    swollen = decode([(1.0, pack(b" " * 2 * EVENT_LIMIT_BYTES))], encoding=encoding)
    assert "passed the limit" in swollen.failure[1]


@settings(max_examples=200)
@given(st.lists(events | st.binary(), max_size=10), st.booleans())
def test_whatever_the_bytes_a_reply_is_ok_only_with_tokens_and_a_finish(stream, clean):
    reply = decode([(float(at), piece) for at, piece in enumerate(stream, 1)], clean=clean)
    if not reply.failure:
        assert reply.frames > 0
        assert reply.first_at <= reply.finished_at


@given(st.lists(st.text(min_size=1, max_size=4), min_size=1, max_size=20), st.data())
def test_a_stream_that_is_cut_before_its_finish_is_never_ok(words, data):
    stream = b"".join(sse(delta(content=word)) for word in words) + sse(delta("stop"))
    whole = decode([(1.0, stream)])
    assert (whole.failure, whole.frames, whole.text) == (None, len(words), "".join(words))
    cut = decode([(1.0, stream[: data.draw(st.integers(0, len(stream) - 3))])])
    assert cut.failure


def test_gaps_beside_frames_whose_times_were_lost_are_left_out():
    reply, piece = ReplyDecoder(), sse(delta(content="x"))
    for at, frames in ((1.0, 1), (2.0, 1), (5.0, 3), (6.0, 1)):
        reply.feed(piece * frames, at)
        reply.forget_times(frames - 1)
    assert (reply.frames, reply.untimed_frames, reply.last_at) == (6, 2, 6.0)
    assert reply.gaps == decode([(at, piece) for at in (1.0, 2.0, 3.0)]).gaps


def test_deep_nesting_is_a_malformed_frame():
    reply = decode([(1.0, sse('{"error":' + "[" * 100_000))])
    assert reply.failure[0] == "stream_error"


@pytest.mark.parametrize("piece", [sse(delta(content="x")), b": ping\n\n", b"stray\n", b"\n"])
def test_an_endless_stream_keeps_no_more_as_it_goes_on(piece):
    reply, sizes = ReplyDecoder(), []
    tracemalloc.start()
    for _ in range(3):
        for at in range(8192):
            reply.feed(piece, float(at))
        sizes.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert sizes[2] - sizes[0] < 8192


def test_kept_text_has_a_limit():
    piece = sse(delta(content="x" * 2**20))
    reply = decode([(1.0, piece)] * (EVENT_LIMIT_BYTES // 2**20 + 1))
    assert reply.failure == ("stream_error", "a frame or a reply's text passed the limit of 4 MiB")


@pytest.mark.parametrize("path", CAPTURED, ids=lambda path: path.stem)
def test_streams_captured_from_real_servers_agree_with_the_sdks_reading(path):
    import httpx2
    import openai

    body = path.read_bytes()
    transport = httpx2.MockTransport(lambda _: httpx2.Response(200, content=body))
    client = openai.OpenAI(api_key="x", http_client=httpx2.Client(transport=transport))
    if "chat" in path.stem:
        chunks = list(client.chat.completions.create(model="m", messages=[], stream=True))
        texts = [c.choices[0].delta.content for c in chunks if c.choices]
    else:
        chunks = list(client.completions.create(model="m", prompt="", stream=True))
        texts = [c.choices[0].text for c in chunks if c.choices]
    reply = decode([(float(at), bytes([byte])) for at, byte in enumerate(body)])
    assert (reply.failure, reply.finish_reason) == (None, "length")
    assert reply.text == "".join(filter(None, texts)) != ""
    assert reply.stated.completion == chunks[-1].usage.completion_tokens >= reply.frames
    assert reply.stated.prompt == chunks[-1].usage.prompt_tokens
