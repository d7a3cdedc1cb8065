"""Judges a fit on cells that its terms were not fitted to."""

import math
from collections.abc import Iterator, Sequence
from statistics import median

from msgspec.structs import replace

from locust_llm_core.model.twin import Error, Twin
from locust_llm_reports.twin.fit.equations import PlayedCell, kind_of, play_briefly
from locust_llm_reports.twin.fit.search import Fit, solve
from locust_llm_reports.twin.ranges import doublings_beyond
from locust_llm_reports.twin.step_log import furthest

_ALSO_JUDGED = ("tpot_p95_ms", "ttft_p95_ms", "e2e_mean_ms")
_ORDER = ("throughput", "tpot", "ttft", "e2e")
_FEWEST_TO_FIT = 3


def with_errors(fit: Fit) -> Twin:
    """Return the twin with its errors, each from terms fitted without that cell."""
    errors: dict[str, list[float]] = {}
    margins: dict[str, list[float]] = {}
    step_errors = []
    for cell, without in _folds(fit):
        ratios = _played_ratios(cell, without.twin)
        # In these the schedule is the measured one, so no error has grown.
        steady = dict(zip(cell.figures, without.ratios(cell).tolist(), strict=True))
        for figure, ratio in ratios.items():
            errors.setdefault(figure, []).append(abs(ratio - 1))
            mean = figure.replace("_p95_", "_mean_")
            if mean != figure and mean in steady and mean in ratios:
                ratio *= steady[mean] / ratios[mean]
            margins.setdefault(figure, []).append(abs(steady.get(figure, ratio) - 1))
        by_kind = {kind_of(figure): ratio for figure, ratio in steady.items()}
        if ratio := by_kind.get("tpot") or by_kind.get("throughput") or by_kind.get("ttft", 0):
            step_errors.append(abs(ratio - 1))
    summaries = {
        figure: Error(round(median(own), 4), _p90(own), len(own), _p90(margins[figure]))
        for figure, own in sorted(errors.items(), key=lambda item: _ORDER.index(kind_of(item[0])))
    }
    return replace(fit.twin, errors=summaries, step_error=_p90(step_errors))


def _played_ratios(cell: PlayedCell, twin: Twin) -> dict[str, float]:
    """Return predicted over measured, for the figures that tell of the server."""
    observation, figures = cell.observation, list(cell.figures)
    if not observation.cell.warns("overloaded"):
        figures += _ALSO_JUDGED
    predicted = play_briefly(observation.as_run(twin).server(), observation.demand).figures
    measured = observation.cell.figures
    return {f: predicted[f] / measured[f] for f in figures if predicted.get(f) and measured.get(f)}


def _p90(errors: Sequence[float]) -> float:
    """Return the error that a further one stays under nine times in ten, or else the worst."""
    place = min(len(errors), math.ceil(0.9 * (len(errors) + 1)))
    return round(sorted(errors)[place - 1], 4)


def _folds(fit: Fit) -> Iterator[tuple[PlayedCell, Fit]]:
    """Leave out each whole workload. A cell that then lies beyond the rest is left out alone."""
    for key in dict.fromkeys(map(_workload, fit.cells)):
        rest = [cell for cell in fit.cells if _workload(cell) != key]
        without = solve(fit.twin, rest) if len(rest) >= _FEWEST_TO_FIT else None
        for cell in fit.cells:
            if _workload(cell) != key:
                continue
            if without and not _lies_beyond(cell, rest, fit.twin):
                yield cell, without
            else:
                yield cell, solve(fit.twin, [other for other in fit.cells if other is not cell])


def _workload(cell: PlayedCell) -> tuple[object, ...]:
    return cell.observation.cell.key.curve[:3]


def _lies_beyond(cell: PlayedCell, rest: Sequence[PlayedCell], twin: Twin) -> bool:
    measured = furthest([other.extent for other in rest])
    return bool(doublings_beyond(cell.extent, replace(twin, measured=measured)))
