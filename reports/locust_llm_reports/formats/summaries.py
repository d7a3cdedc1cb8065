"""summary.csv and summary.json: the report for programs."""

import csv
import io
import json
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from locust_llm_core.runfolder.writer import spreadsheet_text
from locust_llm_core.slo import METRICS, STATISTICS
from locust_llm_reports.advice.comparison import Comparison
from locust_llm_reports.advice.results import Finding
from locust_llm_reports.cells.summary import CellSummary
from locust_llm_reports.content.document import Answer, Document

COLUMNS = (
    *("label", "profile", "users", "rate", "input_tokens", "output_tokens"),
    *("mean_in_flight", "requests", "failed", "requests_per_s"),
    *("input_tokens_per_s", "output_tokens_per_s", "total_tokens_per_s", "normalized_throughput"),
    *(f"{metric}_{statistic}_ms" for metric in METRICS for statistic in STATISTICS),
    *("verdict", "warnings"),
)
_READING_KEYS = (
    *("peak", "knee", "inversion", "avoid_from", "cap", "cap_reason", "interactive", "throughput"),
    "highest_within_slo",
)


def _rounded(value: float) -> float:
    return int(value) if value == int(value) else float(f"{value:.9g}")


def _row(cell: CellSummary) -> dict[str, Any]:
    row: dict[str, Any] = dict.fromkeys(COLUMNS)
    row |= {name: getattr(cell, name) for name in (*COLUMNS[:6], "verdict", "simulated")}
    row["warnings"] = ";".join(dict.fromkeys(warning.code for warning in cell.warnings))
    row |= {name: _rounded(value) for name, value in cell.figures.items()}
    for name, (low, high) in cell.intervals.items():
        row |= {f"{name}_low": _rounded(low), f"{name}_high": _rounded(high)}
    return row


def to_csv(findings: Sequence[Finding]) -> str:
    rows = [_row(cell) for finding in findings for cell in finding.curve.cells]
    further = sorted({name for row in rows for name in row} - set(COLUMNS))
    text = io.StringIO()
    writer = csv.DictWriter(text, [*COLUMNS, *further], lineterminator="\n")
    writer.writeheader()
    for row in rows:
        writer.writerow({k: spreadsheet_text(v) if type(v) is str else v for k, v in row.items()})
    return text.getvalue()


def to_json(
    findings: Sequence[Finding],
    comparisons: Sequence[Comparison],
    document: Document,
    notes: Sequence[str],
    files: Sequence[str],
) -> str:
    blocks = (block for section in document.sections for block in section.blocks)
    summary = {
        "answers": [_answer(block) for block in blocks if isinstance(block, Answer)],
        "notes": [*document.cautions, *notes],
        "curves": [_curve(finding) for finding in findings],
        "comparisons": [_comparison(comparison) for comparison in comparisons],
        "cells": [_cell(cell) for finding in findings for cell in finding.curve.cells],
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
    parts = {"parts": [_row(part) for part in cell.parts]} if cell.parts else {}
    return _row(cell) | details | parts


def _curve(finding: Finding) -> dict[str, Any]:
    curve, baseline, thresholds = finding.curve, finding.baseline, finding.thresholds
    planned = finding.planned.figures if finding.planned else {}
    return {
        "label": curve.label,
        **curve.workload._asdict(),
        "baseline": baseline and baseline.level,
        "baseline_label": baseline and baseline.label,
        **{key: getattr(finding.reading, key) for key in _READING_KEYS},
        "next_levels": finding.next_levels,
        "slo": finding.slo and str(finding.slo),
        "replicas_needed": planned.get("replicas_needed"),
        "autoscaling": thresholds
        and {
            "limit": thresholds.limit,
            "in_flight": thresholds.in_flight,
            "waiting": thresholds.waiting,
            "requests_per_s": thresholds.requests_per_s,
            "latency_metric": thresholds.latency and thresholds.latency.metric,
            "latency_mean_s": thresholds.latency and thresholds.latency.threshold_s,
        },
    }


def _comparison(comparison: Comparison) -> dict[str, Any]:
    return {
        "label": comparison.candidate.curve.label,
        "reference": comparison.reference.curve.label,
        **comparison.reference.curve.workload._asdict(),
        "not_comparable": comparison.obstacles,
        "ratios": [
            {"level": difference.reference.level, "figure": name}
            | {key: _rounded(value) for key, value in change._asdict().items()}
            for difference in comparison.differences
            for name, change in difference.ratios.items()
        ],
    }
