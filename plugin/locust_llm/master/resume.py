"""Carrying a run on, with the settings that it was started with."""

from collections.abc import Mapping
from pathlib import Path

from locust_llm.master.options import DEFAULT_USERS, RunCommandOptions
from locust_llm.server.launch.variants import redacted
from locust_llm_core.errors import InputError
from locust_llm_core.flags import flag
from locust_llm_core.options import whole_path
from locust_llm_core.runfolder.records import RUN_FILE, RunInfo, read_run_info


def earlier_run(given: Mapping[str, str]) -> RunInfo | None:
    """Return the run in --out. None lets one command start a run or carry it on, as a pod needs."""
    folder = Path(given["out"]).expanduser()
    if "host" in given and not (folder / RUN_FILE).exists():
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
    saved |= {"model": earlier.server.model, "label": earlier.label}
    if "users" not in saved and "rate" not in saved and given.get("users"):
        saved["users"] = ",".join(map(str, DEFAULT_USERS))
    saved |= {name: text for name, text in given.items() if declared[name].may_change_on_resume}
    options = RunCommandOptions.parse(saved)
    for name, text in given.items():
        if _meaning(RunCommandOptions.parse(saved | {name: text}), name) != _meaning(options, name):
            had = f"{saved[name]!r}" if name in saved else "its default"
            raise InputError(
                f"{flag(name)} {text} conflicts with {folder}, which was run with {had}. "
                "Leave the flag out to resume, or start a new run in another --out."
            )
    return options


def _check_launch(given: Mapping[str, str], saved: Mapping[str, str], folder: str) -> None:
    if "launch" in given and redacted(given["launch"]) != saved.get("launch"):
        raise InputError(
            f"--launch conflicts with {folder}, which was run with another server. Give the same "
            "command, or start a new run in another --out."
        )
    if "launch" in saved and "launch" not in given and "host" not in given:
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
    return list(map(whole_path, options.profile)) if name == "profile" else getattr(options, name)


def carry_on(earlier: RunInfo, fresh: RunInfo) -> RunInfo:
    """Return the earlier run's record, ready for more cells."""
    if earlier.profiles != fresh.profiles:
        raise InputError(
            "--resume: a profile or its dataset has changed since the run began, or the server's "
            "context has. Restore it, or start a new run in another --out."
        )
    for record in earlier.cells:
        if record.state == "running":
            record.state = "abandoned"
    earlier.state, earlier.options = "running", fresh.options
    if earlier.server != fresh.server:
        fresh.notes.append("The server's version or limits changed before the run was resumed.")
    earlier.notes = [note for note in earlier.notes if note != earlier.stop_note]
    earlier.stop_note = ""
    earlier.notes += [note for note in fresh.notes if note not in earlier.notes]
    return earlier
