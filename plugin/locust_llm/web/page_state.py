"""What the page is told each second."""

from typing import Any

from locust_llm.analysis.process import CellResult
from locust_llm.web.live_figures import SAMPLES_KEPT, LiveFigures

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
        "hold": run.spec.hold,
        "samples": live.samples_after(samples_seen),
        "sample_count": live.sample_count,
        "samples_kept": SAMPLES_KEPT,
        "requests": live.requests,
        "failures": [
            {"status": status, "count": count, "error": live.last_errors[status]}
            for status, count in live.failures.most_common()
        ],
    }
    if not (run.recorder and run.sweep):
        return state
    info, sweep = run.recorder.info, run.sweep
    state |= {
        "label": info.label,
        "server": info.server,
        "folder": str(run.recorder.folder),
        "notes": info.notes[-_NOTES_SHOWN:],
        "planned": sweep.planned,
        "cells": [_cell(result) for result in sweep.results],
    }
    if (attempt := sweep.attempt) and attempt.record.state == "running":
        state["now"] = {
            "profile": attempt.record.profile,
            "users": attempt.record.users,
            "rate": attempt.record.rate,
            "workers": attempt.record.workers,
            "phase": attempt.phase,
            "progress": attempt.progress,
            "window_s": max(0.0, attempt.settled_at - attempt.start) if attempt.start else 0.0,
        }
    return state


def _cell(result: CellResult) -> dict[str, Any]:
    record = result.record
    return {
        "profile": record.profile,
        "input_tokens": record.input_tokens,
        "users": record.users,
        "rate": record.rate,
        "verdict": result.verdict,
        "warnings": [line.strip() for line in result.line.splitlines()[1:]],
    } | {name: result.figures.get(name) for name in _CELL_FIGURES}
