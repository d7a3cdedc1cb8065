"""Runs the cells of a plan one after another, and then checks the server for drift."""

from dataclasses import replace

from locust_llm.master.cell.phases import Timing
from locust_llm.master.cell.runner import Attempt, CellRunner, CutShortError
from locust_llm.master.levels.agenda import Agenda
from locust_llm.master.levels.forecast import Forecast
from locust_llm.master.options import RunOptions
from locust_llm.master.plan import CurveSpec
from locust_llm_core.errors import RunError
from locust_llm_core.flags import flag
from locust_llm_core.runfolder.keys import CellKey, Load, Users, describe_load
from locust_llm_core.runfolder.records import CellRecord

_ATTEMPTS = 3


class Sweep:
    def __init__(self, runner: CellRunner, options: RunOptions) -> None:
        self._runner, recorder = runner, runner.recorder
        self._timing = Timing(
            duration_s=options.duration,
            warmup_s=options.warmup,
            time_scale=recorder.info.server.time_scale,
        )
        self._agenda = Agenda(runner.setups, recorder.info, recorder.folder, runner.analysis)
        self.forecast: Forecast | None = None  # once the sweep runs

    @property
    def planned(self) -> int | None:
        """The cells in all, where that is known."""
        return self._agenda.planned

    @property
    def remaining(self) -> list[tuple[CurveSpec, Load]]:
        """The known cells that have not finished. A search may add more."""
        return self._agenda.remaining

    def run(self) -> None:
        runner = self._runner
        if further := max(curve.levels_to_choose if curve.loads else 0 for curve in runner.setups):
            runner.say(
                f"After its planned levels, each curve gets up to {further} more, to find where "
                f"it stops scaling. To choose all levels yourself, give {flag('users')}."
            )
        self.forecast = Forecast(runner, self._agenda, self._timing)
        self.forecast.announce()
        for curve in runner.setups:
            timing = replace(self._timing, rough=self._agenda.starts_rough(curve))
            for load in self._agenda.loads_left(curve):
                if self._agenda.is_invalid(CellKey(curve.key, load)):
                    runner.say(f"{_name(curve, load)} was invalid, so it is run again.")
                self.run_cell(curve, load, timing)
            self._search(curve)
        for curve, load in self._agenda.drift_checks():
            runner.say(f"{_name(curve, load)} is measured again, to check the server for drift.")
            timing = replace(self._timing, rough=self._agenda.is_rough(CellKey(curve.key, load)))
            self.run_cell(curve, load, timing, drift_check=True)

    def _search(self, curve: CurveSpec) -> None:
        while choice := self._agenda.choose_level(curve):
            load, rough, again = choice
            if again:
                self._runner.say(
                    f"{_name(curve, load)} decides the answer, so it is measured for longer."
                )
            self.run_cell(curve, load, replace(self._timing, rough=rough))
            if curve.loads and not again:
                added = f"{_name(curve, load)} was added to the planned levels."
                self._runner.recorder.info.notes.append(added)

    def run_cell(
        self, curve: CurveSpec, load: Load, timing: Timing, *, drift_check: bool = False
    ) -> None:
        """Measure one cell, and again if a worker is lost or the server restarts."""
        runner = self._runner
        for attempts_left in reversed(range(_ATTEMPTS)):
            attempt = runner.begin(curve, load, timing, drift_check=drift_check)
            record = attempt.record
            try:
                self._measure(attempt, timing)
            except CutShortError as trouble:
                record.state = "abandoned"
                record.faults.append(str(trouble))
                if not attempts_left:
                    raise RunError(f"{trouble} That cell was tried {_ATTEMPTS} times.") from None
                runner.note(f"{trouble} The cell is run again.")
            runner.stop_load()
            runner.check_disk()
            if record.state == "abandoned":
                continue
            runner.recorder.save()
            runner.announce(record, self.planned)
            # A server that goes down at this load every time is a finding, so the last one stays.
            if not (attempts_left and self._met_a_restart(record)):
                return
            record.state = "repeated"
            del runner.results[record.cell]
            runner.note(f"{_name(curve, load)} is run again, because the server restarted.")

    def _measure(self, attempt: Attempt, timing: Timing) -> None:
        runner, record = self._runner, attempt.record
        load = record.key.load
        runner.workers.set_users(load.level if isinstance(load, Users) else 0)
        window = runner.step(attempt)
        if timing.duration_s is None and not record.finite:
            runner.analysis.wake()  # its imports then fall in the warm-up
        while window is None:
            if self.forecast:
                self.forecast.keep_current()
            window = runner.step(attempt)
        attempt.liveness.confirm_after_failures()
        runner.finish(attempt, *window)

    def _met_a_restart(self, record: CellRecord) -> bool:
        announced, result = self._runner.results.get(record.cell, (None, None))
        return announced is record and result is not None and result.restarted


def _name(curve: CurveSpec, load: Load) -> str:
    length = f" ({tokens:,} in)" if (tokens := curve.key.input_tokens) else ""
    return f"{curve.name}{length} at {describe_load(load)}"
