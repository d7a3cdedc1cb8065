"""One cell on a twin: as fitted, and at both ends of its doubt."""

from functools import cached_property

from locust_llm_core.errors import InputError
from locust_llm_core.model.scheduler import Step
from locust_llm_core.model.twin import Twin
from locust_llm_core.workload.timing.steady_start import is_uniform
from locust_llm_reports.twin.playback import Demand, Playback, play
from locust_llm_reports.twin.ranges import Doubt, doublings_beyond
from locust_llm_reports.twin.step_log import StepLog

_MOST_LENGTH_FACTOR = 4  # times the longest measured


class TooLongError(InputError):
    """The requests are too long for the server, or for what was measured of it."""


class Trial:
    def __init__(self, twin: Twin, demand: Demand, least_requests: int) -> None:
        name, measured = demand.workload.name, twin.measured.context_tokens
        if demand.longest > (room := twin.settings.limits.kv_cache_tokens):
            raise TooLongError(
                f"{name} has requests of up to {demand.longest:,} tokens, which do not fit in the "
                f"KV cache of {room:,}. Shorten them, or ask with a larger --kv-cache-tokens."
            )
        log = StepLog()

        def note(step: Step, count: int) -> None:
            log.add(step, count, server.now, server.step_s)

        server = twin.server(on_steps=note)
        self.playback = play(server, demand, least_requests)
        self.extent = log.extent(self.playback)
        if (usual := self.extent.context_tokens) > _MOST_LENGTH_FACTOR * measured:
            raise TooLongError(
                f"{name} has about {usual:,} tokens a request, over {_MOST_LENGTH_FACTOR} times "
                f"the {measured:,} that were measured. Run it at --users 1,4, and add that run."
            )
        self.outside = doublings_beyond(self.extent, twin)
        has_crowd = demand.load.axis == "users" and demand.load.level > 1
        in_rhythm = has_crowd and is_uniform(demand.workload)
        self.doubt = Doubt(twin, max(self.outside.values(), default=0.0), in_rhythm)
        self._least_requests = least_requests

    @cached_property
    def end_twins(self) -> tuple[tuple[Twin, float], tuple[Twin, float]]:
        """The slow twin and the fast one, each with its slowdown."""
        doubt = self.doubt
        slow = doubt.slow_twin.with_room_for(self.playback.demand.longest)
        return (slow, doubt.slowdown), (doubt.fast_twin, 1 / doubt.slowdown)

    @cached_property
    def ends(self) -> list[Playback]:
        servers = (twin.server(slowdown) for twin, slowdown in self.end_twins)
        return [play(server, self.playback.demand, self._least_requests) for server in servers]
