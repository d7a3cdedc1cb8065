"""Keeps one user's speed from being taken for the throughput of the server."""

import math
from collections.abc import Sequence

from locust_llm_core.errors import InputError
from locust_llm_reports.sources.imported.loads import busy_users, closed_loops
from locust_llm_reports.sources.imported.rows import (
    ResultRow,
    Results,
    requests_per_s,
    typical_e2e_s,
)
from locust_llm_reports.sources.imported.table.columns import VAGUE, ResultColumn, column_flag
from locust_llm_reports.sources.imported.table.headings import SPEED_PER_USER, Meaning

_OUTPUT = "output_tokens_per_s"
_FLAT = 1.1
# How much faster than the speed another measure of the server must grow. Chance can double it, and
# so can users who start together and are served in turn.
_LEAST_GROWTH = 2.5


def set_speeds_aside(results: Results, columns: dict[str, ResultColumn]) -> None:
    """Drop a throughput that the other columns show to be one user's, or stop if it is the last."""
    has_units = all(column.scale for column in columns.values())
    for figure in (_OUTPUT, *VAGUE):
        if not (column := columns.get(figure)) or column.chosen:
            continue
        curves = closed_loops(row for row in results.rows if row.figures.get(figure))
        votes = [_is_per_user(curve, figure, has_units) for curve in curves if len(curve) > 1]
        as_speed = column_flag(SPEED_PER_USER, column.heading)
        if votes.count(True) <= votes.count(False):
            if curves and all(_only_falls(curve, figure) for curve in curves):
                results.cautions.append(
                    f"In {results.path.name}, {column.heading!r} falls at every level, as one "
                    f"user's speed does. If it is that, give {as_speed}."
                )
            continue
        del columns[figure]
        finding = (
            f"{column.heading!r} is the speed of one user, not of the server: it does not rise "
            "with the users, and the other columns show that the server's does"
        )
        if not any(Meaning(name).is_throughput for name in columns):
            raise InputError(
                f"{results.path}: {finding}. Give {as_speed}, "
                f"or {column_flag(_OUTPUT, column.heading)} if it is the server's after all."
            )
        for row in results.rows:
            row.figures.pop(figure, None)
        results.cautions.append(f"In {results.path.name}, {finding}. It was left out.")
        if _OUTPUT not in columns and not columns.keys() & set(VAGUE):
            _add_output_throughput(results.rows)


def _is_per_user(curve: Sequence[ResultRow], figure: str, has_units: bool) -> bool | None:
    """Tell it from a curve's two ends, or return None if they do not show."""
    low, high = curve[0].figures, curve[-1].figures
    if busy_users(high) < 2 * busy_users(low):
        return None
    if high[figure] > _FLAT * low[figure]:
        return False
    needed = max(1.5, _LEAST_GROWTH * high[figure] / low[figure])
    for name in ("requests_per_s", "total_tokens_per_s", *VAGUE):
        if name != figure and low.get(name) and high.get(name):
            return high[name] > needed * low[name]
    if (quick_s := typical_e2e_s(low)) and (slow_s := typical_e2e_s(high)):
        if low[figure] * quick_s > 2 * low.get("output_tokens", math.inf):
            return False  # more than one reply in a request's time
        growth = busy_users(high) / slow_s / (busy_users(low) / quick_s)
        return growth > max(_LEAST_GROWTH, needed)
    tpot_ms = high.get("tpot_mean_ms") or high.get("tpot_p50_ms") or high.get("itl_mean_ms")
    if not (has_units and tpot_ms and 0.7 < high[figure] * tpot_ms / 1e3 < 1.3):
        return None
    # A server that really served one user at a time would keep its speed, and make the rest wait.
    ttft_ms = high.get("ttft_mean_ms") or high.get("ttft_p50_ms")
    if ttft_ms:
        return ttft_ms < 2 * tpot_ms * (busy_users(high) - 1)
    return high[figure] < 0.8 * low[figure]


def _only_falls(curve: Sequence[ResultRow], figure: str) -> bool:
    values = [row.figures[figure] for row in curve]
    return values == sorted(values, reverse=True) and values[-1] < 0.8 * values[0]


def _add_output_throughput(rows: Sequence[ResultRow]) -> None:
    for figures in (row.figures for row in rows):
        if (rate := requests_per_s(figures)) and figures.get("output_tokens"):
            figures.setdefault(_OUTPUT, rate * figures["output_tokens"])


def add_up_speeds(results: Results, column: ResultColumn) -> None:
    """Work out the server's throughput, where --column names a speed as one user's."""
    _add_output_throughput(results.rows)
    assumed = False
    for row in results.rows:
        figures = row.figures
        speed = figures.pop(SPEED_PER_USER, None)
        if row.throughput or not speed:
            continue
        if "users" not in figures:
            raise InputError(
                f"{results.path}, line {row.line}: one user's speed gives no throughput without "
                "the number of users. Add a column of requests or tokens a second."
            )
        if (seconds := typical_e2e_s(figures)) and figures.get("output_tokens"):
            speed = figures["output_tokens"] / seconds
        figures[_OUTPUT], assumed = speed * busy_users(figures), True
    if assumed:
        results.cautions.append(
            f"In {results.path.name}, throughput is the users times one user's speed, since "
            f"{column.heading!r} gives no more. It is too high if they paused, or waited for "
            "longer than the file shows."
        )
