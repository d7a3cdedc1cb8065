"""All that sets one kind of request apart from another."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from typing import Any, ClassVar

from locust_llm_core.workload.request import Endpoint, Request
from locust_llm_core.workload.workload import Message


class RequestKind(ABC):
    endpoint: ClassVar[Endpoint]  # its name in a profile
    path: ClassVar[str]  # below the API's base, which is usually /v1
    prompt_field: ClassVar[str]  # the field of the body that holds the input
    takes_conversations: ClassVar[bool] = False
    generates: ClassVar[bool] = True  # its reply is a stream of tokens
    # The fields that a server may reject, each with the cost of doing without it.
    optional_fields: ClassVar[Mapping[str, str]] = {}

    @abstractmethod
    def prompt(self, messages: list[Message]) -> Any:
        """Return the value of `prompt_field` that says these messages."""

    @abstractmethod
    def body(self, request: Request, model: str, rejected: Collection[str]) -> dict[str, Any]:
        """Return all that is sent, less the optional fields that the server has `rejected`."""

    @abstractmethod
    def probe(self, request: Request) -> Request:
        """Return the cheapest request that has this one's input."""
