"""One request, as the client is to send it, and the checks on what a profile may add to it."""

import math
import re
from collections.abc import Mapping
from typing import Any, Literal

import msgspec

from locust_llm_core.flags import flag, with_flags
from locust_llm_core.workload import forms
from locust_llm_core.workload.fields import Field

Endpoint = Literal["chat", "completions", "embeddings"]

SAMPLING: forms.Form[dict[str, Any]] = forms.group(
    dict,
    {
        "temperature": forms.number(0, 100),
        "top_p": forms.number(1e-9, 1),
        "min_p": forms.number(0, 1),
        "presence_penalty": forms.number(-2, 2),
        "frequency_penalty": forms.number(-2, 2),
        "repetition_penalty": forms.number(1e-9, 100),
        "top_k": forms.count(10_000_000, low=-1),
        "seed": forms.count(2**53, low=0),
    },
)
OWNED_BODY_FIELDS = {
    "model": "Use the profile's own model field, or {model}.",
    "ignore_eos": "Use the profile's own ignore_eos field.",
    "n": "A request is measured as one reply: add users instead.",
    **dict.fromkeys(("stream", "stream_options"), "Every request streams, with usage."),
    **dict.fromkeys(("messages", "prompt"), "Use system_prompt or dataset."),
    **dict.fromkeys(("max_tokens", "max_completion_tokens", "min_tokens"), "Use output_tokens."),
}
HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
CLIENT_HEADERS = re.compile(  # which only the client may set
    r"accept-encoding|connection|content-(encoding|length|type)|expect"
    r"|te|transfer-encoding|upgrade|x-request-id"
)
_DEEPEST_BODY = 32


class Request(msgspec.Struct, kw_only=True):
    """One request. Its kind completes the body, with the model and the fields declared here."""

    profile: str
    endpoint: Endpoint = "chat"
    body: dict[str, Any]
    max_tokens: int | None = None
    ignore_eos: bool = True
    headers: dict[str, str] = {}
    turn: int = 1
    asked_input_tokens: int | None = None  # None where it cannot be known exactly
    cacheable_tokens: int | None = None  # repeated on purpose: template, prefix, earlier turns
    repeated: bool = False  # the dataset has wrapped around
    think_s: float = 0.0  # the pause after this request
    needs_text: bool = False  # the next turn carries this reply
    images: int = 0
    conversation: int = 0  # this process's number for one of several turns
    turns: int = 1


def _parse_extra_body(extra_body: Field) -> dict[str, Any]:
    for name, field in extra_body.pairs().items():
        if name in OWNED_BODY_FIELDS:
            fix = with_flags(OWNED_BODY_FIELDS[name])
            raise field.error(f"locust-llm sets this field. {fix}")
    return dict(json_value(extra_body))


def json_value(field: Field) -> Any:
    if len(field.path) > _DEEPEST_BODY:
        raise field.error(f"is nested past the limit of {_DEEPEST_BODY} levels.")
    match field.value:
        case Mapping():
            return {
                json_value(field.child(key, key)): json_value(child)
                for key, child in field.pairs().items()
            }
        case list() | tuple():
            return [json_value(item) for item in field.items()] if field.value else []
        case None | "":
            return field.value
        case str():
            return field.text()
        case int() if abs(field.value) < 2**63:
            return field.value
        case float() if math.isfinite(field.value):
            return float(field.value)
    raise field.error("cannot be sent as JSON. Use text, finite numbers, lists and mappings.")


def parse_headers(field: Field) -> dict[str, str]:
    """Return the headers by name. No error shows a value, which may be a secret."""
    headers: dict[str, str] = {}
    for name, child in field.pairs().items():
        if not HEADER_NAME.fullmatch(name):
            raise child.error("is not a header's name. Use letters, digits and hyphens.")
        if name.lower() == "authorization":
            raise child.error(
                "locust-llm sets this header. Remove it. The key comes from OPENAI_API_KEY, and "
                f"other credentials from {flag('header')}."
            )
        if CLIENT_HEADERS.fullmatch(name.lower()) or name.lower() in ("accept", "host"):
            raise child.error("locust-llm sets this header. Remove it.")
        if name.lower() in map(str.lower, headers):
            raise child.error("is set twice, as letter case does not count. Keep one.")
        value = str(child.value) if type(child.value) is int else child.text().strip()
        if not (value.isascii() and value.isprintable()):
            raise child.error("a header's value must be one line of ASCII text.")
        headers[name] = value
    return headers


EXTRA_BODY = forms.Form(
    _parse_extra_body, {"type": "object", "properties": dict.fromkeys(OWNED_BODY_FIELDS, False)}
)
HEADERS = forms.Form(
    parse_headers, {"type": "object", "additionalProperties": {"type": ["string", "integer"]}}
)
