"""OpenAI's requests and replies as vLLM reads and writes them. One word is one token."""

import time
import uuid
from typing import Annotated, Any

import msgspec

_WORDS = (" the", " quick", " tide", " turns", " and", " every", " boat", " swings")


class _Part(msgspec.Struct):
    text: str = ""


class _Message(msgspec.Struct):
    role: str
    content: str | list[_Part] | None = None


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

    def tokens(self) -> list[str]:
        if not self.messages:
            prompt = self.prompt or ""
            return prompt.split() if isinstance(prompt, str) else list(map(str, prompt))
        tokens = ["<bos>"]
        for message in self.messages:
            content = message.content or ""
            text = content if isinstance(content, str) else " ".join(p.text for p in content)
            tokens += ["<turn>", message.role, *text.split(), "<end>"]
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
        kind = "chat.completion" + ".chunk" * stream if chat else "text_completion"
        self._head = {
            "id": f"{'chatcmpl' if chat else 'cmpl'}-{uuid.uuid4().hex}",
            "object": kind,
            "created": int(time.time()),
            "model": model,
        }
        self._before, _, self._after = self.frame("\0").rpartition(b"\\u0000")

    def whole(self, text: str, counts: dict[str, Any]) -> bytes:
        said = {"message": {"role": "assistant", "content": text}} if self._chat else {"text": text}
        choice = {"index": 0, **said, "finish_reason": "length"}
        return msgspec.json.encode({**self._head, "choices": [choice], "usage": counts})

    def role_frame(self) -> bytes:
        choice = {"index": 0, "delta": {"role": "assistant", "content": ""}, "finish_reason": None}
        return self._event(choices=[choice]) if self._chat else b""

    def frame(self, text: str, finish_reason: str | None = None, **more: Any) -> bytes:
        said = {"delta": {"content": text}} if self._chat else {"text": text}
        return self._event(choices=[{"index": 0, **said, "finish_reason": finish_reason}], **more)

    def plain_frame(self, text: str) -> bytes:
        """The same as frame(text) for our own words, at a fraction of the cost."""
        return self._before + text.encode() + self._after

    def usage_frame(self, counts: dict[str, Any]) -> bytes:
        return self._event(choices=[], usage=counts)

    def _event(self, **fields: Any) -> bytes:
        return b"data: %b\n\n" % msgspec.json.encode(self._head | fields)
