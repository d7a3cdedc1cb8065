"""Settles what the headings leave open, from the other columns. Each guess is told to the reader.

Most rest on Little's law: requests in flight = requests a second x the time that each takes.
"""

import statistics
from collections.abc import Sequence
from dataclasses import replace

from locust_llm_core.errors import InputError
from locust_llm_core.flags import flag
from locust_llm_reports.sources.imported.rows import (
    ResultRow,
    Results,
    requests_per_s,
    tokens_per_request,
    typical_e2e_s,
)
from locust_llm_reports.sources.imported.table.columns import VAGUE, ResultColumn, column_flag
from locust_llm_reports.sources.imported.table.headings import MS_IN

_QUICKEST_TTFT_MS = 1.0
# A latency's share of the time that Little's law gives. It spans under 1,000, so one unit fits.
_LEAST_SHARE, _MOST_SHARE, _MOST_TAIL_SHARE = 0.02, 2.0, 15.0
_UNIT_NAMES = {"s": "seconds", "ms": "milliseconds"}
_COUNTED = {
    "total_tokens_per_s": "input plus output tokens",
    "output_tokens_per_s": "output tokens",
    "input_tokens_per_s": "input tokens",
    "requests_per_s": "requests",
}


def settle_throughput(results: Results, columns: dict[str, ResultColumn]) -> None:
    """Decide what a bare `throughput` or `tokens/s` counts."""
    has_units = all(column.scale for column in columns.values())
    for vague in VAGUE:
        if not (column := columns.pop(vague, None)):
            continue
        rows = [row for row in results.rows if vague in row.figures]
        shown = None
        if has_units and vague == "throughput" and _counts_requests(rows):
            shown = "requests_per_s"
        shown = shown or tokens_counted(rows, vague, use_latency=has_units)
        figure = shown or "total_tokens_per_s"
        for row in rows:
            value = row.figures.pop(vague)
            if figure not in columns:
                row.figures[figure] = value
        if figure in columns:
            continue
        columns[figure] = replace(column, figure=figure)
        reason = ", as the other columns imply" if shown else ""
        other = "total_tokens_per_s" if figure == "output_tokens_per_s" else "output_tokens_per_s"
        results.cautions.append(
            f"In {results.path.name}, {column.heading!r} does not say what it counts, and was "
            f"taken as {_COUNTED[figure]} a second{reason}. If that is wrong, so are the costs and "
            f"replicas: say what it is, as in {column_flag(other, column.heading)}."
        )


def _counts_requests(rows: Sequence[ResultRow]) -> bool:
    """Tell whether a bare `throughput` is near the requests/s that the other columns imply."""
    shares = []
    for figures in (row.figures for row in rows):
        if (seconds := typical_e2e_s(figures)) and "users" in figures:
            shares.append(figures["throughput"] * seconds / figures["users"])
        elif "rate" in figures:
            shares.append(figures["throughput"] / figures["rate"])
    return bool(shares) and 0.2 < statistics.median(shares) < 1.5


def tokens_counted(rows: Sequence[ResultRow], name: str, *, use_latency: bool) -> str | None:
    """Return the token throughput that the rest of the rows show this figure to be, if any."""
    shares: dict[str, list[float]] = {}
    for row in rows:
        figures = dict(row.figures)
        value, users = figures.pop(name, 0), figures.get("users")
        counts, rate = tokens_per_request(figures), requests_per_s(figures)
        if use_latency and users and not rate and (seconds := typical_e2e_s(figures)):
            rate = users / seconds
        implied = {figure: rate * count for figure, count in counts.items()} if rate else {}
        tpot_ms = figures.get("tpot_mean_ms") or figures.get("tpot_p50_ms")
        if use_latency and users == 1 and tpot_ms:
            implied.setdefault("output_tokens_per_s", 1e3 / tpot_ms)
        for figure, expected in implied.items():
            shares.setdefault(figure, []).append(value / expected)
    shares.pop("requests_per_s", None)
    fitting = (f for f in _COUNTED if f in shares and 0.75 < statistics.median(shares[f]) < 1.25)
    return next(fitting, None)


def infer_units(results: Results, columns: dict[str, ResultColumn], *, provable: bool) -> None:
    """Give each latency with no unit the only one that fits. Unless `provable`, none does."""
    inferred: dict[str, list[str]] = {}
    for figure, column in columns.items():
        rows = [row for row in results.rows if row.figures.get(figure)]
        if column.scale or not rows:
            continue
        if not provable or not (unit := _only_unit(rows, figure)):
            raise InputError(
                f"{results.path}: the column {column.heading!r} names no unit, and the other "
                f"columns do not settle it. Give {flag('latency_unit')} s or "
                f"{flag('latency_unit')} ms, or put the unit in the heading."
            )
        for row in rows:
            row.figures[figure] *= MS_IN[unit]
        inferred.setdefault(unit, []).append(repr(column.heading))
    results.notes += [
        f"No unit is named for {', '.join(names)}. It is {_UNIT_NAMES[unit]}: by Little's law, no "
        "other fits the load and the throughput."
        for unit, names in inferred.items()
    ]


def _only_unit(rows: Sequence[ResultRow], figure: str) -> str | None:
    """Return the unit that the other columns allow for this latency, if there is just one."""
    metric, statistic, _ = figure.split("_")
    pairs = [(row.figures[figure], ms) for row in rows if (ms := _time_ms(row.figures, metric))]
    if not pairs:
        return None
    share = statistics.median(value / ms for value, ms in pairs)
    most = _MOST_SHARE if statistic in ("mean", "p50") else _MOST_TAIL_SHARE
    # Unless replies are a token or so, the first token can take any part of a request's time.
    any_part = metric == "ttft" and any(row.figures.get("output_tokens", 2) > 1 for row in rows)
    least = _QUICKEST_TTFT_MS / min(pairs)[0] * share if any_part else _LEAST_SHARE
    fitting = [unit for unit in _UNIT_NAMES if least <= share * MS_IN[unit] <= most]
    return fitting[0] if len(fitting) == 1 else None


def _time_ms(figures: dict[str, float], metric: str) -> float | None:
    """Return what one user's request takes, or for TPOT and ITL one of its tokens."""
    rate = requests_per_s(figures)
    if metric in ("tpot", "itl"):
        rate = figures.get("output_tokens_per_s") or (rate or 0) * figures.get("output_tokens", 0)
    in_flight = figures.get("mean_in_flight") or figures.get("users")
    return in_flight / rate * 1e3 if in_flight and rate else None
