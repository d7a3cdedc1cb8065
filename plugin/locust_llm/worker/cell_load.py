"""One worker's part in one cell: it plays conversations, for users or for an open loop."""

import random
import re
from collections.abc import Callable, Generator

import gevent
from gevent.pool import Group
from locust.env import Environment

from locust_llm.client import clock
from locust_llm.client.exchange import Exchange
from locust_llm.client.pool import Pool
from locust_llm.worker.in_flight import InFlight
from locust_llm.worker.protocol import SetWorkload, StartCell
from locust_llm.worker.stagger import Stagger
from locust_llm_core.runfolder.keys import Users
from locust_llm_core.runfolder.measurement import Measurement
from locust_llm_core.workload.generator import RequestGenerator, Said
from locust_llm_core.workload.request import Request
from locust_llm_core.workload.timing.arrivals import Arrival, arrivals
from locust_llm_core.workload.timing.pacing import back_off_s
from locust_llm_core.workload.timing.steady_start import first_requests

_CHANCE = random.SystemRandom()  # a seeded one would repeat across forked workers


def back_off(failures_in_a_row: int) -> None:
    gevent.sleep(back_off_s(failures_in_a_row, _CHANCE))


def sleep_until(at: float) -> None:
    """Sleep until then. One sleep may end early, as gevent counts from the loop's cached time."""
    while (left_s := at - clock.now()) > 0:
        gevent.sleep(left_s)


class CellLoad:
    def __init__(
        self,
        environment: Environment,
        setup: SetWorkload,
        order: StartCell,
        pool: Pool,
        in_flight: InFlight,
        new_users: int,
    ) -> None:
        self.setup, self.order = setup, order
        self._environment, self._pool, self._in_flight = environment, pool, in_flight
        if pool.balancer:
            pool.balancer.turn = order.rank  # or every worker would begin with the first host
        self._requests = 0
        self.generators = {
            user_class: RequestGenerator(
                workload,
                setup.calibrations[user_class],
                seed=setup.seed,
                run_key=setup.run_key,
                cell=order.cell,
                worker=order.rank,
                workers=order.workers,
                rows_used=order.rows_used,
                attempt=order.attempt,
            )
            for user_class, workload in setup.workloads.items()
        }
        self._firsts = iter(firsts := self._first_requests())
        self._started: set[object] = set()  # the users that have had one of those
        self._held_back = 0
        sharing = max(1, min(order.workers, round(order.load.level)))
        is_ramp = isinstance(order.load, Users) and not firsts
        self.stagger = Stagger(new_users if is_ramp else 0, order.rank % sharing / sharing)
        self.overloaded = self.exhausted = False
        self.conversations = Group()
        self._driver = gevent.spawn(
            self.stagger.run if isinstance(order.load, Users) else self._arrive
        )

    @property
    def ramped_at(self) -> float | None:
        return None if self._held_back else self.stagger.ramped_at

    def next_conversation(self, user_class: str) -> Generator[Request, Said, None]:
        """Return the calling user's. In a steady start, its first is partly done."""
        first = None
        if self.order.steady_start and (user := gevent.getcurrent()) not in self._started:
            self._started.add(user)
            if first := next(self._firsts, None):
                self._held_back += 1
                try:
                    gevent.sleep(first.at_s)
                finally:
                    self._held_back -= 1
        return self.generators[user_class].conversation(first)

    def _first_requests(self) -> list[Arrival]:
        order, users = self.order, round(self.order.load.level)
        if not order.steady_start:
            return []
        workload = next(iter(self.setup.workloads.values()))
        return first_requests(workload, users, users + order.workers)[order.rank :: order.workers]

    def stop_adding_load(self) -> None:
        self._driver.kill()

    def send(
        self, request: Request, due_at: float | None, pause_s: float = 0.0, replica: str = ""
    ) -> Exchange:
        """Block until the reply is over. The caller must then `record` it."""
        order = self.order
        if self.stagger.hold_pilot():
            due_at = None
        self._requests += 1
        numbers = f"{order.cell}.{order.attempt}-{order.worker}-{self._requests}"
        exchange = Exchange(request, f"{self.setup.run_key}-{numbers}", due_at)
        exchange.replica = replica
        self.stagger.watch(exchange, pause_s)
        self._in_flight.begin(exchange)
        try:
            self._pool.send(exchange)
        except BaseException:
            self.record(exchange, self.measure(exchange))
            raise
        return exchange

    def measure(self, exchange: Exchange) -> Measurement:
        row = exchange.measurement(self.order.clock_offset_s)
        row.cell, row.attempt, row.worker = self.order.cell, self.order.attempt, self.order.worker
        return row

    def record(self, exchange: Exchange, row: Measurement) -> None:
        if exchange not in self._in_flight.open:
            return
        self._in_flight.close(exchange, row)
        if row.status == "cancelled":
            return
        error = None
        if row.failed:
            # Locust keeps one entry for each text, so ids and counts are taken out.
            error = re.sub(r"[\w-]*\d{4}[\w-]*", "#", f"{row.status}: {row.error:.120}")
        self._environment.events.request.fire(
            request_type="POST",
            name=row.profile,
            response_time=row.e2e_ms or row.open_ms,
            response_length=row.output_tokens or 0,
            exception=error,
            context={},
        )
        if row.status == "ok" and row.ttft_ms is not None:
            # A row of its own in Locust's table, which leaves the totals alone.
            self._environment.stats.get(row.profile, "TTFT").log(round(row.ttft_ms), 0)

    def _arrive(self) -> None:
        order = self.order
        user_class, workload = next(iter(self.setup.workloads.items()))
        starts_at = order.starts_at - order.clock_offset_s
        self.stagger.done_at = starts_at
        level, seed = order.load.level, self.setup.seed
        for arrival in arrivals(
            workload,
            level,
            seed=seed,
            worker=order.rank,
            workers=order.workers,
            period_s=order.window_s,
        ):
            sleep_until(starts_at + arrival.at_s)
            if len(self._in_flight.open) >= order.max_in_flight:
                self.overloaded = True
            else:
                conversation = self.generators[user_class].conversation(arrival)
                due_at = starts_at + arrival.at_s
                self.conversations.spawn(converse, conversation, due_at, lambda: self)
            gevent.sleep(0)  # when behind, replies must still be read
        self.conversations.join()
        self.exhausted = True


def converse(
    conversation: Generator[Request, Said, None],
    due_at: float,
    current_shift: Callable[[], CellLoad],
    pause_s: float = 0.0,
    replica: str = "",
) -> float | None:
    """Play every turn. Return when the user is next due, or None after a failure."""
    request = next(conversation)
    while True:
        sleep_until(due_at)
        load = current_shift()
        exchange = load.send(request, due_at, pause_s + request.think_s, replica)
        replica = exchange.replica  # whose cache holds the conversation so far
        load.record(exchange, load.measure(exchange))
        if exchange.reply.failure:
            return None
        due_at = (exchange.ended_at or clock.now()) + request.think_s
        try:
            request = conversation.send(exchange.reply.said)
        except StopIteration:
            return due_at
