"""Carrying a run on, with the settings that it was started with and any further levels."""

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from msgspec.structs import asdict

from locust_llm.master.added_levels import with_added_levels
from locust_llm.master.options import RunCommandOptions
from locust_llm.master.plan import CurveSpec, UserClass, plan_curves
from locust_llm.server.launch.variants import is_saved_as
from locust_llm_core.errors import InputError
from locust_llm_core.flags import flag
from locust_llm_core.options import whole_path
from locust_llm_core.runfolder.records import RUN_FILE, RunInfo, read_run_info
from locust_llm_core.workload.files.loading import load_workload
from locust_llm_core.workload.workload import Workload

_LOADS = ("users", "rate")
_NARROWING = ("profile", "input_tokens")  # beside a load, these say which curves it is for


def earlier_run(given: Mapping[str, str]) -> RunInfo | None:
    """Return the run in --out. None lets one command start a run or carry it on, as a pod needs."""
    folder = Path(given["out"]).expanduser()
    if given.keys() & {"host", "hosts"} and not (folder / RUN_FILE).exists():
        return None
    return read_run_info(folder)


def resumed_options(given: Mapping[str, str], earlier: RunInfo) -> RunCommandOptions:
    """Return the saved options, with those given now that may change. Refuse any other change."""
    folder, declared = given["out"], RunCommandOptions.declared()
    saved = {name: str(value) for name, value in earlier.options.items()}
    if not earlier.resumable:
        raise _needs_locust(saved, folder)
    _check_launch(given, saved, folder)
    if given.keys() & {"processes", "expect_workers"}:
        saved = {k: v for k, v in saved.items() if k not in ("processes", "expect_workers")}
    if given.keys() & {"api_key_env", "api_key_file"}:
        saved = {k: v for k, v in saved.items() if k not in ("api_key_env", "api_key_file")}
    if "header" in given and "header" in saved:  # so that none is left out unnoticed
        given = {
            **given,
            "header": "\n".join(dict.fromkeys(f"{saved['header']}\n{given['header']}".split("\n"))),
        }
    saved |= {"model": earlier.server.model, "label": earlier.label}
    added = {}
    if given.keys() & _LOADS:
        added = {name: text for name, text in given.items() if name in (*_LOADS, *_NARROWING)}
        given = {name: text for name, text in given.items() if name not in added}
    saved |= {name: text for name, text in given.items() if declared[name].may_change_on_resume}
    options = RunCommandOptions.parse(saved)
    for name, text in given.items():
        if _meaning(RunCommandOptions.parse(saved | {name: text}), name) != _meaning(options, name):
            had = f"{saved[name]!r}" if name in saved else "its default"
            raise InputError(
                f"{flag(name)} {text} conflicts with {folder}, which was run with {had}. "
                "Leave the flag out to resume, or start a new run in another --out."
            )
    return replace(options, added_load=added)


def _check_launch(given: Mapping[str, str], saved: Mapping[str, str], folder: str) -> None:
    if "launch" in given and not is_saved_as(given["launch"], saved.get("launch", "")):
        raise InputError(
            f"--launch conflicts with {folder}, which was run with another server. Give the same "
            "command, or start a new run in another --out."
        )
    if "launch" in saved and "launch" not in given and not given.keys() & {"host", "hosts"}:
        raise InputError(
            f"--resume: {folder} launched its server, and a saved command is never run. Give "
            "--launch again, or start the server and give --host."
        )


def _needs_locust(saved: Mapping[str, str], folder: str) -> InputError:
    if "hold" in saved:
        return InputError(f"--resume: {folder} held users until stopped, so no cell is missing.")
    return InputError(
        f"--resume: {folder} took its profile or its users from `locust`, so they are not "
        "saved. Run the missing levels there, and give both folders to `locust-llm report`."
    )


def _meaning(options: RunCommandOptions, name: str) -> object:
    if name in ("host", "hosts"):
        return sorted(options.urls)
    return list(map(whole_path, options.profile)) if name == "profile" else getattr(options, name)


def resumed_curves(
    options: RunCommandOptions, user_classes: Sequence[UserClass], earlier: RunInfo
) -> list[CurveSpec]:
    """Return the run's curves with all their levels, and save any new ones in `earlier`."""
    return with_added_levels(_first_curves(options, user_classes, earlier), options, earlier)


def _first_curves(
    options: RunCommandOptions, user_classes: Sequence[UserClass], earlier: RunInfo
) -> list[CurveSpec]:
    """Return the curves as the run began, with files read in the way that gives its prompts."""
    with contextlib.suppress(InputError):
        if _gives_saved_profiles(curves := plan_curves(options, user_classes), earlier):
            return curves
    with contextlib.suppress(InputError):
        curves = plan_curves(options, user_classes, load=_load_as_first_release)
        if _gives_saved_profiles(curves, earlier):
            return curves
    return plan_curves(options, user_classes)  # this raises, or `carry_on` will


def _gives_saved_profiles(curves: Sequence[CurveSpec], earlier: RunInfo) -> bool:
    described = [workload.describe() for curve in curves for workload in curve.workloads.values()]
    return all(profile in _requests_of(described) for profile in _requests_of(earlier.profiles))


def _requests_of(profiles: Sequence[dict[str, Any]]) -> list[dict[str, Any]]:
    """Leave out the SLO, which changes no request. The first release left out those of parts."""
    return [profile | {"slo": None} for profile in profiles]


def _load_as_first_release(source: str) -> Workload:
    workload = load_workload(source, first_release=True)
    workload.notes = [
        "This run was begun by an earlier release, which read datasets and logs differently: it "
        "sent no passage, system prompt or tools beside a prompt. The run goes on with the same "
        "requests, so a new run may differ. `locust-llm profile check` shows what that would send."
    ]
    return workload


def carry_on(earlier: RunInfo, fresh: RunInfo) -> RunInfo:
    """Return the earlier run's record, ready for more cells."""
    if _requests_of(earlier.profiles) != _requests_of(fresh.profiles):
        raise InputError(
            "--resume: a profile or its dataset has changed since the run began, or the server's "
            "context has. Restore it, or start a new run in another --out."
        )
    for record in earlier.cells:
        if record.state == "running":
            record.state = "abandoned"
    earlier.state, earlier.options = "running", fresh.options
    then, now = asdict(earlier.server), asdict(fresh.server)
    untold = (None, "unknown")  # by an earlier release, or with no launch command this time
    for name in then:
        if then[name] in untold:
            setattr(earlier.server, name, now[name])
    if any(then[n] != now[n] for n in then if then[n] not in untold and now[n] not in untold):
        fresh.notes.append("The server's version or limits changed before the run was resumed.")
    earlier.notes = [note for note in earlier.notes if note != earlier.stop_note]
    earlier.stop_note = ""
    earlier.notes += [note for note in fresh.notes if note not in earlier.notes]
    return earlier
