"""Numbers and names as a reader would say them."""

import math
import re
from collections.abc import Iterable, Sequence

from locust_llm_core.runfolder.keys import CurveKey
from locust_llm_core.slo import Limit, parse_slo
from locust_llm_reports.advice.results import CurveResult
from locust_llm_reports.cells.summary import CellSummary
from locust_llm_reports.curves.curve import IMPORTED, Curve
from locust_llm_reports.curves.safety import failure_share

UNITS = {
    "total_tokens_per_s": "tokens/s",
    "input_tokens_per_s": "input tokens/s",
    "output_tokens_per_s": "output tokens/s",
    "requests_per_s": "requests/s",
    "inputs_per_s": "inputs/s",
    "images_per_s": "images/s",
}
AXES = {"users": "Users", "rate": "Arrivals/s"}


def number(value: float) -> str:
    """Three significant digits, or every digit before the point; never an exponent."""
    rounded = float(f"{value:.3g}")
    if not rounded or abs(rounded) >= 100:
        return f"{value:,.0f}"
    return f"{value:.{2 - math.floor(math.log10(abs(rounded)))}f}"


def exact(value: float) -> str:
    """A level or a setting, as it was typed."""
    return f"{value:,.6f}".rstrip("0").rstrip(".")


def money(value: float) -> str:
    return f"{value:,.2f}" if value >= 1 else number(value)


def duration(milliseconds: float) -> str:
    return (
        f"{number(milliseconds / 1e3)} s" if milliseconds >= 999.5 else f"{number(milliseconds)} ms"
    )


def limited(limit: Limit, cell: CellSummary | None) -> str:
    """Return a figure in the unit of its limit, a bound marked as such, or else nothing."""
    if cell is None or (ms := limit.measured_ms(cell)) is None:
        return ""
    value = f"{number(1e3 / ms)} tokens/s" if limit.as_speed and ms else duration(ms)
    if limit.figure_ms(cell) is not None:
        return value
    return f"under {value}" if (ms < limit.limit_ms) != limit.as_speed else f"over {value}"


def elapsed(seconds: float) -> str:
    """A stretch of a run, in the two largest units."""
    if seconds < 99.5:
        return f"{seconds:.{1 if seconds < 9.95 else 0}f} s"
    large, small, size = ("min", "s", 1) if seconds < 3599.5 else ("h", "min", 60)
    whole, rest = divmod(round(seconds / size), 60)
    return f"{whole} {large} {rest} {small}" if rest else f"{whole} {large}"


def moment(seconds: float, *, clock: bool = False) -> str:
    """A place on a time axis: the time of day, or else the time since the start."""
    minutes, second = divmod(round(seconds), 60)
    hour, minute = divmod(minutes, 60)
    if clock:
        return f"{hour:02}:{minute:02}"
    return f"{hour}:{minute:02}:{second:02}" if hour else f"{minute}:{second:02}"


def percent(share: float) -> str:
    if 0 < share < 0.0005:
        return f"{share * 100:.1g}%" if share >= 1e-6 else "0.0%"
    return f"{share:.0%}" if share >= 0.0995 or not share else f"{share:.1%}"


def counted(count: float, noun: str) -> str:
    return f"{exact(count)} {noun}{'' if count == 1 else 's'}"


def listed(items: Iterable[str]) -> str:
    *most, last = items
    return f"{', '.join(most)} and {last}" if most else last


def load(level: float, unit: str) -> str:
    if unit == "users":
        return counted(level, "user")
    return f"1 {unit.replace('s/s', '/s')}" if level == 1 else f"{exact(level)} {unit}"


def load_of(cell: CellSummary) -> str:
    return "a changing load" if cell.load_changed else load(cell.level, cell.unit)


def span(levels: tuple[float, float], unit: str) -> str:
    low, high = levels
    return load(high, unit) if low == high else f"{exact(low)} to {load(high, unit)}"


def throughput(curve: Curve, cell: CellSummary) -> str:
    return f"{number(curve.throughput(cell))} {UNITS[curve.figure]}"


def figure_name(column: str) -> str:
    """`ttft_p95_ms` is TTFT p95."""
    if column in UNITS:
        return UNITS[column]
    metric, statistic, _ = column.split("_")
    return f"{metric.upper()} {statistic}"


def latency_column(cells: Sequence[CellSummary], metric: str, first: str = "p95") -> str | None:
    """`first` if most cells have it, or else the statistic that the most have."""
    if 2 * sum(f"{metric}_{first}_ms" in cell.figures for cell in cells) > len(cells):
        return f"{metric}_{first}_ms"
    columns = [f"{metric}_{name}_ms" for name in (first, "p50", "mean", "p95", "p99", "p90")]
    best = max(columns, key=lambda column: sum(column in cell.figures for cell in cells))
    return best if any(best in cell.figures for cell in cells) else None


def latencies(cell: CellSummary) -> list[str]:
    columns = filter(None, (latency_column([cell], metric) for metric in ("ttft", "e2e")))
    return [f"{figure_name(column)} {duration(cell.figures[column])}" for column in columns]


def limited_figures(cell: CellSummary) -> list[str]:
    """Return each figure that the cell's own SLO limits, where it was measured."""
    limits = parse_slo(cell.slo).limits if cell.slo else ()
    return [f"{each.figure_name} {value}" for each in limits if (value := limited(each, cell))]


def failed_part(cell: CellSummary) -> str:
    """Empty for an imported count of failures that comes with no total."""
    known = cell.figures.keys() & {"requests", "failed_share"}
    return percent(failure_share(cell) or 1) if known else ""


def workload_name(key: CurveKey) -> str:
    lengths = {"in": key.input_tokens, "out": key.output_tokens}
    known = ", ".join(f"{tokens:,} {side}" for side, tokens in lengths.items() if tokens)
    return f"{key.profile} ({known})" if known else key.profile


def subject(result: CurveResult) -> str:
    curve = result.curve
    suffix = ", simulated" if result.source.simulated else ""
    return f"{on(curve.label, workload_name(curve.key))}{suffix}"


def on(label: str, key: str) -> str:
    return f"{label}, {key}" if key.startswith(IMPORTED) else f"{label} on {key}"


def short_names(curves: Sequence[Curve]) -> dict[Curve, str]:
    """For a legend: only what tells these curves apart."""

    def facets(curve: Curve) -> tuple[str, ...]:
        profile, input_tokens, output_tokens, axis = curve.key
        siblings = [c.key for c in curves if c.key.profile == profile]
        return (
            curve.label,
            profile,
            f"{input_tokens or 0:,} in" if len({w.input_tokens for w in siblings}) > 1 else "",
            f"{output_tokens or 0:,} out" if len({w.output_tokens for w in siblings}) > 1 else "",
            axis,
        )

    table = [facets(curve) for curve in curves]
    telling = [len(set(column)) > 1 for column in zip(*table, strict=True)]
    return {
        curve: ", ".join(f for f, tells in zip(row, telling, strict=True) if tells and f)
        or curve.label
        for curve, row in zip(curves, table, strict=True)
    }


def file_names(results: Sequence[CurveResult]) -> dict[CurveResult, str]:
    """Distinct, and safe on any file system."""
    names: dict[CurveResult, str] = {}
    for result in results:
        curve = result.curve
        profile, length, *_ = curve.key
        lengths = {f.curve.key.input_tokens for f in results if f.curve.key[0] == profile}
        parts = (curve.label[-40:], profile[:30], length if length and len(lengths) > 1 else "")
        stem = re.sub(r"[^a-z0-9]+", "-", "-".join(map(str, parts)).lower()).strip("-") or "curve"
        name, copy = stem, 1
        while name in names.values():
            copy += 1
            name = f"{stem}-{copy}"
        names[result] = name
    return names
