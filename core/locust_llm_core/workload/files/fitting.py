"""Writes the profile that describes a log of real requests."""

import bisect
import itertools
import json
import math
import statistics
from collections import Counter
from typing import NamedTuple

from locust_llm_core.errors import InputError
from locust_llm_core.text import one_line
from locust_llm_core.workload.content.length_tie import fit_tie
from locust_llm_core.workload.distributions import bin_name
from locust_llm_core.workload.files.logs.hash_ids import read_prefixes
from locust_llm_core.workload.files.logs.reading import Log, SayColumn
from locust_llm_core.workload.files.logs.times import rounding_s
from locust_llm_core.workload.profile import LARGEST_CV

# Bins end at these shares, closely around the median and p95 so that both are kept.
_BIN_ENDS = (0.1, 0.25, 0.45, 0.5, 0.55, 0.75, 0.9, 0.94, 0.95, 0.96, 0.99)
_WIDEST_BIN = 1.5  # its last length over its first
_OWN_BIN_SHARE = 0.02  # a length this common is a spike, such as a max_tokens limit
_FEWEST_FOR_ARRIVALS = 20
_REQUESTS_IN_A_WINDOW, _FEWEST_WINDOWS = 20, 10
_CV_TOLERANCE = 0.1
_LEAST_SHARE = 0.005


class Fit(NamedTuple):
    yaml: str
    notes: list[str]  # on what was left out or assumed, which the YAML also holds as comments


def fit_profile(log: Log, name: str, say_column: SayColumn) -> Fit:
    """Fit the requests that succeeded. The rate is a load, so it goes in a comment as a flag."""
    notes = list(log.notes)
    if failed := log.failed.count(True):
        notes.append(
            f"Left out of the lengths and the rate: {failed:,} of {len(log.failed):,} requests, "
            "which failed, were cancelled or have no output."
        )
    shared_tokens = 0
    if log.hash_ids and any(log.input_tokens):
        prefixes, note = read_prefixes(log)
        shared_tokens = sum(prefixes.shared_tokens)
        notes.append(one_line(note))
    lines = ["# Fitted to a log of real requests.", *(f"# {note}" for note in notes)]
    lines.append(f"name: {json.dumps(name, ensure_ascii=False)}")
    for field, logged in (("input_tokens", log.input_tokens), ("output_tokens", log.output_tokens)):
        if not (lengths := sorted(filter(None, logged))):
            raise InputError(
                f"{log.path} has no successful request with a count of {field}. Name that column "
                f"{field}, or give {say_column(field, 'NAME')}."
            )
        lines += _length_lines(field, lengths, uncounted=len(logged) - failed - len(lengths))
    lines += _tie_lines(log)
    if (share := shared_tokens / sum(filter(None, log.input_tokens))) >= _LEAST_SHARE:
        lines += [
            "# By the hash_ids, this share of the input repeats the start of an earlier prompt.",
            "# One prefix always fits a cache: replay the trace to see if the cache is too small.",
            f"shared_prefix: {{share: {share:.3f}}}",
        ]
    return Fit("\n".join([*lines, *_arrival_lines(log), ""]), notes)


def _tie_lines(log: Log) -> list[str]:
    both = zip(log.input_tokens, log.output_tokens, strict=True)
    if not (tie := fit_tie([(inputs, outputs) for inputs, outputs in both if inputs and outputs])):
        return []
    width = len(str(max(map(max, tie))))
    return [
        "# Requests by their prompt's length (rows) and their reply's (columns), shortest first.",
        "length_tie:",
        *(f"  - [{', '.join(f'{count:{width}}' for count in row)}]" for row in tie),
    ]


def _length_lines(field: str, lengths: list[int], uncounted: int) -> list[str]:
    median, p95 = (lengths[math.ceil(share * len(lengths)) - 1] for share in (0.5, 0.95))
    comment = f"# {len(lengths):,} requests: median {median:,}, p95 {p95:,}."
    if uncounted:
        comment += f" Left out: {uncounted:,} that had no count."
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
    times = sorted(time for time, failed in zip(log.at_s, log.failed, strict=False) if not failed)
    if log.cells > 1:
        return [f"# No rate was fitted: the log mixes the loads of {log.cells} cells."]
    if log.unit_is_doubtful:
        return ["# No rate was fitted: the times are in doubt, as said above."]
    if len(times) < _FEWEST_FOR_ARRIVALS or times[0] == times[-1]:
        return [
            f"# No rate was fitted: that takes {_FEWEST_FOR_ARRIVALS} requests, and a column such "
            "as timestamp that tells them apart."
        ]
    times = [time - times[0] for time in times]
    rate = (len(times) - 1) / times[-1]
    spans = f"# The log spans {times[-1]:,.1f} s"
    same_load = f"# For the same load, run with --rate {float(f'{rate:.4g}'):g}"
    gaps = [after - before for before, after in itertools.pairwise(times)]
    cv = math.sqrt(statistics.fmean((gap * rate - 1) ** 2 for gap in gaps))
    tolerance = _CV_TOLERANCE
    # Rounded times would make steady traffic look bursty. Counts in a window are not misled:
    # their variance over their mean tends to the square of the gaps' cv.
    if cv >= _CV_TOLERANCE and (step_s := rounding_s(times)):
        spans += f" in steps of {step_s:.3g} s"
        if len(counts := _window_counts(times, rate, step_s)) < _FEWEST_WINDOWS or not any(counts):
            return [f"{spans}, which are too few to show bursts.", same_load, "arrivals: poisson"]
        cv = math.sqrt(statistics.variance(counts) / statistics.fmean(counts))
        tolerance = max(tolerance, 2 / math.sqrt(2 * len(counts)))  # two standard errors
    if cv < _CV_TOLERANCE:
        process = "constant"
    elif abs(cv - 1) < tolerance:
        process = "poisson"
    else:
        process = f"{{process: gamma, cv: {min(cv, LARGEST_CV):.3g}}}"
    return [f"{spans}, and its gaps have a cv of {cv:.3g}.", same_load, f"arrivals: {process}"]


def _window_counts(times: list[float], rate: float, step_s: float) -> list[int]:
    """Count the requests in windows of whole steps, less the first and last, which may be cut."""
    steps = round(times[-1] / step_s)
    width = math.ceil(_REQUESTS_IN_A_WINDOW / rate / step_s)
    width = max(1, min(width, steps // (_FEWEST_WINDOWS + 1)))
    counts = Counter(round(time / step_s) // width for time in times)
    return [counts[index] for index in range(1, steps // width)]
