"""The results of `vllm bench serve`, `vllm bench sweep` and SGLang's benchmark, by their keys."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from locust_llm_core.errors import InputError
from locust_llm_core.json_records import json_records
from locust_llm_core.slo import STATISTICS
from locust_llm_core.tables import Table
from locust_llm_reports.sources.imported.rows import (
    NotResultsError,
    ResultRow,
    Results,
    grouped,
    some_of,
)
from locust_llm_reports.sources.imported.table.headings import IGNORE
from locust_llm_reports.sources.imported.table.reading import MOST_ROWS

_ALWAYS = {"request_rate", "request_throughput"}
_METRICS = {"ttft": "ttft", "tpot": "tpot", "itl": "itl", "e2el": "e2e", "e2e_latency": "e2e"}
_KEYS = {
    "label": "label",
    "model_id": "model",
    "max_concurrency": "users",
    "request_rate": "rate",
    "num_prompts": "requests",
    "completed": "completed",
    "failed": "failed",
    "total_input_tokens": "all_input_tokens",
    "total_output_tokens": "all_output_tokens",
    "request_throughput": "requests_per_s",
    "input_throughput": "input_tokens_per_s",
    "output_throughput": "output_tokens_per_s",
    "total_token_throughput": "total_tokens_per_s",
    "total_throughput": "total_tokens_per_s",
    "max_concurrent_requests": "peak_in_flight",
} | {
    f"{'median' if statistic == 'p50' else statistic}_{key}_ms": f"{metric}_{statistic}_ms"
    for key, metric in _METRICS.items()
    for statistic in STATISTICS
}
# Neither a figure that is read nor a setting. Any other key may tell two sweeps apart.
_UNUSED = re.compile(
    r"|Unnamed: 0|_benchmark_name|endpoint_type|tokenizer_id|duration|rtfx|accept_length|latencies"
    r"|queue_times|request_goodput|max_output_tokens_per_s|total_(input|output)_\w+|ramp_up_\w+"
    r"|(spec_decode|diffusion|probe|goodput)_\w+|(mean|median|std|p[\d.]+)_\w+_ms|error(_type)?"
)
_SGLANG_NAME = re.compile(r"[\w.-]+?_\d{4}_(\d+)_(\d+_\d+\w*|[a-z][-\w]*)\.jsonl")


def json_table(text: str, path: Path) -> Table:
    """Return a row for each record: one object, a list of them, or one after another."""
    lines, records = [], []
    for line, value in json_records(path, text):
        for record in value if isinstance(value, list) and value else [value]:
            if not isinstance(record, dict):
                raise not_a_benchmark(path, line)
            lines.append(line)
            records.append(_scalars(record, path))
        if len(records) > MOST_ROWS:
            break  # enough to be refused
    if not records:
        raise InputError(f"{path} is empty. Name a file of results.")
    header = list(dict.fromkeys(key for record in records for key in record))
    if len(header) > 1000:
        raise not_a_benchmark(path, lines[0])
    rows = [[record.get(key, "") for key in header] for record in records]
    return Table(path, ",", header, rows, lines)


def not_a_benchmark(path: Path, line: int) -> NotResultsError:
    return NotResultsError(
        f"{path}, line {line}: this is not a result of `vllm bench serve` or of SGLang, which has "
        f"{' and '.join(sorted(_ALWAYS))}. Name what they wrote, a table, or a run folder."
    )


def _scalars(record: dict[str, Any], path: Path) -> dict[str, str]:
    if "error_type" in record and "serve_overrides" in record:
        record = _failed_benchmark(record)
    elif "backend" in record and "dataset_name" in record and "model_id" not in record:
        record = _what_sglang_implies(record, path) | record
    return {
        key: "" if value is None else str(value)
        for key, value in record.items()
        if not isinstance(value, list | dict)
    }


def _failed_benchmark(record: dict[str, Any]) -> dict[str, Any]:
    """Return a sweep's record of a failure as a result with no throughput."""
    result: dict[str, Any] = dict.fromkeys(_ALWAYS)
    for overrides in (record["serve_overrides"], record.get("bench_overrides")):
        if isinstance(overrides, dict):
            result |= {_own_key(key): value for key, value in overrides.items()}
    return result


def _own_key(override: str) -> str:
    return key if (key := override.replace("-", "_")) in _KEYS else override


def _what_sglang_implies(record: dict[str, Any], path: Path) -> dict[str, Any]:
    """Return the model and the number of requests sent, for which SGLang has no keys."""
    implied = {}
    # Nothing else is taken from the server's settings, which may hold its key.
    if isinstance(server := record.get("server_info"), dict):
        implied["model_id"] = server.get("served_model_name") or server.get("model_path")
    if isinstance(errors := record.get("errors"), list):
        implied["num_prompts"] = len(errors)
    elif default_name := _SGLANG_NAME.fullmatch(path.name):
        implied["num_prompts"] = int(default_name[1])
    return implied


def is_benchmark(header: Sequence[str], *, is_json: bool) -> bool:
    """Tell whether a tool wrote these keys. A table that only borrows some of them is not its."""
    return set(header) >= (_ALWAYS if is_json else _ALWAYS | {"backend", "completed", "duration"})


def known_keys(header: Sequence[str]) -> dict[str, str]:
    known = {key: IGNORE for key in header if _UNUSED.fullmatch(key) or _own_key(key) != key}
    if "mean_e2e_latency_ms" in header:  # SGLang's `concurrency` is measured
        known["concurrency"] = "mean_in_flight"
    return known | _KEYS


def without_changing_loads(table: Table) -> tuple[Table, list[str]]:
    """Return the results that have one level of load, and cautions on the ramps and traces."""
    records = [dict(zip(table.header, row, strict=True)) for row in table.rows]
    changing = [bool(r.get("ramp_up_strategy")) or r["request_rate"] == "trace" for r in records]
    lines = table.only(changing).lines
    return table.only(not each for each in changing), _no_level(table.path, lines)


def _no_level(path: Path, lines: Sequence[int]) -> list[str]:
    if not lines:
        return []
    return [
        f"Skipped in {path.name}, line {some_of(lines)}: a ramp or a trace has no one level of "
        "load. Run the benchmark at a fixed --request-rate or --max-concurrency."
    ]


def settle_loads(results: Results) -> None:
    """Give each result the load that its benchmark's rules imply."""
    for row in (*results.rows, *results.failed):
        row.from_benchmark = row.finite = True
        row.texts.setdefault("arrivals", "poisson")  # unless `burstiness` says otherwise
    _count_unrecorded_failures(results)
    for row in (*results.rows, *results.failed):
        sent = row.figures.get("requests") or row.figures.get("completed")
        if row.level == (None, None) and sent:
            row.figures["users"] = sent  # they were all sent at once
    traces = [row for row in results.rows if _kept_its_own_times(row)]
    results.cautions += _no_level(results.path, [row.line for row in traces])
    results.rows = [row for row in results.rows if row not in traces]
    for row in results.rows:
        row.figures.pop("peak_in_flight", None)


def _kept_its_own_times(row: ResultRow) -> bool:
    """Tell a trace that vLLM replayed, with its rate given as infinite, from users in a loop."""
    figures = row.figures
    peak, users = figures.get("peak_in_flight"), figures.get("users")
    if not peak or not users or "rate" in figures:
        return False
    # The peak is of the requests that succeeded.
    completed = figures.get("completed", users)
    return completed >= figures.get("requests", 0) and peak < 0.5 * min(users, completed)


def _count_unrecorded_failures(results: Results) -> None:
    """Take it that a higher load was sent no fewer requests, where only successes are counted."""
    rows = [row for row in results.rows if "completed" in row.figures]
    rows = [row for row in rows if not row.figures.keys() & {"requests", "failed"}]
    if not rows:
        return
    results.notes.append(
        "The file counts only the requests that succeeded. SGLang's --output-details adds the rest."
    )
    lines = []
    for sweep in grouped(rows, lambda row: (row.own_label, *row.others.values())):
        for curve in grouped(sweep, lambda row: "rate" in row.figures):
            most = 0.0
            for row in sorted(curve, key=lambda r: r.level[1] or r.level[0] or float("inf")):
                if row.figures["completed"] < most:
                    row.figures["requests"] = most
                    lines.append(row.line)
                most = max(most, row.figures["completed"])
    if lines:
        results.cautions.append(
            f"In {results.path.name}, fewer requests were completed on line {some_of(lines)} than "
            "at a lower load. The rest were counted as failed."
        )
