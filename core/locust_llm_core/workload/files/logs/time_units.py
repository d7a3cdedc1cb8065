"""The unit of a log's times when they are bare numbers, from the evidence that the log gives."""

import itertools
import math
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

from locust_llm_core.errors import InputError

UNITS_S = {
    **dict.fromkeys(("s", "sec", "seconds"), 1.0),
    "ms": 1e-3,
    "us": 1e-6,
    "ns": 1e-9,
    "days": 86400.0,
}
MOONCAKE_KEY = "hashids"  # its traces count whole milliseconds
BAILIAN_KEY = "parentchatid"  # its traces have hash_ids too, and count seconds

SPREADSHEET_DAYS = (40_000, 55_000)  # the years 2009 to 2050, as spreadsheets count them
_UNIX_S = (1e9, 4e9)  # the years 2001 to 2096
_RECENT_UNIX_S = (1.6e9, 2.2e9)
_FASTEST_LIKELY_RATE = 200  # a second
_LONGEST_LIKELY_GAP_S = 100
_ENOUGH_ROWS = 20


class TimeUnit(NamedTuple):
    seconds: float
    note: str = ""  # where neither the column's name nor its size shows the unit
    doubtful: bool = False


def time_unit(
    numbers: Sequence[float],
    name: str,
    named_s: float | None,
    keys: Collection[str],
    say_unit: Callable[[str], str],
) -> TimeUnit:
    """Return the unit of the column `name`. Raise InputError where the evidence disagrees.

    `keys` are those of the log's columns, and `say_unit` tells how the user can name a unit.
    """
    first, last = min(numbers), max(numbers)
    if named_s:
        if last * named_s > 25 * _UNIX_S[1] and (unix := unix_unit_s(last)) < named_s:
            unit = next(unit for unit, seconds in UNITS_S.items() if seconds == unix)
            raise InputError(
                f"{last:.0f} is too large for its unit. If it is Unix time, give {say_unit(unit)}."
            )
        return TimeUnit(named_s)
    if last > 1e11 or first > _UNIX_S[0]:
        return TimeUnit(unix_unit_s(last))
    if SPREADSHEET_DAYS[0] <= first <= last <= SPREADSHEET_DAYS[1] and MOONCAKE_KEY not in keys:
        raise InputError(
            f"{numbers[0]:g} may be seconds, or days as a spreadsheet counts them. Rename the "
            f"column {name}_s or {name}_days, or give {say_unit('s')}."
        )
    gap = (last - first) / max(1, len(numbers) - 1)
    sparse = gap > _LONGEST_LIKELY_GAP_S
    whole = all(number.is_integer() for number in numbers)
    if BAILIAN_KEY in keys:
        return TimeUnit(1.0)
    if MOONCAKE_KEY in keys and (whole or sparse):
        if 0 < gap < 1000 / _FASTEST_LIKELY_RATE:
            raise InputError(
                f"with hash_ids it should count milliseconds, but that makes {1000 / gap:,.0f} "
                f"requests a second. Give {say_unit('s')}, or {say_unit('ms')}."
            )
        note = f"{name!r} was read as milliseconds, as in Mooncake's traces."
        return TimeUnit(1e-3, f"{note} For seconds, give {say_unit('s')}.")
    falls = sum(1 for before, after in itertools.pairwise(numbers) if after < before)
    if name.lower() == "time" and len(numbers) >= _ENOUGH_ROWS and 1 < 3 * falls / len(numbers) < 2:
        note = f"{name!r} is in no order, so it may hold durations. If it holds arrivals, give"
        return TimeUnit(1.0, f"{note} {say_unit('s')}.", doubtful=True)
    if sparse and len(numbers) >= _ENOUGH_ROWS:
        note = f"{name!r} names no unit, and as seconds it makes one request in {gap:,.0f} s."
        return TimeUnit(1.0, f"{note} Give {say_unit('ms')}, or {say_unit('s')}.", doubtful=True)
    return TimeUnit(1.0, f"{name!r} was read as seconds. For milliseconds, give {say_unit('ms')}.")


def unix_unit_s(time: float) -> float:
    """Return the unit that a Unix time shows by its size."""
    for least, unit_s in ((1e17, 1e-9), (1e14, 1e-6), (1e11, 1e-3)):
        if time > least:
            return unit_s
    return 1.0


def unix_reach(usual: float) -> float:
    """Return how far a time can lie from a log's usual one, if that is a recent Unix time."""
    is_recent = _RECENT_UNIX_S[0] < usual * unix_unit_s(usual) < _RECENT_UNIX_S[1]
    return usual / 4 if is_recent else math.inf
