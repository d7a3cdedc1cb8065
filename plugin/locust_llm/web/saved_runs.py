"""The runs in the output folder, whoever made them. A run's name is its path within that folder."""

import functools
import glob
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gevent
import msgspec

from locust_llm_core.errors import InputError
from locust_llm_core.runfolder.records import RUN_FILE, read_run_info

_SUMMARY_FILE = "summary.json"


class _Answer(msgspec.Struct):
    subject: str
    headline: str


class _Curve(msgspec.Struct):
    profile: str
    axis: str
    input_tokens: int | None = None
    next_levels: list[float] = []


class _Summary(msgspec.Struct):
    answers: list[_Answer] = []
    curves: list[_Curve] = []


class SavedRuns:
    def __init__(self, out: Path | None) -> None:
        """With no `out`, tests go under runs/. With one, they go to it, then to `out`-2, ..."""
        self.place = out or Path("runs")
        whole = Path(os.path.abspath(self.place))
        self._root, self._patterns = whole, ["*", "*/*"]
        if out:
            name = glob.escape(whole.name)
            self._root, self._patterns = whole.parent, [name, f"{name}/*"]
            if out.name.strip("."):
                self._patterns.append(f"{name}-[0-9]*")

    def name_of(self, folder: Path) -> str:
        return Path(os.path.abspath(folder)).relative_to(self._root).as_posix()

    def folder_of(self, name: str) -> Path:
        for folder in self._folders():
            if self.name_of(folder) == name:
                return folder
        raise InputError(f"There is no run {name!r:.80} in {self.place}.")

    def listed(self) -> list[dict[str, Any]]:
        """Return what the page's list shows of each run, the newest first."""
        runs = [
            {"name": self.name_of(folder)}
            | _described(
                folder, _changed_at(folder / RUN_FILE), _changed_at(folder / _SUMMARY_FILE)
            )
            for folder in self._folders()
        ]
        return sorted(runs, key=lambda run: (run["started_at"], run["name"]), reverse=True)

    def _folders(self) -> Iterator[Path]:
        for pattern in self._patterns:
            for file in self._root.glob(f"{pattern}/{RUN_FILE}"):
                gevent.sleep(0.0001)  # a test may be measuring on this loop
                if _can_be_sent(str(file)):
                    yield file.parent


def _can_be_sent(path: str) -> bool:
    """Tell whether a path is text. One with bytes of another encoding has no address."""
    return path == path.encode(errors="replace").decode()


def _changed_at(path: Path) -> int:
    return path.stat().st_mtime_ns if path.exists() else 0


@functools.lru_cache(maxsize=2000)
def _described(folder: Path, *_times_of_change: int) -> dict[str, Any]:
    try:
        info = read_run_info(folder)
    except InputError as error:
        return {"started_at": 0, "error": str(error)}
    summary = _Summary() if info.state == "running" else _read_summary(folder)
    return {
        "label": info.label,
        "started_at": info.started_at,
        "state": info.state,
        "simulated": info.server.simulated,
        "levels": len(info.finished_cells),
        "answers": summary.answers,
        "curves": summary.curves,
    }


def _read_summary(folder: Path) -> _Summary:
    try:
        return msgspec.json.decode((folder / _SUMMARY_FILE).read_bytes(), type=_Summary)
    except (OSError, msgspec.DecodeError):
        return _Summary()  # opening the run makes a report
