"""Settles what the headings leave open, by Little's law: in flight = throughput x time taken."""

import statistics
from collections.abc import Sequence

from locust_llm_reports.sources.imported.headings import MS_IN
from locust_llm_reports.sources.imported.rows import ResultRow

_QUICKEST_TTFT_MS = 1.0
# A latency's share of the time that Little's law gives. It spans under 1,000, so one unit fits.
_LEAST_SHARE, _MOST_SHARE, _MOST_TAIL_SHARE = 0.02, 2.0, 15.0


def requests_per_s(figures: dict[str, float]) -> float | None:
    inputs, outputs = figures.get("input_tokens"), figures.get("output_tokens")
    for name, tokens in (
        ("requests_per_s", 1),
        ("input_tokens_per_s", inputs),
        ("output_tokens_per_s", outputs),
        ("total_tokens_per_s", inputs and outputs and inputs + outputs),
    ):
        if tokens and figures.get(name):
            return figures[name] / tokens
    return None


def counts_requests(rows: Sequence[ResultRow]) -> bool:
    """Tell whether a bare `throughput` is near the requests/s that the other columns imply."""
    shares = []
    for figures in (row.figures for row in rows if "throughput" in row.figures):
        e2e_ms = figures.get("e2e_mean_ms") or figures.get("e2e_p50_ms")
        if e2e_ms and "users" in figures:
            shares.append(figures["throughput"] * e2e_ms / 1e3 / figures["users"])
        elif "rate" in figures:
            shares.append(figures["throughput"] / figures["rate"])
    return bool(shares) and 0.2 < statistics.median(shares) < 1.5


def only_unit(rows: Sequence[ResultRow], figure: str) -> str | None:
    """Return the unit that the other columns allow for this latency, if there is just one."""
    metric, statistic, _ = figure.split("_")
    rows = [row for row in rows if row.figures.get(figure)]
    pairs = [(row.figures[figure], ms) for row in rows if (ms := _time_ms(row.figures, metric))]
    if not pairs:
        return None
    share = statistics.median(value / ms for value, ms in pairs)
    most = _MOST_SHARE if statistic in ("mean", "p50") else _MOST_TAIL_SHARE
    # Unless replies are a token or so, the first token can take any part of a request's time.
    any_part = metric == "ttft" and not all(_is_prefill_only(row.figures) for row in rows)
    least = _QUICKEST_TTFT_MS / min(pairs)[0] * share if any_part else _LEAST_SHARE
    fitting = [unit for unit in ("s", "ms") if least <= share * MS_IN[unit] <= most]
    return fitting[0] if len(fitting) == 1 else None


def _is_prefill_only(figures: dict[str, float]) -> bool:
    return figures.get("output_tokens", 2) <= 1


def _time_ms(figures: dict[str, float], metric: str) -> float | None:
    """Return what one user's request takes, or for TPOT and ITL one of its tokens."""
    rate = requests_per_s(figures)
    if metric in ("tpot", "itl"):
        rate = figures.get("output_tokens_per_s") or (rate or 0) * figures.get("output_tokens", 0)
    in_flight = figures.get("mean_in_flight") or figures.get("users")
    return in_flight / rate * 1e3 if in_flight and rate else None
