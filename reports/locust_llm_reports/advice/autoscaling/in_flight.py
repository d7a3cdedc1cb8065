"""A cell's requests in flight, their latency and their queue, from whichever figures it has."""

from collections.abc import Sequence

from locust_llm_reports.cells.summary import CellSummary

_NEVER_IDLE = 0.98  # users with no think time fall this short only between two requests


def in_flight(cell: CellSummary) -> float:
    """Return the mean number of open requests, or 0 if nothing tells it."""
    figures = cell.figures
    by_littles_law = figures.get("requests_per_s", 0) * figures.get("e2e_mean_ms", 0) / 1e3
    measured = figures.get("mean_in_flight")
    if cell.users and (not measured or measured >= _NEVER_IDLE * cell.users):
        return cell.users
    return measured or by_littles_law


def held_inputs(cap: CellSummary, measured: Sequence[CellSummary]) -> float:
    """Return what vLLM counts for a request in flight: the inputs of its batch not yet done."""
    if cap.inputs_per_request == 1:
        return 1.0
    figures = min(measured, key=lambda cell: abs(cell.level - cap.level)).figures
    if not figures.keys() >= {"queue_wait_mean_ms", "prefill_mean_ms", "e2e_mean_ms"}:
        return cap.inputs_per_request
    share = (figures["queue_wait_mean_ms"] + figures["prefill_mean_ms"]) / figures["e2e_mean_ms"]
    return cap.inputs_per_request * min(1.0, share)


def mean_e2e_s(cell: CellSummary) -> float | None:
    if "e2e_mean_ms" in cell.figures:
        return cell.figures["e2e_mean_ms"] / 1e3
    requests, requests_per_s = in_flight(cell), cell.figures.get("requests_per_s")
    return requests / requests_per_s if requests and requests_per_s else None


def mean_ttft_s(cell: CellSummary) -> float:
    return cell.figures.get("ttft_mean_ms", 0) / 1e3


def waiting(cell: CellSummary, idle: CellSummary) -> float:
    """Return the server's own count, or else the share of time that load added to the wait."""
    if "server_waiting_mean" in cell.figures:
        return cell.figures["server_waiting_mean"] / cell.inputs_per_request
    wait = f"{cell.wait_metric}_mean_ms"
    if (added_s := (cell.figures.get(wait, 0) - idle.figures.get(wait, 0)) / 1e3) <= 0:
        return 0.0
    return in_flight(cell) * min(1.0, added_s / (mean_e2e_s(cell) or mean_ttft_s(cell)))
