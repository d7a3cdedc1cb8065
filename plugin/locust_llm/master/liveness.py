"""Tells a server that has gone from one that is merely failing or slow."""

import math

from locust_llm.master.links import ServerLink
from locust_llm.worker.protocol import WorkerReport
from locust_llm_core.errors import RunError

_FAILURES_IN_A_ROW = 5
_BARREN_S = 3.0
_SILENT_S = 30.0


class Liveness:
    def __init__(self, server: ServerLink, now: float) -> None:
        self._server = server
        self._failures = 0
        self._alive_at = now
        self.failing_since = math.inf  # when the earliest failure since the last success was sent

    def take(self, report: WorkerReport) -> None:
        self._alive_at = max(self._alive_at, report.last_token_at)
        for row in report.rows:
            if row.status in ("ok", "rejected"):
                self._failures, self.failing_since = 0, math.inf
            elif row.failed:
                self._failures += 1
                self.failing_since = min(self.failing_since, row.sent_at)

    def check(self, reports: list[WorkerReport], now: float) -> None:
        """Raise RunError if the server has gone."""
        quiet_s = now - self._alive_at
        holds_nothing = all(now - report.ended_before < _BARREN_S for report in reports)
        if self._failures >= _FAILURES_IN_A_ROW and quiet_s > _BARREN_S and holds_nothing:
            self._alive_at = now
            self.confirm_after_failures()
        elif quiet_s > _SILENT_S and any(report.in_flight for report in reports):
            self._alive_at = now
            if problem := self._server.why_not_answering():
                raise RunError(problem)

    def confirm_after_failures(self) -> None:
        if not self._failures:
            return
        self._failures = 0
        if problem := self._server.why_not_serving():
            raise RunError(f"The server has stopped serving: {problem}")
