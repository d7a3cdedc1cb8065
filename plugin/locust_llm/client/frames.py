"""The parts of a reply's JSON that we read."""

import json
import re
from typing import Annotated, Any

import msgspec

Count = Annotated[int, msgspec.Meta(ge=0, lt=2**31)]


class Delta(msgspec.Struct, gc=False):
    role: str | None = None
    content: str | None = None
    reasoning: str | None = None
    reasoning_content: str | None = None
    refusal: str | None = None
    tool_calls: list[Any] | None = None


class Choice(msgspec.Struct, gc=False):
    delta: Delta | None = None
    message: Delta | None = None  # in a reply that was not streamed
    text: str | None = None  # in plain completions
    finish_reason: str | None = None


class PromptDetails(msgspec.Struct, gc=False):
    cached_tokens: Count | None = None


class Usage(msgspec.Struct, gc=False):
    prompt_tokens: Count | None = None
    completion_tokens: Count | None = None
    prompt_tokens_details: PromptDetails | None = None


class Frame(msgspec.Struct, gc=False):
    choices: list[Choice] | msgspec.UnsetType | None = msgspec.UNSET
    usage: Usage | msgspec.UnsetType | None = msgspec.UNSET
    error: Any = None


decode_frame = msgspec.json.Decoder(Frame).decode
NOT_A_FRAME = (msgspec.DecodeError, UnicodeError, RecursionError)


def message_in(body: bytes) -> str:
    """What an error says, be it JSON in one of the usual shapes, HTML or plain text."""
    text = body[:65536].decode("utf-8", "replace")
    try:
        found = json.loads(text)
    except (ValueError, RecursionError):
        found = re.sub(r"</?[a-zA-Z!][^<>]*>", " ", text) if text.lstrip()[:1] == "<" else text
    for key in ("error", "message", "detail"):
        if isinstance(found, dict) and found.get(key):
            found = found[key]
    return " ".join((found if isinstance(found, str) else text).split())
