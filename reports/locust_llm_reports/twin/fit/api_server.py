"""Finds cells in which the API server, and not the engine, kept requests waiting.

A twin has no term for that wait, and would explain it by limits that the engine does not have.
"""

from collections.abc import Sequence

from locust_llm_reports.twin.observations import Observation

_LONG_WAIT = 4  # in steps, of which an engine that plans ahead explains two
_NEEDED = ("ttft_mean_ms", "tpot_mean_ms", "queue_wait_mean_ms", "prefill_mean_ms")


def held_by_api_server(observations: Sequence[Observation]) -> list[Observation]:
    told = [each for each in observations if each.cell.figures.keys() >= set(_NEEDED)]
    network_ms = max(0.0, min(map(_outside_ms, told), default=0.0))

    def is_held(observation: Observation) -> bool:
        figures = observation.cell.figures
        explained_ms = max(_LONG_WAIT * figures["tpot_mean_ms"], figures["ttft_mean_ms"] / 2)
        return _outside_ms(observation) - network_ms > explained_ms

    return list(filter(is_held, told))


def _outside_ms(observation: Observation) -> float:
    """Return the part of TTFT that the engine did not count."""
    figures = observation.cell.figures
    return figures["ttft_mean_ms"] - figures["queue_wait_mean_ms"] - figures["prefill_mean_ms"]
