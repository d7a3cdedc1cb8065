"""What the page is told of a test each second."""

from typing import Any

from locust_llm.analysis.questions import CellResult
from locust_llm.master.cell.runner import Attempt
from locust_llm.master.levels.sweep import Sweep
from locust_llm.master.options import RunOptions
from locust_llm.master.run import Run
from locust_llm.web import levels
from locust_llm.web.live_answer import LiveAnswer
from locust_llm.web.live_figures import SAMPLES_KEPT, LiveFigures
from locust_llm_core.runfolder.keys import describe_load
from locust_llm_core.runfolder.records import CellRecord
from locust_llm_core.workload.workload import Workload

_NOTES_SHOWN = 10
_CELL_FIGURES = (
    "total_tokens_per_s",
    "requests_per_s",
    "ttft_p50_ms",
    "ttft_p95_ms",
    "tpot_p50_ms",
    "e2e_p50_ms",
    "requests",
    "failed",
)
_SHOWN_ELSEWHERE = ("label", "model", "slo", "rate", "users")
_TIMES = ("duration", "warmup")  # may be typed with no unit


class PageState:
    def __init__(self, run: Run, figures: LiveFigures) -> None:
        self.run, self.figures, self.answer = run, figures, LiveAnswer(run)
        self.edits: list[int] = []  # the users that each Edit asked for

    def since(self, samples_seen: int, version_seen: int) -> dict[str, Any]:
        """Return the state, without the samples and the curves that the page has already."""
        run, live = self.run, self.figures
        state: dict[str, Any] = {
            "stage": run.stage,
            "hold": run.spec.manual,
            "samples": live.samples_after(samples_seen),
            "sample_count": live.sample_count,
            "samples_kept": SAMPLES_KEPT,
            "requests": live.requests,
            "failures": [
                {"status": status, "count": count, "error": live.last_errors[status]}
                for status, count in live.failures.most_common()
            ],
            "version": self.answer.version,
        }
        if version_seen != self.answer.version:
            state["curves"] = self.answer.curves
        if not (runner := run.runner):
            return state
        info = runner.recorder.info
        notes = [note for note in info.notes if note != info.stop_note]
        notes += [*levels.dropped(run, self.edits), self.answer.error]
        state |= {
            "label": info.label,
            "server": info.server,
            "folder": str(runner.recorder.folder),
            "in_force": _in_force(run),
            "has_tokens": any(_streams(curve.workload) for curve in runner.setups),
            "notes": list(dict.fromkeys(filter(None, notes)))[-_NOTES_SHOWN:],
            "finished": len(info.finished_cells),
            "planned": run.cells.planned if isinstance(run.cells, Sweep) else None,
            "how_far": levels.how_far(run),
            "cells": [_cell(record, result) for record, result in runner.results.values()],
        }
        if attempt := run.attempt:
            state["now"] = self._now(attempt)
        return state

    def _now(self, attempt: Attempt) -> dict[str, Any]:
        record, phases = attempt.record, attempt.phases
        curve = next(each for each in self.run.spec.curves if each.name == record.profile)
        return {
            "profile": record.profile,
            "load": levels.load_name(curve, record.key.load),
            "workers": record.workers,
            "phase": phases.phase,
            "progress": phases.share_done,
            "time_left": self.run.time_left,
            "window_s": max(0.0, phases.settled_at - phases.start) if phases.start else 0.0,
            "has_enough": self.answer.has_enough(attempt),
        }


def _streams(workload: Workload | None) -> bool:
    return workload is None or any(str(part.endpoint) != "embeddings" for part in workload.parts)


def _in_force(run: Run) -> list[tuple[str, str]]:
    """Return the settings that shape this test, by the names that the form has for them."""
    options, declared = run.spec.options, RunOptions.declared()
    settings = [
        (declared[name].form_label, f"{getattr(options, name):g} s" if name in _TIMES else text)
        for name, text in options.typed.items()
        if declared.get(name) and declared[name].form_label and name not in _SHOWN_ELSEWHERE
    ]
    if run.spec.run_time_s:
        settings.append(("Run time", f"{run.spec.run_time_s:g} s"))
    if options.slo:
        return [("SLO", str(options.slo)), *settings]
    own = {each.name: each.workload.slo for each in run.spec.curves if each.workload}
    limits = [(f"SLO of {name}", slo) for name, slo in own.items() if slo]
    return [*(limits or [("SLO", "none")]), *settings]


def _cell(record: CellRecord, result: CellResult) -> dict[str, Any]:
    """Return a level as scripts read it. The page shows the report's tables."""
    return {
        "profile": record.profile,
        "input_tokens": record.input_tokens,
        "users": record.users,
        "rate": record.rate,
        "load": describe_load(record.key.load),
        "verdict": result.verdict,
        "warnings": result.warnings,
    } | {name: result.figures.get(name) for name in _CELL_FIGURES}
