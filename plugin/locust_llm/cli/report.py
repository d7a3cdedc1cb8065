"""`locust-llm report`: curves and advice from run folders or imported results."""

import argparse
from dataclasses import fields
from pathlib import Path

from locust_llm_reports.options import ReportOptions

_FLAGS = {
    "advice": (
        ("--slo", "LIMITS", "like 'ttft_p95<1.2s,e2e_p99<30s'; exit 1 if no level meets them"),
        ("--target-rate", "R", "requests per second to size the fleet for"),
        ("--headroom", "PCT", "the share of each replica to leave unused; default: 20"),
        ("--price-per-hour", "PRICE", "what one replica costs"),
        ("--replicas", "N", "replicas that were behind the host; default: 1"),
        ("--hardware", "CHIPS", "one replica's chips, like v6e-2x2, for the roofline check"),
        ("--model-config", "NAME_OR_FILE", "the model's config.json, for the roofline check"),
        ("--deployment", "NAME", "the Deployment that autoscaling/ scales; default: vllm"),
        ("--namespace", "NAME", "its namespace; default: default"),
    ),
    "comparison": (
        ("--baseline", "LABEL", "compare with this run, and divide all throughput by its own"),
        ("--fail-on-regression", "PCT", "exit 1 if a run is this much worse than the first"),
    ),
    "imported results": (
        ("--label", "TEXT", "their name; default: the model column, or else the file's name"),
        ("--input-tokens", "N", "the prompts' length, where no column gives it"),
        ("--output-tokens", "N", "the replies' length, where no column gives it"),
        ("--latency-unit", "UNIT", "s or ms, for latency columns that name none"),
    ),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "sources",
        nargs="+",
        type=Path,
        metavar="RUN_OR_FILE",
        help="a run folder, a CSV of results, or the JSON of `vllm bench serve`",
    )
    parser.add_argument(
        "--out", type=Path, metavar="DIR", help="default: the run's folder, or one under runs/"
    )
    for title, flags in _FLAGS.items():
        group = parser.add_argument_group(title)
        for flag, metavar, purpose in flags:
            group.add_argument(flag, default="", metavar=metavar, help=purpose)
    group.add_argument(
        "--column",
        action="append",
        default=[],
        metavar="FIGURE=HEADING",
        help="say what a column holds, like users=Clients or 'ttft_p95_ms=First token'; repeatable",
    )


def main(arguments: argparse.Namespace) -> int:
    from locust_llm_reports.formats.terminal import print_report
    from locust_llm_reports.report import write_report

    given = {field.name: getattr(arguments, field.name) for field in fields(ReportOptions)}
    given["column"] = tuple(arguments.column)
    report = write_report(arguments.sources, arguments.out, ReportOptions(**given))
    print_report(report)
    return report.exit_code
