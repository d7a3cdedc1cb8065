"""The answer so far, and whether a held level has enough. The analysis process works both out."""

import contextlib

import gevent
import msgspec

from locust_llm.analysis.questions import ChooseWindow, DescribeRun, RunView, WindowChoice
from locust_llm.master.cell.runner import Attempt, CellRunner
from locust_llm.master.run import Run
from locust_llm_core.errors import RunError

_EVERY_S = 0.25
_ASK_EVERY_S = 2.0


class LiveAnswer:
    def __init__(self, run: Run) -> None:
        self._run = run
        self.curves = msgspec.Raw(b"[]")
        self.version = 0  # of `curves`
        self.error = ""  # why they are out of date
        self._described: list[tuple[int, int]] | None = None
        self._enough: Attempt | None = None
        self._asked_at = 0.0
        gevent.spawn(self._follow)

    def has_enough(self, attempt: Attempt) -> bool:
        """Tell whether a sweep with no time per level would have ended this level by now."""
        return attempt is self._enough

    def describe(self, runner: CellRunner, *, is_final: bool) -> None:
        if not runner.recorder.info.finished_cells:
            return
        try:
            view = runner.analysis.ask(DescribeRun(str(runner.recorder.folder), is_final), RunView)
        except RunError as error:
            self.error = f"The latest level is saved, but cannot be shown. {error}"
        else:
            self.curves, self.version, self.error = view.curves, self.version + 1, ""

    def _follow(self) -> None:
        run = self._run
        while run.stage in ("preflight", "load"):
            if runner := run.runner:
                summarized = [(each.cell, each.attempt) for each, _ in runner.results.values()]
                if summarized != self._described:
                    self._described = summarized
                    self.describe(runner, is_final=False)
                elif run.spec.manual and (attempt := run.attempt) and not self.has_enough(attempt):
                    self._ask_if_enough(runner, attempt)
            gevent.sleep(_EVERY_S)

    def _ask_if_enough(self, runner: CellRunner, attempt: Attempt) -> None:
        start, end = attempt.phases.start, attempt.phases.settled_at
        if start is None or end - max(start, self._asked_at) < _ASK_EVERY_S + 0.1 * (end - start):
            return
        self._asked_at = end
        question = ChooseWindow(runner.recorder.rows_of(attempt.record), start, end)
        with contextlib.suppress(RunError):  # the level's summary will say what is wrong
            if runner.analysis.ask(question, WindowChoice).window:
                self._enough = attempt
