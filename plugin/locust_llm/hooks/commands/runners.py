"""Locust's runners, set up for our own commands: alone, as a master, or as a worker."""

import contextlib
import logging
import os
import socket
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import gevent
from gevent import subprocess
from locust.env import Environment
from locust.exception import RPCError

from locust_llm.access.secrets import SECRETS
from locust_llm.client import clock
from locust_llm.hooks.logs import quieten_libraries
from locust_llm.hooks.user import ProfileUser
from locust_llm.hooks.workers import Workers
from locust_llm.master.options import RunCommandOptions
from locust_llm.worker.worker import Worker
from locust_llm_core.errors import InputError
from locust_llm_core.text import counted

_PARTING_S = 3.0


@dataclass(frozen=True)
class Started:
    workers: Workers
    await_workers: Callable[[], None]


def own_environment() -> Environment:
    """Make an environment for our own commands, which logs only trouble."""
    environment = Environment(user_classes=[ProfileUser])
    logging.basicConfig(level=logging.WARNING, format="%(message)s")
    quieten_libraries(environment)
    # Its CPU warning comes late, and the verdicts say the same with evidence.
    for logger in (logging.getLogger(), logging.getLogger("locust.runners")):
        logger.addFilter(lambda record: "cpu " not in str(record.msg).lower())
    return environment


@contextlib.contextmanager
def start_runner(options: RunCommandOptions, say: Callable[[str], None]) -> Iterator[Started]:
    environment, remote = own_environment(), options.expect_workers
    if options.processes <= 1 and not remote:
        environment.create_local_runner()
        Worker(environment)
        yield Started(Workers(environment), lambda: None)
        return
    host, port = (
        (options.master_bind_host, options.master_bind_port) if remote else ("127.0.0.1", 0)
    )
    runner = _master(environment, host, port)
    workers, port = Workers(environment), runner.server.port
    children = [_start_worker(host, port) for _ in range(options.processes)]

    def await_workers() -> None:
        wanted, give_up_at = len(children) + remote, clock.now() + options.expect_workers_max_wait
        if remote and len(workers.present()) < wanted:
            say(f"Waiting for {counted(remote, 'worker')} on port {port}.")
        while len(workers.present()) < wanted:
            if clock.now() > give_up_at or any(child.poll() is not None for child in children):
                raise InputError(
                    f"Only {len(workers.present())} of {wanted} workers arrived. Start each with "
                    f"`locust-llm worker --master-host HOST --master-port {port}`, check that "
                    "they can reach that port, or raise --expect-workers-max-wait."
                )
            gevent.sleep(0.02)

    try:
        yield Started(workers, await_workers)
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
    """Start a worker that ends when its stdin closes, so that not even `kill -9` leaves it."""
    address = "127.0.0.1" if host in ("*", "0.0.0.0") else host
    command = [sys.executable, "-P", "-m", "locust_llm", "worker", "--tied-to-stdin"]
    posix: dict[str, Any] = {"process_group": 0} if os.name == "posix" else {}  # no Ctrl-C
    return subprocess.Popen(
        [*command, "--master-host", address, "--master-port", str(port)],
        stdin=subprocess.PIPE,
        env=SECRETS.for_child(),
        **posix,
    )
