"""`locust-llm calibrate`: a short run that is made to fit a twin."""

import argparse
import dataclasses
import functools
import signal
from pathlib import Path
from typing import TYPE_CHECKING

from locust_llm.cli.importing import locust_imported
from locust_llm.cli.predict import add_options
from locust_llm.master.options import RunCommandOptions
from locust_llm.server.options import ServerOptions
from locust_llm_core.errors import InputError
from locust_llm_core.flags import flag
from locust_llm_reports.twin.options import LimitOptions

if TYPE_CHECKING:
    from locust_llm.master.run import RunSpec

EXAMPLE = "locust-llm calibrate --host http://localhost:8000 --out runs/calibration"

SERVER_FLAGS = [name for name in ServerOptions.declared() if name != "hosts"]
_FLAGS = (*SERVER_FLAGS, "out", "label", "hardware", "model_config", "processes")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        "State the limits that you know. The others are read from the server, or fitted."
    )
    add_options(parser, RunCommandOptions, [*_FLAGS, "launch", "launch_timeout"])
    LimitOptions.add_flags(parser)


def main(arguments: argparse.Namespace) -> int:
    stated = LimitOptions.parse(LimitOptions.given(arguments))
    given = RunCommandOptions.given(arguments)
    if "," in given.get("host", "").partition("?")[0]:
        raise InputError(f"{flag('host')}: a twin models one replica. Name a single one.")
    with locust_imported():
        from locust_llm.hooks.commands.run_command import run_variants
        from locust_llm.master.levels.calibration import Calibration, calibration_curves
        from locust_llm.master.recorder import unused_folder

    def as_calibration(spec: "RunSpec") -> "RunSpec":
        del spec.options.typed["profile"]
        words = RunCommandOptions.repeating_flags(spec.options.typed)
        return dataclasses.replace(
            spec,
            curves=calibration_curves(next(iter(spec.curves[0].workloads))),
            sweep=functools.partial(Calibration, stated=stated.limits),
            command=["locust-llm", "calibrate", *words, *LimitOptions.as_flags(stated.typed)],
            resumable=False,
            writes_report=False,
        )

    folder = Path(given.get("out") or unused_folder(None, "calibration")).expanduser()
    if exit_code := run_variants(given | {"out": str(folder)}, resume=False, adapt=as_calibration):
        return exit_code

    # Only now, so that the load had the process to itself.
    from locust_llm_reports.formats.terminal import print_report
    from locust_llm_reports.twin_reports import write_calibration

    # The run's own handlers would hold these back until the fit is over.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    print("Fitting the twin.", flush=True)
    print_report(write_calibration(folder))
    return 0
