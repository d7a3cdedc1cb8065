"""A run folder, or results that were measured elsewhere, once its cells are summarized."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from locust_llm_core.runfolder.keys import CurveKey
from locust_llm_core.runfolder.records import RunInfo
from locust_llm_reports.cells.summary import CellSummary
from locust_llm_reports.options import AdviceOptions
from locust_llm_reports.over_time.course import Course
from locust_llm_reports.over_time.timeline import Timeline


@dataclass(eq=False)
class Source:
    path: Path
    cells: list[CellSummary]
    options: AdviceOptions = field(default_factory=AdviceOptions)
    notes: list[str] = field(default_factory=list)
    info: RunInfo | None = None  # None for imported results
    timeline: Timeline | None = None
    hardware: str = ""  # what the roofline was checked against
    cautions: list[str] = field(default_factory=list)  # an import's guesses and skipped rows
    # Cells with no figures: an import's failed rows, or where a run broke off.
    lost: list[CellSummary] = field(default_factory=list)
    joined: list[Path] = field(default_factory=list)  # earlier runs whose levels it also holds
    courses: list[Course] = field(default_factory=list)  # of loads that changed as they ran

    @property
    def all_cells(self) -> list[CellSummary]:
        """Its cells, and those of a changing load, which are in no curve."""
        return [*self.cells, *(cell for each in self.courses for cell in (*each.held, each.cell))]

    @property
    def labels(self) -> list[str]:
        own = [self.info.label] if self.info else []
        return list(dict.fromkeys(cell.label for cell in self.all_cells)) or own

    @property
    def simulated(self) -> bool:
        in_info = self.info is not None and self.info.server.simulated
        return in_info or any(cell.simulated for cell in self.cells)

    def profile_of(self, key: CurveKey) -> dict[str, Any]:
        """Return what run.json says of a curve's profile: nothing, for imported results."""
        profiles = self.info.profiles if self.info else []
        named = [profile for profile in profiles if profile.get("name") == key.profile]
        # A context sweep keeps one profile for each length.
        exact = (profile for profile in named if profile.get("input_tokens") == key.input_tokens)
        return next(exact, named[0] if named else {})

    @property
    def predicted(self) -> bool:
        return any(cell.predicted for cell in self.cells)

    @property
    def never_measured(self) -> list[CellSummary]:
        """The cells that were tried in vain, and have no figures from another try."""
        measured = {(cell.label, cell.key) for cell in self.cells}
        lost = {(cell.label, cell.key): cell for cell in self.lost}
        return [cell for place, cell in lost.items() if place not in measured]
