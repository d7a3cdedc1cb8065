"""How well a twin predicts workloads that its fit never saw.

    python benchmarks/twin_accuracy.py TABLE.csv [TABLE.csv ...] [--plot FILE]
    python benchmarks/twin_accuracy.py --fitted CALIBRATION --against RUN [RUN ...]

Each workload of a table is left out in turn, and the whole fit, settings included, is made again.
"""

import argparse
import dataclasses
import statistics
import time
from pathlib import Path

import numpy as np

from locust_llm_reports.options import ReportOptions
from locust_llm_reports.twin.against import predict_as_run
from locust_llm_reports.twin.loading import fit_to, load_measurements
from locust_llm_reports.twin.observations import observe

FIGURES = ("total_tokens_per_s", "tpot_mean_ms", "ttft_mean_ms", "ttft_p95_ms")


def predicted(fitted, others, despite_misfit=False):
    began = time.process_time()
    twin = fit_to(fitted)
    fit_s = time.process_time() - began
    print(f"  fitted in {fit_s:.0f} s: {twin.settings} {twin.misfit}")
    pairs, notes = predict_as_run(twin, observe(others)[0], {})
    for note in notes:
        print(f"  {note}")
    return [] if twin.misfit and not despite_misfit else pairs


def each_workload_left_out(path):
    (source,) = load_measurements([path], ReportOptions())
    pairs = []
    for workload in dict.fromkeys(cell.key.curve[:3] for cell in source.cells):
        kept = [cell for cell in source.cells if cell.key.curve[:3] != workload]
        left_out = [cell for cell in source.cells if cell.key.curve[:3] == workload]
        sides = ([dataclasses.replace(source, cells=cells)] for cells in (kept, left_out))
        pairs += predicted(*sides)
    return pairs


def print_errors(name, pairs):
    print(f"\n| {name} | Cells | Median error | p90 | Inside the range | Median half-width |")
    print("|---|--:|--:|--:|--:|--:|")
    for figure in FIGURES:
        if own := [pair for pair in pairs if pair.figure == figure]:
            median, p90 = np.percentile([abs(pair.error) for pair in own], [50, 90])
            held = statistics.fmean(pair.held for pair in own)
            width = statistics.median(pair.half_width for pair in own)
            print(
                f"| {figure} | {len(own)} | {median:.1%} | {p90:.1%} | {held:.0%} | {width:.1%} |"
            )


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("tables", nargs="*", type=Path)
    parser.add_argument("--fitted", action="append", default=[], type=Path)
    parser.add_argument("--against", action="append", default=[], nargs="+", type=Path)
    parser.add_argument("--despite-misfit", action="store_true", help="judge a refused twin too")
    parser.add_argument("--plot", type=Path)
    arguments = parser.parse_args()
    results = {path.stem: each_workload_left_out(path) for path in arguments.tables}
    for fitted, others in zip(arguments.fitted, arguments.against, strict=True):
        sides = (load_measurements(paths, ReportOptions()) for paths in ([fitted], others))
        results[fitted.name] = predicted(*sides, arguments.despite_misfit)
    for name, pairs in results.items():
        print_errors(name, pairs)
    if arguments.plot:
        from locust_llm_reports.content.twin.against import parity_chart
        from locust_llm_reports.formats.charts.plots import draw

        draw(parity_chart(results, simulated=False), arguments.plot)


if __name__ == "__main__":
    main()
