"""The side of a process that makes load: it follows the master's orders, and reports back."""

import contextlib
import gc
import logging
import math
import os
import sys
from time import process_time
from typing import Any, Literal
from weakref import WeakKeyDictionary

import gevent
from gevent.event import Event
from locust.env import Environment
from locust.exception import StopUser
from locust.runners import WorkerRunner

from locust_llm.access.secrets import SECRETS
from locust_llm.client import clock
from locust_llm.client.exchange import safe_message
from locust_llm.client.pool import Pool
from locust_llm.worker import protocol
from locust_llm.worker.cell_load import CellLoad, back_off
from locust_llm.worker.in_flight import InFlight
from locust_llm.worker.protocol import SetWorkload, StartCell, StopLoad, WorkerReport
from locust_llm_core.runfolder.keys import Users
from locust_llm_core.version import VERSION

logger = logging.getLogger("locust_llm")

_ORPHANED_S = 10  # Locust's own limit would leave a minute of load that nobody records

WORKERS: WeakKeyDictionary[Environment, "Worker"] = WeakKeyDictionary()


class Worker:
    def __init__(self, environment: Environment) -> None:
        assert environment.runner
        self._environment, self._runner = environment, environment.runner
        self._in_flight = InFlight()
        self._setup: SetWorkload | None = None
        self._pool: Pool | None = None
        self._load: CellLoad | None = None
        self._reporter: gevent.Greenlet[[], None] | None = None
        self._ordered = Event()
        self._halted = self._leaving = False
        self._halt_number = self._task_errors = 0
        self._cpu_mark = (clock.now(), process_time())
        self._spawned: set[object] = set()  # our users, and none of a suite's others
        self.users: set[object] = set()  # those of ours that have had their turn to start
        self._unheard_reports = 0  # counted, not timed, so that our own stall is not the master's
        self._runner.register_message(protocol.HELLO, self._on_hello)
        self._runner.register_message(protocol.REFUSAL, self._on_refusal)
        self._runner.register_message(protocol.ORDER, self._on_order)
        environment.events.test_start.add_listener(self._on_test_start)
        environment.events.user_error.add_listener(self._on_task_error)
        environment.events.heartbeat_received.add_listener(self._on_heartbeat)
        WORKERS[environment] = self
        gc.freeze()  # a full collection of all that was imported would stall the loop

    def load(self) -> CellLoad:
        """Block until a cell is running. End the user once the load has been halted."""
        while self._halted or self._load is None:
            if self._halted:
                raise StopUser
            self._ordered.wait()
        return self._load

    def count_in(self, user: object, greenlet: Any) -> None:
        self._spawned.add(user)
        greenlet.rawlink(lambda _: self._spawned.discard(user))

    def admit(self, user: object, greenlet: Any) -> None:
        self.users.add(user)
        greenlet.rawlink(lambda _: self.users.discard(user))

    def leave(self) -> None:
        """Send the last rows to the master, as this process is ending of its own accord."""
        self._leaving = True
        if self._load:
            gevent.sleep(0.2)  # a master that heard the same Ctrl-C halts us itself
        if self._load:
            self._halt(StopLoad(self._halt_number, last=True))
            gevent.sleep(0.2)

    def _on_test_start(self, **_: Any) -> None:
        self._halted = False

    def _on_hello(self, msg: Any, **_: Any) -> None:
        reply = {
            "number": msg.data["number"],
            "version": VERSION,
            "user_classes": list(self._environment.user_classes_by_name),
            "has_key": bool(os.environ.get(msg.data["key_variable"])),
            "secrets": SECRETS.names,
            "open_files": _raise_open_file_limit(),
            "clock": clock.now(),
        }
        if not self._leaving:
            self._runner.send_message(protocol.HELLO_REPLY, reply)

    def _on_refusal(self, msg: Any, **_: Any) -> None:
        self._environment.process_exit_code = 2
        logger.error(msg.data["reason"])

    def _on_heartbeat(self, **_: Any) -> None:
        self._unheard_reports = 0

    def _give_up_on_master(self) -> None:
        logger.error(f"The master has been silent for {_ORPHANED_S} s, so the load is stopped.")
        self._environment.process_exit_code = 3
        self._halt(StopLoad(self._halt_number, last=True))
        self._runner.quit()

    def _on_order(self, msg: Any, **_: Any) -> None:
        match order := protocol.decode_order(msg.data["body"]):
            case SetWorkload():
                self._setup = order
                self._pool = self._pool or Pool(*order.targets)
                for workload in order.workloads.values():
                    for part in workload.parts:
                        SECRETS.hide_from_now_on(part.headers.values())
            case StartCell():
                self._begin(order)
            case StopLoad():
                self._halt(order)

    def _begin(self, order: StartCell) -> None:
        assert self._setup and self._pool
        if self._load:
            self._load.stop_adding_load()
        users = order.load.level if isinstance(order.load, Users) else 0
        new_users = math.ceil(users / order.workers) - len(self.users)
        self._load = CellLoad(
            self._environment, self._setup, order, self._pool, self._in_flight, new_users
        )
        self._pool.lag.take_worst_s()
        self._halted, self._in_flight.fault, self._task_errors = False, "", 0
        self._reporter = self._reporter or gevent.spawn(self._report_on)
        self._wake_users()

    def _halt(self, order: StopLoad) -> None:
        self._halted = True
        self._wake_users()
        if load := self._load:
            load.stop_adding_load()
            give_up_at = clock.now() + order.grace_s
            while self._in_flight.open and clock.now() < give_up_at:
                gevent.sleep(0.02)
            # A task that holds a finished reply is left alone: it may be what is stopping us.
            for exchange in [each for each in self._in_flight.open if each.ended_at]:
                load.record(exchange, load.measure(exchange))
            gevent.killall(list({*self._in_flight.open.values(), *load.conversations}), timeout=10)
        if self._reporter:
            self._reporter.kill()
        self._halt_number = order.number
        self._report()
        self._load = self._reporter = None
        if order.last and self._pool:
            self._pool.close()
            self._pool = self._setup = None

    def _wake_users(self) -> None:
        self._ordered.set()
        self._ordered = Event()

    def _on_task_error(self, user_instance: Any, exception: Exception, **_: Any) -> None:
        # Locust passes the user's TaskSet, except for an error in on_start.
        is_ours = not self._spawned.isdisjoint(
            [user_instance, getattr(user_instance, "user", None)]
        )
        if is_ours and self._load and not getattr(exception, "recorded_as_rejected", False):
            said = safe_message(f"{type(exception).__name__}: {exception}")
            self._in_flight.fault = f"ran a task that raised {said}"
            self._load.stagger.expect_no_pilot()
            self._task_errors += 1
            back_off(self._task_errors)  # or a task that raises at once would spin

    def _report_on(self) -> None:
        while True:
            gevent.sleep(protocol.REPORT_EVERY_S)
            self._report()
            if isinstance(self._runner, WorkerRunner) and not self._halted:
                self._unheard_reports += 1
                if self._unheard_reports == _ORPHANED_S / protocol.REPORT_EVERY_S:
                    gevent.spawn(self._give_up_on_master)

    def _report(self) -> None:
        load, watermarks = self._load, self._in_flight.watermarks()
        offset_s = load.order.clock_offset_s if load else 0.0
        ramped_at = load.ramped_at if load else None
        state: Literal["running", "exhausted", "halted"] = "halted"
        if load and not self._halted:
            state = "exhausted" if load.exhausted else "running"
        (since, cpu_s), self._cpu_mark = self._cpu_mark, (clock.now(), process_time())
        rows, gaps = self._in_flight.take()
        report = WorkerReport(
            cell=load.order.cell if load else 0,
            attempt=load.order.attempt if load else 0,
            rows=rows,
            rows_so_far=self._in_flight.rows_so_far,
            gaps=gaps,
            ramped_at=None if ramped_at is None else ramped_at + offset_s,
            ended_before=watermarks.ended_before + offset_s,
            answered_before=watermarks.answered_before + offset_s,
            last_token_at=watermarks.last_token_at + offset_s,
            state=state,
            halt_number=self._halt_number,
            users=len(self._spawned),
            llm_users=len(self.users),
            in_flight=len(self._in_flight.open),
            input_tokens_so_far=watermarks.input_tokens,
            frames_so_far=watermarks.frames,
            lag_ms=self._pool.lag.take_worst_s() * 1e3 if self._pool else 0.0,
            cpu_share=(self._cpu_mark[1] - cpu_s) / max(1e-3, self._cpu_mark[0] - since),
            overloaded=bool(load and load.overloaded),
            rows_used=max((s.rows_used for s in load.generators.values()), default=0)
            if load
            else 0,
            fault=self._in_flight.fault,
        )
        if load:
            load.overloaded = False
        self._runner.send_message(protocol.REPORT, protocol.encoded(report))


def _raise_open_file_limit() -> int:
    if sys.platform == "win32":
        return sys.maxsize
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    for wanted in (hard, 10240):  # macOS refuses an unlimited one
        with contextlib.suppress(OSError, ValueError):
            if soft != resource.RLIM_INFINITY and wanted > soft:
                resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
                return wanted
    return sys.maxsize if soft == resource.RLIM_INFINITY else soft
