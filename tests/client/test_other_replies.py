"""Replies that are not plain text: vectors and calls of tools, also as real servers sent them."""

import json
import tracemalloc
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scripted import Server, delta, response, sse

from locust_llm.client.reply.decoder import ReplyDecoder
from locust_llm.client.reply.embeddings import EmbeddingsDecoder

CAPTURED = Path(__file__).with_name("captured") / "workloads"


def fed(reply, body, size, clean=True):
    reply.begin(200, "")
    for start in range(0, len(body), size):
        reply.feed(body[start : start + size], 1.0)
    reply.end(2.0, clean=clean)
    return reply


def vectors(count, vector=(0.25, -1e-3), indent=None):
    data = [{"index": n, "object": "embedding", "embedding": vector} for n in range(count)]
    return json.dumps({"data": data, "usage": {"prompt_tokens": 7}}, indent=indent).encode()


@pytest.mark.parametrize("path", sorted(CAPTURED.glob("*.sse")), ids=lambda path: path.stem)
def test_captured_streams_agree_with_the_sdks_reading(path):
    from openai.lib.streaming.chat import ChatCompletionStreamState
    from openai.types.chat import ChatCompletionChunk

    body, state = path.read_bytes(), ChatCompletionStreamState()
    for line in body.splitlines():
        if line.startswith(b"data: {"):
            state.handle_chunk(ChatCompletionChunk.model_validate_json(line[6:]))
    theirs = state.current_completion_snapshot
    (choice,), ours = theirs.choices, fed(ReplyDecoder(keep_text=True), body, 7)
    assert (ours.failure, ours.finish_reason) == (None, choice.finish_reason)
    assert ours.text == (choice.message.content or "")
    assert [(call["id"], *call["function"].values()) for call in ours.tool_calls] == [
        (call.id, call.function.name, call.function.arguments)
        for call in choice.message.tool_calls or ()
    ]
    assert bool(ours.tool_calls) == ("tool" in path.stem) != bool(ours.text)
    counts = theirs.usage.prompt_tokens, theirs.usage.completion_tokens
    assert (ours.stated.prompt, ours.stated.completion) == counts


@pytest.mark.parametrize("encoding", ["float", "base64"])
def test_captured_embeddings_agree_with_a_whole_decoding(encoding):
    body = (CAPTURED / f"vllm-embeddings-{encoding}.json").read_bytes()
    whole = json.loads(body)
    ours = fed(EmbeddingsDecoder(len(whole["data"])), body, 7)
    assert (ours.failure, ours.stated.prompt) == (None, whole["usage"]["prompt_tokens"])


@pytest.mark.parametrize("indexes", [(0, 0, 1, 1), (0, 0, 0, 0), (None,) * 4])
def test_two_calls_stay_apart_however_the_server_numbers_them(indexes):
    pieces = [
        {"id": "a", "function": {"name": "go", "arguments": '{"to":'}},
        {"function": {"arguments": "1}"}},
        {"id": "b", "function": {"name": "go", "arguments": "{"}},
        {"function": {"arguments": "}"}},
    ]
    frames = [delta(tool_calls=[p | {"index": n}]) for p, n in zip(pieces, indexes, strict=True)]
    body = b"".join(map(sse, [*frames, delta("tool_calls"), "[DONE]"]))
    calls = fed(ReplyDecoder(keep_text=True), body, 50).tool_calls
    assert [(c["id"], c["function"]["arguments"]) for c in calls] == [
        ("a", '{"to":1}'),
        ("b", "{}"),
    ]


@settings(max_examples=30)
@given(st.sampled_from([[0.5, -2e-9], "AAAA/w=="]), st.sampled_from([None, 2]), st.integers(1, 300))
def test_vectors_are_counted_wherever_the_reads_split_them(vector, indent, size):
    reply = fed(EmbeddingsDecoder(3), vectors(3, vector, indent), size)
    assert (reply.failure, reply.stated.prompt, reply.first_at) == (None, 7, None)


@pytest.mark.parametrize(
    ("body", "failure"),
    [
        (vectors(2), ("stream_error", "2 vectors came for 3 inputs")),
        (vectors(3, []), ("stream_error", "0 vectors came for 3 inputs")),
        (vectors(3, None), ("stream_error", "0 vectors came for 3 inputs")),
        (vectors(3)[:62], ("cut", "the reply was broken off")),
        (b'{"error": {"message": "no memory"}}', ("stream_error", "no memory")),
    ],
)
def test_a_reply_fails_unless_every_text_has_its_vector(body, failure):
    assert fed(EmbeddingsDecoder(3), body, 16).failure == failure


def test_vectors_are_not_kept():
    body = vectors(64, [-0.123456789] * 4096)
    tracemalloc.start()
    reply = fed(EmbeddingsDecoder(64), body, 65536)
    _, most_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert reply.failure is None
    assert most_bytes < len(body) / 10


def test_embeddings_are_timed_to_their_last_byte_and_have_no_first_token(send_all):
    whole = response(200, vectors(4, [0.5] * 50_000))
    with Server(lambda _: [whole[:1000], 0.2, whole[1000:]]) as server:
        ((row,),) = send_all({"host": server.url, "endpoint": "embeddings", "inputs": 4})
    assert (row.status, row.inputs, row.input_tokens, row.output_tokens) == ("ok", 4, 7, 0)
    assert row.ttft_ms is None
    assert row.e2e_ms >= 200
