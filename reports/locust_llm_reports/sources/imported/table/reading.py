"""From a table's cells to rows of figures in our own names and units."""

import contextlib
import dataclasses
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence

from locust_llm_core.errors import InputError
from locust_llm_core.flags import flag
from locust_llm_core.tables import MISSING, Table
from locust_llm_reports.sources.imported.rows import LENGTHS, ResultRow, Results, some_of
from locust_llm_reports.sources.imported.table.columns import ResultColumn
from locust_llm_reports.sources.imported.table.headings import IGNORE, Meaning, says_percent
from locust_llm_reports.sources.imported.table.values import (
    bare_numbers,
    read_numbers,
    split_unit,
)

MOST_ROWS = 5000
_TEXTS = ("label", "model", "profile", "status", "simulated", "predicted", "arrivals", "burstiness")
_SETTINGS = ("arrivals", "burstiness")  # read, and yet able to tell two sweeps apart
_WORKED = re.compile(
    r"([✓✔✅] ?)?(|ok(ay)?|success(ful)?|succeeded|pass(ed)?|completed?|done|finished|true|yes"
    r"|2\d\d( ok)?|valid|suspect)"
)
_FOOTER = re.compile(r"(grand |sub)?totals?|sum|average|avg|mean|#.*")
_REMARK = "with a total or a remark"
_NO_RESULT = re.compile(r"(?i)\W*(fail(ed|ure)?|error|oom|time ?out|timed out|crash(ed)?|)\W*")


def read_rows(table: Table, columns: Sequence[ResultColumn]) -> Results:
    """Return the rows with a result, and those that failed.

    A latency with no unit keeps the number that the file gives.
    """
    if len(table.rows) > MOST_ROWS:
        raise InputError(
            f"{table.path} has {len(table.rows):,} rows, over the limit of {MOST_ROWS:,}. "
            "Give one row for each load level, not one for each request."
        )
    results = Results(table.path)
    reasons = list(_reasons_to_skip(table, columns))
    if skipped := Counter(filter(None, reasons)):
        lines = [line for line, reason in zip(table.lines, reasons, strict=True) if reason]
        account = "; ".join(f"{count} {reason}" for reason, count in skipped.most_common(5))
        results.cautions.append(
            f"Rows skipped in {table.path.name}: {account} (line {some_of(lines)})."
        )
    results.failed = _failed_rows(table.only(r not in ("", _REMARK) for r in reasons), columns)
    table = table.only(not reason for reason in reasons)
    results.rows = _with_texts(table, columns)
    numeric = [column for column in columns if column.figure not in (*_TEXTS, IGNORE)]
    bare = bare_numbers(table, {column.index: column.figure for column in numeric})
    for column in numeric:
        _check_one_unit(table, column)
        values = read_numbers(table, bare, column.index, column.figure, column.scale or 1.0)
        if column.figure.endswith("_share"):
            values = _shares(table, column, values, results.cautions)
        for row, value in zip(results.rows, values, strict=True):
            if value is not None:  # several columns of failures add up
                row.figures[column.figure] = row.figures.get(column.figure, 0) + value
    return results


def _check_one_unit(table: Table, column: ResultColumn) -> None:
    if column.scale is None and any(split_unit(text).unit for text in table.texts(column.index)):
        raise InputError(
            f"{table.path}: only some cells of {column.heading!r} name a unit. Give that of the "
            f"others with {flag('latency_unit')}, or put it in the heading."
        )


def _shares(
    table: Table, column: ResultColumn, values: list[float | None], cautions: list[str]
) -> list[float | None]:
    largest = max(filter(None, values), default=0)
    if largest > 100:
        raise InputError(
            f"{table.where(values.index(largest), column.index)}: {largest:g} cannot be a share "
            "of the requests. Correct it, or remove the row."
        )
    if largest > 1 or says_percent(" ".join([column.heading, *table.texts(column.index)])):
        return [value and value / 100 for value in values]
    if column.figure == "failed_share" and largest:
        cautions.append(
            f"In {table.path.name}, {column.heading!r} was taken as a fraction, so 0.5 is half of "
            "the requests. If it is in percent, add % to its heading."
        )
    return values


def _with_texts(table: Table, columns: Sequence[ResultColumn]) -> list[ResultRow]:
    rows = list(map(ResultRow, table.lines))
    figures = {column.index: column.figure for column in columns}
    for index, heading in enumerate(table.header):
        figure = figures.get(index)
        for row, text in zip(rows, table.texts(index), strict=True):
            if figure in _TEXTS:
                row.texts[figure] = text
            if figure is None or figure in _SETTINGS:
                row.others[heading] = text
    return rows


def _failed_rows(failed: Table, columns: Sequence[ResultColumn]) -> list[ResultRow]:
    """Read the loads and lengths of failed rows, each alone, as such rows may hold anything."""
    rows = _with_texts(failed, columns)
    wanted = [each for each in columns if each.figure in ("users", "rate", "requests", *LENGTHS)]
    for row, texts in zip(rows, failed.rows, strict=True):
        alone = dataclasses.replace(failed, rows=[texts], lines=[row.line])
        bare = bare_numbers(alone, {column.index: column.figure for column in wanted})
        for column in wanted:
            with contextlib.suppress(InputError):
                if value := read_numbers(alone, bare, column.index, column.figure)[0]:
                    row.figures[column.figure] = value
    return rows


def _reasons_to_skip(table: Table, columns: Sequence[ResultColumn]) -> Iterator[str]:
    """Yield for each row why it has no result, or nothing if it has one."""
    results = [column.index for column in columns if Meaning(column.figure).is_throughput]
    loads = [column.index for column in columns if column.figure in ("users", "rate")]
    statuses = [column.index for column in columns if column.figure == "status"]
    for row in table.rows:
        status = row[statuses[0]].strip() if statuses else ""
        plain = unicodedata.normalize("NFKC", status).lower().strip(".!*").replace("\ufe0f", "")
        if any(_FOOTER.fullmatch(row[index].strip().lower()) for index in (0, *loads)):
            yield _REMARK
        elif not _WORKED.fullmatch(plain):
            yield f"with the status {status!r:.40}"
        elif all(_is_no_result(row[index].strip()) for index in results):
            yield "with no throughput"
        else:
            yield ""


def _is_no_result(text: str) -> bool:
    is_zero = not split_unit(text).number.strip("0.,")
    return is_zero or text.lower() in MISSING or bool(_NO_RESULT.fullmatch(text[:40]))


def complete_counts(figures: dict[str, float]) -> None:
    """Turn what a row says of its successes and failures into `requests` and `failed`."""
    if (completed := figures.pop("completed", None)) is not None:
        figures.setdefault("requests", completed + figures.get("failed", 0))
        figures.setdefault("failed", max(0, figures["requests"] - completed))
    if (succeeded := figures.pop("success_share", None)) is not None:
        figures.setdefault("failed_share", round(max(0.0, 1 - succeeded), 9))
    if (failing := figures.pop("failed_per_s", None)) and (rate := figures.get("requests_per_s")):
        # As Locust counts them: its requests a second include those that failed.
        figures.setdefault("failed_share", min(1.0, failing / rate))
        figures["requests_per_s"] = max(0.0, rate - failing)
    if "failed_share" in figures and (requests := figures.get("requests")):
        failed = figures.setdefault("failed", round(figures["failed_share"] * requests))
        if failed or not figures["failed_share"]:
            del figures["failed_share"]
