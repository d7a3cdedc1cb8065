"""Finds the columns, such as a chip or a flag, that tell one sweep from another."""

import re
from collections.abc import Sequence

from locust_llm_reports.sources.imported.rows import ResultRow, grouped

_REPEAT = re.compile(r"(?i)(run|trial|repeat|rep|repetition|iter(ation)?|seed|date|time).{0,9}")
_MEASURED = re.compile(r"[-\d.,]*[.,]\d{4,}.*")
_MOST_SPREAD = 1.5  # of the throughput, among repeats


def hidden_settings(rows: Sequence[ResultRow]) -> list[str]:
    """Return the unread columns in which rows at one load differ, where they are not repeats."""
    names = dict.fromkeys(name for row in rows for name in row.others)
    repeats = [same for same in grouped(rows, lambda row: row.place) if len(same) > 1]
    unlike = unlike_repeats(rows)
    return [name for name in names if _is_setting(name, rows, repeats, unlike)]


def _is_setting(
    name: str,
    rows: Sequence[ResultRow],
    repeats: Sequence[Sequence[ResultRow]],
    unlike: Sequence[Sequence[ResultRow]],
) -> bool:
    if _REPEAT.fullmatch(name) or not _differs(name, repeats):
        return False
    # A benchmark's file lacks the key of a setting that was left at its default.
    rows = [row for row in rows if name in row.others or row.from_benchmark]
    sweeps = grouped(rows, lambda row: row.others.get(name))
    swept = [sweep for sweep in sweeps if len({row.level for row in sweep}) > 1]
    if len(swept) == len(sweeps):
        return True
    texts = [row.others.get(name, "") for row in rows]
    one_level = len({row.level for row in rows}) == 1
    if all(row.from_benchmark for row in rows):
        return bool(swept or one_level) and not any(map(_MEASURED.fullmatch, texts))
    mostly_swept = sum(map(len, swept)) > len(rows) / 2
    are_names = all(text[:1].isalpha() for text in texts)
    return _differs(name, unlike) and (mostly_swept or (are_names and bool(swept or one_level)))


def _differs(name: str, groups: Sequence[Sequence[ResultRow]]) -> bool:
    return any(len({row.others.get(name) for row in group}) > 1 for group in groups)


def unlike_repeats(rows: Sequence[ResultRow]) -> list[list[ResultRow]]:
    """Return the rows at one load whose throughputs lie too far apart for repeats."""
    groups = grouped(rows, lambda row: row.place)
    throughputs = ([row.throughput for row in group] for group in groups)
    return [
        group
        for group, values in zip(groups, throughputs, strict=True)
        if max(values) > _MOST_SPREAD * min(values)
    ]
