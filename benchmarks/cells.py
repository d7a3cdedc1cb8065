"""Measures single cells in virtual time against known truth, and prints docs/metrics.md's tables.

Example: python benchmarks/cells.py --seeds 10
"""

import argparse
import statistics
import sys
import tempfile
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "tests"))

from known_cells import KINDS, covered, truth

SHARES_OF_FULL = (0.02, 0.25, 0.5, 1.0)  # of the users that keep a server full
SHARES_OF_CAPACITY = (0.4, 0.8, 0.9, 1.03, 1.3)
ABOUT_THE_LOAD = {"failures", "overloaded"}  # true findings, at a level that the server cannot take


def percent(flags):
    return f"{statistics.fmean(flags):.1%}" if flags else ""


def cases_of(full, folder):
    """Yield each case, with its share of capacity if it is at a rate."""
    for share in SHARES_OF_FULL:
        yield replace(full, users=max(1, round(share * full.users))), None
    for share in SHARES_OF_CAPACITY:
        yield full.at_share_of_capacity(share, folder), share


def measure_kind(fulls, folder, seeds, kept_up):
    """Return lists of flags by column, and add to `kept_up`'s by share of capacity."""
    flags = defaultdict(list)
    for case, share in (pair for full in fulls for pair in cases_of(full, folder)):
        for seed in range(seeds):
            cell, seconds = case.measure(folder, seed)
            if share:
                kept_up[share].append((cell.kept_up, seconds))
            if share and share > 1:
                continue
            flags["clean"].append(not {each.code for each in cell.warnings} - ABOUT_THE_LOAD)
            for name, holds in covered(cell, truth(case, folder)).items():
                flags["throughput" if "per_s" in name else name.split("_")[1]].append(holds)
    return flags


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=10, help="runs of each cell")
    seeds, kept_up = parser.parse_args().seeds, defaultdict(list)
    print("| Server | Cells | Throughput | p50 | p95 | No warning |\n|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        for kind, fulls in KINDS.items():
            flags = measure_kind(fulls, Path(folder), seeds, kept_up)
            shares = [percent(flags[name]) for name in ("throughput", "p50", "p95", "clean")]
            print(f"| {kind} | {len(flags['clean'])} | {' | '.join(shares)} |", flush=True)
    print("\n| Rate, of capacity | Kept up | Not established | Fell behind | Median time |")
    print("|---|---|---|---|---|")
    for share, outcomes in kept_up.items():
        shares = [percent([got is each for got, _ in outcomes]) for each in (True, None, False)]
        median_s = statistics.median(seconds for _, seconds in outcomes)
        print(f"| {share:.0%} | {' | '.join(shares)} | {median_s:.0f} s |")


if __name__ == "__main__":
    main()
