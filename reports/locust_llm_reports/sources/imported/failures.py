"""Which curve an imported row with no result was meant for."""

import math
from collections.abc import Iterator, Sequence

from locust_llm_core.runfolder.keys import Axis, CellKey, CurveKey, load_on
from locust_llm_reports.cells.summary import CellSummary
from locust_llm_reports.curves.curve import IMPORTED, Curve
from locust_llm_reports.sources.imported.rows import LENGTHS, SAME_WORKLOAD, ResultRow


def lost_cells(failed: Sequence[ResultRow], curves: Sequence[Curve]) -> Iterator[CellSummary]:
    """Yield a cell for each failed row, unless its blanks let it belong to several curves."""
    for row in failed:
        distances = {curve: _distance(row, curve) for curve in curves}
        least = min(distances.values())
        nearest = [curve for curve in curves if distances[curve] == least < math.inf]
        if len(nearest) == 1:
            label, key = nearest[0].label, nearest[0].key
        elif not nearest and row.figures.keys() & {"users", "rate"}:
            label, profile = row.texts["label"], row.texts.get("profile") or IMPORTED
            inputs, outputs = (round(row.figures.get(side, 0)) or None for side in LENGTHS)
            axis: Axis = "users" if "users" in row.figures else "rate"
            key = CurveKey(profile, inputs, outputs, axis)
        else:
            continue
        load = load_on(key.axis, row.figures[key.axis])
        yield CellSummary(label or curves[0].label, CellKey(key, load))


def _distance(row: ResultRow, curve: Curve) -> float:
    key = curve.key
    names = ((row.texts["label"], curve.label), (row.texts.get("profile"), key.profile))
    if key.axis not in row.figures or any(said and said != own for said, own in names):
        return math.inf
    lengths = ((row.figures.get(side), getattr(key, side)) for side in LENGTHS)
    apart = max((abs(math.log(said / own)) for said, own in lengths if said and own), default=0.0)
    return apart if apart <= math.log(SAME_WORKLOAD) else math.inf
