"""Reads one file of results that were measured elsewhere."""

import re
from dataclasses import replace
from pathlib import Path

from locust_llm_core.errors import InputError
from locust_llm_core.flags import flag
from locust_llm_core.json_records import is_json
from locust_llm_core.tables import TABLE_LIMIT_BYTES, Table, parse_table
from locust_llm_core.text_files import read_text
from locust_llm_reports.options import ReportOptions
from locust_llm_reports.sources.imported import benchmarks
from locust_llm_reports.sources.imported.loads import note_idle_users
from locust_llm_reports.sources.imported.locust_history import is_history, read_history
from locust_llm_reports.sources.imported.rows import NotResultsError, Results, some_of
from locust_llm_reports.sources.imported.table.columns import VAGUE, ColumnChoices, ResultColumn
from locust_llm_reports.sources.imported.table.cross_checks import cross_check
from locust_llm_reports.sources.imported.table.guesses import infer_units, settle_throughput
from locust_llm_reports.sources.imported.table.headings import (
    IGNORE,
    SPEED_PER_USER,
    meaning_of,
    names_load_and_throughput,
)
from locust_llm_reports.sources.imported.table.markdown import markdown_tables
from locust_llm_reports.sources.imported.table.merged_cells import fill_merged_cells
from locust_llm_reports.sources.imported.table.per_user import add_up_speeds, set_speeds_aside
from locust_llm_reports.sources.imported.table.reading import complete_counts, read_rows
from locust_llm_reports.sources.imported.table.unread import check_unread, note_replicas
from locust_llm_reports.sources.imported.table.values import split_pairs

JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
_LARGEST_TABLE_BYTES = 10_000_000
_OUR_SUMMARY = {"mean_in_flight", "normalized_throughput", "verdict", "warnings"}
_BARS = str.maketrans("│┃║", "|||")
_RULE = re.compile(r"(?m)^[-+=:| \u2500-\u257f]*[-=\u2500\u2501\u2550]{3}[-+=:| \u2500-\u257f]*$")


class FileReader:
    def __init__(self, options: ReportOptions) -> None:
        self._options = options
        self.choices = ColumnChoices(options.column)
        self._latency_scale = _latency_scale(options.latency_unit)

    def read(self, path: Path, *, any_json: bool = True) -> Results:
        """Return a file's results, perhaps with no rows. Unknown JSON is tried if `any_json`."""
        # With --save-detailed, vLLM's JSON holds every token's time.
        is_large = path.suffix.lower() in JSON_SUFFIXES
        text = read_text(path, TABLE_LIMIT_BYTES if is_large else _LARGEST_TABLE_BYTES)
        if is_json(path, text) or text.lstrip()[:1] == "{":
            return replace(self._read_json(text, path, any_json), is_json=True)
        pages = markdown_tables(text, path)
        if wanted := [(name, t) for name, t in pages if t.rows and self._is_header(t.header)]:
            return self._read_page(wanted, path)
        table = self._parse(text, path, [table for _, table in pages])
        if is_history(table.header):
            results = read_history(table)
            self._add_lengths(results)
            return results
        if benchmarks.is_benchmark(table.header, is_json=False):
            return self._read_benchmarks(table)
        return self._read_table(table)

    def _is_header(self, names: list[str]) -> bool:
        return names_load_and_throughput(self.choices.meanings(names))

    def _parse(self, text: str, path: Path, unwanted: list[Table]) -> Table:
        """Return the table in a text. The lines that a terminal draws around one are left out."""
        headers = []

        def is_header(names: list[str]) -> bool:
            if self._is_header(names):
                headers.append(names)
            return names in headers

        try:
            return parse_table(_RULE.sub("", text).translate(_BARS), path, is_header, _wanted())
        except InputError as error:
            if headers:
                raise
            if path.name.endswith("_stats.csv"):
                raise NotResultsError(
                    f"{path} has Locust's totals, with no users. Name {path.stem}_history.csv."
                ) from None
            if unwanted:
                nearest = max(unwanted, key=lambda table: len(self.choices.meanings(table.header)))
                raise NotResultsError(
                    f"{path}: none of its tables has a row for each load, and names {_wanted()}. "
                    f"The nearest has {some_of([repr(name[:40]) for name in nearest.header])}."
                ) from None
            raise NotResultsError(str(error)) from None

    def _read_json(self, text: str, path: Path, any_json: bool) -> Results:
        table = benchmarks.json_table(text, path)
        if benchmarks.is_benchmark(table.header, is_json=True):
            return self._read_benchmarks(table)
        if any_json and self._is_header(table.header):
            return self._read_table(table)
        raise benchmarks.not_a_benchmark(path, table.lines[0])

    def _read_page(self, tables: list[tuple[str, Table]], path: Path) -> Results:
        """Read a Markdown page. Of several tables, each is a workload named by its heading."""
        if len(tables) == 1:
            return self._read_table(tables[0][1])
        page, names, errors = Results(path), [name for name, _ in tables], []
        for name, table in tables:
            try:
                part = self._read_table(table)
            except InputError as error:
                errors.append(error)
                page.cautions.append(f"The table at line {table.lines[0] - 2} was skipped. {error}")
                continue
            where = "" if name and names.count(name) == 1 else f"line {table.lines[0] - 2}"
            for row in (*part.rows, *part.failed):
                parts = (name[:60], where, row.texts.get("profile"))
                row.texts["profile"] = ", ".join(filter(None, parts))
            page.add(part)
        if errors and not page.rows:
            raise errors[0]
        return page

    def _read_benchmarks(self, table: Table) -> Results:
        table, cautions = benchmarks.without_changing_loads(table)
        results, columns = self._rows(table, benchmarks.known_keys(table.header))
        results.cautions += cautions
        benchmarks.settle_loads(results)
        self._complete(results, columns)
        for column in columns.values():
            if column.figure in (*VAGUE, SPEED_PER_USER) or not column.scale:
                for row in results.rows:  # a key of the user's own, which says too little
                    row.figures.pop(column.figure, None)
        return results

    def _read_table(self, table: Table) -> Results:
        is_ours = set(table.header) >= _OUR_SUMMARY
        table, cautions = split_pairs(table), list[str]()
        if not is_ours:
            table, cautions = fill_merged_cells(table, self.choices.meanings(table.header))
        results, columns = self._rows(table, {})
        results.cautions += cautions
        if not results.rows:
            return results
        self._complete(results, columns)
        counts_prompts = "requests" in columns and "prompt" in columns["requests"].heading.lower()
        for row in results.rows:
            row.finite = False if is_ours else counts_prompts or None
        _settle_meanings(results, columns)
        if not is_ours:
            check_unread(results, columns)
            cross_check(results, columns)
            results.cautions += note_idle_users(results.rows, table.path.name)
            if self._options.replicas == 1:
                results.cautions += note_replicas(results)
        _note_columns(results, columns)
        return results

    def _rows(self, table: Table, known: dict[str, str]) -> tuple[Results, dict[str, ResultColumn]]:
        columns = [
            replace(column, scale=column.scale or self._latency_scale)
            for column in self.choices.assign(table, known)
        ]
        by_figure = {column.figure: column for column in columns if column.figure != IGNORE}
        return read_rows(table, columns), by_figure

    def _complete(self, results: Results, columns: dict[str, ResultColumn]) -> None:
        self._add_lengths(results)
        for row in results.rows:
            complete_counts(row.figures)
            if row.level == (None, None):
                load = columns.get("users") or columns["rate"]
                raise InputError(
                    f"{results.path}, line {row.line}: there is a throughput and no load. Fill in "
                    f"{load.heading!r}, or remove the row."
                )

    def _add_lengths(self, results: Results) -> None:
        given = {"input": self._options.input_tokens, "output": self._options.output_tokens}
        for figures in (row.figures for row in (*results.rows, *results.failed)):
            done = figures.get("completed") or figures.get("requests")
            for side, length in given.items():
                if (total := figures.pop(f"all_{side}_tokens", None)) and done:
                    figures.setdefault(f"{side}_tokens", total / done)
                if length:
                    figures.setdefault(f"{side}_tokens", length)


def _wanted() -> str:
    return (
        "both a load (users, concurrency or rate) and a throughput (tokens/s or requests/s); give "
        "other names with {0}, like {0} users=Threads {0} total_tokens_per_s=Speed"
    ).format(flag("column"))


def _latency_scale(unit: str | None) -> float | None:
    if not unit:
        return None
    meaning = meaning_of(f"ttft {unit}")
    if not meaning or not meaning.scale:
        raise InputError(f"{flag('latency_unit')}: {unit!r:.40} is not known. Use s or ms.")
    return meaning.scale


def _settle_meanings(results: Results, columns: dict[str, ResultColumn]) -> None:
    """Settle what the headings leave open, and bring `columns` up to date."""
    set_speeds_aside(results, columns)
    stated = set(columns)
    settle_throughput(results, columns)
    # A throughput that was itself a guess proves no unit.
    is_guess = bool(columns.keys() - stated) and "requests_per_s" not in columns
    infer_units(results, columns, provable=not is_guess)
    if SPEED_PER_USER in columns:
        add_up_speeds(results, columns[SPEED_PER_USER])


def _note_columns(results: Results, columns: dict[str, ResultColumn]) -> None:
    read = {column.heading: figure for figure, column in columns.items()}
    if renamed := [f"{name!r} as {figure}" for name, figure in read.items() if name != figure]:
        results.notes.append(f"Read {', '.join(renamed)}.")
    if unread := [repr(name) for name in results.rows[0].others if name and name not in read]:
        results.notes.append(f"Not read: {some_of(unread)}.")
