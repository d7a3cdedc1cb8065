"""Fills in a value that a spreadsheet wrote once for several rows, in a merged cell."""

import dataclasses
from collections.abc import Mapping, Sequence

from locust_llm_core.tables import Table
from locust_llm_reports.sources.imported.rows import LENGTHS, some_of
from locust_llm_reports.sources.imported.table.headings import Meaning
from locust_llm_reports.sources.imported.table.values import FAILURE_WORDS, rough_number

_NAMING_A_SWEEP = ("label", "model", "profile", *LENGTHS)


def fill_merged_cells(table: Table, meanings: Mapping[int, Meaning]) -> tuple[Table, list[str]]:
    """Return the table with them filled in, and a caution if it had any."""
    loads = [index for index, each in meanings.items() if each.figure in ("users", "rate")]
    starts = _starts_of_sweeps(table, loads)
    rows, filled = [list(row) for row in table.rows], []
    for index, heading in enumerate(table.header):
        texts = table.texts(index)
        written = {row for row, text in enumerate(texts) if text}
        if index in meanings:
            may_be_merged = meanings[index].figure in _NAMING_A_SWEEP
        else:  # one remark in the first row tells no sweeps apart
            may_be_merged = len(written) > 1 and not any(map(FAILURE_WORDS.search, texts))
        if may_be_merged and 0 in written and written <= starts and len(starts) < len(rows):
            for row in range(1, len(rows)):
                rows[row][index] = texts[row] or rows[row - 1][index]
            filled.append(repr(heading))
    if not filled:
        return table, []
    caution = (
        f"In {table.path.name}, the empty cells of {some_of(filled)} were taken to repeat the "
        "value above, as merged cells do. If they do not, fill them in."
    )
    return dataclasses.replace(table, rows=rows), [caution]


def _starts_of_sweeps(table: Table, loads: Sequence[int]) -> set[int]:
    """Return the first row, and each whose load is lower than the one above."""
    starts = {0}
    for index in loads:
        levels = list(map(rough_number, table.texts(index)))
        above = 0.0
        for row, level in enumerate(levels):
            if level and level < above:
                starts.add(row)
            above = level or above
    return starts
