"""From a table of results to rows of figures in our own names and units."""

import contextlib
import dataclasses
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

from locust_llm_core.errors import InputError
from locust_llm_core.tables import MISSING, Table
from locust_llm_core.units import parse_count
from locust_llm_reports.sources.imported.headings import Meaning

MOST_ROWS = 5000
_LARGEST = 1e12
_TEXTS = ("label", "model", "profile", "status", "simulated")
_COUNTS = ("users", "requests", "completed", "failed", "all_input_tokens", "all_output_tokens")
_WORKED = re.compile(
    r"|ok(ay)?|success(ful)?|succeeded|pass(ed)?|completed?|done|finished|true|yes|2\d\d( ok)?"
    r"|valid|suspect|[✓✔✅]"
)
_FOOTER = re.compile(r"(grand |sub)?totals?|sum|average|avg|mean|#.*")
_REMARK = "with a total or a remark"
_NO_VALUE = re.compile(r"(?i)inf(inity)?|∞|unlimited")
_NO_RESULT = re.compile(r"(?i)fail(ed|ure)?|error|oom|time ?out|timed out|crash(ed)?")


@dataclass
class ResultRow:
    line: int
    figures: dict[str, float] = field(default_factory=dict)
    texts: dict[str, str] = field(default_factory=dict)
    others: dict[str, str] = field(default_factory=dict)  # the columns with no known meaning


def read_rows(
    table: Table, columns: dict[str, tuple[int, Meaning]], cautions: list[str]
) -> tuple[list[ResultRow], list[ResultRow]]:
    """Return the rows with a result, and those that failed.

    A latency with no unit keeps the number that the file gives.
    """
    if len(table.rows) > MOST_ROWS:
        raise InputError(
            f"{table.path} has {len(table.rows):,} rows, over the limit of {MOST_ROWS:,}. "
            "Give one row for each load level, not one for each request."
        )
    reasons = list(_reasons_to_skip(table, columns))
    if skipped := Counter(filter(None, reasons)):
        lines = [str(line) for line, reason in zip(table.lines, reasons, strict=True) if reason]
        account = "; ".join(f"{count} {reason}" for reason, count in skipped.most_common(5))
        if all(reasons):
            raise InputError(f"{table.path}: no row has a result: {account}.")
        where = ", ".join(lines if len(lines) <= 12 else [*lines[:12], "..."])
        cautions.append(f"Rows skipped in {table.path.name}: {account} (line {where}).")
    failed = table.only(reason not in ("", _REMARK) for reason in reasons)
    table = table.only(not reason for reason in reasons)
    rows = _with_texts(table, columns)
    for figure, (index, meaning) in columns.items():
        if figure in _TEXTS:
            continue
        values = _numbers(table, index, figure)
        if figure.endswith("_share") and _in_percent(table, index, values):
            values = [value and value / 100 for value in values]
        elif figure == "failed_share" and any(values):
            cautions.append(
                f"In {table.path.name}, {table.header[index]!r} was taken as a fraction, so 0.5 is "
                "half of the requests. If it is in percent, add % to its heading."
            )
        for row, value in zip(rows, values, strict=True):
            if value is not None:
                row.figures[figure] = value * (meaning.scale or 1.0)
    return rows, _with_places(failed, columns)


def _with_texts(table: Table, columns: dict[str, tuple[int, Meaning]]) -> list[ResultRow]:
    rows = list(map(ResultRow, table.lines))
    for name in columns.keys() & _TEXTS:
        for row, text in zip(rows, table.texts(columns[name][0]), strict=True):
            row.texts[name] = text
    for index in sorted(set(range(len(table.header))) - {index for index, _ in columns.values()}):
        for row, text in zip(rows, table.texts(index), strict=True):
            row.others[table.header[index]] = text
    return rows


def _with_places(failed: Table, columns: dict[str, tuple[int, Meaning]]) -> list[ResultRow]:
    """Read the loads and lengths of failed rows, each alone, as such rows may hold anything."""
    rows = _with_texts(failed, columns)
    for row, texts in zip(rows, failed.rows, strict=True):
        alone = dataclasses.replace(failed, rows=[texts], lines=[row.line])
        for name in columns.keys() & {"users", "rate", "input_tokens", "output_tokens"}:
            with contextlib.suppress(InputError):
                if value := _numbers(alone, columns[name][0], name)[0]:
                    row.figures[name] = value
    return rows


def _reasons_to_skip(table: Table, columns: dict[str, tuple[int, Meaning]]) -> Iterator[str]:
    results = [i for name, (i, m) in columns.items() if m.is_throughput and name != "rate"]
    loads = [columns[name][0] for name in ("users", "rate") if name in columns]
    for row in table.rows:
        status = row[columns["status"][0]].strip() if "status" in columns else ""
        values = [row[index].strip().lower() for index in results]
        if any(_FOOTER.fullmatch(row[index].strip().lower()) for index in (0, *loads)):
            yield _REMARK
        elif not _WORKED.fullmatch(unicodedata.normalize("NFKC", status).lower().strip(".!*")):
            yield f"with the status {status!r:.40}"
        elif all(v in MISSING or _NO_RESULT.fullmatch(v) or not v.strip("0.,") for v in values):
            yield "with no throughput"
        else:
            yield ""


def _numbers(table: Table, index: int, figure: str) -> list[float | None]:
    texts = table.texts(index)
    is_share = figure.endswith("_share")
    rows = [list(row) for row in table.rows]
    for row, text in zip(rows, texts, strict=True):
        if figure in ("users", "rate") and _NO_VALUE.fullmatch(text):
            row[index] = ""
        elif figure.endswith("_tokens") and re.fullmatch(r"\d+ ?[kK]", text):
            row[index] = str(parse_count(text.replace(" ", ""), str(table.path), low=0))
        elif is_share:
            row[index] = text.removesuffix("%")
    whole = figure in _COUNTS or figure.endswith("_tokens")
    values = dataclasses.replace(table, rows=rows).numbers(index, whole=whole)
    for number, value in enumerate(values):
        least = {"users": 1, "rate": 1e-6}.get(figure, 0)
        if value is None or (least <= value <= _LARGEST and (figure != "users" or value % 1 == 0)):
            continue
        raise InputError(
            f"{table.where(number, index)}: {texts[number]!r:.40} cannot be {figure}. "
            "Correct it, or remove the row."
        )
    return values


def _in_percent(table: Table, index: int, values: list[float | None]) -> bool:
    marked = re.search(r"(?i)%|pct|percent", " ".join([table.header[index], *table.texts(index)]))
    return bool(marked) or any(value > 1 for value in filter(None, values))
