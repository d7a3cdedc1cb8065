"""`locust-llm plan`: the replicas, the cost and the autoscaler for a day's traffic."""

import argparse
from dataclasses import dataclass
from pathlib import Path

from locust_llm_core.options import Option
from locust_llm_reports.advice.fleet.options import FleetOptions
from locust_llm_reports.options import ReportOptions

EXAMPLE = (
    "locust-llm plan runs/12b runs/27b --traffic day.csv --slo 'ttft_p95<1s' "
    "--price-per-hour 10.8 --startup 10m --spike 3 --out runs/plan"
)
_NOT_FOR_A_PLAN = ("target_rate", "baseline", "fail_on_regression", "junit")


@dataclass(frozen=True, kw_only=True)
class _ReportFlags(ReportOptions):
    @classmethod
    def declared(cls) -> dict[str, Option]:
        return {n: each for n, each in ReportOptions.declared().items() if n not in _NOT_FOR_A_PLAN}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "sources",
        nargs="+",
        type=Path,
        metavar="SOURCE",
        help="run folders or imported results, one for each model, or a twin.json",
    )
    parser.add_argument("--out", type=Path, metavar="DIR", help="default: a folder under runs/")
    FleetOptions.add_flags(parser)
    _ReportFlags.add_flags(parser)


def main(arguments: argparse.Namespace) -> int:
    from locust_llm_reports.formats.terminal import print_report
    from locust_llm_reports.plan import write_plan

    advice = ReportOptions.parse(_ReportFlags.given(arguments))
    options = FleetOptions.parse(FleetOptions.given(arguments))
    report = write_plan(arguments.sources, arguments.out, advice, options)
    print_report(report)
    return report.exit_code
