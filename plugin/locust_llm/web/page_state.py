"""What the page is told each second."""

from typing import Any

from locust_llm.analysis.questions import CellResult
from locust_llm.master.sweep import Sweep
from locust_llm.web.live_figures import SAMPLES_KEPT, LiveFigures
from locust_llm_core.runfolder.keys import describe_load
from locust_llm_core.runfolder.records import CellRecord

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


def page_state(live: LiveFigures, samples_seen: int) -> dict[str, Any]:
    run = live.run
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
    }
    if not (runner := run.runner):
        return state
    info = runner.recorder.info
    state |= {
        "label": info.label,
        "server": info.server,
        "folder": str(runner.recorder.folder),
        "notes": [note for note in info.notes if note != info.stop_note][-_NOTES_SHOWN:],
        "planned": run.cells.planned if isinstance(run.cells, Sweep) else None,
        "cells": [_cell(record, result) for record, result in runner.results.values()],
    }
    if attempt := run.attempt:
        phases = attempt.phases
        state["now"] = {
            "profile": attempt.record.profile,
            "load": describe_load(attempt.record.key.load),
            "workers": attempt.record.workers,
            "phase": phases.phase,
            "progress": phases.share_done,
            "window_s": max(0.0, phases.settled_at - phases.start) if phases.start else 0.0,
        }
    return state


def _cell(record: CellRecord, result: CellResult) -> dict[str, Any]:
    return {
        "profile": record.profile,
        "input_tokens": record.input_tokens,
        "users": record.users,
        "rate": record.rate,
        "load": describe_load(record.key.load),
        "verdict": result.verdict,
        "warnings": result.warnings,
    } | {name: result.figures.get(name) for name in _CELL_FIGURES}
