"""Short requests that find what a server accepts. None fails where the profile's would work."""

import math
import secrets
from collections.abc import Iterator, Sequence
from itertools import combinations

import gevent
from msgspec.structs import replace

from locust_llm.client.exchange import Exchange
from locust_llm.client.pool import Pool
from locust_llm.client.target import Target
from locust_llm_core.runfolder.measurement import Measurement
from locust_llm_core.workload.generator import RequestGenerator
from locust_llm_core.workload.kinds import KINDS
from locust_llm_core.workload.prompts import CANDIDATE_WORDS, LEAD_WORD, Calibration, probe_request
from locust_llm_core.workload.request import Request
from locust_llm_core.workload.workload import Part, Workload

SHORT_REPLY_TOKENS = 16  # the lowest limit that some servers take
REFUSED = (400, 422)
_PATIENCE_S = 60  # the first request may meet a compilation
_TRIES = 6


def was_answered(row: Measurement) -> bool:
    """Tell whether the model replied, however poorly. Given one token, it may well say nothing."""
    still_replying = row.status == "timeout" and 0 < row.frames <= (
        row.asked_output_tokens or math.inf
    )
    return row.status in ("ok", "empty") or row.finish_reason == "content_filter" or still_replying


def may_be_the_request(row: Measurement) -> bool:
    """Tell whether the same server might answer another request."""
    return row.http_status in (200, 500, *REFUSED) and row.status != "timeout"


class Prober:
    """Probes one host. `target` gains the fields that it rejects, and `notes` what that costs."""

    def __init__(self, target: Target) -> None:
        self.target = target
        self.notes: list[str] = []
        self.kernel_stamped = False
        self.refusals: list[Measurement] = []  # of the latest search that found nothing
        self.listed = ""  # the names of the models that the host lists
        self.unlisted: set[str] = set()  # those that a profile names, and the host does not
        self._found: dict[str, Request] = {}  # by shape

    def find_probe(self, part: Part) -> Request | None:
        """Return the cheapest request in the part's shape that is answered, if any is."""
        shape = shape_of(part)
        if shape not in self._found and (probe := self._search(part)):
            self._found[shape] = probe
        return self._found.get(shape)

    def _search(self, part: Part) -> Request | None:
        cheapest = cheapest_probe(part)
        if was_answered(first := self.insist(cheapest)):
            return cheapest
        self.refusals = [first]
        if not may_be_the_request(first):
            return None
        requests = [cheapest, *_dearer_probes(part, cheapest)]
        # Not every refusal names its field. A field is left out only if nothing works with it.
        for fields in self._fields_to_drop(part) if first.http_status in REFUSED else [()]:
            for request in requests if fields else requests[1:]:
                if was_answered(row := self.insist(request, fields, tries=2)):
                    self._reject(part, fields)
                    return request
                self.refusals.append(row)
        return None

    def _fields_to_drop(self, part: Part) -> Iterator[tuple[str, ...]]:
        optional = KINDS[part.endpoint].optional_fields
        names = [name for name in optional if name not in self.target.rejected_fields]
        for count in range(len(names) + 1):
            yield from combinations(names, count)

    def _reject(self, part: Part, fields: Sequence[str]) -> None:
        self.target = replace(self.target, rejected_fields=(*self.target.rejected_fields, *fields))
        costs = KINDS[part.endpoint].optional_fields
        self.notes += [f"The server rejects {name}, so {costs[name]}." for name in fields]

    def insist(
        self, request: Request, without: Sequence[str] = (), tries: int = _TRIES
    ) -> Measurement:
        """Send the request, and again after any fault that may pass. Return the last outcome."""
        for attempt in range(tries):
            gevent.sleep(0.1 * attempt)
            row = self._send(request, without)
            is_final = 300 <= (row.http_status or 0) < 500 and row.http_status not in (408, 429)
            if was_answered(row) or is_final or row.status == "timeout":
                break
        return row

    def _send(self, request: Request, without: Sequence[str]) -> Measurement:
        target = replace(
            self.target,
            timeout_s=min(max(self.target.timeout_s, 10), _PATIENCE_S),
            rejected_fields=(*self.target.rejected_fields, *without),
        )
        pool = Pool(target)
        exchange = Exchange(request, f"preflight-{secrets.token_hex(6)}")
        try:
            pool.send(exchange)
        finally:
            pool.close()
        self.kernel_stamped |= exchange.kernel_stamped
        return exchange.measurement()


def shape_of(part: Part) -> str:
    """Return a text that is the same for parts that need only one probe."""
    return repr(replace(cheapest_probe(part), profile=""))


def cheapest_probe(part: Part) -> Request:
    if part.rows and all(row.messages[0]["role"] == "system" for row in part.rows):
        part = replace(part, system_prompt=LEAD_WORD)
    return probe_request(part, ())


def _dearer_probes(part: Part, cheapest: Request) -> Iterator[Request]:
    """Yield ever longer requests, up to one of the profile's own."""
    own = own_request(part)
    limit = own.max_tokens if own else None
    if cheapest.max_tokens:
        if limit is None or limit > SHORT_REPLY_TOKENS:
            yield replace(cheapest, max_tokens=SHORT_REPLY_TOKENS)
        if limit != cheapest.max_tokens:
            yield replace(
                cheapest, max_tokens=limit, ignore_eos=cheapest.ignore_eos and bool(limit)
            )
    if own:
        yield own


def own_request(part: Part) -> Request | None:
    """Return a typical request of the part, if it is a profile's."""
    if not (part.rows or part.input_tokens):
        return None
    alone = Workload(name=part.name, parts=[replace(part, images=None)])  # tried on their own
    calibration = Calibration(list(CANDIDATE_WORDS), {part.name: 1})
    generator = RequestGenerator(
        alone, calibration, seed=0, run_key="preflight", cell=0, worker=0, workers=1
    )
    request = next(generator.conversation())
    if part.output_tokens:
        request.max_tokens = part.output_tokens.quantile(0.5)
    return request
