"""Runs one command at a time, in a child process and a new folder, and tells of its progress."""

import contextlib
import os
import secrets
import shutil
import subprocess
import sys
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import anyio

from locust_llm_core.errors import InputError
from locust_llm_core.flags import command_line_flag
from locust_llm_core.runfolder.keys import describe_load
from locust_llm_core.runfolder.records import CellRecord, read_run_info

Progress = Callable[[float, float | None, str], Awaitable[None]]

_PROGRESS_EVERY_S = 1.0
_HALFWAY_BEATS = 30
_TIME_TO_SAVE_S = 60
_LONGEST_COMPLAINT = 4000


@dataclass(frozen=True)
class Outcome:
    folder: Path
    exit_code: int
    complaint: str  # the command's standard error


class Jobs:
    def __init__(self, root: Path) -> None:
        self._root = root
        self._turn = anyio.Lock()  # a second job would disturb the first one's measurement

    async def carry_out(
        self,
        command: str,
        options: Mapping[str, object],
        progress: Progress,
        *,
        paths: Sequence[str] = (),
        cells: int | None = None,
    ) -> Outcome:
        """Values are joined to their flags and paths follow `--`, so that none can be a flag."""
        folder = self._root / f"{time.strftime('%Y%m%d-%H%M%S')}-{command}-{secrets.token_hex(3)}"
        words = [command, f"--out={folder}"]
        for name, value in options.items():
            if value is not None:
                # Without the space, the lengths 64 and 512 would read as 64,512.
                text = ", ".join(map(str, value)) if isinstance(value, list) else value
                words.append(f"{command_line_flag(name)}={text}")
        words += ["--", *paths] if paths else []
        failure = None
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(_keep_telling, progress, folder, cells)
            async with self._turn:
                try:
                    outcome = await _run(words, folder)
                except (OSError, ValueError) as error:
                    failure = error
            tasks.cancel_scope.cancel()
        if failure:
            raise InputError(f"The command cannot start: {failure}. Check the arguments.")
        return outcome


async def _run(words: list[str], folder: Path) -> Outcome:
    child = await anyio.open_process(
        [sys.executable, "-P", "-m", "locust_llm.child", *words],
        stdout=subprocess.DEVNULL,
        env={**os.environ, "PYTHONIOENCODING": "utf-8"},
    )
    assert child.stdin and child.stderr
    complaint = b""
    try:
        async for chunk in child.stderr:
            complaint = (complaint + chunk)[-_LONGEST_COMPLAINT:]
        return Outcome(folder, await child.wait(), complaint.decode(errors="replace").strip())
    finally:
        cancelled = child.returncode is None
        with anyio.move_on_after(_TIME_TO_SAVE_S, shield=True):
            await child.stdin.aclose()
            try:
                await child.wait()
            finally:
                await child.aclose()  # kills it, if the time is up
        if cancelled and not any(record.state == "finished" for record in _cells(folder)):
            shutil.rmtree(folder, ignore_errors=True)


async def _keep_telling(progress: Progress, folder: Path, cells: int | None) -> None:
    """The figure is the finished cells, plus a fraction: the protocol wants it always to rise."""
    steps = cells and cells + 1  # the last is the report
    done = beats = 0
    while True:
        records = _cells(folder)
        if (finished := sum(record.state == "finished" for record in records)) > done:
            done, beats = finished, 0
        await progress(done + beats / (beats + _HALFWAY_BEATS), steps, _describe(records))
        await anyio.sleep(_PROGRESS_EVERY_S)
        beats += 1


def _describe(records: list[CellRecord]) -> str:
    if not records:
        return "Preparing"
    record = records[-1]
    verb = "Measuring" if record.state == "running" else "Measured"
    doing = f"{verb} {record.profile} at {describe_load(record.key.load)}"
    return f"{doing}, {record.input_tokens} tokens in" if record.input_tokens else doing


def _cells(folder: Path) -> list[CellRecord]:
    with contextlib.suppress(InputError):
        return read_run_info(folder).cells
    return []
