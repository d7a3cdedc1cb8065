"""The kernel's stamps keep the true times of bytes that are read late, by chance or on purpose.

The server notes the clock on either side of a write, so a busy machine fails nothing.
"""

import time

import pytest
from scripted import END, HANG_UP, HEAD, RESET, Server, chunk, delta, event, sse, usage

from locust_llm.client.stamped_socket import HAS_STAMPS

pytestmark = pytest.mark.skipif(not HAS_STAMPS, reason="only Linux has kernel timestamps")

LIMIT, GAP = 60, 0.005
WORD, DONE = event(delta(content="a")), event("[DONE]") + END


class Timed:
    """A write whose time is kept."""

    def __init__(self, data):
        self.data = data

    def holds(self, row, milliseconds):
        return self.before - 1e-3 < row.sent_at + milliseconds / 1e3 < self.after + 0.02


def played(steps):
    for step in steps:
        if isinstance(step, Timed):
            step.before = step.after = time.perf_counter()
            yield step.data
            step.after = time.perf_counter()
        else:
            yield step


def words(count):
    return [WORD, GAP] * count


def ending(reason, tokens):
    return Timed(event(delta(reason, content="a")) + event(usage(9, tokens)) + DONE)


@pytest.mark.parametrize("tls", [False, True], ids=["plain", "tls"])
def test_a_first_token_that_is_read_late_keeps_its_true_time(send_fast, certificate, tls):
    first = Timed(WORD)
    script = [HEAD, 0.2, first, 2.0, ending("stop", 2)]
    with Server(lambda _: played(script), tls=certificate.context if tls else None) as server:
        ((row,),) = send_fast({"host": server.url, "freeze_s": 0.8, "ca_pem": certificate.ca_pem})
    assert first.holds(row, row.ttft_ms)
    assert not row.mistimed


def test_a_first_token_that_is_read_late_along_with_the_next_is_mistimed(send_fast):
    with Server(lambda _: played([HEAD, 0.3, WORD, 0.1, ending("stop", 2)])) as server:
        ((row,),) = send_fast({"host": server.url, "freeze_s": 1.5})
    assert row.mistimed


def scripts():
    """Return how replies end after 20 tokens, with their status and frames."""
    error = event({"error": {"message": "engine died"}})
    long_words = [event(delta(content="a" * 400)), GAP] * 10
    return {
        "runs to its limit": ([*words(39), ending("length", 60)], "ok", 60),
        "stalls, then goes on": ([0.8, *words(39), ending("length", 60)], "ok", 60),
        "changes its frames": ([*long_words, *words(29), ending("length", 60)], "ok", 60),
        "pings": ([chunk(b": ping\n\n"), *words(39), ending("length", 60)], "ok", 60),
        "ends early": ([ending("stop", 21)], "ok", 21),
        "fails": ([Timed(error + DONE)], "stream_error", 20),
        "fails and stays open": ([Timed(error), 60], "stream_error", 20),
        "sends nonsense": ([Timed(chunk(sse("{oops"))), 60], "stream_error", 20),
        "ends with no reason": ([Timed(DONE)], "cut", 20),
        "hangs up": ([HANG_UP], "cut", 20),
        "resets": ([0.1, RESET], "cut", 20),
        "stalls for ever": ([60], "timeout", 20),
    }


@pytest.fixture(scope="module", params=[False, True], ids=["plain", "tls"])
def skimmed(request, send_fast, certificate):
    cases = {name: (Timed(WORD), *case) for name, case in scripts().items()}

    def script(call):
        first, rest, _, _ = cases[call.id]
        return played([HEAD, 0.1, first, 0.3, *words(19), *rest])

    with Server(script, tls=certificate.context if request.param else None) as server:
        job = {"host": server.url, "max_tokens": LIMIT, "ca_pem": certificate.ca_pem}
        answers = send_fast(*(job | {"name": n, "skimmed": True, "timeout_s": 4} for n in cases))
    return {name: (row, *cases[name]) for name, (row,) in zip(cases, answers, strict=True)}


@pytest.mark.parametrize("name", scripts())
def test_a_skimmed_reply_keeps_its_status_times_and_text(skimmed, name):
    row, first, rest, status, frames = skimmed[name]
    assert (row.itl_weight, row.status, row.frames) == (0, status, frames)
    assert row.reads < 15
    assert row.text.startswith("a" * min(frames, 100))
    assert first.holds(row, row.ttft_ms)
    assert (row.untimed_frames, row.mistimed) == (0, False)
    for last in (step for step in rest if isinstance(step, Timed)):
        assert last.holds(row, row.e2e_ms or row.open_ms)


def test_a_finish_is_timed_apart_from_the_usage_that_follows_it(send_fast):
    finish = Timed(event(delta("length", content="a")))
    script = [HEAD, 0.1, *words(59), finish, 0.35, event(usage(9, 60)) + DONE]
    with Server(lambda _: played(script)) as server:
        ((row,),) = send_fast({"host": server.url, "max_tokens": LIMIT, "skimmed": True})
    assert row.itl_weight == 0
    assert finish.holds(row, row.e2e_ms)


def test_a_connection_is_prompt_again_after_a_skimmed_reply_ends_early(send_fast):
    first = Timed(WORD)
    script = [HEAD, 0.1, first, 0.3, *words(9), ending("stop", 11)]
    with Server(lambda _: played(script)) as server:
        job = {"host": server.url, "max_tokens": LIMIT, "skimmed": True, "times": 2}
        ((_, row),) = send_fast(job)
    assert len({call.connection for call in server.calls}) == 1
    assert first.holds(row, row.ttft_ms)
