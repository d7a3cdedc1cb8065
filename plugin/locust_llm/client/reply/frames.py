"""The parts of a reply's JSON that we read."""

import json
import re
from typing import Annotated, Any

import msgspec

Count = Annotated[int, msgspec.Meta(ge=0, lt=2**31)]


class Part(msgspec.Struct, gc=False):
    """A typed piece of content. Reasoning may hold parts of its own."""

    type: str | None = None
    text: str | None = None
    refusal: str | None = None
    thinking: "Content" = None
    reasoning: "Content" = None
    summary: "Content" = None


Content = str | Part | list[str | Part] | None


class Delta(msgspec.Struct, gc=False):
    role: str | None = None
    content: Content = None
    reasoning: str | None = None
    reasoning_content: str | None = None
    refusal: str | None = None
    tool_calls: list[Any] | None = None
    function_call: Any = None  # a tool call's older form


class Choice(msgspec.Struct, gc=False):
    delta: Delta | None = None
    message: Delta | None = None  # in a reply that was not streamed
    text: str | None = None  # in plain completions
    finish_reason: str | None = None


class PromptDetails(msgspec.Struct, gc=False):
    cached_tokens: Count | None = None


class CompletionDetails(msgspec.Struct, gc=False):
    reasoning_tokens: Count | None = None


class Usage(msgspec.Struct, gc=False):
    prompt_tokens: Count | None = None
    completion_tokens: Count | None = None
    total_tokens: Count | None = None
    prompt_tokens_details: PromptDetails | None = None
    completion_tokens_details: CompletionDetails | None = None


class Frame(msgspec.Struct, gc=False):
    choices: list[Choice] | msgspec.UnsetType | None = msgspec.UNSET
    usage: Usage | msgspec.UnsetType | None = msgspec.UNSET
    error: Any = None


decode_frame = msgspec.json.Decoder(Frame).decode
NOT_A_FRAME = (msgspec.DecodeError, UnicodeError, RecursionError)


def answer_and_reasoning(content: Content) -> tuple[str, str]:
    """Return the two kinds of text in typed content."""
    if content is None or isinstance(content, str):
        return content or "", ""
    if isinstance(content, list):
        pairs = [answer_and_reasoning(part) for part in content]
        return "".join(pair[0] for pair in pairs), "".join(pair[1] for pair in pairs)
    inner = "".join(answer_and_reasoning(content.thinking or content.reasoning or content.summary))
    text = content.text or content.refusal or ""
    if (content.type or "").startswith(("thinking", "reasoning")):
        return "", text + inner
    return text, inner


def message_in(body: bytes | bytearray) -> str:
    """Return what an error says, be it JSON in one of the usual shapes, HTML or plain text."""
    text = body[:65536].decode("utf-8", "replace")
    try:
        found = json.loads(text)
    except (ValueError, RecursionError):
        found = re.sub(r"</?[a-zA-Z!][^<>]*>", " ", text) if text.lstrip()[:1] == "<" else text
    for key in ("error", "message", "detail"):
        if isinstance(found, dict) and found.get(key):
            found = found[key]
    return " ".join((found if isinstance(found, str) else text).split())
