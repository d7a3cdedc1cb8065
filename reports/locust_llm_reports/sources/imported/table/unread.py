"""Stops at a column that was not read, if it looks like a load or a count of failures."""

import re
from collections.abc import Sequence
from itertools import pairwise

from locust_llm_core.errors import InputError
from locust_llm_core.flags import flag
from locust_llm_core.tables import MISSING, column_key
from locust_llm_reports.sources.imported.loads import curves_of
from locust_llm_reports.sources.imported.rows import ResultRow, Results, has_failures, typical_e2e_s
from locust_llm_reports.sources.imported.settings import hidden_settings, unlike_repeats
from locust_llm_reports.sources.imported.table.columns import ResultColumn, column_flag
from locust_llm_reports.sources.imported.table.headings import IGNORE, meaning_of, words_of
from locust_llm_reports.sources.imported.table.values import FAILURE_WORDS, rough_number, split_unit

_LONGEST_REMARK = 500
_SUCCESS_WORDS = re.compile(r"\b(succ(ess(es|ful)?|eeded)?|ok|completed|availability)\b")
_NOT_OF_REQUESTS = re.compile(
    r"\b(std|stdev|standard|sd|bars?|margin|rel(ative)?|abs|ci|ms|secs?|seconds|latency|ttft|tpot"
    r"|sl[oa]|tokens?|pred(iction|icted)?|word)\b|(?<![/r]) s$"
)
_LOAD_WORDS = re.compile(
    r"\b(conc\w*|threads?|workers?|parallel(ism)?|clients?|users?|vus?|streams?|sessions?"
    r"|conn(ection)?s?|batch(es)?|bs|load|in ?flight|slots?|seqs|^[cn]$)\b"
)
_OBSERVED = re.compile(r"\b(peak|mean|avg|observed|measured|actual|per|max concurrent)\b|/")
_REPLICAS = re.compile(r"(n|num|numberof)?(replica|pod|instance)(s|count)")
_DENIED = re.compile(r"(?i)(?<![\w.,])(no|not|without|zero|0 ?%?)( \w+){1,3}")
_NOTHING = re.compile(r"(?i)false|no|ok|\[\]|\{\}|[0.,]+( ?/ ?\d+)?")


def check_unread(results: Results, columns: dict[str, ResultColumn]) -> None:
    rows = results.rows
    read = {column.heading for column in columns.values()}
    settings = hidden_settings(rows)
    for heading in (name for name in rows[0].others if name not in read):
        words = " ".join(words_of(heading[:100]))
        if figure := _hidden_failures(rows, heading, words, columns):
            flags = column_flag(figure, heading)
            if figure == "failed" and "failed" in columns:
                flags = f"{column_flag(figure, columns['failed'].heading)} {flags}"
            raise _refusal(results, heading, "tells of failed requests", flags)
        if heading not in settings and (row := _remark_on_failures(rows, heading)):
            raise InputError(
                f"{results.path}, line {row.line}: {row.others[heading]!r:.60} in {heading!r:.60} "
                "tells of failed requests, and was not read. Add a column `failed` that counts "
                f"them. If none failed, give {column_flag(IGNORE, heading)}."
            )
        if heading not in settings and _hides_a_load(rows, heading, words, columns):
            raise _refusal(results, heading, "is the load", column_flag("users", heading))
    if _rate_was_measured(rows, columns) and meaning_of(columns["rate"].heading) != meaning_of(
        "rate"
    ):
        results.cautions.append(
            f"{results.path.name} names no load, so {columns['rate'].heading!r} was taken as the "
            "rate that was offered. If it is what was completed, the curve cannot show a limit: "
            f"name the load with {flag('column')} users=HEADING or rate=HEADING."
        )


def _refusal(results: Results, heading: str, looks: str, flags: str) -> InputError:
    return InputError(
        f"{results.path}: the column {heading!r:.60} was not read, and looks as if it {looks}. If "
        f"so, give {flags}; if not, {column_flag(IGNORE, heading)}."
    )


def _hidden_failures(
    rows: Sequence[ResultRow], heading: str, words: str, columns: dict[str, ResultColumn]
) -> str | None:
    """Return the figure that the column seems to be, if it shows failures that are not known."""
    if _NOT_OF_REQUESTS.search(words):
        return None
    sound = [row for row in rows if not has_failures(row.figures)]
    texts = {row.others[heading] for row in sound}
    if FAILURE_WORDS.search(words):
        shown = [text for text in texts if not _is_nothing(text)]
        is_time_limit = "timeout" in words.split() and len({r.others[heading] for r in rows}) == 1
        if not shown or is_time_limit:
            return None
        if not all(split_unit(text).number[:1].isdigit() for text in shown):
            return "status"
        return "failed_share" if {"rate", "ratio", "share"} & set(words.split()) else "failed"
    counts_failures = columns.keys() & {"failed", "failed_share", "success_share", "completed"}
    if not _SUCCESS_WORDS.search(words) or counts_failures:
        return None
    if any(text.lower() in ("false", "no", "0", "❌", "✗") for text in texts):
        return "status"
    for curve in curves_of(rows):
        values = [rough_number(row.others[heading]) for row in curve]
        sent = [row.figures.get("requests") for row in curve]
        shortfalls = {
            all_sent - value
            for value, all_sent in zip(values, sent, strict=True)
            if value and all_sent
        }
        if shortfalls == {0}:
            continue
        if min(shortfalls, default=None) == 0:
            return "completed"
        if any(later < earlier for earlier, later in pairwise(filter(None, values))):
            return "success_share" if values[0] in (1, 100) else "completed"
    return None


def _remark_on_failures(rows: Sequence[ResultRow], heading: str) -> ResultRow | None:
    """Return a row that counts no failure, though a remark in this column tells of some."""
    if len({row.others[heading] for row in rows}) == 1:
        return None
    for row in rows:
        text = _DENIED.sub("", row.others[heading][:_LONGEST_REMARK])
        found = (match[0] for match in FAILURE_WORDS.finditer(text))
        # A bare 500 is more often a length than a status.
        if any(not word.isdigit() for word in found) and not has_failures(row.figures):
            return row
    return None


def note_replicas(results: Results) -> list[str]:
    """Return a caution if a column counts several replicas, since advice is for one."""
    for heading in results.rows[0].others:
        counts = (rough_number(row.others[heading]) or 0 for row in results.rows)
        if _REPLICAS.fullmatch(column_key(heading)) and max(counts) > 1:
            return [
                f"In {results.path.name}, {heading!r} was not read, so the figures count as one "
                f"replica's. Report each number of replicas apart, with {flag('replicas')}."
            ]
    return []


def _is_nothing(text: str) -> bool:
    return text.lower() in MISSING or bool(_NOTHING.fullmatch(split_unit(text).number))


def _hides_a_load(
    rows: Sequence[ResultRow], heading: str, words: str, columns: dict[str, ResultColumn]
) -> bool:
    """Tell whether the column varies as a load would, where the load that was read may be none."""
    values = {row: rough_number(row.others[heading]) for row in rows}
    if len(set(values.values())) < 2 or not all(values.values()) or _OBSERVED.search(words):
        return False
    is_named = bool(_LOAD_WORDS.search(words))
    if is_named and any(len({values[row] for row in same}) > 1 for same in unlike_repeats(rows)):
        return True
    if "users" in columns or columns["rate"].chosen or any(v % 1 for v in values.values() if v):
        return False
    rates = {row.figures.get("rate") for row in rows}
    is_throughput = meaning_of(columns["rate"].heading) != meaning_of("rate")
    if len(rates) <= len(rows) / 2 or not (is_throughput or _rate_was_measured(rows, columns)):
        return False
    return is_named or all(_is_in_flight(row, value) for row, value in values.items() if value)


def _is_in_flight(row: ResultRow, value: float) -> bool:
    in_flight = row.figures.get("rate", 0) * (typical_e2e_s(row.figures) or 0)
    return 0.7 < in_flight / value < 1.15


def _rate_was_measured(rows: Sequence[ResultRow], columns: dict[str, ResultColumn]) -> bool:
    """Tell whether the only load is a rate whose values are not such as people choose."""
    if "users" in columns or columns["rate"].chosen:
        return False
    rates = [row.figures.get("rate", 0) for row in rows]
    return any(rate * 4 % 1 and (rate > 1 or round(rate, 1) != rate) for rate in rates)
