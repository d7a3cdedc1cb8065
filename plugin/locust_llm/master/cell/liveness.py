"""Tells a server that has gone from one that is merely failing or slow."""

import math

from locust_llm.master.links import ServerLink
from locust_llm.worker.protocol import WorkerReport
from locust_llm_core.errors import RunError

_FAILURES_IN_A_ROW = 5
_BARREN_S = 3.0
_SILENT_S = 30.0
_SHEDDING = (429, 503)


class Liveness:
    def __init__(self, server: ServerLink, now: float) -> None:
        self._server = server
        self._failures = 0
        self._only_shed = True  # all of those failures were refusals of a busy server
        self._alive_at = now
        self.failing_since = math.inf  # when the earliest failure since the last success was sent

    def take(self, report: WorkerReport) -> None:
        self._alive_at = max(self._alive_at, report.last_token_at)
        for row in report.rows:
            if row.status in ("ok", "rejected"):
                self._failures, self._only_shed, self.failing_since = 0, True, math.inf
                self._alive_at = max(self._alive_at, row.sent_at + row.open_ms / 1e3)
            elif row.failed:
                self._only_shed &= row.http_status in _SHEDDING
                self._failures += 1
                self.failing_since = min(self.failing_since, row.sent_at)

    def check(self, reports: list[WorkerReport], now: float) -> None:
        """Raise RunError if the server has gone."""
        quiet_s = now - self._alive_at
        holds_nothing = all(now - report.ended_before < _BARREN_S for report in reports)
        if self._failures >= _FAILURES_IN_A_ROW and quiet_s > _BARREN_S and holds_nothing:
            self._alive_at = now
            self._confirm()
        elif quiet_s > _SILENT_S and any(report.in_flight for report in reports):
            self._alive_at = now
            if problem := self._server.why_not_answering():
                raise RunError(problem)

    def confirm_after_failures(self) -> None:
        """Raise RunError if the cell ended in failures because the server has gone.

        A server that sheds our load would refuse a probe too, so it gets none while that is on.
        """
        if not self._only_shed:
            self._confirm()

    def _confirm(self) -> None:
        self._failures, self._only_shed = 0, True
        if problem := self._server.why_not_serving():
            raise RunError(f"The server has stopped serving: {problem}")
