"""Runs the cells of a plan one after another."""

from collections.abc import Iterator

from locust_llm.analysis.questions import ChooseLevel, LevelChoice
from locust_llm.master.options import RunOptions
from locust_llm.master.phases import Timing
from locust_llm.master.plan import CurveSpec
from locust_llm.master.runner import CellRunner, CutShortError
from locust_llm_core.errors import RunError
from locust_llm_core.runfolder.keys import Load, Users

_ATTEMPTS = 3


class Sweep:
    def __init__(self, runner: CellRunner, options: RunOptions) -> None:
        self._runner = runner
        self._timing = Timing(
            duration_s=options.duration,
            warmup_s=options.warmup,
            time_scale=runner.recorder.info.server.time_scale,
        )
        counts = [len(curve.loads) for curve in runner.setups]
        self.planned = sum(counts) if all(counts) else None  # cells in all, where that is known

    def run(self) -> None:
        for curve in self._runner.setups:
            for load in curve.loads or self._search(curve):
                finished = {record.key for record in self._runner.recorder.info.finished_cells}
                if curve.record(load).key not in finished:
                    self._run_cell(curve, load)

    def _search(self, curve: CurveSpec) -> Iterator[Load]:
        question = ChooseLevel(str(self._runner.recorder.folder), curve.key)
        while level := self._runner.analysis.ask(question, LevelChoice).level:
            yield Users(int(level))

    def _run_cell(self, curve: CurveSpec, load: Load) -> None:
        runner = self._runner
        for attempts_left in reversed(range(_ATTEMPTS)):
            attempt = runner.begin(curve, load, self._timing)
            record = attempt.record
            try:
                runner.workers.set_users(load.level if isinstance(load, Users) else 0)
                window = runner.step(attempt)
                if self._timing.duration_s is None and not record.finite:
                    runner.analysis.wake()  # its imports then fall in the warm-up
                while window is None:
                    window = runner.step(attempt)
                attempt.liveness.confirm_after_failures()
                runner.finish(attempt, *window)
            except CutShortError as trouble:
                record.state = "abandoned"
                record.faults.append(str(trouble))
                if not attempts_left:
                    raise RunError(f"{trouble} That cell was tried {_ATTEMPTS} times.") from None
                runner.note(f"{trouble} The cell is run again.")
            runner.stop_load()
            runner.check_disk()
            if record.state == "finished":
                runner.recorder.save()
                runner.announce(record, self.planned)
                return
