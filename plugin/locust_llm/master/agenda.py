"""Which cells a run has still to measure, going by its plan and by what its folder holds."""

from collections.abc import Iterable
from pathlib import Path

from locust_llm.analysis.questions import (
    CellNumbers,
    ChooseDriftChecks,
    ChooseLevel,
    FindInvalidCells,
    LevelChoice,
)
from locust_llm.master.links import AnalysisLink
from locust_llm.master.plan import CurveSpec
from locust_llm_core.runfolder.keys import CellKey, Load, load_on
from locust_llm_core.runfolder.records import CellRecord, RunInfo


class Agenda:
    def __init__(
        self, curves: Iterable[CurveSpec], info: RunInfo, folder: Path, analysis: AnalysisLink
    ) -> None:
        self._curves = {curve.key: curve for curve in curves}
        self._info, self._folder, self._analysis = info, str(folder), analysis
        self._earlier_cells = len(info.cells)
        self._chosen: list[CellKey] = []
        self._invalid: list[CellRecord] = []  # from before the resume, so each is run again once
        if info.finished_cells:
            self._invalid = self._records(analysis.ask(FindInvalidCells(self._folder), CellNumbers))

    @property
    def remaining(self) -> list[tuple[CurveSpec, Load]]:
        """The cells that are known to be missing or invalid, in the order in which they run."""
        done = {r.key for r in self._info.finished_cells if r not in self._invalid}
        keys = sorted(self._all_keys() - done, key=lambda key: key.level)
        return [(c, key.load) for c in self._curves.values() for key in keys if key.curve == c.key]

    @property
    def planned(self) -> int | None:
        """How many cells are known, measured or not. None where a search chooses all levels."""
        searching = any(each.levels_to_choose and not each.loads for each in self._curves.values())
        return None if searching else len(self._all_keys())

    def is_invalid(self, key: CellKey) -> bool:
        return any(record.key == key for record in self._invalid)

    def choose_level(self, curve: CurveSpec) -> Load | None:
        """Return a further level for a curve whose known ones are measured, if it needs one."""
        loads = [r.key.load for r in self._info.finished_cells if r.key.curve == curve.key]
        cells_left = curve.levels_to_choose - len(set(loads) - set(curve.loads))
        if cells_left <= 0:
            return None
        question = ChooseLevel(self._folder, curve.key, cells_left)
        level = self._analysis.ask(question, LevelChoice).level
        if level is None or (load := load_on(curve.axis, level)) in loads:
            return None
        self._chosen.append(CellKey(curve.key, load))
        return load

    def is_done(self) -> bool:
        return not self.remaining and not any(map(self.choose_level, self._curves.values()))

    def drift_checks(self) -> list[tuple[CurveSpec, Load]]:
        """Return the levels to measure again, once all cells have run."""
        if len(self._info.finished_cells) < 2:
            return []
        question = ChooseDriftChecks(self._folder, self._earlier_cells)
        keys = (record.key for record in self._records(self._analysis.ask(question, CellNumbers)))
        return [(self._curves[key.curve], key.load) for key in keys if key.curve in self._curves]

    def _all_keys(self) -> set[CellKey]:
        planned = (CellKey(key, load) for key, each in self._curves.items() for load in each.loads)
        return {*planned, *self._chosen, *(record.key for record in self._info.finished_cells)}

    def _records(self, numbers: CellNumbers) -> list[CellRecord]:
        return [record for record in self._info.finished_cells if record.cell in numbers.cells]
