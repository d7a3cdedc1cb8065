"""The side of a process that makes load: it follows the master's orders, and reports in ticks."""

import contextlib
import gc
import logging
import math
import os
import sys
from time import monotonic, process_time
from typing import Any, Literal
from weakref import WeakKeyDictionary

import gevent
from gevent.event import Event
from locust.env import Environment
from locust.exception import StopUser
from locust.runners import WorkerRunner

from locust_llm.client.exchange import safe_message
from locust_llm.client.pool import Pool
from locust_llm.worker import protocol as messages
from locust_llm.worker.cell_load import Shift, back_off_s
from locust_llm.worker.in_flight import Ledger
from locust_llm.worker.protocol import Begin, Brief, Halt, Tick
from locust_llm_core.version import VERSION

logger = logging.getLogger("locust_llm")

_ORPHANED_S = 10  # Locust's own limit would leave a minute of load that nobody records

AGENTS: WeakKeyDictionary[Environment, "Agent"] = WeakKeyDictionary()


class Agent:
    def __init__(self, environment: Environment) -> None:
        assert environment.runner
        self._environment, self._runner = environment, environment.runner
        self._ledger = Ledger()
        self._brief: Brief | None = None
        self._pool: Pool | None = None
        self._shift: Shift | None = None
        self._ticker: gevent.Greenlet[[], None] | None = None
        self._ordered = Event()
        self._halted = self._leaving = False
        self._halt_number = self._task_errors = 0
        self._cpu_mark = (monotonic(), process_time())
        self.users: set[object] = set()  # those of ours that have had their turn to start
        self._unheard_ticks = 0  # counted, not timed, so that our own stall is not the master's
        self._runner.register_message(messages.HELLO, self._on_hello)
        self._runner.register_message(messages.REFUSAL, self._on_refusal)
        self._runner.register_message(messages.ORDER, self._on_order)
        environment.events.test_start.add_listener(self._on_test_start)
        environment.events.user_error.add_listener(self._on_task_error)
        environment.events.heartbeat_received.add_listener(self._on_heartbeat)
        AGENTS[environment] = self
        gc.freeze()  # a full collection of all that was imported would stall the loop

    def shift(self) -> Shift:
        """Blocks until a cell is running. Ends the user once the load has been halted."""
        while self._halted or self._shift is None:
            if self._halted:
                raise StopUser
            self._ordered.wait()
        return self._shift

    def admit(self, user: object, greenlet: Any) -> None:
        self.users.add(user)
        greenlet.rawlink(lambda _: self.users.discard(user))

    def leave(self) -> None:
        """The process is ending of its own accord: its last rows must still reach the master."""
        self._leaving = True
        if self._shift:
            gevent.sleep(0.2)  # a master that heard the same Ctrl-C halts us itself
        if self._shift:
            self._halt(Halt(self._halt_number, last=True))
            gevent.sleep(0.2)

    def _on_test_start(self, **_: Any) -> None:
        self._halted = False

    def _on_hello(self, msg: Any, **_: Any) -> None:
        reply = {
            "number": msg.data["number"],
            "version": VERSION,
            "user_classes": list(self._environment.user_classes_by_name),
            "has_key": bool(os.environ.get(msg.data["key_variable"])),
            "open_files": _raise_open_file_limit(),
            "clock": monotonic(),
        }
        if not self._leaving:
            self._runner.send_message(messages.HELLO_REPLY, reply)

    def _on_refusal(self, msg: Any, **_: Any) -> None:
        self._environment.process_exit_code = 2
        logger.error(msg.data["reason"])

    def _on_heartbeat(self, **_: Any) -> None:
        self._unheard_ticks = 0

    def _give_up_on_master(self) -> None:
        logger.error(f"The master has been silent for {_ORPHANED_S} s, so the load is stopped.")
        self._environment.process_exit_code = 3
        self._halt(Halt(self._halt_number, last=True))
        self._runner.quit()

    def _on_order(self, msg: Any, **_: Any) -> None:
        match order := messages.decode_order(msg.data["body"]):
            case Brief():
                self._brief = order
                self._pool = self._pool or Pool(order.target)
            case Begin():
                self._begin(order)
            case Halt():
                self._halt(order)

    def _begin(self, order: Begin) -> None:
        assert self._brief and self._pool
        if self._shift:
            self._shift.stop_adding_load()
        new_users = math.ceil(order.users / order.workers) - len(self.users)
        self._shift = Shift(
            self._environment, self._brief, order, self._pool, self._ledger, new_users
        )
        self._pool.lag.take_worst_s()
        self._halted, self._ledger.fault, self._task_errors = False, "", 0
        self._ticker = self._ticker or gevent.spawn(self._tick_on)
        self._wake_users()

    def _halt(self, order: Halt) -> None:
        self._halted = True
        self._wake_users()
        if shift := self._shift:
            shift.stop_adding_load()
            give_up_at = monotonic() + order.grace_s
            while self._ledger.open and monotonic() < give_up_at:
                gevent.sleep(0.02)
            # A task that holds a finished reply is left alone: it may be what is stopping us.
            for exchange in [each for each in self._ledger.open if each.ended_at]:
                shift.record(exchange, shift.measure(exchange))
            gevent.killall(list({*self._ledger.open.values(), *shift.conversations}), timeout=10)
        if self._ticker:
            self._ticker.kill()
        self._halt_number = order.number
        self._tick()
        self._shift = self._ticker = None
        if order.last and self._pool:
            self._pool.close()
            self._pool = self._brief = None

    def _wake_users(self) -> None:
        self._ordered.set()
        self._ordered = Event()

    def _on_task_error(self, exception: Exception, **_: Any) -> None:
        if self._shift and not getattr(exception, "recorded_as_rejected", False):
            key = self._shift.brief.target.api_key
            said = safe_message(f"{type(exception).__name__}: {exception}", key)
            self._ledger.fault = f"ran a task that raised {said}"
            self._shift.stagger.expect_no_pilot()
            self._task_errors += 1
            gevent.sleep(back_off_s(self._task_errors))  # or a task that raises at once would spin

    def _tick_on(self) -> None:
        while True:
            gevent.sleep(messages.TICK_S)
            self._tick()
            if isinstance(self._runner, WorkerRunner) and not self._halted:
                self._unheard_ticks += 1
                if self._unheard_ticks == _ORPHANED_S / messages.TICK_S:
                    gevent.spawn(self._give_up_on_master)

    def _tick(self) -> None:
        shift, outlook = self._shift, self._ledger.outlook()
        offset_s = shift.order.clock_offset_s if shift else 0.0
        ramped_at = shift.stagger.done_at if shift else None
        state: Literal["running", "exhausted", "halted"] = "halted"
        if shift and not self._halted:
            state = "exhausted" if shift.exhausted else "running"
        (since, cpu_s), self._cpu_mark = self._cpu_mark, (monotonic(), process_time())
        rows, gaps = self._ledger.take()
        tick = Tick(
            cell=shift.order.cell if shift else 0,
            attempt=shift.order.attempt if shift else 0,
            rows=rows,
            rows_so_far=self._ledger.rows_so_far,
            gaps=gaps,
            ramped_at=None if ramped_at is None else ramped_at + offset_s,
            ended_before=outlook.ended_before + offset_s,
            answered_before=outlook.answered_before + offset_s,
            last_token_at=outlook.last_token_at + offset_s,
            state=state,
            halt_number=self._halt_number,
            users=self._runner.user_count,
            llm_users=len(self.users),
            in_flight=len(self._ledger.open),
            input_tokens_so_far=outlook.input_tokens,
            frames_so_far=outlook.frames,
            lag_ms=self._pool.lag.take_worst_s() * 1e3 if self._pool else 0.0,
            cpu_share=(self._cpu_mark[1] - cpu_s) / max(1e-3, self._cpu_mark[0] - since),
            overloaded=bool(shift and shift.overloaded),
            rows_used=max((s.rows_used for s in shift.scripts.values()), default=0) if shift else 0,
            fault=self._ledger.fault,
        )
        if shift:
            shift.overloaded = False
        self._runner.send_message(messages.TICK, messages.encoded(tick))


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
