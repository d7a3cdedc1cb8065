"""Writes the profile that describes a log of real requests."""

import bisect
import itertools
import json
import math
import statistics
from collections import Counter
from pathlib import Path

from locust_llm_core.errors import InputError
from locust_llm_core.workload.distributions import bin_name
from locust_llm_core.workload.files.logs import INPUT_COLUMNS, OUTPUT_COLUMNS, Log, read_log
from locust_llm_core.workload.profile import LARGEST_CV

# Bins end at these shares, closely around the median and p95 so that both are kept.
_BIN_ENDS = (0.1, 0.25, 0.45, 0.5, 0.55, 0.75, 0.9, 0.94, 0.95, 0.96, 0.99)
_WIDEST_BIN = 1.5  # its last length over its first
_OWN_BIN_SHARE = 0.02  # a length this common is a spike, such as a max_tokens limit
_FEWEST_FOR_ARRIVALS = 20


def fit_profile(path: Path, name: str) -> str:
    """The profile's YAML. The rate is a load level, so it goes in a comment as a flag."""
    log = read_log(path)
    lines = [f"# Fitted to a log of real requests.\nname: {json.dumps(name, ensure_ascii=False)}"]
    for columns, logged in ((INPUT_COLUMNS, log.input_tokens), (OUTPUT_COLUMNS, log.output_tokens)):
        if not (lengths := sorted(filter(None, logged))):
            raise InputError(
                f"{path} has no successful request with a count of {columns[0]}. "
                f"Name that column {columns[0]} or {columns[1]}."
            )
        lines += _length_lines(columns[0], lengths, left_out=len(logged) - len(lengths))
    return "\n".join([*lines, *_arrival_lines(log), ""])


def _length_lines(field: str, lengths: list[int], left_out: int) -> list[str]:
    median, p95 = (lengths[math.ceil(share * len(lengths)) - 1] for share in (0.5, 0.95))
    comment = f"# {len(lengths):,} requests: median {median:,}, p95 {p95:,}."
    if left_out:
        comment += f" Left out: {left_out:,} that failed, were cancelled or had no count."
    if lengths[0] == lengths[-1]:
        return [comment, f"{field}: {median}"]
    bins = [f"    {bin_name(first, last)}: {count}" for first, last, count in _bins(lengths)]
    return [comment, f"{field}:", "  distribution: histogram", "  bins:", *bins]


def _bins(lengths: list[int]) -> list[tuple[int, int, int]]:
    spike = max(2, _OWN_BIN_SHARE * len(lengths))
    bins: list[tuple[int, int, int]] = []
    seen, current = 0, None
    for length, count in Counter(lengths).items():
        group = None if count >= spike else bisect.bisect(_BIN_ENDS, seen / len(lengths))
        if group is not None and group == current and length <= bins[-1][0] * _WIDEST_BIN:
            bins[-1] = (bins[-1][0], length, bins[-1][2] + count)
        else:
            bins.append((length, length, count))
        seen, current = seen + count, group
    return bins


def _arrival_lines(log: Log) -> list[str]:
    times = sorted(log.at_s)
    if log.cells > 1:
        return [f"# No rate was fitted: the log mixes the loads of {log.cells} cells."]
    if len(times) < _FEWEST_FOR_ARRIVALS or not times[-1]:
        return [
            f"# No rate was fitted: that takes {_FEWEST_FOR_ARRIVALS} requests, and a column such "
            "as timestamp that tells them apart."
        ]
    rate = (len(times) - 1) / times[-1]
    cv = _gap_cv(times, rate)
    if cv < 0.1:
        process = "constant"
    elif abs(cv - 1) < 0.1:
        process = "poisson"
    else:
        process = f"{{process: gamma, cv: {min(cv, LARGEST_CV):.3g}}}"
    return [
        f"# The log spans {times[-1]:,.1f} s, and its gaps have a cv of {cv:.3g}.",
        f"# For the same load, run with --rate {float(f'{rate:.4g}'):g}",
        f"arrivals: {process}",
    ]


def _gap_cv(times: list[float], rate: float) -> float:
    gaps = [after - before for before, after in itertools.pairwise(times)]
    if gaps.count(0) > 0.05 * len(gaps) and all(time.is_integer() for time in times):
        # Rounded times would make steady traffic look bursty. Counts in a window are not misled:
        # their variance over their mean tends to the square of the gaps' cv.
        tick_s = math.gcd(*map(int, times))
        window_s = tick_s * math.ceil(20 / rate / tick_s)
        counts = Counter(time // window_s for time in times)
        inner = [counts[index] for index in range(1, int(times[-1] // window_s))]
        if len(inner) >= 10 and any(inner):
            return math.sqrt(statistics.variance(inner) / statistics.fmean(inner))
    return math.sqrt(statistics.fmean((gap * rate - 1) ** 2 for gap in gaps))
