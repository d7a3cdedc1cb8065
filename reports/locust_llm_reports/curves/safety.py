"""Whether one may run at a cell's level, and if not, why not."""

from typing import Literal

from locust_llm_core.slo import Slo
from locust_llm_reports.cells.summary import CellSummary

MOST_FAILURES = 0.01

Obstacle = Literal["failures", "overload", "slo", "not_established", "slo_unmeasured"]


def failure_share(cell: CellSummary) -> float:
    """Return the share that failed. An imported count with no total is taken at its worst."""
    failed = cell.figures.get("failed", 0)
    return cell.figures.get("failed_share", failed / (cell.figures.get("requests") or failed or 1))


def obstacle(cell: CellSummary, slo: Slo | None) -> Obstacle | None:
    """Return why one should not run at this cell's level."""
    if failure_share(cell) >= MOST_FAILURES or cell.figures.get("requests_per_s") == 0:
        return "failures"
    if cell.kept_up is False or cell.warns("overloaded"):
        return "overload"
    met = slo.met_in(cell) if slo else True
    if met is False:
        return "slo"
    if cell.axis == "rate" and not cell.kept_up:
        return "not_established"
    return None if met else "slo_unmeasured"


def is_unsafe(cell: CellSummary, slo: Slo | None) -> bool:
    """Tell whether the cell was seen to be unsafe, which is more than not being known as safe."""
    return obstacle(cell, slo) in ("failures", "overload", "slo")


def only_sheds(cell: CellSummary) -> bool:
    """Tell whether the cell fails, but only because the server refuses what it has no room for."""
    others = cell.figures.get("failed", 0) - cell.refused
    return bool(cell.refused) and others < MOST_FAILURES * cell.figures.get("requests", 0)
