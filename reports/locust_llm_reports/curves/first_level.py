"""Where a search begins."""

from collections.abc import Sequence

from locust_llm_core.runfolder.keys import CurveKey
from locust_llm_reports.cells.summary import CellSummary

_SHARE_OF_PEAK = 0.7


def first_level(curve: CurveKey, others: Sequence[CellSummary]) -> float:
    """Return one user or one arrival a second, unless the run's users show a better rate."""
    closed = curve._replace(axis="users")
    # With turns, a rate counts conversations, and so is not the requests a second.
    alike = (cell for cell in others if cell.key.curve == closed and not cell.has_turns)
    peak = max((cell.figures.get("requests_per_s", 0.0) for cell in alike), default=0.0)
    return float(f"{_SHARE_OF_PEAK * peak:.2g}") if curve.axis == "rate" and peak else 1
