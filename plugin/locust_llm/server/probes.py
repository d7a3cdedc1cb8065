"""One-token requests that find what the server accepts, and how it counts a prompt."""

import secrets
from collections.abc import Callable, Sequence
from itertools import combinations
from typing import TypeVar

import gevent
from gevent.pool import Pool as Greenlets
from msgspec.structs import replace

from locust_llm.client.exchange import Exchange
from locust_llm.client.pool import Pool
from locust_llm.client.target import Target
from locust_llm.server.discovery import Discovery, key_error
from locust_llm_core.errors import InputError
from locust_llm_core.flags import flag
from locust_llm_core.runfolder.measurement import Measurement
from locust_llm_core.workload.kinds import KINDS
from locust_llm_core.workload.prompts import CANDIDATE_WORDS, LEAD_WORD, Calibration, probe_request
from locust_llm_core.workload.request import Request
from locust_llm_core.workload.workload import Part, Workload

Item = TypeVar("Item")

_PATIENCE_S = 60  # the first request may meet a compilation
_TRIES = 6
_ENOUGH_WORDS, _FEWEST_WORDS, _MOST_COUNTS = 128, 32, 150


class Prober:
    """`target` gains the fields that the server rejects, and `notes` says what that costs."""

    def __init__(self, target: Target) -> None:
        self.target = target
        self.notes: list[str] = []
        self.kernel_stamped = False

    def calibrate(self, workloads: Sequence[Workload], discovery: Discovery) -> list[Calibration]:
        parts = {_shape(part): part for workload in workloads for part in workload.parts}
        synthetic = next((part for part in parts.values() if part.synthetic), None)
        words = self._find_words(synthetic, discovery) if synthetic else []
        sample = words[:_FEWEST_WORDS]
        counts = _together(lambda part: self._count(part, sample), list(parts.values()))
        overheads = {
            shape: max(1, (tokens or 0) - len(sample))
            for shape, tokens in zip(parts, counts, strict=True)
        }
        return [
            Calibration(words, {part.name: overheads[_shape(part)] for part in workload.parts})
            for workload in workloads
        ]

    def _find_words(self, part: Part, discovery: Discovery) -> list[str]:
        def count(sample: Sequence[str]) -> int | None:
            return discovery.count_tokens(" ".join([LEAD_WORD, *sample])) or self._count(
                part, sample
            )

        if len(words := _one_token_words(count)) >= _FEWEST_WORDS:
            return words
        self.notes.append(
            "No words of one token each could be found for this server, so prompts have one word "
            "for each token asked for, and their true lengths may differ."
        )
        return list(CANDIDATE_WORDS)

    def _count(self, part: Part, words: Sequence[str]) -> int | None:
        request = probe_request(part, words)
        row = self.probe(request)
        if row.estimated:  # a reply that is not streamed nearly always has usage
            row = self._send(replace(request, body=request.body | {"stream": False}))
        return None if row.estimated else row.input_tokens

    def probe(self, request: Request) -> Measurement:
        """Raises InputError unless the server gives a reply, however poor."""
        for attempt in range(_TRIES):
            row = self._send(request)
            if row.http_status in (400, 422):
                row = self._without_rejected_fields(request) or row
            # A model may well say nothing when it is given one token.
            if row.status in ("ok", "empty"):
                return row
            if row.http_status in (401, 403):
                raise key_error(self.target, row.http_status)
            if row.status == "timeout" or row.http_status in (400, 404, 405, 422):
                break
            gevent.sleep(0.1 * attempt)
        fix = f"Check the server's log, {flag('host')} and {flag('model')}."
        if KINDS[request.endpoint].takes_conversations and row.http_status in (400, 404):
            fix += " For a model with no chat template, use a profile with `endpoint: completions`."
        raise InputError(
            f"{self.target.host} failed a one-token request ({row.status}: {row.error}). {fix}"
        )

    def _without_rejected_fields(self, request: Request) -> Measurement | None:
        """Tries each way of leaving fields out, since not every refusal names the field."""
        costs = KINDS[request.endpoint].optional_fields
        for names in (each for size in (1, 2, 3) for each in combinations(costs, size)):
            target = replace(self.target, rejected_fields=(*self.target.rejected_fields, *names))
            row = self._send(request, target)
            if row.http_status == 200:
                for name in names:
                    self._reject(name, costs[name])
                return row
        return None

    def _reject(self, name: str, cost: str) -> None:
        if name not in self.target.rejected_fields:
            self.target = replace(self.target, rejected_fields=(*self.target.rejected_fields, name))
            self.notes.append(f"The server rejects {name}, so {cost}.")

    def _send(self, request: Request, target: Target | None = None) -> Measurement:
        target = target or self.target
        pool = Pool(replace(target, timeout_s=min(max(target.timeout_s, 10), _PATIENCE_S)))
        exchange = Exchange(request, f"preflight-{secrets.token_hex(6)}")
        try:
            pool.send(exchange)
        finally:
            pool.close()
        self.kernel_stamped |= exchange.kernel_stamped
        return exchange.measurement(target.api_key)


def _shape(part: Part) -> str:
    """Parts of one shape need only one probe."""
    return repr(replace(probe_request(part, ()), profile=""))


def _one_token_words(count: Callable[[Sequence[str]], int | None]) -> list[str]:
    """No word is less than a token, so a group that counts as its length holds only good words."""
    base = count(())
    good: list[str] = []
    groups: list[Sequence[str]] = [CANDIDATE_WORDS]
    asked = 0
    while base and groups and len(good) < _ENOUGH_WORDS and asked + len(groups) < _MOST_COUNTS:
        asked += len(groups)
        mixed = []
        for group, tokens in zip(groups, _together(count, groups), strict=True):
            if tokens == base + len(group):
                good += group
            elif len(group) > 1:
                mixed += [group[: len(group) // 2], group[len(group) // 2 :]]
        groups = mixed
    return good


def _together(ask: Callable[[Item], int | None], items: Sequence[Item]) -> list[int | None]:
    def guarded(item: Item) -> int | InputError | None:
        try:
            return ask(item)
        except InputError as error:  # raised in a greenlet, it would print a traceback
            return error

    greenlets = Greenlets(8)
    counts = []
    try:
        for answer in greenlets.imap(guarded, items):
            if isinstance(answer, InputError):
                raise answer
            counts.append(answer)
    finally:
        greenlets.kill()
    return counts
