"""The kinds of request that stream generated text."""

from collections.abc import Collection, Mapping
from typing import Any, ClassVar

from msgspec.structs import replace

from locust_llm_core.workload.kinds.kind import RequestKind
from locust_llm_core.workload.request import Request
from locust_llm_core.workload.workload import Message


class TextKind(RequestKind):
    optional_fields: ClassVar[Mapping[str, str]] = {
        "ignore_eos": "replies may stop short of the length asked for",
        "stream_options": "token counts are estimates unless it sends usage unasked",
        "max_tokens": "max_completion_tokens is sent instead",
    }

    def body(self, request: Request, model: str, rejected: Collection[str]) -> dict[str, Any]:
        ours = {"model": model, "stream": True, "stream_options": {"include_usage": True}}
        fields: dict[str, Any] = ours | request.body
        if request.max_tokens is not None:
            renamed = "max_tokens" in rejected
            fields["max_completion_tokens" if renamed else "max_tokens"] = request.max_tokens
        if request.ignore_eos:
            fields["ignore_eos"] = True
        for name in rejected:
            fields.pop(name, None)
        if not fields["stream"]:
            fields.pop("stream_options", None)
        return fields

    def probe(self, request: Request) -> Request:
        return replace(request, max_tokens=1)


class Chat(TextKind):
    endpoint = "chat"
    path = "/chat/completions"
    prompt_field = "messages"
    takes_conversations = True

    def prompt(self, messages: list[Message]) -> list[Message]:
        return messages


class Completions(TextKind):
    endpoint = "completions"
    path = "/completions"
    prompt_field = "prompt"

    def prompt(self, messages: list[Message]) -> str:
        return "\n\n".join(message["content"] for message in messages)
