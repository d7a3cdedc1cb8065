"""The tests that the page starts: new ones, and more levels for a saved run."""

import dataclasses
from collections.abc import Callable, Mapping
from itertools import pairwise
from pathlib import Path
from typing import Any

from locust.env import Environment

from locust_llm.hooks.events import LocustHooks
from locust_llm.hooks.signals import Signals
from locust_llm.hooks.user import described
from locust_llm.master.options import RunOptions
from locust_llm.master.resume import resumed_curves, resumed_options
from locust_llm.master.run import Run, RunSpec
from locust_llm.web.form import Form
from locust_llm.web.saved_runs import SavedRuns
from locust_llm_core.errors import InputError
from locust_llm_core.runfolder.records import RunInfo, read_run_info

_OWN_LOCUSTFILE = Path(__file__).with_name("locustfile.py")
# What the command line says of these replaces what a run has saved, as with `run --resume`.
_ACCESS = ("api_key_env", "api_key_file", "api_key_header", "header", "ca_file")


class PageTests(LocustHooks):
    def __init__(self, environment: Environment, signals: Signals, form: Form) -> None:
        super().__init__(environment, signals, form.targets_of)
        self.form, self.saved = form, SavedRuns(form.out)
        self.resumed: RunSpec | None = None  # takes the place of the form at the next start
        self.before_report: Callable[[Run], None] = lambda _: None

    def plan_more_levels(self, posted: Mapping[str, str]) -> RunSpec:
        """Return the plan that adds the posted levels to a run, or runs what it lacks."""
        if self.environment.shape_class:
            raise InputError(
                "The locustfile's load shape sets the users, so no level can be added."
            )
        if self._suite.others:
            raise InputError(
                "Levels cannot be added beside a suite's other users, whose load is not saved. "
                "Sweep them in a new test."
            )
        name = posted["resume_run"]
        folder = self.saved.folder_of(name)
        earlier = self._as_a_sweep(read_run_info(folder), name)
        given = {k: v for k, v in RunOptions.given(self._options, "llm_").items() if k in _ACCESS}
        given |= {"out": str(folder), **_levels_posted(posted, earlier)}
        if "launch" in earlier.options:  # its server must be running: the page launches none
            given["hosts" if "hosts" in earlier.options else "host"] = earlier.server.host
        options = resumed_options(given, earlier)
        targets = self.form.targets_of(options)
        curves = resumed_curves(options, list(map(described, self.form.classes([]))), earlier)
        if not {curve.name for curve in curves} >= {record.profile for record in earlier.cells}:
            raise InputError(f"{name} was measured with other users than this page's.")
        return RunSpec(
            options=options,
            targets=targets,
            curves=curves,
            command=earlier.command,
            earlier=earlier,
            stop_timeout_s=self.environment.stop_timeout or 0.0,
        )

    def command_for(self, run: Run, levels: list[int]) -> list[str]:
        """Return the command that sweeps the levels that a run held by hand."""
        sweep = {"users": ",".join(map(str, levels))}
        if run.spec.run_time_s and len(levels) == 1:
            sweep["duration"] = f"{run.spec.run_time_s:g}s"
        if self._plays_only_profiles():
            return [
                "locust-llm",
                "run",
                *RunOptions.repeating_flags(run.spec.options.typed | sweep),
            ]
        words = list(run.spec.command)
        if run.spec.run_time_s:  # it would cut the sweep short
            del words[words.index("-t") : words.index("-t") + 2]
        if self._suite.others:  # in a sweep, -u counts only those
            users = self._options.num_users
            words[words.index("-u") + 1] = str(users - self._suite.llm_share(users))
        return words + RunOptions.as_flags(sweep, "llm-")

    def _plan(self) -> RunSpec:
        resumed, self.resumed = self.resumed, None
        spec = resumed or super()._plan()
        if self._plays_only_profiles() and resumed:  # for Locust's heading
            self.environment.host = ",".join(spec.options.urls)
        elif self._plays_only_profiles() and not spec.manual:
            flags = RunOptions.repeating_flags(spec.options.typed)
            spec = dataclasses.replace(spec, command=["locust-llm", "run", *flags])
        return dataclasses.replace(spec, before_report=self.before_report)

    def _plays_only_profiles(self) -> bool:
        """Tell whether this is `locust-llm web`, whose locustfile is no file of the user's."""
        return Path(self._options.locustfile) == _OWN_LOCUSTFILE

    def _as_a_sweep(self, earlier: RunInfo, name: str) -> RunInfo:
        """Return the run as one that can be carried on. This page has what run.json lacks."""
        if earlier.resumable:
            return earlier
        has_same_users = ("-f", self._options.locustfile) in pairwise(earlier.command)
        if not (has_same_users or "profile" in earlier.options):
            raise InputError(
                f"{name} was measured with the users of another locustfile. To add levels to it, "
                "start the page with that file."
            )
        if not earlier.finished_cells and "hold" in earlier.options:
            raise InputError(f"{name} has no level to add to. Start a new test.")
        options: dict[str, Any] = {k: v for k, v in earlier.options.items() if k != "hold"}
        if not options.keys() & {"users", "rate"}:
            held = sorted({record.users for record in earlier.finished_cells if record.users})
            options["users"] = ",".join(map(str, held))
        earlier.options, earlier.resumable = options, True
        return earlier


def _levels_posted(posted: Mapping[str, str], earlier: RunInfo) -> dict[str, str]:
    """Return the options that name the levels, and the one curve that they are for."""
    if not (levels := posted.get("resume_levels", "").strip()):
        return {}
    given = {"rate" if posted.get("resume_axis") == "rate" else "users": levels}
    profile, length = posted.get("resume_profile", ""), posted.get("resume_input_tokens", "")
    profiles = {record.profile for record in earlier.cells}
    if profile in profiles and len(profiles) > 1:
        given["profile"] = profile
    if length and "," in str(earlier.options.get("input_tokens", "")):
        given["input_tokens"] = length
    return given
