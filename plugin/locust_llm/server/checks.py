"""Asks a server that seems to have gone whether it is still there."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass

from locust_llm.client.target import Target
from locust_llm.server.discovery import Discovery
from locust_llm.server.probes import Prober
from locust_llm_core.errors import InputError
from locust_llm_core.workload.request import Request


@dataclass(frozen=True)
class ServerChecks:
    target: Target
    probe: Request  # one that the server is known to answer
    launched_exit_message: Callable[[], str | None]

    def exit_message(self) -> str | None:
        return self.launched_exit_message()

    def why_not_serving(self) -> str | None:
        try:
            Prober(self.target).probe(self.probe)
        except InputError as error:
            return str(error)
        return None

    def why_not_answering(self) -> str | None:
        with contextlib.closing(Discovery(self.target)) as discovery:
            if discovery.answers() or discovery.answers():
                return None
        return f"{self.target.host} has stopped answering. Check its log."
