"""Hands a run's live figures to a process that serves them to Prometheus.

Counting and scrapes happen there, so the measuring loop pays only for one write every 0.25 s.
"""

import contextlib
import logging
import os
import sys
from typing import Any

import gevent
import msgspec
from gevent import subprocess

from locust_llm.analysis.live_metrics import READY, Update
from locust_llm.master.run import Run
from locust_llm.worker.protocol import WorkerReport
from locust_llm_core.errors import InputError
from locust_llm_core.flags import flag

logger = logging.getLogger("locust_llm")

_EVERY_S = 0.25


class Dashboard:
    """Lasts as long as this process, through any number of runs."""

    _child: Any

    def __init__(self, host: str, port: int) -> None:
        posix: dict[str, Any] = {"process_group": 0} if os.name == "posix" else {}  # no Ctrl-C
        self._child = subprocess.Popen(
            [sys.executable, "-P", "-m", "locust_llm.analysis.live_metrics", host, str(port)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            **posix,
        )
        if (said := self._child.stdout.readline().decode().strip()) != READY:
            raise InputError(
                f"{flag('prometheus')}: cannot listen on {host}:{port}: {said}. Name another port "
                "or address."
            )
        self._run: Run | None = None
        self._update = Update()
        self._sender = gevent.spawn(self._send_on)

    def follow(self, run: Run) -> None:
        self._run = run
        run.workers.listen(self._take)

    def _take(self, report: WorkerReport) -> None:
        if not self._sender.dead:
            self._update.rows += report.rows
            self._update.lag_ms = max(self._update.lag_ms, report.lag_ms)

    def _send_on(self) -> None:
        with contextlib.suppress(OSError):
            while True:
                gevent.sleep(_EVERY_S)
                self._child.stdin.write(msgspec.json.encode(self._next_update()) + b"\n")
                self._child.stdin.flush()
        logger.warning("The process that serves Prometheus has ended. The run goes on without it.")

    def _next_update(self) -> Update:
        update, self._update, run = self._update, Update(), self._run
        if run and run.recorder:
            info = run.recorder.info
            update.run = info.label, info.server.model, info.server.simulated
        if run and (attempt := run.attempt):
            update.users = sum(report.llm_users for report in run.workers.reports)
            update.in_flight = sum(report.in_flight for report in run.workers.reports)
            update.rate = attempt.record.rate or 0.0
        return update
