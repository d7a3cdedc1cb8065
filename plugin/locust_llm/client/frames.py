"""The parts of a reply's JSON that we read."""

import json
import re
from typing import Annotated, Any, Literal, cast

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


# A frame with some of the answer, and nothing else that we read. Any other fails to decode.
class _PlainDelta(msgspec.Struct, gc=False):
    content: str
    role: str | None = None
    reasoning: Literal[""] | None = None
    reasoning_content: Literal[""] | None = None
    refusal: Literal[""] | None = None
    tool_calls: Annotated[list[Any], msgspec.Meta(max_length=0)] | None = None
    function_call: None = None


class _PlainChoice(msgspec.Struct, gc=False):
    delta: _PlainDelta | None = None
    message: None = None
    text: str | None = None
    finish_reason: Literal[""] | None = None


class _PlainFrame(msgspec.Struct, gc=False):
    choices: tuple[_PlainChoice]
    usage: None = None
    error: None = None


decode_frame = msgspec.json.Decoder(Frame).decode
_decode_plain = msgspec.json.Decoder(_PlainFrame).decode_lines
RETURN = ord("\r")  # a number is found faster than bytes are
NOT_A_FRAME = (msgspec.DecodeError, UnicodeError, RecursionError)


def plain_answers(chunk: bytes) -> list[str] | None:
    """Return each frame's text, if the chunk is whole events that hold an answer and no more.

    This is the hot path, so one call decodes them all. Since `}{` is never inside a JSON value,
    each line holds at least one frame, and the counts below show that it holds no more.
    """
    if chunk[:7] != b"data: {" or chunk[-3:] != b"}\n\n" or RETURN in chunk:
        return None
    lines = chunk[6:-2].replace(b"}\n\ndata: {", b"}\n{")
    breaks = (len(chunk) - len(lines) - 8) // 7
    try:
        choices = [frame.choices[0] for frame in _decode_plain(lines)]
    except NOT_A_FRAME:
        return None
    answers = [choice.delta.content if choice.delta else choice.text for choice in choices]
    if len(answers) != breaks + 1 or lines.count(b"\n") != breaks or None in answers:
        return None
    return cast("list[str]", answers)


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


def message_in(body: bytes) -> str:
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
