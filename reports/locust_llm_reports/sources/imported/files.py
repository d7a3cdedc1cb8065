"""Reads one file of results that were measured elsewhere."""

from dataclasses import dataclass, field
from pathlib import Path

from locust_llm_core.errors import InputError
from locust_llm_core.tables import TABLE_LIMIT_BYTES, parse_table
from locust_llm_core.text_files import read_text
from locust_llm_reports.options import ReportOptions
from locust_llm_reports.sources.imported import units, vllm_bench
from locust_llm_reports.sources.imported.columns import ColumnChoices
from locust_llm_reports.sources.imported.headings import (
    MS_IN,
    meaning_of,
    names_load_and_throughput,
)
from locust_llm_reports.sources.imported.rows import ResultRow, read_rows

_LARGEST_TABLE_BYTES = 10_000_000
_UNIT_NAMES = {"s": "seconds", "ms": "milliseconds"}
_WANTED = (
    "both a load (users, concurrency or rate) and a throughput (tokens/s or requests/s); give "
    "other names with --column, like --column users=Threads --column total_tokens_per_s=Speed"
)


@dataclass
class Results:
    path: Path
    is_json: bool
    rows: list[ResultRow] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    cautions: list[str] = field(default_factory=list)  # what the reader must check
    failed: list[ResultRow] = field(default_factory=list)
    guessed_throughput: bool = False


def read_results(path: Path, choices: ColumnChoices, options: ReportOptions) -> Results:
    named_json = path.suffix.lower() in (".json", ".jsonl")
    # With --save-detailed, vLLM's JSON holds every token's time.
    text = read_text(path, TABLE_LIMIT_BYTES if named_json else _LARGEST_TABLE_BYTES)
    results = Results(path, named_json or text.lstrip()[:1] == "{")
    if results.is_json:
        table = vllm_bench.parse_results(text, path)
    else:
        table = parse_table(
            text, path, lambda names: names_load_and_throughput(choices.meanings(names)), _WANTED
        )
    columns = choices.assign(table)
    headings = {figure: table.header[index] for figure, (index, _) in columns.items()}
    results.rows, results.failed = read_rows(table, columns, results.cautions)
    for row in (*results.rows, *results.failed):
        _add_lengths(row.figures, options)
    for row in results.rows:
        if not row.figures.keys() & {"users", "rate"}:
            raise InputError(
                f"{path}, line {row.line}: there is a throughput and no load. Fill in "
                f"{headings.get('users') or headings.get('rate')!r}, or remove the row."
            )
    unitless = [figure for figure, (_, meaning) in columns.items() if meaning.scale is None]
    if options.latency_unit:
        _scale(results.rows, unitless, _given_unit(options.latency_unit))
        unitless = []
    _settle_throughput(results, headings, can_use_latency=not unitless)
    _infer_units(results, {figure: headings[figure] for figure in unitless})
    if not results.is_json:
        read = ", ".join(f"{name!r} as {f}" for f, name in headings.items() if name != f)
        unread = ", ".join(repr(name) for name in list(results.rows[0].others)[:12] if name)
        if read:
            results.notes.append(f"Read {read}.")
        if unread:
            results.notes.append(f"Not read: {unread}.")
    return results


def _add_lengths(figures: dict[str, float], options: ReportOptions) -> None:
    done = figures.get("completed") or figures.get("requests")
    for side, given in (("input", options.input_tokens), ("output", options.output_tokens)):
        name, total = f"{side}_tokens", figures.pop(f"all_{side}_tokens", None)
        if total and done:
            figures.setdefault(name, total / done)
        if given:
            figures.setdefault(name, given)


def _given_unit(text: str) -> float:
    meaning = meaning_of(f"ttft {text}")
    if not meaning or not meaning.scale:
        raise InputError(f"--latency-unit: {text!r:.40} is not known. Use s or ms.")
    return meaning.scale


def _scale(rows: list[ResultRow], names: list[str], factor: float) -> None:
    for row in rows:
        row.figures |= {name: row.figures[name] * factor for name in names if name in row.figures}


def _settle_throughput(results: Results, headings: dict[str, str], can_use_latency: bool) -> None:
    """Decide what a bare `throughput` or `tokens/s` counts."""
    for vague in ("tokens_per_s", "throughput"):
        if vague not in headings:
            continue
        figure, said = "total_tokens_per_s", "input plus output tokens a second"
        if vague == "throughput" and can_use_latency and units.counts_requests(results.rows):
            figure, said = "requests_per_s", "requests a second, as the other columns imply"
        for row in results.rows:
            value = row.figures.pop(vague, None)
            if value is not None and figure not in headings:
                row.figures[figure] = value
        heading = headings.pop(vague)
        if figure not in headings:
            headings[figure] = heading
            results.guessed_throughput = True
            results.cautions.append(
                f"In {results.path.name}, {heading!r} does not say what it counts, and was taken "
                f"as {said}. If that is wrong, so are the costs and replicas: say what it is, as "
                f"in --column {f'output_tokens_per_s={heading}'!r}."
            )


def _infer_units(results: Results, headings: dict[str, str]) -> None:
    inferred: dict[str, list[str]] = {}
    for figure, heading in headings.items():
        if not any(row.figures.get(figure) for row in results.rows):
            continue
        # A throughput that was itself a guess proves nothing.
        stated = any("requests_per_s" in row.figures for row in results.rows)
        provable = stated or not results.guessed_throughput
        unit = units.only_unit(results.rows, figure) if provable else None
        if not unit:
            raise InputError(
                f"{results.path}: the column {heading!r} names no unit, and the other columns do "
                "not settle it. Give --latency-unit s or --latency-unit ms, or put the unit in "
                "the heading."
            )
        _scale(results.rows, [figure], MS_IN[unit])
        inferred.setdefault(unit, []).append(repr(heading))
    results.notes += [
        f"No unit is named for {', '.join(names)}. It is {_UNIT_NAMES[unit]}: by "
        "Little's law, no other fits the load and the throughput."
        for unit, names in inferred.items()
    ]
