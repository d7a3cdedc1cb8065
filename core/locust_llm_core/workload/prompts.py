"""Prompts of an exact length with no tokenizer, from words that are one token each.

A prompt is a fixed lead word, the shared prefix if any, a unique opening, then filler. Each word
after the lead carries its leading space, which is the form in which preflight measured it.
"""

import hashlib
import itertools
import os
import random
from collections.abc import Sequence
from typing import Any

import msgspec

from locust_llm_core.errors import InputError
from locust_llm_core.workload.kinds import KINDS
from locust_llm_core.workload.request import Request
from locust_llm_core.workload.workload import Message, Part, Workload

_WORDS = """
able act add age air all also any area arm art ask away baby back bad bag ball bank bar base
bed best big bill bit black blue board boat body book both box boy bring build busy buy call
can car card care case cat cell check child city class clean clear close club cold come cook
cool cost cover cup cut dark data date day deal deep dog door down draw dream drive drop dry
each early earth east easy eat edge end even eye face fact fall far farm fast feel few field
file fill film find fine fire firm fish five floor fly food foot form four free front full fun
game gas gift girl give glass goal gold good great green group grow hair half hand happy hard
head hear heart heat heavy help here high hill hold home hope horse hot hour house ice idea
iron item job join just keep key kind king know lake land large last late law lead learn leave
left leg level life light like line link list live local long look lot love low mail main make
many map mark meet milk mind model money month moon more most move much music name near need
net new news next nice night north note now offer oil old once only open order over page paper
park part party pass past path pay phone pick piece place plan plant play point pool post power
press price pull push put race rain range rate read real red rest rich ride right ring river
road rock role room round rule run safe salt same save say sea seat see sell send set ship shop
short show side sign site size sky sleep slow small snow soft song soon sound south space star
"""
CANDIDATE_WORDS = tuple(_WORDS.split())
LEAD_WORD = "Text"
OPENING_WORDS = 12
SHORTEST_OPENING_WORDS = 6  # a billion openings from 32 words

_FILLER_WORDS = 32_768
_TOLERATED_SHIFT = 0.02  # of the mean input, from lengthening a distribution's shortest draws


class Calibration(msgspec.Struct):
    words: list[str]  # one token each on this server
    overheads: dict[str, int]  # by part: the tokens of template, system prompt and lead word


class Filler:
    """Makes any number of words at the cost of a slice. Its prefixes depend on `run_key` alone."""

    def __init__(self, words: Sequence[str], run_key: str) -> None:
        self._words = [f" {word}" for word in words]
        self._run_key = run_key
        ring = random.Random(run_key).choices(self._words, k=_FILLER_WORDS)
        self._text = "".join(ring)
        self._offsets = list(itertools.accumulate(map(len, ring), initial=0))

    def unique(self, count: int) -> str:
        return self._from_entropy(os.urandom(OPENING_WORDS + 2), count)

    def prefix(self, name: str, index: int, count: int) -> str:
        key = f"{self._run_key}/{name}/{index}".encode()
        return self._from_entropy(hashlib.sha256(key).digest(), count)

    def blocks(self, ids: Sequence[int], block_tokens: int, salt: int, count: int) -> str:
        """Return `count` words: a fixed text for each id, and then unique words if need be."""
        text, offsets, pieces = self._text, self._offsets, []
        half = block_tokens // 2
        sizes = half, block_tokens - half
        room = _FILLER_WORDS - sizes[1]
        for block in ids:
            # Two stretches of the filler make a billion texts, at little cost. Numbers hash alike
            # in every process.
            for size, start in zip(sizes, divmod(hash((salt, block)), room), strict=True):
                start, size = start % room, min(size, count)
                pieces.append(text[offsets[start] : offsets[start + size]])
                count -= size
        return "".join(pieces) + self.unique(count)

    def _from_entropy(self, entropy: bytes, count: int) -> str:
        opening = [self._words[b % len(self._words)] for b in entropy[: min(count, OPENING_WORDS)]]
        start = int.from_bytes(entropy[-2:]) % _FILLER_WORDS
        laps, end = divmod(start + count - len(opening), _FILLER_WORDS)
        text, first, last = self._text, self._offsets[start], self._offsets[end]
        rest = [text[first:], text * (laps - 1), text[:last]] if laps else [text[first:last]]
        return "".join(opening + rest)


def request_body(part: Part, messages: list[Message], fields: dict[str, Any]) -> dict[str, Any]:
    if part.system_prompt:
        messages = [{"role": "system", "content": part.system_prompt}, *messages]
    kind = KINDS[part.endpoint]
    return {kind.prompt_field: kind.prompt(messages), **fields}


def user_message(words: str) -> Message:
    return {"role": "user", "content": LEAD_WORD + words}


def probe_request(part: Part, words: Sequence[str]) -> Request:
    """Return a first turn in the part's shape. Its tokens, less the words, are the overhead."""
    message, calls_tool = user_message("".join(f" {word}" for word in words)), bool(part.tool_calls)
    request = Request(
        profile=part.name,
        endpoint=part.endpoint,
        body=request_body(part, [message], part.request_fields(calls_tool)),
        ignore_eos=part.holds_length(calls_tool),
        headers=part.headers,
    )
    return KINDS[part.endpoint].probe(request)


def check_fits(workload: Workload, calibration: Calibration) -> None:
    """Refuse inputs that are too short. An open lower tail may be lengthened a little instead."""
    for part in workload.parts:
        if not (lengths := part.input_tokens):
            continue
        overhead = calibration.overheads[part.name]
        needed = overhead + part.prefix_tokens + SHORTEST_OPENING_WORDS
        if (shortest := lengths.quantile(0.0)) >= needed:
            continue
        draws = lengths.spread()
        shift = sum(max(0, needed - draw) for draw in draws) / sum(draws)
        if lengths.minimum or shift > _TOLERATED_SHIFT or lengths.quantile(0.5) < needed:
            prefix = f"{part.prefix_tokens:,} for the shared prefix, " if part.prefix_tokens else ""
            extras = "the tools and any system prompt" if part.tools else "any system prompt"
            raise InputError(
                f"{part.name}: an input of {shortest:,} tokens is too short for this server, which "
                f"counts {overhead:,} for the template and {extras}. With {prefix}"
                f"{SHORTEST_OPENING_WORDS} for a unique opening, input_tokens (or its min) must be "
                f"at least {needed:,}."
            )
