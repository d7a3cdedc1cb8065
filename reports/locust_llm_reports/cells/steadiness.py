"""Whether a cell's load had settled, or was still changing inside the window."""

import math

from locust_llm_reports.cells.intervals import mean_margin, rate_margin
from locust_llm_reports.cells.rows import Rows
from locust_llm_reports.cells.window import Successes, Window

FEWEST_REQUESTS = 10
_LEAST_CHANGE_MS = 100
_HALF_BATCHES = 5
_BEYOND_CHANCE = 1.3  # widens a 95% margin to about 99%


def growing_backlog(rows: Rows, window: Window) -> str:
    """Describe a rise in requests in flight, beyond chance, while requests keep slowing."""
    sent = rows["sent_at"]
    before, after = (
        int(((sent < at) & (rows.ended_at >= at)).sum()) for at in (window.start, window.end)
    )
    chance = max(2 * math.sqrt(before + 1), 0.01 * window.holds(sent).sum())
    if after - before <= chance or not keeps_slowing(rows, window, 1.1):
        return ""
    return f"The server fell behind: requests in flight grew from {before:,} to {after:,}."


def keeps_slowing(rows: Rows, window: Window, factor: float) -> bool:
    """Tell whether each quarter's requests took longer than the last's, and by `factor` in all."""
    quarters = [quarter.begun(rows)["open_ms"] for quarter in window.split(4)]
    if min(map(len, quarters)) < 3:
        return False
    means = [float(quarter.mean()) for quarter in quarters]
    return means == sorted(means) and means[-1] >= factor * means[0]


def drift(rows: Rows, done: Successes, window: Window) -> str:
    """Describe how the window's halves differ by over 10% and beyond chance, if they do."""
    if len(window.begun(rows.succeeded)) < FEWEST_REQUESTS:
        return ""
    halves, tokens = window.split(2), done.tokens
    rates = [tokens.rate(half) for half in halves]
    if _differ(rates, [rate_margin(tokens, half, _HALF_BATCHES) for half in halves]):
        return f"The window's halves ran at {rates[0]:,.0f} and {rates[1]:,.0f} tokens/s."
    # A growing queue leaves throughput flat, and shows only in latency.
    samples = [half.begun(rows.succeeded)["e2e_ms"] for half in halves]
    if min(map(len, samples)) >= FEWEST_REQUESTS:
        means = [float(values.mean()) for values in samples]
        margins = [mean_margin(values, _HALF_BATCHES) for values in samples]
        if _differ(means, margins) and abs(means[0] - means[1]) > _LEAST_CHANGE_MS:
            return f"Mean E2E went from {means[0]:,.0f} to {means[1]:,.0f} ms within the window."
    return ""


def _differ(pair: list[float], margins: list[float]) -> bool:
    chance = _BEYOND_CHANCE * math.hypot(*margins)
    return abs(pair[0] - pair[1]) > max(0.10 * sum(pair) / 2, chance)
