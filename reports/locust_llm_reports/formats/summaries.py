"""summary.csv and summary.json: the report for programs."""

import csv
import io
import json
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from locust_llm_core.slo import METRICS, STATISTICS
from locust_llm_core.text import spreadsheet_text
from locust_llm_reports.advice.autoscaling.thresholds import Thresholds
from locust_llm_reports.advice.comparison import Comparison
from locust_llm_reports.advice.results import CurveResult
from locust_llm_reports.cells.summary import CellSummary
from locust_llm_reports.content.document import Answer, Document
from locust_llm_reports.content.gates import Gate
from locust_llm_reports.over_time.course import Course

COLUMNS = (
    *("label", "profile", "users", "rate", "input_tokens", "output_tokens"),
    *("mean_in_flight", "requests", "failed", "requests_per_s"),
    *("input_tokens_per_s", "output_tokens_per_s", "total_tokens_per_s", "normalized_throughput"),
    *(f"{metric}_{statistic}_ms" for metric in METRICS for statistic in STATISTICS),
    *("verdict", "warnings"),
)
_SHAPE_KEYS = (
    *("peak", "knee", "inversion", "avoid_from", "cap", "cap_reason", "interactive"),
    *("highest_within_slo", "knee_between", "cap_measured"),
)


def _rounded(value: float) -> float:
    return int(value) if value == int(value) else float(f"{value:.9g}")


def _row(cell: CellSummary) -> dict[str, Any]:
    row: dict[str, Any] = dict.fromkeys(COLUMNS)
    row |= {name: getattr(cell, name) for name in (*COLUMNS[:6], "verdict", "simulated")}
    if cell.load_changed:  # with its mean as a level, a program would take it for a steady one
        row |= {"users": None, "rate": None, "changing_load": True}
    row["predicted"] = cell.predicted
    row["warnings"] = ";".join(dict.fromkeys(warning.code for warning in cell.warnings))
    row |= {name: _rounded(value) for name, value in cell.figures.items()}
    for name, (low, high) in (cell.intervals | cell.ranges).items():
        row |= {f"{name}_low": _rounded(low), f"{name}_high": _rounded(high)}
    return row


def _cells(results: Sequence[CurveResult], courses: Sequence[Course]) -> list[CellSummary]:
    in_curves = [cell for result in results for cell in result.curve.cells]
    return [*in_curves, *(cell for course in courses for cell in (*course.held, course.cell))]


def summary_table(
    results: Sequence[CurveResult], courses: Sequence[Course] = ()
) -> tuple[list[str], list[dict[str, Any]]]:
    """Return the columns and the rows of summary.csv."""
    rows = list(map(_row, _cells(results, courses)))
    further = sorted({name for row in rows for name in row} - set(COLUMNS))
    return [*COLUMNS, *further], rows


def to_csv(results: Sequence[CurveResult], courses: Sequence[Course] = ()) -> str:
    columns, rows = summary_table(results, courses)
    text = io.StringIO()
    writer = csv.DictWriter(text, columns, lineterminator="\n")
    writer.writeheader()
    for row in rows:
        writer.writerow({k: spreadsheet_text(v) if type(v) is str else v for k, v in row.items()})
    return text.getvalue()


def to_json(
    results: Sequence[CurveResult],
    courses: Sequence[Course],
    comparisons: Sequence[Comparison],
    document: Document,
    gates: Sequence[Gate],
    notes: Sequence[str],
    files: Sequence[str],
) -> str:
    blocks = (block for section in document.sections for block in section.blocks)
    summary = {
        "answers": [_answer(block) for block in blocks if isinstance(block, Answer)],
        "gates": list(map(asdict, gates)),
        "notes": [*document.cautions, *notes],
        "curves": [_curve(result) for result in results],
        "comparisons": [_comparison(comparison, comparisons) for comparison in comparisons],
        "changing_loads": [_course(course) for course in courses],
        "cells": list(map(_cell, _cells(results, courses))),
        "files": files,
    }
    return json.dumps(summary, indent=2, allow_nan=False) + "\n"


def _answer(answer: Answer) -> dict[str, Any]:
    return {"subject": answer.subject, "headline": answer.headline, "sentences": answer.sentences}


def _cell(cell: CellSummary) -> dict[str, Any]:
    details = {
        "warning_details": [asdict(warning) | {"fix": warning.fix} for warning in cell.warnings],
        "failures": [asdict(cause) for cause in cell.failures],
        "diagnosis": cell.diagnosis and asdict(cell.diagnosis),
    }
    if cell.by_replica:
        details["by_replica"] = list(map(asdict, cell.by_replica))
    parts = {"parts": [_row(part) | _turns(part) for part in cell.parts]} if cell.parts else {}
    return _row(cell) | details | _turns(cell) | parts


def _turns(cell: CellSummary) -> dict[str, Any]:
    return {"by_turn": list(map(asdict, cell.by_turn))} if cell.by_turn else {}


def _curve(result: CurveResult) -> dict[str, Any]:
    curve, baseline, thresholds = result.curve, result.baseline, result.thresholds
    return {
        "label": curve.label,
        **curve.key._asdict(),
        "baseline": baseline and baseline.level,
        "baseline_label": baseline and baseline.label,
        **{key: getattr(result.shape, key) for key in _SHAPE_KEYS},
        "throughput": result.shape.batch,
        "next_levels": result.next_levels,
        "slo": result.slo and str(result.slo),
        "safe_rate": result.safe_rate and _rounded(result.safe_rate),
        "replicas_needed": result.replicas_needed,
        "replicas_between": result.replicas_between,
        "autoscaling": thresholds and {"limit": thresholds.limit, **autoscaling_keys(thresholds)},
    }


def autoscaling_keys(thresholds: Thresholds) -> dict[str, Any]:
    return {
        "max_num_queued_reqs": thresholds.admission.requests,
        "max_num_queued_tokens": thresholds.admission.prompt_tokens,
        "in_flight": thresholds.in_flight,
        "waiting": thresholds.waiting,
        "requests_per_s": thresholds.requests_per_s,
        "latency_metric": thresholds.latency and thresholds.latency.metric,
        "latency_mean_s": thresholds.latency and thresholds.latency.threshold_s,
    }


def _course(course: Course) -> dict[str, Any]:
    times = {
        "seconds": course.seconds,
        "seconds_outside_slo": course.seconds_outside if course.slo else None,
        "recovery_s": course.recovery_s,
        "recovery_after_peak_s": course.recovery_after_peak_s,
    }
    return {
        "label": course.cell.label,
        "profile": course.cell.profile,
        "kind": course.kind,
        "peak": course.peak,
        "slo": course.slo and str(course.slo),
        **{name: seconds and round(seconds, 2) for name, seconds in times.items()},
        "stretches": [
            [round(at - course.started_at, 2) for at in (outage.start, outage.end)]
            for outage in course.outages
        ],
    }


def _comparison(comparison: Comparison, all_of_them: Sequence[Comparison]) -> dict[str, Any]:
    rivals = (each for each in all_of_them if each.ranking is comparison.ranking)
    winner = None if any(each.not_comparable for each in rivals) else comparison.ranking.winner
    return {
        "label": comparison.candidate.curve.label,
        "reference": comparison.reference.curve.label,
        **comparison.reference.curve.key._asdict(),
        "not_comparable": comparison.not_comparable,
        "pick": winner and winner.curve.label,
        "ratios": [
            {"level": difference.reference.level, "figure": name}
            | {key: _rounded(value) for key, value in change._asdict().items()}
            for difference in comparison.differences
            for name, change in difference.ratios.items()
        ],
    }
