"""Locust's `_stats_history.csv`, as a row for each number of users that was held.

Its rates are means of the last ten seconds and its percentiles mostly those of the whole test, so
both mix levels. The running totals do not: a level's figures are their differences.
"""

from collections.abc import Iterator, Sequence
from itertools import groupby, pairwise
from typing import NamedTuple

from locust_llm_core.errors import InputError
from locust_llm_core.tables import Table, column_key
from locust_llm_reports.sources.imported.loads import note_idle_users
from locust_llm_reports.sources.imported.rows import ResultRow, Results, in_flight, some_of
from locust_llm_reports.sources.imported.table.headings import meaning_of

_NUMBERS = ("timestamp", "usercount", "totalrequestcount", "totalfailurecount")
_MEAN = "totalaverageresponsetime"
_METHODS = ("GET", "POST", "PUT")
_SHORTEST_S = 5  # times are whole seconds
_SETTLING_SHARE = 0.25
_STALLED_S = 30


class _Totals(NamedTuple):
    line: int
    time_s: float
    users: float
    requests: float
    failed: float
    spent_ms: float


def is_history(header: Sequence[str]) -> bool:
    return {*_NUMBERS, "name"} <= set(map(column_key, header))


def read_history(table: Table) -> Results:
    results = Results(table.path)
    name, passed = table.path.name, []
    for users, held in groupby(_totals(table, results.notes), key=lambda totals: totals.users):
        if not users:
            continue
        samples = _since_reset(list(held))
        if row := _measure(samples):
            has_result = row.figures["requests_per_s"] > 0
            (results.rows if has_result else results.failed).append(row)
        elif _has_stalled(samples, results.rows):
            results.failed.append(ResultRow(samples[0].line, {"users": users}))
        else:
            passed.append(f"{users:g}")
    if not results.rows:
        raise InputError(
            f"{table.path}: no number of users was held, with requests that succeeded, for "
            f"{_SHORTEST_S} s and for as long as one of them takes. A ramp is no level: hold each "
            "for a minute or so, as a LoadTestShape can."
        )
    results.notes.append(
        "Each level is measured from Locust's running totals, without its first quarter. Latency "
        "is the mean response time, failures included; the file's percentiles mix levels."
    )
    if passed:
        results.notes.append(f"Levels held too briefly to be measured: {some_of(passed)}.")
    if failed := [f"{row.figures['users']:g}" for row in results.failed]:
        results.cautions.append(f"In {name}, no request succeeded at {some_of(failed)} users.")
    sound = (row.figures for row in results.rows if not row.figures["failed"])
    if any((in_flight(figures) or 0) > 1.5 * figures["users"] for figures in sound):
        results.cautions.append(
            f"In {name}, more requests were in flight than there were users. If the locustfile "
            "reports several events for a request, requests a second are too high."
        )
    results.cautions += note_idle_users(results.rows, name)
    return results


def _totals(table: Table, notes: list[str]) -> Iterator[_Totals]:
    """Yield the totals of each moment, over the entries that are requests."""
    index = {column_key(heading): number for number, heading in enumerate(table.header)}
    columns = [table.numbers(index[key], whole=True) for key in _NUMBERS]
    columns.append(table.numbers(index[_MEAN]) if _MEAN in index else [None] * len(table.rows))
    names = table.texts(index["name"])
    kinds = table.texts(index["type"]) if "type" in index else [""] * len(names)
    entries = list(zip(kinds, names, strict=True))
    # Locustfiles for LLMs often report TTFT or counts of tokens as if they were requests.
    wanted = {(kind, name) for kind, name in set(entries) if _is_request(kind, name)}
    if wanted:
        notes.append(f"Counted as requests: {some_of(sorted(name for _, name in wanted))}.")
    else:
        wanted = {entry for entry in entries if entry[1].lower() in ("aggregated", "total")}
        notes.append("Every event that the locustfile reported is counted as a request.")
    moments: dict[float, dict[tuple[str, str], _Totals]] = {}
    for entry, line, *numbers, mean_ms in zip(entries, table.lines, *columns, strict=True):
        if entry in wanted and None not in numbers:  # the last line may be cut short
            time_s, users, requests, failed = numbers
            totals = _Totals(line, time_s, users, requests, failed, requests * (mean_ms or 0))
            moments.setdefault(time_s, {})[entry] = totals
    for _, moment in sorted(moments.items()):
        parts = list(moment.values())
        yield parts[0]._replace(
            requests=sum(part.requests for part in parts),
            failed=sum(part.failed for part in parts),
            spent_ms=sum(part.spent_ms for part in parts),
        )


def _is_request(kind: str, name: str) -> bool:
    return kind.upper() in _METHODS and not (meaning_of(name) or "token" in name.lower())


def _since_reset(samples: list[_Totals]) -> list[_Totals]:
    """Return the samples after the statistics were last reset."""
    pairs = enumerate(pairwise(samples), start=1)
    resets = [index for index, (before, after) in pairs if after.requests < before.requests]
    return samples[max(resets, default=0) :]


def _measure(samples: Sequence[_Totals]) -> ResultRow | None:
    """Return a level's figures, unless it was too brief.

    The window's ends are moments at which requests ended, since users who start together finish
    in waves, and workers report every few seconds.
    """
    settled = samples[int(_SETTLING_SHARE * len(samples)) :]
    ends = [after for before, after in pairwise(settled) if after.requests > before.requests]
    if len(ends) == len(settled) - 1:
        ends = list(settled)
    if len(ends) < 2 or (window_s := ends[-1].time_s - ends[0].time_s) < _SHORTEST_S:
        return None
    first, last = ends[0], ends[-1]
    requests, failed = last.requests - first.requests, max(0, last.failed - first.failed)
    mean_ms = (last.spent_ms - first.spent_ms) / requests
    if mean_ms > 1e3 * (last.time_s - samples[0].time_s):
        return None  # they were sent under an earlier load
    figures = {"users": last.users, "requests": requests, "failed": failed, "window_s": window_s}
    figures["requests_per_s"] = max(0, requests - failed) / window_s
    if mean_ms > 0:
        figures["e2e_mean_ms"] = mean_ms
    return ResultRow(first.line, figures, finite=False)


def _has_stalled(samples: Sequence[_Totals], earlier: Sequence[ResultRow]) -> bool:
    """Tell whether nothing ended for much longer than requests took at the earlier loads."""
    slowest_s = max((row.figures.get("e2e_mean_ms", 0) / 1e3 for row in earlier), default=0)
    first, last = samples[int(_SETTLING_SHARE * len(samples))], samples[-1]
    is_long = last.time_s - first.time_s > max(_STALLED_S, 5 * slowest_s)
    return is_long and last.requests == first.requests
