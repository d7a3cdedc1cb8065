"""How a reply's length goes with its prompt's, apart from what either length is.

Prompts and replies are each cut by length into bands of equal size. A row of the table is a band
of prompts, and says how its replies are spread over their bands.
"""

import bisect
import itertools
import math
import random
from collections.abc import Sequence

from locust_llm_core.workload import forms
from locust_llm_core.workload.fields import Field

Tie = list[list[float]]

_MOST_BANDS, _FITTED_BANDS = 20, 10
_PAIRS_IN_A_CELL = 3
_UNEVEN_SHARE = 0.1
_BEYOND_CHANCE = 3.5  # standard deviations


def output_share(tie: Tie, input_share: float, draw: float) -> float:
    """Return a reply's place among the replies, given its prompt's and a uniform draw."""
    row = tie[min(int(input_share * len(tie)), len(tie) - 1)]
    ends = list(itertools.accumulate(row))
    band = bisect.bisect(ends, draw * ends[-1], hi=len(row) - 1)
    return (band + 1 - (ends[band] - draw * ends[-1]) / (row[band] or 1)) / len(row)


def fit_tie(pairs: Sequence[tuple[int, int]]) -> list[list[int]] | None:
    """Return the table for these inputs and outputs, unless chance would give one like it."""
    bands = min(_FITTED_BANDS, math.isqrt(len(pairs) // _PAIRS_IN_A_CELL))
    if bands < 2:
        return None
    chance = random.Random(0)

    def bands_of(side: int) -> dict[int, int]:
        order = chance.sample(range(len(pairs)), len(pairs))  # so that equal lengths have no order
        order.sort(key=lambda index: pairs[index][side])
        return {index: rank * bands // len(pairs) for rank, index in enumerate(order)}

    rows, columns = bands_of(0), bands_of(1)
    table = [[0] * bands for _ in range(bands)]
    for index, row in rows.items():
        table[row][columns[index]] += 1
    even, freedom = len(pairs) / bands**2, (bands - 1) ** 2
    chi_square = sum((count - even) ** 2 / even for row in table for count in row)
    return table if chi_square > freedom + _BEYOND_CHANCE * math.sqrt(2 * freedom) else None


def _parse_tie(field: Field) -> Tie:
    rows = field.items()
    if not 2 <= len(rows) <= _MOST_BANDS:
        raise field.error(f"needs 2 to {_MOST_BANDS} rows, like [[9, 1], [1, 9]].")
    tie = [[weight.number(0, 1e9) for weight in row.items()] for row in rows]
    for row, weights in zip(rows, tie, strict=True):
        if len(weights) != len(rows) or not any(weights):
            raise row.error(f"needs {len(rows)} weights, one for each row, and not all of them 0.")
    for column in range(len(tie)):
        if abs(sum(row[column] / sum(row) for row in tie) - 1) > _UNEVEN_SHARE:
            raise field.error(
                f"column {column + 1} gets more or less than its share, which would change "
                "output_tokens. Give every row and every column the same total."
            )
    return tie


_WEIGHTS = {"type": "array", "items": {"type": "number", "minimum": 0}}
LENGTH_TIE = forms.Form(_parse_tie, {"type": "array", "minItems": 2, "items": _WEIGHTS})
