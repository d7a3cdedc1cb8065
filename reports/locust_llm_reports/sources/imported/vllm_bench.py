"""The JSON of `vllm bench serve`, as a table with a row for each benchmark."""

from pathlib import Path
from typing import Any

from locust_llm_core.errors import InputError
from locust_llm_core.json_records import json_records
from locust_llm_core.tables import Table

_ALWAYS = {"request_rate", "request_throughput"}


def parse_results(text: str, path: Path) -> Table:
    """Read one object, a list of them, or one after another as --append-result writes them."""
    lines, results = [], []
    for line, value in json_records(path, text):
        for result in value if isinstance(value, list) and value else [value]:
            if not isinstance(result, dict) or not result.keys() >= _ALWAYS:
                raise InputError(
                    f"{path}, line {line}: this is not a result of `vllm bench serve`, which has "
                    f"{' and '.join(sorted(_ALWAYS))}. Name what --save-result wrote, a CSV, or a "
                    "run folder."
                )
            lines.append(line)
            results.append(_scalars(result))
    if not results:
        raise InputError(f"{path} is empty. Name a file of results.")
    header = list(dict.fromkeys(key for result in results for key in result))
    rows = [[result.get(key, "") for key in header] for result in results]
    return Table(path, ",", header, rows, lines)


def _scalars(result: dict[str, Any]) -> dict[str, str]:
    if not result.get("max_concurrency") and str(result["request_rate"]).lower() == "inf":
        result["max_concurrency"] = result.get("num_prompts")  # they were all sent at once
    return {
        key: "" if value is None else str(value)
        for key, value in result.items()
        if not isinstance(value, list | dict)
    }
