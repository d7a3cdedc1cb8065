"""Says why a server refused a probe. Advice comes from a changed request that it did answer."""

from collections.abc import Iterator

from msgspec.structs import replace

from locust_llm.client.target import Target
from locust_llm.server.probes import (
    REFUSED,
    SHORT_REPLY_TOKENS,
    Prober,
    cheapest_probe,
    may_be_the_request,
    own_request,
    was_answered,
)
from locust_llm_core.errors import InputError
from locust_llm_core.flags import flag
from locust_llm_core.runfolder.measurement import Measurement
from locust_llm_core.workload.kinds import KINDS
from locust_llm_core.workload.prompts import probe_request
from locust_llm_core.workload.request import Request
from locust_llm_core.workload.workload import Part

NO_SUCH_PATH = (404, 405)
NOT_ALLOWED = (401, 403)
_NOT_IMPLEMENTED = 501
_MOST_FIELDS_TRIED = 12


class RefusalError(InputError):
    def __init__(self, url: str, http_status: int | None, what: str, fix: str) -> None:
        super().__init__(f"{what} {fix}")
        self.url, self.http_status, self.what, self.fix = url, http_status, what, fix
        self.fix_was_tried = False
        self.at_the_api = False  # the path is right, since the models are listed there


def refusal_of(prober: Prober, part: Part) -> RefusalError:
    """Return the error for a part that `prober` has just found no probe for."""
    first, last = prober.refusals[0], prober.refusals[-1]
    error = plain_refusal(prober.target, cheapest_probe(part), first)
    what = error.what
    if part.model in prober.unlisted and first.http_status not in (None, *NOT_ALLOWED):
        error = RefusalError(
            error.url,
            error.http_status,
            f"{part.name}: the server does not list its model {part.model!r:.80}, and {what}",
            f"It serves: {prober.listed}. Name one of those, or have it load the adapter, as with "
            "vLLM's --lora-modules.",
        )
        error.fix_was_tried = True
        return error
    if last.error != first.error:
        what += f" A longer one with fewer fields failed too ({last.error})."
    for request, fix in _changes(part, first):
        if _is_answered(prober, request, first):
            error = RefusalError(error.url, error.http_status, what, fix)
            error.fix_was_tried = True
            return error
    return RefusalError(error.url, error.http_status, what, error.fix)


def plain_refusal(target: Target, request: Request, row: Measurement) -> RefusalError:
    url = target.shown_url(target.api_path + KINDS[request.endpoint].path)
    if row.http_status in NOT_ALLOWED:
        return key_refusal(target, url, row.http_status, row.error)
    fix = f"Check the server's log, {flag('host')} and {flag('model')}."
    if row.http_status in NO_SUCH_PATH:
        fix = (
            f"Give {flag('host')} the URL that the server's clients use, and check {flag('model')}."
        )
    elif 300 <= (row.http_status or 0) < 400:
        fix = (
            f"No redirect is followed: give {flag('host')} the final URL, or the key of any login."
        )
    return RefusalError(
        url, row.http_status, f"{url} failed a short request ({row.status}: {row.error}).", fix
    )


def key_refusal(target: Target, url: str, http_status: int, said: str) -> RefusalError:
    other_ways = f"A gateway may want {flag('api_key_header')} or {flag('header')}."
    if not target.trusted:
        problem = "wants an API key"
        fix = (
            "A host typed into the page is never sent one. Start again with the key in "
            "OPENAI_API_KEY, and this host after -H."
        )
    elif target.api_key_in_file:
        problem = "refused the API key"
        fix = f"Write a fresh one to the {flag('api_key_file')}. {other_ways}"
    elif not target.api_key_env:
        problem, fix = "refused the credentials", f"Check the value of each {flag('header')}."
    else:
        problem = "refused the API key" if target.api_key else "wants an API key"
        fix = (
            f"Put the key in {target.api_key_env}, or give {flag('api_key_env')} or "
            f"{flag('api_key_file')}. {other_ways}"
        )
    return RefusalError(url, http_status, f"{url} {problem} ({said}).", fix)


def _is_answered(prober: Prober, request: Request, first: Measurement) -> bool:
    """Try it as it is, and then without the fields that may be rejected as well."""
    optional = list(KINDS[request.endpoint].optional_fields)
    counts = range(len(optional) + 1) if first.http_status in REFUSED else [0]
    return any(was_answered(prober.insist(request, optional[:n], tries=1)) for n in counts)


def _changes(part: Part, first: Measurement) -> Iterator[tuple[Request, str]]:
    """Yield the probe with one thing changed, and the advice if that one is answered."""

    def short(request: Request) -> Request:
        return replace(request, max_tokens=request.max_tokens and SHORT_REPLY_TOKENS)

    probe = short(cheapest_probe(part))
    if may_be_the_request(first):
        own = own_request(part)
        if own and own.max_tokens and own.max_tokens < SHORT_REPLY_TOKENS:
            yield (
                probe,
                f"It answers with a limit of {SHORT_REPLY_TOKENS} tokens, so raise output_tokens "
                f"or {flag('output_tokens')} to that or more.",
            )
        plain = short(probe_request(replace(part, system_prompt=None), ()))
        if plain != probe:
            where = "the profile's system_prompt" if part.system_prompt else "the dataset's"
            yield plain, f"It answers with no system prompt, so remove {where}."
        if part.tools:
            yield (
                replace(probe, body=probe.body | {"tool_choice": "none"}),
                "It answers if the model need not call a tool. Start vLLM with "
                "--enable-auto-tool-choice and --tool-call-parser, or set `tool_choice: none` in "
                "the profile, which has the model write text in a call's place.",
            )
        own_fields = [name for name in ("response_format", "tools") if getattr(part, name)]
        for name in [*own_fields, *part.body][:_MOST_FIELDS_TRIED]:
            body = {key: value for key, value in probe.body.items() if key != name}
            yield replace(probe, body=body), f"It answers without {name}, so remove that field."
        if len(part.body) > 1:
            body = {key: value for key, value in probe.body.items() if key not in part.body}
            yield (
                replace(probe, body=body),
                "It answers with no sampling and no extra_body, so remove the fields it lacks.",
            )
        if probe.ignore_eos:
            yield (
                replace(probe, ignore_eos=False),
                "It answers without ignore_eos, so set `ignore_eos: false` in the profile.",
            )
    if may_be_the_request(first) or first.http_status in (*NO_SUCH_PATH, _NOT_IMPLEMENTED):
        for endpoint in (each for each in KINDS if each != part.endpoint):
            fix = f"so use a profile with `endpoint: {endpoint}`"
            if part.embeds:
                fix = "so serve an embedding model, and start llama.cpp with --embeddings"
            yield (
                short(probe_request(replace(part, endpoint=endpoint), ())),
                f"It answers at {KINDS[endpoint].path}, {fix}.",
            )
