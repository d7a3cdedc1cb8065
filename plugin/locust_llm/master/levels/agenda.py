"""Which cells a run has still to measure, going by its plan and by what its folder holds."""

from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from locust_llm.analysis.questions import (
    CellNumbers,
    ChooseDriftChecks,
    ChooseLevel,
    FindInvalidCells,
    LevelChoice,
)
from locust_llm.master.links import AnalysisLink
from locust_llm.master.plan import CurveSpec
from locust_llm_core.runfolder.keys import CellKey, CurveKey, Load, load_on
from locust_llm_core.runfolder.records import CellRecord, RunInfo

_FEWEST_FOR_ROUGH = 3  # of fewer levels, nearly all decide the answer


class Choice(NamedTuple):
    """A cell that a curve's results call for."""

    load: Load
    rough: bool = False  # it only looks for where the curve stops rising
    again: bool = False  # its window was rough, and the answer turned out to rest on it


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
        self._levels_at_start = Counter(curve.key for curve, _ in self.remaining)
        self._measured_again: Counter[CurveKey] = Counter()
        self._searched: set[CurveKey] = set()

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

    def loads_left(self, curve: CurveSpec) -> list[Load]:
        return [load for each, load in self.remaining if each is curve]

    def starts_rough(self, curve: CurveSpec) -> bool:
        """Tell whether the curve's known levels get a short window first."""
        return self._levels_at_start[curve.key] >= _FEWEST_FOR_ROUGH

    def is_searched(self, curve: CurveSpec) -> bool:
        """Tell whether the curve's results have called for their last cell."""
        return curve.key in self._searched

    def measured_again(self, curve: CurveSpec) -> int:
        return self._measured_again[curve.key]

    def is_invalid(self, key: CellKey) -> bool:
        return any(record.key == key for record in self._invalid)

    def is_rough(self, key: CellKey) -> bool:
        return any(record.key == key and record.rough for record in self._info.finished_cells)

    def levels_left(self, curve: CurveSpec) -> int:
        """Return how many more levels a search may add."""
        added = {key.load for key in self._all_keys() if key.curve == curve.key} - set(curve.loads)
        return max(0, curve.levels_to_choose - len(added))

    def choose_level(self, curve: CurveSpec) -> Choice | None:
        """Return a further cell for a curve whose known ones are measured, if it needs one."""
        if not (choice := self._further_cell(curve)):
            self._searched.add(curve.key)
        elif choice.again:
            self._measured_again[curve.key] += 1
        return choice

    def _further_cell(self, curve: CurveSpec) -> Choice | None:
        records = [record for record in self._info.finished_cells if record.key.curve == curve.key]
        loads, cells_left = [record.key.load for record in records], self.levels_left(curve)
        if not (cells_left or any(record.rough for record in records)):
            return None
        choice = self._analysis.ask(ChooseLevel(self._folder, curve.key, cells_left), LevelChoice)
        load = None if choice.level is None else load_on(curve.axis, choice.level)
        if load is not None and load not in loads:
            self._chosen.append(CellKey(curve.key, load))
            return Choice(load, rough=all(load.level > each.level for each in loads))
        if choice.deciding is None:
            return None
        return Choice(load_on(curve.axis, choice.deciding), again=True)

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
