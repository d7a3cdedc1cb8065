"""Whether a server kept up with each imported rate, as far as a curve's totals show."""

from collections.abc import Sequence

from locust_llm_reports.cells.keeping_up import MOST_LOST, NEARLY_ALL
from locust_llm_reports.cells.summary import CellSummary
from locust_llm_reports.cells.warnings import CellWarning
from locust_llm_reports.curves.safety import failure_share

_FAR_BEHIND = 0.9  # of the requests that should have been completed
_LITTLE_WAITING = 0.005  # of the time spent sending: a server 3% short makes them wait 1.5%


def judge_rates(cells: Sequence[CellSummary]) -> None:
    """Set `kept_up` on one curve's cells, lowest first, and warn of those that fell behind."""
    lowest = cells[0].figures
    idle_s = lowest.get("e2e_mean_ms", 0) / 1e3
    # What it completed under any load, it can complete.
    capacity = max(cell.figures.get("requests_per_s", 0) for cell in cells)
    for cell in cells:
        if not (cell.rate and (done := cell.figures.get("requests_per_s"))):
            continue
        sending_s = cell.figures.get("requests", 0) / cell.figures.get("repeats", 1) / cell.rate
        # A benchmark's clock runs on while its last replies end.
        expected = cell.rate / (1 + 2 * idle_s / sending_s) if sending_s else cell.rate
        if done < _FAR_BEHIND * expected * (1 - failure_share(cell)):
            evidence = f"Of {cell.rate:g} requests/s offered, {done:.3g} were completed."
            cell.warnings.append(CellWarning("overloaded", evidence))
            cell.kept_up = False
        elif failure_share(cell) > MOST_LOST:
            cell.kept_up = False
        elif capacity >= NEARLY_ALL * cell.rate or (
            done >= NEARLY_ALL * expected
            and _waiting_s(cell, cells[0]) < _LITTLE_WAITING * sending_s
        ):
            cell.kept_up = True


def _waiting_s(cell: CellSummary, lowest: CellSummary) -> float:
    """Return the most that its requests can have waited, on average."""
    e2e_ms = cell.figures.get("e2e_mean_ms", float("inf"))
    if cell is not lowest and lowest.kept_up:
        return (e2e_ms - lowest.figures.get("e2e_mean_ms", 0)) / 1e3
    return cell.figures.get("ttft_mean_ms", e2e_ms) / 1e3
