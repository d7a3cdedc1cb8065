"""OpenAI's requests and replies as vLLM reads and writes them. One word is one token."""

import json
import time
import uuid
from typing import Annotated, Any

import msgspec

from locust_llm.simulator.images import image_tokens

_WORDS = (" the", " quick", " tide", " turns", " and", " every", " boat", " swings")


class _ImageUrl(msgspec.Struct):
    url: str


class _Part(msgspec.Struct):
    text: str = ""
    image_url: _ImageUrl | None = None

    def tokens(self) -> list[str]:
        return image_tokens(self.image_url.url) if self.image_url else self.text.split()


class Function(msgspec.Struct):
    name: str
    description: str | None = None
    parameters: dict[str, Any] | None = None
    arguments: str = ""  # of a call


class Tool(msgspec.Struct):
    """A tool, a call of one, or the choice of one."""

    function: Function


class _Message(msgspec.Struct):
    role: str
    content: str | list[_Part] | None = None
    tool_calls: list[Tool] | None = None

    def tokens(self) -> list[str]:
        content = self.content or ""
        said = (
            content.split()
            if isinstance(content, str)
            else [t for p in content for t in p.tokens()]
        )
        for call in self.tool_calls or ():
            json.loads(call.function.arguments or "{}")  # vLLM too refuses those that are cut short
            said += [call.function.name, *call.function.arguments.split()]
        return said


class _StreamOptions(msgspec.Struct):
    include_usage: bool | None = False
    continuous_usage_stats: bool | None = False


class Body(msgspec.Struct):
    """A completion, chat or /tokenize request. Sampling settings change nothing here."""

    model: str | None = None
    prompt: str | list[int] | None = None
    messages: list[_Message] | None = None
    max_tokens: Annotated[int, msgspec.Meta(ge=1)] | None = None
    max_completion_tokens: Annotated[int, msgspec.Meta(ge=1)] | None = None
    stream: bool | None = False
    stream_options: _StreamOptions | None = None
    cache_salt: str | None = None
    response_format: dict[str, Any] | None = None
    tools: list[Tool] | None = None
    tool_choice: str | Tool | None = None
    input: str | list[str] | None = None  # to embed
    encoding_format: str | None = None
    dimensions: Annotated[int, msgspec.Meta(ge=1, le=65536)] | None = None

    def tokens(self) -> list[str]:
        """Raise ValueError for an image or a call that cannot be read."""
        if not self.messages:
            prompt = self.prompt or ""
            return prompt.split() if isinstance(prompt, str) else list(map(str, prompt))
        tokens = ["<bos>"]
        if self.tools:
            tokens += json.dumps(msgspec.to_builtins(self.tools)).split()
        for message in self.messages:
            tokens += ["<turn>", message.role, *message.tokens(), "<end>"]
        return [*tokens, "<turn>", "assistant"]


def words(start: int, end: int) -> str:
    return "".join([_WORDS[index % len(_WORDS)] for index in range(start, end)])


def usage(prompt_tokens: int, generated: int, cached_tokens: int | None) -> dict[str, Any]:
    return {
        "prompt_tokens": prompt_tokens,
        "completion_tokens": generated,
        "total_tokens": prompt_tokens + generated,
        "prompt_tokens_details": {"cached_tokens": cached_tokens},
    }


class Envelope:
    """What all the frames of one reply have in common."""

    def __init__(self, model: str, chat: bool, stream: bool) -> None:
        self._chat = chat
        kind = "text_completion"
        if chat:
            kind = "chat.completion.chunk" if stream else "chat.completion"
        self._head = {
            "id": f"{'chatcmpl' if chat else 'cmpl'}-{uuid.uuid4().hex}",
            "object": kind,
            "created": int(time.time()),
            "model": model,
        }
        self._before, _, self._after = self.frame({"content": "\0"}).rpartition(b"\\u0000")

    def whole(self, message: dict[str, Any], finish_reason: str, counts: dict[str, Any]) -> bytes:
        said = {"message": {"role": "assistant", **message}}
        choice = {"index": 0, **(said if self._chat else {"text": message["content"]})}
        choice["finish_reason"] = finish_reason
        return msgspec.json.encode({**self._head, "choices": [choice], "usage": counts})

    def role_frame(self) -> bytes:
        choice = {"index": 0, "delta": {"role": "assistant", "content": ""}, "finish_reason": None}
        return self._event(choices=[choice]) if self._chat else b""

    def frame(self, delta: dict[str, Any], finish_reason: str | None = None, **more: Any) -> bytes:
        said = {"delta": delta} if self._chat else {"text": delta["content"]}
        return self._event(choices=[{"index": 0, **said, "finish_reason": finish_reason}], **more)

    def plain_frame(self, text: str) -> bytes:
        """The same as `frame` for our own words, at a fraction of the cost."""
        return self._before + text.encode() + self._after

    def usage_frame(self, counts: dict[str, Any]) -> bytes:
        return self._event(choices=[], usage=counts)

    def _event(self, **fields: Any) -> bytes:
        return b"data: %b\n\n" % msgspec.json.encode(self._head | fields)
