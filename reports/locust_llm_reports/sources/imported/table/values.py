"""The numbers in a table's cells, with the units and remarks that people write beside them."""

import contextlib
import dataclasses
import re
from typing import NamedTuple

from locust_llm_core.errors import InputError
from locust_llm_core.tables import Table, column_key
from locust_llm_reports.sources.imported.rows import LENGTHS
from locust_llm_reports.sources.imported.table.headings import Meaning, meaning_of, words_of

FAILURE_WORDS = re.compile(
    r"(?i)\b(fail(s|ed|ures?)?|err(s|ors?|ored)?|time ?outs?|timed out|dropped|rejected|refused"
    r"|abort(s|ed)|incomplete|unsuccessful|throttled|ooms?|crash(ed|es)?"
    r"|[45] ?xx|429s?|50[0234]s?)\b"
)
_LARGEST = 1e12
_LONGEST_CELL = 80
_COUNTS = ("users", "requests", "completed", "failed", "all_input_tokens", "all_output_tokens")
_CELL = re.compile(
    r"(?:[~≈]|[cC] ?=?)? ?(?P<number>[-+\u2212']?[.,]?\d(?:[\d.,'\u2019_\s]*\d)?(?:[eE][-+]?\d+)?)"
    r"\s*(?P<unit>[%/]?[^\W\d_]*(?: ?/? ?[^\W\d_]+){0,3})"
    r"\s*(?P<remark>(?:±|\+/?-|\().*|[^\w%/+<>]*)"
)
_MULTIPLE = re.compile(r"([kKM])\b ?")
_NO_LIMIT = re.compile(r"(?i)inf(inity)?|∞|unlimited|not set|-1(\.0+)?")
_NOUNS = re.compile(r"(?i)(tok(en)?|user|client|req(uest)?)s?")
_PAIR = re.compile(r"([^/x\u00d7:]+)[/x\u00d7:]([^/x\u00d7:]+)")
_LENGTH_PAIRS = re.compile(r"(islosl|in(put)?(len)?out(put)?|promptoutput)(len|length|tokens)?")
_OUT_OF = re.compile(r"[✓✔✅\s]*(\d+) ?/ ?(\d+)(?: ?\(.*\))?")


class Written(NamedTuple):
    number: str
    unit: str = ""


def split_unit(text: str) -> Written:
    """Return `2.5` and `s` for `2.5 s`, `~2.5s` or `2.5 s ± 0.1`. Other text stays whole."""
    match = _CELL.fullmatch(text) if len(text) <= _LONGEST_CELL else None
    if not match or FAILURE_WORDS.search(match["remark"]):
        return Written(text)
    return Written(match["number"], match["unit"])


def rough_number(text: str) -> float | None:
    """Return a cell's number for comparing it with its neighbours, whatever its decimal mark."""
    number = split_unit(text).number.replace(",", ".")
    return float(number) if re.fullmatch(r"\d{1,12}(\.\d+)?", number, re.ASCII) else None


def unit_meaning(unit: str) -> Meaning | None:
    """Return the throughput that a unit such as `k tok/s` names."""
    meaning = meaning_of(_without_multiple(unit)[1])
    return meaning if meaning and meaning.is_throughput else None


def _without_multiple(unit: str) -> tuple[float, str]:
    if match := _MULTIPLE.match(unit):
        return 1e6 if match[1] == "M" else 1e3, unit[match.end() :]
    return 1.0, unit


def unit_scale(unit: str, figure: str, bare: float) -> float | None:
    """Return the factor to the figure's own unit, or None if the figure has no such unit."""
    if not unit:
        return bare
    if figure.endswith("_ms"):
        latency = meaning_of(f"ttft {unit}")
        return 60_000.0 if unit == "min" else latency.scale if latency else None
    if figure.endswith("_share"):
        return bare if unit == "%" else None
    multiple, rest = _without_multiple(unit)
    if not rest:
        return multiple * bare
    if figure != "rate" and not Meaning(figure).is_throughput:
        return multiple if _NOUNS.fullmatch(rest) else None
    named = unit_meaning(rest)
    plain = "requests_per_s" if figure in ("rate", "requests_per_s") else "tokens_per_s"
    if named and named.scale and named.figure in (figure, plain, "throughput"):
        return multiple * named.scale
    return None


def bare_numbers(table: Table, figures: dict[int, str]) -> Table:
    """Return the table with only a number left in the cells of these columns, where one is."""
    rows = [list(row) for row in table.rows]
    for index, figure in figures.items():
        for row, text in zip(rows, table.texts(index), strict=True):
            number, unit = split_unit(text)
            if figure in ("users", "rate") and _NO_LIMIT.fullmatch(text):
                row[index] = ""
            elif unit_scale(unit, figure, 1.0):
                row[index] = number
    return dataclasses.replace(table, rows=rows)


def read_numbers(
    table: Table, bare: Table, index: int, figure: str, scale: float = 1.0
) -> list[float | None]:
    """Return a column in the figure's own unit. `scale` is for the cells that name none."""
    texts, values = table.texts(index), _numbers(bare, index, figure)
    least = {"users": 1, "rate": 1e-6}.get(figure, 0)
    for row, number in enumerate(values):
        if number is None:
            continue
        factor = unit_scale(split_unit(texts[row]).unit, figure, scale) or scale
        values[row] = value = number * factor
        if not least <= value <= _LARGEST or (figure == "users" and value % 1):
            raise InputError(
                f"{table.where(row, index)}: {texts[row]!r:.40} cannot be {figure}. "
                "Correct it, or remove the row."
            )
    return values


def _numbers(bare: Table, index: int, figure: str) -> list[float | None]:
    """Read a column. Counts and lengths may be means, so 512.125 is a decimal if the file shows."""
    if figure == "users":
        return bare.numbers(index, whole=True)
    with contextlib.suppress(InputError):
        return bare.numbers(index)
    is_mean = {"avg", "mean", "average"} & set(words_of(bare.header[index]))
    is_count = figure in _COUNTS or figure in LENGTHS
    return bare.numbers(index, whole=is_count and (bare.separator == "," or not is_mean))


def split_pairs(table: Table) -> Table:
    """Give two columns to one that holds both lengths (1k/1k), or two counts (30/32)."""
    header, rows = list(table.header), [list(row) for row in table.rows]
    figures = {meaning.figure for heading in header if (meaning := meaning_of(heading))}
    for index, heading in enumerate(table.header):
        meaning = meaning_of(heading) or meaning_of(heading.partition("/")[0])
        figure = meaning.figure if meaning else column_key(heading)
        if _LENGTH_PAIRS.fullmatch(column_key(heading)) and not figures & set(LENGTHS):
            pattern, names = _PAIR, LENGTHS
        elif figure == "failed":
            pattern, names = _OUT_OF, ("failed", "requests")
        elif figure in ("completed", "success_share", "status", "requests", "ok", "oktotal"):
            pattern, names = _OUT_OF, ("completed", "requests")
        else:
            continue
        texts = table.texts(index)
        pairs = [pattern.fullmatch(text[:_LONGEST_CELL]) for text in texts]
        others = (text for text, pair in zip(texts, pairs, strict=True) if not pair)
        if not any(pairs) or any(re.search(r"\d", text) for text in others):
            continue
        header[index] = names[0]
        header.append(names[1])
        for row, pair in zip(rows, pairs, strict=True):
            row[index] = pair[1] if pair else ""
            row.append(pair[2] if pair else "")
    return dataclasses.replace(table, header=header, rows=rows)
