"""Gives each column of a table its meaning: by --column, by a tool's own names, or by heading."""

import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from locust_llm_core.errors import InputError, did_you_mean
from locust_llm_core.flags import flag
from locust_llm_core.tables import MISSING, Table, column_key
from locust_llm_reports.sources.imported.table.headings import (
    IGNORE,
    SHARE_OF,
    SPEED_PER_USER,
    Meaning,
    meaning_of,
    says_percent,
)
from locust_llm_reports.sources.imported.table.values import split_unit, unit_meaning

_EXAMPLES = (
    *("users", "rate", "total_tokens_per_s", "input_tokens_per_s", "output_tokens_per_s"),
    *(SPEED_PER_USER, "requests_per_s", "ttft_p95_ms", "e2e_mean_s", "input_tokens", "failed"),
    *("label", "status", IGNORE),
)
_COUNTS = ("input_tokens", "output_tokens", "requests", "completed", "failed")
VAGUE = ("tokens_per_s", "throughput")


@dataclass(frozen=True)
class ResultColumn:
    index: int
    heading: str
    figure: str
    scale: float | None = 1.0  # of the cells that name no unit; None if the heading names none
    chosen: bool = False  # by --column, which settles any doubt about it


def column_flag(figure: str, heading: str) -> str:
    """Return the flag that gives a column this meaning, ready to be pasted into a shell."""
    return f"{flag('column')} {shlex.quote(f'{figure}={heading[:100]}')}"


class ColumnChoices:
    """The --column flags. One may be meant for another file, so a table need not have them all."""

    def __init__(self, flags: Sequence[str]) -> None:
        self._chosen: dict[str, Meaning] = {}
        for text in flags:
            figure, _, heading = (part.strip() for part in text.partition("="))
            meaning = Meaning(figure) if figure in (IGNORE, SPEED_PER_USER) else meaning_of(figure)
            if not meaning or not column_key(heading):
                hint = "" if meaning else did_you_mean(figure, _EXAMPLES)
                raise InputError(
                    f"{flag('column')}: {text!r:.80} is not FIGURE=HEADING.{hint} Write it like "
                    f"users=Clients, with a figure such as {', '.join(_EXAMPLES)}."
                )
            self._chosen[heading] = meaning
        self._unmet = dict.fromkeys(self._chosen)

    def meanings(self, header: Sequence[str]) -> dict[int, Meaning]:
        """Return what the headings and the flags alone say of the columns."""
        own = {index: meaning for index, name in enumerate(header) if (meaning := meaning_of(name))}
        return own | {index: self._chosen[name] for index, name in self._named(header).items()}

    def _named(self, header: Sequence[str]) -> dict[int, str]:
        """Return the columns that flags name. Punctuation counts only to tell two apart."""
        named: dict[int, str] = {}
        for name in self._chosen:
            alike = [i for i, each in enumerate(header) if column_key(each) == column_key(name)]
            same = [index for index in alike if header[index].casefold() == name.casefold()]
            named |= dict.fromkeys(same or alike, name)
        return named

    def assign(self, table: Table, known: Mapping[str, str]) -> list[ResultColumn]:
        """Return the columns that are read or ignored. `known` gives figures by exact heading."""
        named = self._named(table.header)
        ranks: list[list[ResultColumn]] = [[], [], [], []]  # a figure goes to the first that has it
        for index, heading in enumerate(table.header):
            own, texts = meaning_of(heading), table.texts(index)
            if index in named:
                self._unmet.pop(named[index], None)
                rank, meaning = 0, _with_own_unit(self._chosen[named[index]], own)
            elif heading in known:
                rank, meaning = 1, Meaning(known[heading])
            elif own and not own.gives_way:
                rank, meaning = 2, own
            elif own and _could_be(own.figure, heading, texts):
                rank, meaning = 3, own
            else:
                continue
            meaning = _as_cells_show(meaning, heading, texts)
            ranks[rank].append(
                ResultColumn(index, heading, meaning.figure, meaning.scale, not rank)
            )
        columns: list[ResultColumn] = []
        for rank, candidates in enumerate(ranks):
            taken = {column.figure for column in columns} - {IGNORE}
            free = [column for column in candidates if column.figure not in taken]
            if known and rank > 1:  # a tool's file may repeat a figure under another name
                columns += (replace(c, figure=IGNORE) for c in candidates if c.figure in taken)
            columns += _one_for_each_figure(table, free, strict=rank in (0, 2))
        return _with_load(table, sorted(columns, key=lambda column: column.index))

    def check_all_met(self) -> None:
        if heading := next(iter(self._unmet), None):
            raise InputError(f"{flag('column')}: no imported file has a column {heading!r:.60}.")


def _with_own_unit(chosen: Meaning, own: Meaning | None) -> Meaning:
    if chosen.scale is None and own and own.figure.endswith("_ms"):
        return Meaning(chosen.figure, own.scale)
    return chosen


def _could_be(figure: str, heading: str, texts: Sequence[str]) -> bool:
    """Tell whether the cells bear out a short heading, such as `Input`, `Error` or `Success`."""
    if figure == "arrivals":
        return not any(text[:1].isdigit() for text in texts)
    written = [split_unit(text) for text in texts if text.lower() not in MISSING]
    if figure not in _COUNTS or any(each.unit == "%" for each in written):
        return True
    numbers = {each.number for each in written}
    if column_key(heading) == "success" and numbers & {"1", "100"}:  # a share, a flag or a count?
        return False
    return all(re.fullmatch(r"[1-9][\d,. ]*|0([.,]0+)?", number) for number in numbers)


def _as_cells_show(meaning: Meaning, heading: str, texts: Sequence[str]) -> Meaning:
    """Return the meaning once the cells' units are seen: `8%` is no count."""
    units = dict.fromkeys(split_unit(text).unit for text in texts)
    if meaning.figure in SHARE_OF and ("%" in units or says_percent(heading)):
        return Meaning(SHARE_OF[meaning.figure])
    if meaning.figure in VAGUE:
        named = (each.figure for each in map(unit_meaning, units) if each)
        figure = next((each for each in named if each != "throughput"), meaning.figure)
        return Meaning(figure, meaning.scale)
    if meaning.scale is None:
        return Meaning(meaning.figure, None if _has_bare_numbers(texts) else 1.0)
    return meaning


def _has_bare_numbers(texts: Sequence[str]) -> bool:
    written = map(split_unit, texts)
    return any(not unit and re.fullmatch(r"\D?[\d.,]*[1-9].*", number) for number, unit in written)


def _one_for_each_figure(
    table: Table, columns: Sequence[ResultColumn], *, strict: bool
) -> list[ResultColumn]:
    """Keep each figure's first column. If `strict`, a second that differs is an error."""
    kept: list[ResultColumn] = []
    for column in columns:
        first = next((other for other in kept if other.figure == column.figure), None)
        if not first or column.figure == IGNORE or (column.chosen and column.figure == "failed"):
            kept.append(column)
        elif strict and table.texts(first.index) != table.texts(column.index):
            figure = column.figure.removesuffix("_ms")
            raise InputError(
                f"{table.path}: both {first.heading!r} and {column.heading!r} could be {figure}. "
                f"Rename one, or choose with {column_flag(figure, first.heading)}."
            )
    return kept


def _with_load(table: Table, columns: list[ResultColumn]) -> list[ResultColumn]:
    """Take requests/s for the load if there is no other, and a mean concurrency for no load."""
    by_figure = {column.figure: column for column in columns}
    users, renamed = by_figure.get("users"), {}
    if not users and "rate" not in by_figure:
        renamed = {"requests_per_s": "rate"}
    elif users and "rate" in by_figure and not users.chosen and _has_fractions(table, users):
        renamed = {"users": IGNORE if "mean_in_flight" in by_figure else "mean_in_flight"}
    return [replace(each, figure=renamed.get(each.figure, each.figure)) for each in columns]


def _has_fractions(table: Table, column: ResultColumn) -> bool:
    fraction = re.compile(r"\d+[.,](?!\d{3}$)\d*[1-9]\d*")
    return any(map(fraction.fullmatch, table.texts(column.index)))
