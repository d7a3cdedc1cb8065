"""Asks a server that seems to have gone whether it is still there."""

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from http import HTTPStatus

from locust_llm.client.target import Target
from locust_llm.server.discovery import PATIENCE_S
from locust_llm.server.http import HttpClient, UnreachableError
from locust_llm.server.probes import Prober, was_answered
from locust_llm.server.refusals import plain_refusal
from locust_llm_core.workload.request import Request


@dataclass(frozen=True)
class ServerChecks:
    probes: Sequence[tuple[Target, Request]]  # each host, with a request that it has answered
    launched_exit_message: Callable[[], str | None]

    def exit_message(self) -> str | None:
        return self.launched_exit_message()

    def why_not_serving(self) -> str | None:
        for target, probe in self.probes:
            row = Prober(target).insist(probe)
            if not was_answered(row) and row.http_status != HTTPStatus.TOO_MANY_REQUESTS:
                return str(plain_refusal(target, probe, row))
        return None

    def why_not_answering(self) -> str | None:
        for target, probe in self.probes:
            if not (_answers(target, probe) or _answers(target, probe)):
                return f"{target.host} has stopped answering. Check its log."
        return None


def _answers(target: Target, probe: Request) -> bool:
    with contextlib.closing(HttpClient([target], probe.headers)) as http:
        try:
            http.ask(target.url(f"{target.api_path}/models"), patience_s=PATIENCE_S)
        except UnreachableError:
            return False
    return True
