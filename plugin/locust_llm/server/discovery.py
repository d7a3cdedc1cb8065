"""Finds where a host's API is, and the model to ask it for."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from locust_llm.access.urls import api_paths
from locust_llm.client.exchange import safe_message
from locust_llm.client.reply.frames import message_in
from locust_llm.client.target import Target
from locust_llm.server.http import HttpClient
from locust_llm.server.probes import Prober
from locust_llm.server.refusals import (
    NO_SUCH_PATH,
    NOT_ALLOWED,
    RefusalError,
    key_refusal,
    refusal_of,
)
from locust_llm_core.errors import InputError, did_you_mean
from locust_llm_core.flags import flag
from locust_llm_core.workload.request import Request
from locust_llm_core.workload.workload import Part

Model = dict[str, Any]  # an entry of a server's list of models

PATIENCE_S = 10
_MODELS_SHOWN = 20


@dataclass(frozen=True)
class Found:
    prober: Prober  # whose target has the API's path and the model
    probe: Request  # one that it answered
    model: Model  # with no more than an id if it is not listed


def find_api(
    target: Target, parts: Sequence[Part], http: HttpClient, models: Sequence[str | None] = ()
) -> Found:
    """Try each path that the URL may mean, until a probe for one of the parts is answered.

    `models` has the model of each of the run's parts, or None where it names none.
    """
    refusals: list[RefusalError] = []
    for api_path in api_paths(target.host):
        try:
            return _try(replace(target, api_path=api_path), parts, http, models)
        except RefusalError as refusal:
            is_the_path = refusal.at_the_api and refusal.http_status not in NO_SUCH_PATH
            if is_the_path or refusal.fix_was_tried or refusal.http_status is None:
                raise
            refusals.append(refusal)
    best = max(refusals, key=_telling)
    others = [f" Also tried: {r.url} (HTTP {r.http_status})." for r in refusals if r is not best]
    raise InputError(f"{best}{''.join(others)}")


def _telling(refusal: RefusalError) -> tuple[bool, ...]:
    """Rank a refusal. Gateways answer a wrong path with 404, with 403, or with a page."""
    status = refusal.http_status
    return refusal.at_the_api, status not in (200, *NO_SUCH_PATH), status not in NOT_ALLOWED


def _default_model(target: Target, listed: dict[str, Model], named: Sequence[str | None]) -> str:
    """Return the only model, or else the one that the parts' own models leave, or adapt."""
    left = list(listed)
    if len(left) > 1 and any(named):
        left = [name for name in left if not listed[name].get("parent")]
        if not all(named):
            left = [name for name in left if name not in named] or left
    if len(left) == 1:
        return left[0]
    if named and all(named):
        return str(named[0])
    raise InputError(
        f"{target.host} serves several models: {_names(listed)}. Choose one with {flag('model')}."
    )


def _try(
    target: Target, parts: Sequence[Part], http: HttpClient, models: Sequence[str | None]
) -> Found:
    listed = _list_models(target, http, required=not (target.model or (models and all(models))))
    name = target.model or _default_model(target, listed, models)
    is_unlisted = bool(listed) and name not in listed
    prober = Prober(replace(target, model=name))
    prober.listed = _names(listed)
    prober.unlisted = {own for own in models if own and listed and own not in listed}
    refusals = []
    for part in parts:
        if probe := prober.find_probe(part):
            for each in sorted(prober.unlisted | ({name} if is_unlisted else set())):
                prober.notes.append(
                    f"The server answers for {each!r}, but lists only: {_names(listed)}. Some "
                    "servers answer for any name, with the model that they have."
                )
            return Found(prober, probe, listed.get(name, {"id": name}))
        refusals.append(refusal_of(prober, part))
    refusal = refusals[0]
    if is_unlisted and not refusal.fix_was_tried:
        refusal = RefusalError(
            refusal.url,
            refusal.http_status,
            f"{flag('model')}: {target.host} does not list {name!r}, and {refusal.what}",
            f"It serves: {_names(listed)}.{did_you_mean(name, map(safe_message, listed))}",
        )
    refusal.at_the_api = bool(listed)
    raise refusal


def _list_models(target: Target, http: HttpClient, required: bool) -> dict[str, Model]:
    """Return the models by name. If one is `required`, an empty list is a refusal."""
    path = f"{target.api_path}/models"
    response, url = http.ask(target.url(path), patience_s=PATIENCE_S), target.shown_url(path)
    entries = value_at(response.json, "data")
    if not isinstance(entries, list):
        entries = []
    listed = {entry["id"]: entry for entry in entries if isinstance(value_at(entry, "id"), str)}
    if listed or not required:
        return listed
    status = response.status
    said = f"HTTP {status}: {safe_message(message_in(response.body))}".removesuffix(": ")
    if status in NOT_ALLOWED:
        refusal = key_refusal(target, url, status, said)
        fix = f"{refusal.fix} If only this list is closed to you, give {flag('model')}."
        raise RefusalError(url, status, refusal.what, fix)
    raise RefusalError(
        url,
        status,
        f"{url} lists no model ({said}).",
        f"Check {flag('host')} and that the server is ready, or give {flag('model')}.",
    )


def _names(listed: dict[str, Model]) -> str:
    names = [safe_message(name) for name in list(listed)[:_MODELS_SHOWN]]
    if len(listed) > _MODELS_SHOWN:
        names.append("...")
    return ", ".join(names)


def value_at(document: Any, *keys: str) -> Any:
    """Return what a server's JSON has under these keys, or None."""
    for key in keys:
        document = document.get(key) if isinstance(document, dict) else None
    return document
