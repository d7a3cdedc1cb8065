"""`locust-llm predict`: a run's report from a twin of the server, with no load sent."""

import argparse
import gc
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from locust_llm.master.options import DEFAULT_PROFILES, LoadOptions
from locust_llm_core.errors import InputError
from locust_llm_core.flags import command_line_flag, flag
from locust_llm_core.options import Options, add_flag
from locust_llm_reports.options import AdviceOptions, ReportOptions
from locust_llm_reports.twin.options import LimitOptions

if TYPE_CHECKING:
    from locust_llm_reports.twin.predicting import Asked

EXAMPLE = """\
locust-llm predict runs/calibration --profile rag --rate auto --slo 'ttft_p95<1.2s'
locust-llm predict runs/calibration --against runs/sweep"""

READING = ("column", "latency_unit", "hardware", "model_config")  # the options for the sources
_OF_A_COMPARISON = ("baseline", "fail_on_regression", "replicas")
_REPORTING = [
    name
    for name in ReportOptions.declared()
    if name not in (*LoadOptions.declared(), *_OF_A_COMPARISON)
]


def add_sources(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "sources",
        nargs="+",
        type=Path,
        metavar="SOURCE",
        help="a twin.json, or run folders or imported results to fit a twin to",
    )
    parser.add_argument("--out", metavar="DIR", help="default: a new folder under runs/")


def add_options(
    parser: argparse.ArgumentParser, owner: type[Options], names: Iterable[str]
) -> None:
    """Add only these of a class's flags."""
    for name in names:
        declared = owner.declared()[name]
        add_flag(parser, [command_line_flag(name), *filter(None, [declared.short_flag])], declared)


def only(given: Mapping[str, str], names: Iterable[str]) -> dict[str, str]:
    return {name: given[name] for name in names if name in given}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "With no --profile or load, the defaults are those of `locust-llm run`."
    add_sources(parser)
    parser.add_argument(
        "--against",
        nargs="+",
        action="extend",
        type=Path,
        metavar="SOURCE",
        help="predict these measurements as they were run, and show the errors",
    )
    add_options(parser, LoadOptions, [name for name in LoadOptions.declared() if name != "out"])
    LimitOptions.add_flags(parser)
    add_options(parser, ReportOptions, _REPORTING)


def main(arguments: argparse.Namespace) -> int:
    # Replays keep what they make, and searching it for garbage would take a sixth of the time.
    gc.set_threshold(1_000_000)
    import msgspec

    from locust_llm_reports import twin_reports
    from locust_llm_reports.formats.terminal import print_report
    from locust_llm_reports.twin.loading import load_measurements, load_twin
    from locust_llm_reports.twin.predicting import predict

    load = LoadOptions.parse(LoadOptions.given(arguments))
    limits = LimitOptions.parse(LimitOptions.given(arguments))
    options = ReportOptions.parse(only(ReportOptions.given(arguments), _REPORTING))
    reading = ReportOptions.parse(only(options.typed, READING))
    others = arguments.against or []
    folder = twin_reports.folder_for(load.out, "predict", [*arguments.sources, *others])
    if others:
        _refuse_with_against([*load.typed, *AdviceOptions.given(arguments)])
        measured = load_measurements(others, ReportOptions.parse(only(options.typed, READING[:2])))
    else:
        curves = asked_curves(load, options)

    fitted = load_twin(arguments.sources, reading)
    if load.label:
        fitted = msgspec.structs.replace(fitted, label=load.label)
    twin = limits.applied_to(fitted)
    if others:
        shared = {p.resolve() for p in arguments.sources} & {p.resolve() for p in others}
        cautions = [f"The twin was fitted to {path.name}, which flatters it." for path in shared]
        report = twin_reports.write_against(fitted, measured, limits.limits, folder, *cautions)
    else:
        prediction = predict(twin, curves, options, load.seed)
        report = twin_reports.write_prediction(prediction, fitted, folder, options)
    print_report(report)
    return report.exit_code


def _refuse_with_against(names: Iterable[str]) -> None:
    for name in names:
        if name not in ("out", "label", *READING):
            raise InputError(f"--against predicts each cell as it was run. Leave {flag(name)} out.")


def asked_curves(load: LoadOptions, advice: AdviceOptions) -> "list[Asked]":
    """Return the curves that a run with these options would measure."""
    from locust_llm.master.plan import UserClass, plan_curves
    from locust_llm_reports.twin.predicting import Asked

    load = LoadOptions.parse({"profile": DEFAULT_PROFILES} | load.typed)
    curves = plan_curves(load, [UserClass("User")])
    each_profile = len(curves) // len(load.profile)
    asked = [
        Asked(c.workload, c.axis, c.loads, c.levels_to_choose, load.profile[n // each_profile])
        for n, c in enumerate(curves)
        if c.workload
    ]
    if advice.slo:
        names = {one.workload.name for one in asked}
        names |= {part.name for one in asked for part in one.workload.parts}
        advice.slo.check_parts(names, flag("slo"))
    return asked
