"""Sets a table's columns against each other, so that a misread one does not become a cap."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from locust_llm_core.errors import InputError
from locust_llm_core.slo import STATISTICS
from locust_llm_reports.sources.imported.loads import busy_users, closed_loops, pause_s
from locust_llm_reports.sources.imported.rows import (
    LENGTHS,
    ResultRow,
    Results,
    e2e_from_parts_ms,
    has_failures,
    some_of,
    tokens_per_request,
    typical_e2e_s,
)
from locust_llm_reports.sources.imported.table.columns import ResultColumn, column_flag
from locust_llm_reports.sources.imported.table.guesses import tokens_counted
from locust_llm_reports.sources.imported.table.headings import IGNORE

Figures = dict[str, float]

_STOPPING_SHARE = 1 / 3  # of the rows that a check applies to; fewer are odd rows, not a misreading
_LEAST_TOKENS, _MOST_TOKENS = 0.6, 1.5  # stated lengths are often nominal
_TEMPLATE_TOKENS = 64
_SLOWEST_REQUEST = 4  # times the mean; a finite run's clock goes on until it ends
_SLACK = 1.3
# How many times the mean each statistic can be. The percentiles' are Markov's bounds.
_MOST_OVER_MEAN = {"mean": _SLACK, "p50": 2, "p90": 10, "p95": 20, "p99": 100}
_RATE_SOURCES = (
    "requests_per_s",
    "output_tokens_per_s",
    "total_tokens_per_s",
    "input_tokens_per_s",
)
_E2E_PARTS = ("ttft_mean_ms", "tpot_mean_ms", "output_tokens")


@dataclass(frozen=True)
class _Check:
    figures: tuple[str, ...]  # those that it rests on, the likeliest to be misread first
    holds: bool
    finding: str  # what the figures give, if it does not
    likely: str = ""  # what the first would have to be


def cross_check(results: Results, columns: dict[str, ResultColumn]) -> None:
    """Stop where many rows contradict themselves, and caution where a few do."""
    pauses = {row: pause_s(curve[0]) for curve in closed_loops(results.rows) for row in curve}
    half_step = _rounding_step(results.rows) / 2
    outcomes: dict[tuple[str, ...], list[tuple[ResultRow, _Check | None]]] = {}
    for row in results.rows:
        excused = {
            check.figures
            for change in (-half_step, half_step)
            for check in _checks(_with_rate_changed(row.figures, change), pauses.get(row))
            if check.holds
        }
        for check in _checks(row.figures, pauses.get(row)):
            broken = None if check.holds or check.figures in excused else check
            outcomes.setdefault(check.figures, []).append((row, broken))
    if check_of_all := _counts_other_tokens(results.rows):
        outcomes[check_of_all.figures] = [(row, check_of_all) for row in results.rows]
    told: set[ResultRow] = set()
    for checked in outcomes.values():
        broken_in = {row: check for row, check in checked if check}
        if not broken_in:
            continue
        row, check = list(broken_in.items())[-1]
        involved = [columns[name] for name in dict.fromkeys(check.figures) if name in columns]
        names = ", ".join(repr(column.heading) for column in involved)
        is_settled = not involved or any(column.chosen for column in involved)
        if len(broken_in) >= _STOPPING_SHARE * len(checked) and not is_settled:
            raise InputError(
                f"{results.path}: the columns {names} disagree, in {len(broken_in)} of "
                f"{len(checked)} rows. On line {row.line}, {check.finding}. "
                + _fix(list(broken_in), check, involved)
            )
        if not told >= broken_in.keys():
            told |= broken_in.keys()
            results.cautions.append(
                f"In {results.path.name}, {names} disagree on line "
                f"{some_of([each.line for each in broken_in])}: {check.finding}."
            )


def _counts_other_tokens(rows: Sequence[ResultRow]) -> _Check | None:
    """Find a throughput that fits other tokens in every row, as a `total` of all users' output."""
    figures = rows[0].figures
    named = [name for name in _RATE_SOURCES if name in figures]
    # From one or two users up, since a finite run leaves more of them idle.
    lowest = min(row.figures.get("users", math.inf) for row in rows)
    if len(named) != 1 or named[0] == "requests_per_s" or len(rows) < 2 or lowest > 2:
        return None
    fitting = {tokens_counted([row], named[0], use_latency=True) for row in rows}
    if (
        len(fitting) > 1
        or fitting & {None, named[0]}
        or named[0] not in tokens_per_request(figures)
    ):
        return None
    finding = f"as in every row, the users, latency and lengths show {fitting.pop()}"
    return _Check((named[0], "users", *LENGTHS), False, finding)


def _fix(rows: Sequence[ResultRow], check: _Check, involved: Sequence[ResultColumn]) -> str:
    suspect, likely = involved[0], check.likely
    if suspect.figure.endswith("tokens_per_s"):
        counted = tokens_counted(rows, suspect.figure, use_latency=True)
        likely = counted if counted and counted != suspect.figure else ""
    as_read = column_flag(suspect.figure.removesuffix("_ms"), suspect.heading)
    if likely:
        first = f"They would agree with {column_flag(likely, suspect.heading)}."
    else:
        leave_out = next((each for each in involved if each.figure in LENGTHS), involved[-1])
        first = (
            f"Say what the wrong one holds, as in {column_flag('FIGURE', suspect.heading)}, or "
            f"leave one out, as in {column_flag(IGNORE, leave_out.heading)}."
        )
    return f"{first} If all are right as they were read, say so with {as_read}."


def _rounding_step(rows: Sequence[ResultRow]) -> float:
    """Return the step that requests/s were rounded to: 0.1 may stand for 0.05."""
    rates = [row.figures.get("requests_per_s", 0) for row in rows]
    return next((10**-n for n in range(4) if all(round(rate, n) == rate for rate in rates)), 0.0)


def _with_rate_changed(figures: Figures, change: float) -> Figures:
    rate = figures.get("requests_per_s")
    return figures | {"requests_per_s": rate + change} if rate else figures


def _checks(figures: Figures, pause: float | None) -> Iterator[_Check]:
    """Yield the checks that apply to a row. `pause` is the think time at the lowest load."""
    if has_failures(figures):  # tools differ in which of their figures count those requests
        holds = figures.get("failed", 0) <= figures.get("requests", math.inf)
        yield _Check(("failed", "requests"), holds, "more failed than were sent")
        return
    counts = tokens_per_request(figures)
    source = next((name for name in _RATE_SOURCES if figures.get(name) and name in counts), None)
    if source:
        rate = figures[source] / counts[source]
        rests_on = (source, *_lengths_of(source))
        yield from _check_tokens(figures, rate, rests_on)
        yield from _check_load(figures, rate, rests_on)
        if pause is not None:
            yield from _check_users_were_busy(figures, rate, rests_on, pause)
    yield from _check_latencies(figures)
    inputs, outputs, total = (
        figures.get(f"{s}_tokens_per_s") for s in ("input", "output", "total")
    )
    if inputs and outputs and total:
        yield _Check(
            ("total_tokens_per_s", "input_tokens_per_s", "output_tokens_per_s"),
            1 / _SLACK < total / (inputs + outputs) < _SLACK,
            f"input and output come to {_round(inputs + outputs)} tokens/s, not {_round(total)}",
        )
    if outputs and (users := figures.get("users")) and (tpot_ms := figures.get("tpot_mean_ms")):
        yield _Check(
            ("output_tokens_per_s", "users", "tpot_mean_ms"),
            outputs * tpot_ms / 1e3 < 2 * users,  # short replies weigh heavily in a mean TPOT
            f"{_round(users)} users at {_round(tpot_ms)} ms a token get at most "
            f"{_round(users / tpot_ms * 1e3)} tokens/s, not {_round(outputs)}",
        )


def _lengths_of(throughput: str) -> tuple[str, ...]:
    return tuple(name for name in LENGTHS if throughput in (f"{name}_per_s", "total_tokens_per_s"))


def _check_tokens(figures: Figures, rate: float, rests_on: tuple[str, ...]) -> Iterator[_Check]:
    for name, count in tokens_per_request(figures).items():
        if name != rests_on[0] and (stated := figures.get(name)):
            most = count if name == "output_tokens_per_s" else count + _TEMPLATE_TOKENS
            yield _Check(
                (name, *rests_on, *_lengths_of(name)),
                _LEAST_TOKENS * count <= stated / rate <= _MOST_TOKENS * most,
                f"{_round(rate)} requests/s of {_round(count)} tokens make "
                f"{_round(rate * count)} tokens/s, not {_round(stated)}",
            )


def _check_load(figures: Figures, rate: float, rests_on: tuple[str, ...]) -> Iterator[_Check]:
    """Check that no more was done, and no more was in flight, than the load allows."""
    if offered := figures.get("rate"):
        noise = 3 / math.sqrt(figures.get("requests") or 100)
        yield _Check(
            ("rate", *rests_on),
            rate <= (_SLACK + noise) * offered,
            f"{_round(rate)} requests/s were completed where {_round(offered)} were offered",
        )
    load = "users" if "users" in figures else "mean_in_flight"
    if not (users := figures.get(load)):
        return
    for metric in ("e2e", "ttft"):
        for statistic in STATISTICS:
            if ms := figures.get(name := f"{metric}_{statistic}_ms"):
                share = rate * ms / 1e3 / users
                in_other_unit = metric == "e2e" and 0.5 < share * 1e3 < _SLACK
                unit = "s" if in_other_unit else "ms" if 10 < share < 1e3 * _SLACK else ""
                is_unit = in_other_unit or share > 300
                yield _Check(
                    (name, load, *rests_on) if is_unit else (*rests_on, load, name),
                    share <= _MOST_OVER_MEAN[statistic] and not in_other_unit,
                    f"{_round(rate)} requests/s that take {_round(ms)} ms keep "
                    f"{_round(share * users)} in flight, but the load is {_round(users)}",
                    f"{metric}_{statistic}_{unit}" if is_unit and unit else "",
                )


def _check_users_were_busy(
    figures: Figures, rate: float, rests_on: tuple[str, ...], pause: float
) -> Iterator[_Check]:
    """Check that think time and the tail of a finite run can explain the users' idle time."""
    if not (seconds := typical_e2e_s(figures)):
        return
    users = busy_users(figures)
    turns = max(1.0, figures.get("requests", 0) / users)
    is_mean = "e2e_mean_ms" in figures
    longest_turn_s = (seconds + pause) * (1 + _SLOWEST_REQUEST / turns) * (_SLACK if is_mean else 2)
    latencies = ("e2e_mean_ms",) if is_mean else ("e2e_p50_ms", *_E2E_PARTS)
    yield _Check(
        (*rests_on, *latencies, "users"),
        users / rate <= longest_turn_s,
        f"{_round(rate)} requests/s that take {_round(seconds * 1e3)} ms keep "
        f"{_round(rate * seconds)} of {_round(users)} users busy, which neither think time nor a "
        "finite run explains",
    )


def _check_latencies(figures: Figures) -> Iterator[_Check]:
    for statistic in STATISTICS:
        ttft, e2e = (f"{metric}_{statistic}_ms" for metric in ("ttft", "e2e"))
        if figures.get(ttft) and figures.get(e2e):
            yield _Check(
                (e2e, ttft),
                figures[ttft] <= _SLACK * figures[e2e],
                f"the first token comes after {_round(figures[ttft])} ms, and the last after "
                f"{_round(figures[e2e])} ms",
            )
    if (whole := figures.get("e2e_mean_ms")) and (parts := e2e_from_parts_ms(figures)):
        yield _Check(
            ("e2e_mean_ms", *_E2E_PARTS),
            0.5 < whole / parts < 2,
            f"TTFT, TPOT and the length make {_round(parts)} ms, not {_round(whole)}",
        )


def _round(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
