"""How many replicas carry a given traffic, and what the work costs."""

import math

from locust_llm_core.slo import Slo
from locust_llm_reports.cells.summary import CellSummary
from locust_llm_reports.curves.curve import Curve
from locust_llm_reports.curves.shape import CurveShape, obstacle
from locust_llm_reports.options import AdviceOptions

_AS_GOOD = 0.99  # on a plateau, chance picks the peak, and the lowest level has the least wait


def add_capacity_figures(cell: CellSummary, options: AdviceOptions) -> None:
    figures, price = cell.figures, options.price_per_hour
    requests_per_s = figures.get("requests_per_s")
    if requests_per_s and options.target_rate:
        usable = requests_per_s / options.replicas * (1 - options.headroom)
        figures["replicas_needed"] = max(1, math.ceil(round(options.target_rate / usable, 9)))
        if price:
            figures["cost_per_hour"] = figures["replicas_needed"] * price
    for name, figure, amount in (
        ("cost_per_million_tokens", "total_tokens_per_s", 1e6),
        ("cost_per_million_input_tokens", "input_tokens_per_s", 1e6),
        ("cost_per_million_output_tokens", "output_tokens_per_s", 1e6),
        ("cost_per_thousand_requests", "requests_per_s", 1e3),
    ):
        if price and figures.get(figure):
            figures[name] = price * options.replicas / 3600 / figures[figure] * amount


def best_safe_cell(curve: Curve, slo: Slo | None, highest: float = math.inf) -> CellSummary | None:
    safe = (cell for cell in curve.points if cell.level <= highest and not obstacle(cell, slo))
    working = list(filter(curve.throughput, safe))
    enough = _AS_GOOD * max(map(curve.throughput, working), default=0)
    return next((cell for cell in working if curve.throughput(cell) >= enough), None)


def planning_cell(curve: Curve, shape: CurveShape, slo: Slo | None) -> CellSummary | None:
    """The level to plan with: the cap, or failing that the best one that was seen to be safe."""
    highest = curve.points[0].level if shape.kind == "saturated" else math.inf
    return curve.at(shape.cap) or best_safe_cell(curve, slo, highest)
