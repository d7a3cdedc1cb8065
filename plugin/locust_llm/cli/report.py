"""`locust-llm report`: curves and advice from run folders or imported results."""

import argparse
from pathlib import Path

from locust_llm_reports.options import ReportOptions


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "sources",
        nargs="+",
        type=Path,
        metavar="RUN_OR_FILE",
        help="a run folder, a table of results, what vLLM's or SGLang's benchmark or Locust's "
        "--csv wrote, or a folder of these",
    )
    parser.add_argument(
        "--out", type=Path, metavar="DIR", help="default: the run's folder, or one under runs/"
    )
    ReportOptions.add_flags(parser)


def main(arguments: argparse.Namespace) -> int:
    from locust_llm_reports.formats.terminal import print_report
    from locust_llm_reports.report import write_report

    options = ReportOptions.parse(ReportOptions.given(arguments))
    report = write_report(arguments.sources, arguments.out, options)
    print_report(report)
    return report.exit_code
