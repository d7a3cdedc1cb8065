"""A worker with no locustfile, for `locust-llm run` and `locust-llm web`."""

import os
import signal
import sys

import gevent
from locust import runners
from locust.exception import RPCError
from zmq import ZMQError

from locust_llm.hooks.commands.runners import own_environment
from locust_llm.hooks.signals import Signals
from locust_llm.worker.worker import Worker
from locust_llm_core.errors import InputError


def work_for(host: str, port: int, patience_s: float, tied_to_stdin: bool) -> int:
    if tied_to_stdin:
        gevent.get_hub().threadpool.spawn(_exit_when_stdin_closes)
    environment = own_environment()
    runners.CONNECT_RETRY_COUNT = int(patience_s / runners.CONNECT_TIMEOUT) + 1
    try:
        with gevent.Timeout(patience_s, TimeoutError):
            runner = environment.create_worker_runner(host, port)
    except (OSError, RPCError, ZMQError):
        raise InputError(
            f"No master answered at {host}:{port}. Start `locust-llm run --expect-workers N` "
            "there, and check --master-host, --master-port and --max-wait."
        ) from None
    worker = Worker(environment)

    def leave() -> None:
        worker.leave()
        environment.events.quitting.fire(environment=environment, reverse=True)
        runner.quit()

    signals = Signals([signal.SIGINT, signal.SIGTERM], leave)
    if not tied_to_stdin:
        print(f"Working for {host}:{port} as worker {runner.worker_index}.", flush=True)
    runner.greenlet.join()
    gevent.sleep(0.1)  # for the last messages to leave
    return environment.process_exit_code or signals.exit_code


def _exit_when_stdin_closes() -> None:
    while os.read(sys.stdin.fileno(), 1):
        pass
    os._exit(0)
