"""Sends requests over kept-alive connections, as many as are needed, each within its deadline."""

from collections.abc import Callable

import gevent

from locust_llm.client import clock
from locust_llm.client.balancer import Balancer
from locust_llm.client.exchange import Exchange
from locust_llm.client.fast import FastConnection
from locust_llm.client.lag import LagMonitor
from locust_llm.client.target import Target
from locust_llm.client.transport import Connection, UnansweredError
from locust_llm_core.flags import flag

# A close that comes later than this is the server's answer, not a race with its keep-alive timer.
_CLOSING_RACE_S = 1.0


class Pool:
    def __init__(self, target: Target, *others: Target) -> None:
        self.target, self.lag = target, LagMonitor()
        self._targets = {each.replica: each for each in (target, *others)}
        self._idle: dict[str, list[Connection]] = {replica: [] for replica in self._targets}
        self.balancer = Balancer(list(self._targets)) if others else None
        self._connection_type: Callable[[Target, LagMonitor], Connection] = FastConnection
        if target.transport == "openai":
            from locust_llm.client.sdk import SdkConnection  # slow to import

            self._connection_type = SdkConnection

    def send(self, exchange: Exchange) -> None:
        """Block until the exchange has a status. Being killed makes that `cancelled`."""
        if self.balancer is None:
            self._send(exchange, self.target)
            return
        exchange.replica = self.balancer.begin(exchange.replica)
        try:
            self._send(exchange, self._targets[exchange.replica])
        finally:
            failure = exchange.reply.failure
            failed = failure is not None and failure[0] != "cancelled"
            self.balancer.end(exchange.replica, failed=failed)

    def _send(self, exchange: Exchange, target: Target) -> None:
        idle = self._idle[target.replica]
        connection = idle.pop() if idle else self._connection_type(target, self.lag)
        deadline = gevent.Timeout(self.target.timeout_s)
        try:
            with deadline:
                _perform(connection, exchange)
        except OSError as error:
            exchange.errno = error.errno
            exchange.reply.fail("connect_error", error.strerror or str(error))
        except BaseException as error:
            connection.close()
            exchange.ended_at = None
            if error is not deadline:
                exchange.reply.fail("cancelled", "")
                raise
            exchange.reply.fail(
                "timeout", f"no end within {target.timeout_s:g} s ({flag('timeout')})"
            )
        finally:
            exchange.ended_at = exchange.ended_at or clock.now()
        idle.append(connection)

    def close(self) -> None:
        self.lag.close()
        for idle in self._idle.values():
            while idle:
                idle.pop().close()


def _perform(connection: Connection, exchange: Exchange) -> None:
    try:
        connection.perform(exchange)
    except UnansweredError as error:
        lost_s = clock.now() - (exchange.sent_at or exchange.began_at)
        if not error.reused or lost_s > _CLOSING_RACE_S:
            raise
        exchange.resent, exchange.sent_at, exchange.ended_at = True, None, None
        exchange.connect_s += lost_s
        connection.perform(exchange)
