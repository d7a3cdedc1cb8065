"""`locust-llm report`: curves and advice from run folders or imported results."""

import argparse
from pathlib import Path

from locust_llm_reports.options import ReportOptions

EXAMPLE = """\
locust-llm report runs/sweep --slo 'ttft_p95<1.2s' --target-rate 200 --price-per-hour 10.8
locust-llm report runs/main runs/branch --fail-on-regression 10 --junit gates.xml"""


def add_config_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--config",
        metavar="FILE",
        help="a locust.conf or pyproject.toml, with keys like llm-slo; flags replace its values",
    )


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
    add_config_flag(parser)
    ReportOptions.add_flags(parser)


def main(arguments: argparse.Namespace) -> int:
    from locust_llm_reports.formats.terminal import print_report
    from locust_llm_reports.report import write_report

    given = ReportOptions.given(arguments)
    if arguments.config is not None:
        from locust_llm.hooks.settings.config_file import for_report

        given = for_report(Path(arguments.config), given)
    options = ReportOptions.parse(given)
    report = write_report(arguments.sources, arguments.out, options)
    print_report(report)
    return report.exit_code
