"""Carrying a run on, with the settings that it was started with."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path

from locust_llm.harness.options import OPTIONS
from locust_llm.harness.settings import Settings, parse_settings
from locust_llm_reports.errors import InputError
from locust_llm_reports.runs.manifest import Manifest


def resumed_settings(given: Mapping[str, str], earlier: Manifest, folder: Path) -> Settings:
    free = {option.name for option in OPTIONS if option.may_change_on_resume} | {"out"}
    saved = {name: str(value) for name, value in earlier.options.items()}
    if "users" not in saved and "rate" not in saved and saved.get("hold"):
        raise InputError(f"--resume: {folder} held users until stopped, so no cell is missing.")
    saved |= {"model": earlier.server.model, "label": earlier.label}
    saved |= {name: text for name, text in given.items() if name in free}
    settings = parse_settings(saved)
    for name, text in given.items():
        if _meaning(parse_settings(saved | {name: text})) != _meaning(settings):
            had = f"{saved[name]!r}" if name in saved else "its default"
            raise InputError(
                f"--{name.replace('_', '-')} {text} conflicts with {folder}, which was run with "
                f"{had}. Leave the flag out to resume, or start a new run in another --out."
            )
    return settings


def _meaning(settings: Settings) -> Settings:
    return dataclasses.replace(settings, options={})


def carry_on(earlier: Manifest, fresh: Manifest) -> Manifest:
    """The earlier run's record, ready for more cells."""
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
    earlier.notes = [note for note in earlier.notes if not note.startswith("Stopped: ")]
    earlier.notes += [note for note in fresh.notes if note not in earlier.notes]
    return earlier
