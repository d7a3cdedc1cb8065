"""Locust's runners, set up for our own commands: alone, as a master, or as a worker."""

import contextlib
import logging
import os
import socket
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from time import monotonic
from typing import Any

import gevent
from gevent import subprocess
from locust.env import Environment
from locust.exception import RPCError

from locust_llm.hooks.logs import quieten_libraries
from locust_llm.hooks.user import ProfileUser
from locust_llm.hooks.workers import Workers
from locust_llm.worker.worker import Worker
from locust_llm_core.errors import InputError

_PARTING_S = 3.0


@dataclass(frozen=True)
class WorkerOptions:
    processes: int = 0  # workers that we start
    remote: int = 0  # workers that others start
    bind_host: str = "*"
    bind_port: int = 5557
    patience_s: float = 120.0


@dataclass(frozen=True)
class Engine:
    environment: Environment
    workers: Workers
    await_workers: Callable[[], None]


def own_environment() -> Environment:
    """It logs only trouble."""
    environment = Environment(user_classes=[ProfileUser])
    logging.basicConfig(level=logging.WARNING, format="%(message)s")
    quieten_libraries(environment)
    # Its CPU warning comes late, and the verdicts say the same with evidence.
    for logger in (logging.getLogger(), logging.getLogger("locust.runners")):
        logger.addFilter(lambda record: "cpu " not in str(record.msg).lower())
    return environment


@contextlib.contextmanager
def engine(cluster: WorkerOptions, say: Callable[[str], None]) -> Iterator[Engine]:
    environment = own_environment()
    if not cluster.processes + cluster.remote:
        environment.create_local_runner()
        Worker(environment)
        yield Engine(environment, Workers(environment), lambda: None)
        return
    host, port = (cluster.bind_host, cluster.bind_port) if cluster.remote else ("127.0.0.1", 0)
    runner = _master(environment, host, port)
    workers, port = Workers(environment), runner.server.port
    children = [_start_worker(host, port) for _ in range(cluster.processes)]

    def await_workers() -> None:
        wanted, give_up_at = cluster.processes + cluster.remote, monotonic() + cluster.patience_s
        if cluster.remote and len(workers.present()) < wanted:
            say(f"Waiting for {cluster.remote} worker{'s' * (cluster.remote > 1)} on port {port}.")
        while len(workers.present()) < wanted:
            if monotonic() > give_up_at or any(child.poll() is not None for child in children):
                raise InputError(
                    f"Only {len(workers.present())} of {wanted} workers arrived. Start each with "
                    f"`locust-llm worker --master-host HOST --master-port {port}`, check that "
                    "they can reach that port, or raise --expect-workers-max-wait."
                )
            gevent.sleep(0.02)

    try:
        yield Engine(environment, workers, await_workers)
    finally:
        runner.quit()
        gevent.wait(children, _PARTING_S)
        for child in children:
            child.kill()
            child.wait()


def _master(environment: Environment, host: str, port: int) -> Any:
    try:
        if port:  # Locust would exit with a code that means something else here
            socket.create_server(("" if host == "*" else host, port), family=_family(host)).close()
        return environment.create_master_runner(host, port)
    except (OSError, RPCError) as error:
        raise InputError(
            f"Cannot listen for workers on {host}:{port}: {error}. Change --master-bind-host or "
            "--master-bind-port."
        ) from None


def _family(host: str) -> socket.AddressFamily:
    return socket.AF_INET6 if ":" in host else socket.AF_INET


def _start_worker(host: str, port: int) -> Any:
    """It ends when its stdin closes, so not even `kill -9` of the master leaves it behind."""
    address = "127.0.0.1" if host in ("*", "0.0.0.0") else host
    command = [sys.executable, "-P", "-m", "locust_llm", "worker", "--tied-to-stdin"]
    posix: dict[str, Any] = {"process_group": 0} if os.name == "posix" else {}  # no Ctrl-C
    return subprocess.Popen(
        [*command, "--master-host", address, "--master-port", str(port)],
        stdin=subprocess.PIPE,
        **posix,
    )
