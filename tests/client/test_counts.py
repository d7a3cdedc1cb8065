"""Replies of 20 tokens, generated 20 ms apart from 100 ms on, however the server tells of them."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scripted import delta, sse, usage

from locust_llm.client.exchange import Exchange
from locust_llm_core.workload.request import Request

WORD = " word"


def stream(frame_of, ending, limit=20, opening=()):
    """Return the row of a reply. `frame_of` gives the frame, if any, for each token's number."""
    exchange = Exchange(Request(profile="p", body={"messages": []}, max_tokens=limit), "id")
    exchange.sent_at, reply = 1.0, exchange.reply
    reply.begin(200)
    for frame in opening:
        reply.feed(sse(frame), 1.001)
    for number in range(1, 21):
        if frame := frame_of(number):
            reply.feed(sse(frame), 1.08 + 0.02 * number)
    for frame in (*ending, "[DONE]"):
        reply.feed(sse(frame), 1.48)
    reply.end(1.48, clean=True)
    return exchange.measurement()


def words(number):
    return delta(content=WORD)


def bunches(*ends):
    sizes = dict(zip(ends, (b - a for a, b in zip((0, *ends), ends, strict=False)), strict=True))
    return lambda number: number in sizes and delta(content=WORD * sizes[number])


def thinking(frame):
    """Fifteen tokens of reasoning, each sent as this frame, and five of the answer."""
    return lambda number: frame if number <= 15 else words(number)


def with_count(frame_of, count):
    return lambda n: frame_of(n) and frame_of(n) | {"usage": {"completion_tokens": count(n)}}


def reasoned(completion, **more):
    return usage(9, completion, completion_tokens_details={"reasoning_tokens": 15}, **more)


STOP, LENGTH, USAGE = delta("stop"), delta("length"), usage(9, 20)
PROMPT_ONLY = {"usage": {"prompt_tokens": 9}}
THOUGHT = thinking(delta(reasoning_content=WORD))
TEXT = {"type": "text", "text": WORD}
TRUE_FIGURES = {
    "plain": (words, [LENGTH, USAGE], {"first_tokens": 1}),
    "text parts": (lambda _: delta(content=[TEXT]), [STOP, USAGE], {"answer_ms": 100}),
    "one part": (lambda _: delta(content=TEXT), [STOP, USAGE], {}),
    **{
        f"reasoning as {part}": (thinking(delta(content=[part])), [STOP, USAGE], {"answer_ms": 400})
        for part in (
            {"type": "thinking", "thinking": [TEXT]},
            {"type": "thinking", "thinking": WORD},
            {"type": "reasoning", "summary": [{"type": "summary_text", "text": WORD}]},
            {"type": "reasoning_text", "text": WORD},
        )
    },
    "a finish reason on every frame": (lambda _: delta("stop", content=WORD), [USAGE], {}),
    "usage in two frames": (words, [STOP, PROMPT_ONLY, {"usage": {"completion_tokens": 20}}], {}),
    "usage, and then zeros": (words, [STOP, USAGE, usage(0, 0)], {}),
    "a running count": (with_count(words, lambda n: n), [STOP, PROMPT_ONLY], {}),
    "the total on every frame": (with_count(words, lambda _: 20), [STOP, PROMPT_ONLY], {}),
    "a count for each frame": (with_count(words, lambda _: 1), [STOP, PROMPT_ONLY], {}),
    "a count for each bunch": (
        with_count(bunches(10, 20), lambda _: 10),
        [LENGTH, PROMPT_ONLY],
        {},
    ),
    "usage too low, at the limit": (words, [LENGTH, usage(9, 3)], {}),
    "usage too high, at the limit": (words, [LENGTH, usage(9, 40)], {}),
    "reasoning counted": (THOUGHT, [STOP, reasoned(20, total_tokens=29)], {"unseen_tokens": 0}),
    "reasoning counted apart": (THOUGHT, [STOP, reasoned(5)], {"unseen_tokens": 0}),
    "reasoning only in the total": (THOUGHT, [STOP, usage(9, 5, total_tokens=29)], {}),
    "reasoning not counted": (THOUGHT, [STOP, usage(9, 5)], {}),
    "reasoning inside the answer": (words, [STOP, reasoned(20)], {"unseen_tokens": 0}),
    "reasoning inside bunches": (bunches(10, 20), [STOP, reasoned(20)], {"unseen_tokens": 0}),
    "hidden reasoning": (thinking(None), [STOP, reasoned(20)], {"unseen_tokens": 15}),
    "hidden and counted apart": (thinking(None), [STOP, reasoned(5)], {"unseen_tokens": 15}),
    "blank frames for reasoning": (thinking(delta(content="")), [STOP, USAGE], {"ttft_ms": 400}),
    "equal bunches": (bunches(10, 20), [STOP, USAGE], {"first_tokens": 10, "ttft_ms": 280}),
    "one token, then bunches": (bunches(1, 11, 20), [STOP, USAGE], {"first_tokens": 1}),
    "a bunch, then single tokens": (bunches(*range(6, 21)), [STOP, USAGE], {"first_tokens": 6}),
    "a long first word": (
        lambda n: n != 7 and delta(content=" information" if n == 1 else WORD),
        [STOP, USAGE],
        {"first_tokens": 1},
    ),
    "bunches with a running count": (
        with_count(lambda n: n % 5 == 0 and delta(content=WORD * n), lambda n: n),
        [STOP, PROMPT_ONLY],
        {"first_tokens": 5},
    ),
    "a filter's verdict after the end": (
        words,
        [STOP, delta("content_filter"), USAGE],
        {"finish_reason": "content_filter"},
    ),
}


@pytest.mark.parametrize("name", TRUE_FIGURES)
def test_the_true_figures_are_found(name):
    frame_of, ending, expected = TRUE_FIGURES[name]
    row = stream(frame_of, ending)
    assert (row.status, row.input_tokens, row.output_tokens) == ("ok", 9, 20)
    assert (row.e2e_ms, row.tpot_ms) == pytest.approx((480, 20))
    assert not (row.estimated or row.miscounted)
    assert {field: getattr(row, field) for field in expected} == expected


@pytest.mark.parametrize("ending", [[LENGTH, USAGE], [USAGE]])
def test_a_finish_reason_before_the_tokens_ends_nothing(ending):
    row = stream(words, ending, opening=[delta("stop", role="assistant", content="")])
    assert (row.status, row.frames, row.ttft_ms, row.e2e_ms) == ("ok", 20, 100, 480)


@pytest.mark.parametrize(("frame_of", "counted"), [(words, 7), (THOUGHT, 3), (thinking(None), 200)])
def test_usage_that_the_frames_contradict_is_flagged(frame_of, counted):
    row = stream(frame_of, [STOP, usage(9, counted)], limit=500)
    assert (row.miscounted, row.output_tokens) == (True, max(20, counted))


def test_frames_that_split_tokens_do_not_outvote_a_count_at_the_limit():
    row = stream(words, [LENGTH, usage(9, 10)], limit=10)
    assert (row.output_tokens, row.miscounted) == (10, False)


@given(st.sets(st.integers(1, 19), min_size=1))
def test_tpot_is_close_however_tokens_are_bunched(ends):
    row = stream(bunches(*sorted(ends), 20), [STOP, USAGE])
    assert row.tpot_ms == pytest.approx(20, rel=0.11)
