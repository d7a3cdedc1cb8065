"""The master's view of its workers: who they are, what their clocks say, and how they are doing."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import gevent
from locust.env import Environment
from locust.runners import STATE_MISSING, STATE_RUNNING, MasterRunner
from msgspec.structs import replace

from locust_llm.access.secrets import SECRETS
from locust_llm.client import clock
from locust_llm.client.target import Target
from locust_llm.hooks.suite import Suite
from locust_llm.hooks.user import LLMUser
from locust_llm.worker import protocol
from locust_llm.worker.protocol import SetWorkload, StartCell, StopLoad, WorkerReport
from locust_llm_core.errors import InputError
from locust_llm_core.flags import flag
from locust_llm_core.text import one_line
from locust_llm_core.version import VERSION

_CLOCK_ROUNDS = 4
_ANSWER_S = 10.0  # past the time in which Locust marks a dead worker as missing
_STALL_MS = 2000
_SPARE_FILES = 64
AT_ONCE = 1e6  # users a second: the stagger, not Locust's ramp, spreads their starts


@dataclass
class WorkerInfo:
    name: str
    index: int
    clock_offset_s: float
    setup: SetWorkload | None = None
    report: WorkerReport | None = None  # its latest in this cell, from before any halt
    heard_at: float = 0.0
    trouble: str = ""


class Workers:
    """The master's WorkersLink, over Locust's messages. A single process is its own one member."""

    def __init__(self, environment: Environment) -> None:
        assert environment.runner
        self._environment, self._runner = environment, environment.runner
        self._master = self._runner if isinstance(self._runner, MasterRunner) else None
        self.suite = Suite(environment)
        self._epoch_s = time.time() - clock.now()
        self.members: dict[str, WorkerInfo] = {}
        self._listeners: list[Callable[[WorkerReport], None]] = []
        self._cell = (0, 0)
        self._number = 0
        self._hellos: dict[str, tuple[float, dict[str, Any]]] = {}
        self._halts: dict[str, int] = {}
        self._rows_seen: dict[str, int] = {}
        self._refused: set[str] = set()
        self._runner.register_message(protocol.HELLO_REPLY, self._on_hello_reply)
        self._runner.register_message(protocol.REPORT, self._on_report)

    def now(self) -> float:
        return self._epoch_s + clock.now()

    def wait(self) -> None:
        gevent.sleep(protocol.REPORT_EVERY_S / 2)

    def listen(self, listener: Callable[[WorkerReport], None]) -> None:
        self._listeners.append(listener)

    @property
    def count(self) -> int:
        return len(self.members)

    @property
    def reports(self) -> list[WorkerReport]:
        reports = [member.report for member in self.members.values() if member.report]
        return reports if len(reports) == len(self.members) else []

    @property
    def users_asked(self) -> int:
        return self._runner.target_user_count

    def spawned(self) -> bool:
        return self._runner.state == STATE_RUNNING

    def llm_users_asked(self) -> int:
        classes, counts = self._runner.user_classes_by_name, self._runner.target_user_classes_count
        others = [count for name, count in counts.items() if not issubclass(classes[name], LLMUser)]
        return self.users_asked - sum(others)

    def llm_share(self, users: int) -> int:
        return self.suite.llm_share(users)

    def present(self) -> set[str]:
        if not self._master:
            return {"local"}
        nodes = self._master.clients.values()
        return {node.id for node in nodes if node.state != STATE_MISSING} - self._refused

    def sync(self, setup: SetWorkload, connections: int) -> list[str]:
        if not self.members:  # a new run, perhaps hours after the last
            self._epoch_s = time.time() - clock.now()
        targets = setup.targets
        best: dict[str, tuple[float, float, dict[str, Any]]] = {}
        refusals = []
        for _ in range(_CLOCK_ROUNDS):
            self._number += 1
            self._hellos, asked, sent_at = {}, self.present(), self.now()
            hello = {"number": self._number, "key_variable": targets[0].api_key_env}
            for _ in range(int(_ANSWER_S)):  # a worker that has just come may not listen yet
                for node in (asked & self.present()) - self._hellos.keys():
                    self._runner.send_message(protocol.HELLO, hello, node)
                self._await(asked, lambda node: node in self._hellos, 1.0)
            for node in asked & self.present():
                heard_at, reply = self._hellos.get(node, (0.0, {}))
                if objection := self._objection(reply, targets):
                    refusals.append(self._refuse(node, objection))
                elif node not in best or heard_at - sent_at < best[node][0]:
                    offset_s = (sent_at + heard_at) / 2 - reply["clock"]
                    best[node] = (heard_at - sent_at, offset_s, reply)
        earlier, self.members = self.members, {}
        for node in sorted(best.keys() & self.present()):
            _, offset_s, reply = best[node]
            member = WorkerInfo(self._name(node), self._index(node), offset_s)
            if not self._master:
                member.clock_offset_s = self._epoch_s
            member.setup = earlier[node].setup if node in earlier else None
            self.members[node] = member
            _check_open_files(member, reply["open_files"], math.ceil(connections / len(best)))
        return refusals

    def begin(self, setup: SetWorkload, order: StartCell) -> None:
        self._cell = (order.cell, order.attempt)
        for node, member in self.members.items():
            if member.setup is not setup:
                self._runner.send_message(protocol.ORDER, protocol.encoded(setup), node)
                member.setup = setup
        starts_at = self.now() + (0.25 if self._master else 0.02)
        for rank, (node, member) in enumerate(self.members.items()):
            own = replace(order, worker=member.index, rank=rank, workers=len(self.members))
            own.clock_offset_s, own.starts_at = member.clock_offset_s, starts_at
            own.max_in_flight = math.ceil(order.max_in_flight / len(self.members))
            member.heard_at = clock.now()
            self._runner.send_message(protocol.ORDER, protocol.encoded(own), node)

    def halt(self, grace_s: float = 0.0, *, last: bool = False) -> None:
        self._number += 1
        order = StopLoad(self._number, grace_s, last)
        self._runner.send_message(protocol.ORDER, protocol.encoded(order))
        self._await(
            set(self.members),
            lambda node: self._halts.get(node) == order.number,
            grace_s + _ANSWER_S,
        )

    def release(self) -> None:
        self.members, self._listeners = {}, []

    def set_users(self, users: int) -> None:
        """Have Locust run this many. Passing through zero, not stopping, keeps its UI calm."""
        if self.present():
            self._runner.start(users + (self.suite.others_kept or 0), AT_ONCE)
        if spawning := self._runner.spawning_greenlet:
            spawning.join()

    def trouble(self) -> str:
        present = self.present()
        for node, member in self.members.items():
            if member.trouble:
                return f"{member.name} {member.trouble}."
            if node not in present or (self._master and clock.now() - member.heard_at > _ANSWER_S):
                return f"{member.name} died or stalled."
        if newcomers := present - self.members.keys():
            return f"{self._name(min(newcomers))} joined in mid-cell."
        return ""

    def faults(self) -> list[str]:
        members = self.members.values()
        return [f"{m.name} {m.report.fault}." for m in members if m.report and m.report.fault]

    def _on_hello_reply(self, msg: Any, **_: Any) -> None:
        if msg.data.get("number") == self._number:
            self._hellos[msg.node_id] = (self.now(), msg.data)

    def _on_report(self, msg: Any, **_: Any) -> None:
        node = msg.node_id
        if node in self._refused:
            return
        report = protocol.decode_report(msg.data["body"])
        lost = report.rows_so_far - self._rows_seen.get(node, 0) - len(report.rows)
        self._rows_seen[node] = report.rows_so_far
        if (member := self.members.get(node)) and (report.cell, report.attempt) == self._cell:
            member.heard_at = clock.now()
            if lost:
                member.trouble = f"sent {lost:,} rows that never arrived"
            elif report.state == "halted":
                member.trouble = "stopped in mid-cell"
            elif self._master and member.report and report.lag_ms > _STALL_MS:
                member.trouble = f"stalled for {report.lag_ms / 1e3:.0f} s"
            else:
                member.report = report
        for listener in self._listeners:
            listener(report)
        self._halts[node] = report.halt_number

    def _await(self, nodes: set[str], answered: Callable[[str], bool], seconds: float) -> None:
        give_up_at = clock.now() + seconds
        while clock.now() < give_up_at and not all(map(answered, nodes & self.present())):
            gevent.sleep(0.002)

    def _objection(self, reply: dict[str, Any], targets: list[Target]) -> str:
        if not reply:
            return "does not answer as locust-llm. Start it with `locust-llm worker`"
        if reply.get("version") != VERSION:
            theirs = one_line(str(reply.get("version")))[:40]
            return f"runs locust-llm {theirs} and the master {VERSION}. Install the same on both"
        if lacking := self._environment.user_classes_by_name.keys() - set(reply["user_classes"]):
            return f"has no user class {min(lacking)}. Start it with the master's locustfile"
        variable = targets[0].api_key_env
        if SECRETS.key_in_variable(variable) and not reply["has_key"]:
            return f"has no key, and keys are never sent to workers. Set {variable} there"
        needs = {name: how for target in targets for name, how in target.needs().items()}
        if unmet := [how for name, how in needs.items() if name not in reply.get("secrets", ())]:
            return f"lacks secrets, which are never sent to workers. Give it {'; '.join(unmet)}"
        return ""

    def _refuse(self, node: str, objection: str) -> str:
        assert self._master
        reason = f"{self._name(node)} was refused: it {objection}."
        self._master.send_message(protocol.REFUSAL, {"reason": reason}, node)
        self._master.send_message("quit", None, node)
        self._await({node}, lambda _: False, _ANSWER_S)  # until Locust has dropped it
        self._refused.add(node)
        return reason

    def _index(self, node: str) -> int:
        return int(self._master.get_worker_index(node)) if self._master else 0

    def _name(self, node: str) -> str:
        if not self._master:
            return "The generator"
        return f"Worker {self._index(node)} ({one_line(node.rpartition('_')[0])})"


def _check_open_files(member: WorkerInfo, limit: int, connections: int) -> None:
    if (needed := connections + _SPARE_FILES) > limit:
        raise InputError(
            f"{member.name} may open {limit:,} files, and this load needs {needed:,}. Raise the "
            f"hard limit (`ulimit -n {needed}` as root, or nofile in /etc/security/limits.conf), "
            f"add --processes, or lower {flag('users')} or {flag('max_in_flight')}."
        )
