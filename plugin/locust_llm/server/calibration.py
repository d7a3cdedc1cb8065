"""Finds how a server counts a prompt: which words are one token, and what its template adds."""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from gevent.pool import Pool as Greenlets
from msgspec.structs import replace

from locust_llm.client.target import Target
from locust_llm.server.discovery import PATIENCE_S, value_at
from locust_llm.server.http import HttpClient, UnreachableError
from locust_llm.server.probes import REFUSED, Prober, shape_of, was_answered
from locust_llm.server.refusals import plain_refusal, refusal_of
from locust_llm_core.errors import InputError
from locust_llm_core.workload.prompts import CANDIDATE_WORDS, LEAD_WORD, Calibration, probe_request
from locust_llm_core.workload.workload import Part, Workload

Item = TypeVar("Item")
Result = TypeVar("Result")

_ENOUGH_WORDS, _FEWEST_WORDS, _MOST_COUNTS = 128, 32, 150


class Tokenizer:
    """The server's /tokenize, if it has one."""

    def __init__(self, target: Target, http: HttpClient) -> None:
        self._target, self._http = target, http
        self._field = ""
        self.context_tokens: object = None  # as it says
        # vLLM reads `prompt`. llama.cpp reads `content`, and finds no tokens in the other.
        for field in ("prompt", "content"):
            if _token_count(answer := self._ask(field, LEAD_WORD)):
                self._field, self.context_tokens = field, answer.get("max_model_len")
                break

    def count(self, text: str) -> int | None:
        return _token_count(self._ask(self._field, text)) if self._field else None

    def _ask(self, field: str, text: str) -> Any:
        body = {"model": self._target.model, field: text}
        with contextlib.suppress(UnreachableError):
            return self._http.ask(self._target.url("/tokenize"), body, patience_s=PATIENCE_S).json
        return None


def _token_count(answer: Any) -> int | None:
    tokens, count = value_at(answer, "tokens"), value_at(answer, "count")
    if isinstance(tokens, list) and tokens:
        return len(tokens)
    return count if type(count) is int and count > 0 else None


def find_words(workloads: Sequence[Workload], prober: Prober, tokenizer: Tokenizer) -> list[str]:
    """Return words of one token each, or none if no prompt is to be made of them."""
    parts = (part for workload in workloads for part in workload.parts)
    parts = (part for part in parts if part.synthetic or part.tool_calls)
    if (part := next(parts, None)) is None:
        return []

    def count(sample: Sequence[str]) -> int | None:
        return tokenizer.count(" ".join([LEAD_WORD, *sample])) or _count(prober, part, sample)

    if len(words := _one_token_words(count)) >= _FEWEST_WORDS:
        return words
    prober.notes.append(
        "No words of one token each could be found for this server, so prompts have one word "
        "for each token asked for, and their true lengths may differ."
    )
    return list(CANDIDATE_WORDS)


def check_parts(workloads: Sequence[Workload], prober: Prober) -> None:
    """Raise InputError unless the server answers a request in each part's shape."""
    for workload in workloads:
        for part in workload.parts:
            if not prober.find_probe(part):
                raise refusal_of(prober, part)


def calibrate(workloads: Sequence[Workload], prober: Prober, words: list[str]) -> list[Calibration]:
    """Measure each part's overhead, once `check_parts` has passed."""
    sample = words[:_FEWEST_WORDS]
    parts = {shape_of(p): p for workload in workloads for p in workload.parts if p.synthetic}
    counts = together(lambda part: _count(prober, part, sample), list(parts.values()))
    tokens = dict(zip(parts, counts, strict=True))

    def overhead(part: Part) -> int:
        return max(1, (tokens.get(shape_of(part)) or 0) - len(sample))

    return [
        Calibration(words, {part.name: overhead(part) for part in workload.parts})
        for workload in workloads
    ]


def _count(prober: Prober, part: Part, words: Sequence[str]) -> int | None:
    """Return the input tokens of a first turn with these words, if the server tells them."""
    probe = prober.find_probe(part)
    assert probe
    request = replace(probe, body=probe_request(part, words).body)
    row = prober.insist(request)
    if row.http_status in REFUSED:  # it takes only prompts like the profile's own
        return None
    if not was_answered(row):
        raise plain_refusal(prober.target, request, row)
    if row.estimated:  # a reply that is not streamed nearly always has usage
        row = prober.insist(replace(request, body=request.body | {"stream": False}), tries=1)
    return None if row.estimated else row.input_tokens


def _one_token_words(count: Callable[[Sequence[str]], int | None]) -> list[str]:
    """Halve the candidates until a group counts as its length: no word is less than a token."""
    base = count(())
    good: list[str] = []
    groups: list[Sequence[str]] = [CANDIDATE_WORDS]
    asked = 0
    while base and groups and len(good) < _ENOUGH_WORDS and asked + len(groups) < _MOST_COUNTS:
        asked += len(groups)
        mixed = []
        for group, tokens in zip(groups, together(count, groups), strict=True):
            if tokens == base + len(group):
                good += group
            elif len(group) > 1:
                mixed += [group[: len(group) // 2], group[len(group) // 2 :]]
        groups = mixed
    return good


def together(ask: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """Return each item's result, asking for several at once."""

    def guarded(item: Item) -> Result | InputError:
        try:
            return ask(item)
        except InputError as error:  # raised in a greenlet, it would print a traceback
            return error

    greenlets = Greenlets(8)
    results = []
    try:
        for result in greenlets.imap(guarded, items):
            if isinstance(result, InputError):
                raise result
            results.append(result)
    finally:
        greenlets.kill()
    return results
