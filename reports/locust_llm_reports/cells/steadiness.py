"""Whether a cell's load had settled, or was still changing inside the window."""

import math

from locust_llm_core.runfolder.keys import Load, Rate
from locust_llm_reports.cells.intervals import mean_margin, rate_margin
from locust_llm_reports.cells.rows import Rows
from locust_llm_reports.cells.window import Successes, Window

FEWEST_REQUESTS = 10
_LEAST_CHANGE_MS = 100
_HALF_BATCHES = 5
_BEYOND_CHANCE = 1.3  # widens a 95% margin to about 99%


def drift(rows: Rows, window: Window, load: Load, *, uniform: bool = False) -> str:
    """Describe how the window's halves differ by over 10% and beyond chance, if they do."""
    if len(window.begun(rows.succeeded)) < FEWEST_REQUESTS:
        return ""
    halves = window.split(2)
    samples = [half.begun(rows.succeeded) for half in halves]
    # A uniform cell's first half also holds the start's work. Arrivals set an open loop's.
    if not uniform and (not isinstance(load, Rate) or (rows["turn"] > 1).any()):
        tokens = Successes.of(rows, load).tokens
        rates = [tokens.rate(half) for half in halves]
        if _differ(rates, [rate_margin(tokens, half, _HALF_BATCHES) for half in halves]):
            return f"The window's halves ran at {rates[0]:,.0f} and {rates[1]:,.0f} tokens/s."
    # A growing queue leaves throughput flat, and shows only in latency.
    if min(map(len, samples)) >= FEWEST_REQUESTS:
        means = [float(sample["e2e_ms"].mean()) for sample in samples]
        span = min(means) / 1e3 / halves[0].seconds
        margins = [mean_margin(sample["e2e_ms"], span, _HALF_BATCHES) for sample in samples]
        if _differ(means, margins) and abs(means[0] - means[1]) > _LEAST_CHANGE_MS:
            return f"Mean E2E went from {means[0]:,.0f} to {means[1]:,.0f} ms within the window."
    return ""


def _differ(pair: list[float], margins: list[float]) -> bool:
    chance = _BEYOND_CHANCE * math.hypot(*margins)
    return abs(pair[0] - pair[1]) > max(0.10 * sum(pair) / 2, chance)
