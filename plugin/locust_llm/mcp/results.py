"""What a tool returns: the findings of summary.json, cut to what an agent needs to decide."""

import json
from dataclasses import dataclass
from typing import Any

from locust_llm.mcp.jobs import Outcome
from locust_llm_core.errors import InputError

_STATUSES = {
    0: "{how}.",
    1: "{how}, but no level meets the SLO.",
    3: "Do not rely on this: a cell is invalid, nothing succeeded, or the run stopped early.",
}
_FILES = {
    "markdown": "report.md",
    "html": "report.html",
    "csv": "summary.csv",
    "json": "summary.json",
}
_CELL_KEYS = (
    *("label", "profile", "users", "rate", "input_tokens", "output_tokens", "simulated"),
    *("requests", "failed", "requests_per_s", "input_tokens_per_s", "output_tokens_per_s"),
    *("total_tokens_per_s", "normalized_throughput", "ttft_p50_ms", "ttft_p95_ms", "ttft_mean_ms"),
    *("tpot_p50_ms", "e2e_p50_ms", "e2e_p95_ms", "verdict"),
    *("warning_details", "failures", "diagnosis"),
)
_RANGE_KEYS = ("predicted", *(f"{key}_{end}" for key in _CELL_KEYS for end in ("low", "high")))


@dataclass
class Findings:
    status: str
    exit_code: int
    answers: list[dict[str, Any]]
    notes: list[str]
    curves: list[dict[str, Any]]
    cells: list[dict[str, Any]]
    paths: dict[str, str]


def findings_of(outcome: Outcome) -> Findings:
    folder, complaint = outcome.folder, outcome.complaint.removeprefix("error: ")
    try:
        summary = json.loads((folder / _FILES["json"]).read_bytes())
    except (OSError, ValueError):
        raise InputError(complaint or f"It ended with exit code {outcome.exit_code}.") from None
    predicted = any(cell.get("predicted") for cell in summary["cells"])
    status = _STATUSES.get(outcome.exit_code, "It was stopped before its end.")
    status = status.format(how="Predicted by a twin" if predicted else "Measured")
    keys = (*_CELL_KEYS, *_RANGE_KEYS) if predicted else _CELL_KEYS
    return Findings(
        status=f"{status} {complaint}" if outcome.exit_code and complaint else status,
        exit_code=outcome.exit_code,
        answers=summary["answers"],
        notes=summary["notes"],
        curves=summary["curves"],
        cells=[
            {key: cell[key] for key in keys if cell.get(key) not in (None, [])}
            for cell in summary["cells"]
        ],
        paths={"folder": str(folder)} | {kind: str(folder / name) for kind, name in _FILES.items()},
    )
