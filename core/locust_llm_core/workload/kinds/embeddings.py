"""The kind of request that turns texts into vectors."""

from collections.abc import Collection
from typing import Any

from locust_llm_core.workload.kinds.kind import RequestKind
from locust_llm_core.workload.request import Request
from locust_llm_core.workload.workload import Message


class Embeddings(RequestKind):
    endpoint = "embeddings"
    path = "/embeddings"
    prompt_field = "input"
    generates = False

    def prompt(self, messages: list[Message]) -> list[str]:
        return [message["content"] for message in messages]

    def body(self, request: Request, model: str, rejected: Collection[str]) -> dict[str, Any]:
        return {"model": model} | request.body

    def probe(self, request: Request) -> Request:
        return request
