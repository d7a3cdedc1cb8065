"""Puts the simulator together, and serves it until a signal ends it."""

import asyncio
import contextlib
import logging
import select
import selectors
import signal
import socket
import sys
from dataclasses import dataclass

from aiohttp import web

from locust_llm.simulator.api import Api
from locust_llm.simulator.engine import Engine
from locust_llm.simulator.metrics_page import MetricsPage
from locust_llm_core.errors import InputError
from locust_llm_core.model.intake import Intake
from locust_llm_core.model.scheduler import Limits, Scheduler
from locust_llm_core.model.step_times import StepModel

_BACKLOG = 4096


@dataclass(frozen=True)
class SimulatorSettings:
    model_name: str
    description: str
    steps: StepModel
    intake: Intake
    limits: Limits
    max_model_len: int
    time_scale: float
    compile_s: float
    prefix_caching: bool
    api_key: str | None
    adapters: tuple[str, ...] = ()


class _ExactSelector(selectors.DefaultSelector):
    """epoll rounds a timeout up to the millisecond, which is longer than a scaled step."""

    def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
        if timeout and sys.platform == "linux":
            select.select([self], [], [], timeout)
            timeout = 0
        return super().select(timeout)


def serve(settings: SimulatorSettings, host: str, port: int) -> None:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=_BACKLOG)
    except (OSError, TypeError) as error:
        raise InputError(
            f"Cannot listen on {host} port {port}: {error}. Choose another --host or --port."
        ) from None
    if sys.platform != "win32":
        import resource

        _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
        with contextlib.suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (min(most_files, 65536), most_files))
    with asyncio.Runner(loop_factory=lambda: asyncio.SelectorEventLoop(_ExactSelector())) as runner:
        runner.run(_serve(settings, listener))


async def _serve(settings: SimulatorSettings, listener: socket.socket) -> None:
    metrics = MetricsPage(settings.model_name)
    scale = settings.time_scale
    scheduler = Scheduler(settings.limits)
    api = Api(
        Engine(scheduler, settings.intake, settings.steps, metrics, scale, settings.compile_s),
        metrics,
        settings.model_name,
        settings.max_model_len,
        scale,
        settings.prefix_caching,
        settings.api_key,
        settings.adapters,
    )
    runner = web.AppRunner(
        api.application(), access_log=None, handler_cancellation=True, shutdown_timeout=0.05
    )
    await runner.setup()
    await web.SockSite(runner, listener, backlog=_BACKLOG).start()
    stopped = asyncio.Event()
    with contextlib.suppress(NotImplementedError):
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stopped.set)
    host, port = listener.getsockname()[:2]
    print(f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}", flush=True)
    logging.info(
        "Simulating %s at %gx real speed, with a KV cache of %s tokens.",
        settings.description,
        scale,
        f"{settings.limits.kv_cache_tokens:,}",
    )
    try:
        await stopped.wait()
    finally:
        await runner.cleanup()
