"""Keeps the run folder up to date, so that a crash loses no more than the cell in progress."""

import contextlib
import itertools
import os
import re
import sys
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path

from locust_llm.analysis.questions import AttemptRows
from locust_llm.worker.protocol import SLOT_S, WorkerReport
from locust_llm_core.errors import InputError
from locust_llm_core.flags import flag
from locust_llm_core.runfolder.records import RUN_FILE, CellRecord, RunInfo, write_run_info
from locust_llm_core.runfolder.server_samples import ServerSample, append_server_samples
from locust_llm_core.runfolder.writer import REQUESTS_FILE, append_itl, append_requests


def _holds_results(folder: Path) -> bool:
    return any(os.path.exists(folder / n) for n in (RUN_FILE, REQUESTS_FILE, "summary.csv"))


def refuse_used_folder(folder: Path | None) -> None:
    if folder and _holds_results(folder):
        raise InputError(
            f"{flag('out')}: {folder} holds an earlier run, which is never overwritten. Name "
            "another folder, or carry that run on with `locust-llm run --resume`."
        )


def unused_folder(wanted: Path | None, label: str) -> Path:
    name = f"{time.strftime('%Y%m%d-%H%M%S')}-{folder_name(label)}"
    first = wanted or Path("runs", name)
    if not (_holds_results(first) if wanted else first.exists()):
        return first
    named = first if first.name.strip(".") else first / name  # "." has no name to add to
    others = (named.with_name(f"{named.name}-{number}") for number in itertools.count(2))
    return next(folder for folder in others if not folder.exists())


def folder_name(text: str) -> str:
    return re.sub(r"[^\w.=-]+", "-", text).strip("-.")[:80] or "run"


class Recorder:
    def __init__(self, folder: Path, info: RunInfo) -> None:
        self.folder, self.info = folder, info
        self.write_error = ""
        self._first_byte = 0  # of the current attempt's rows
        self._records = {(record.cell, record.attempt): record for record in info.cells}
        self._gaps: defaultdict[tuple[int, str], Counter[int]] = defaultdict(Counter)
        try:
            folder.mkdir(parents=True, exist_ok=True)
            self._lock = _lock(folder)
            write_run_info(folder, info)
            append_requests(folder, [])
        except OSError as error:
            raise InputError(
                f"{flag('out')}: cannot write to {folder}: {error.strerror}. Name another folder."
            ) from None

    def close(self) -> None:
        self.save()
        if self._lock is not None:
            _unlock(self._lock)

    def save(self) -> None:
        with self._writing():
            write_run_info(self.folder, self.info)

    def begin(self, record: CellRecord) -> None:
        """Number a new attempt, and add it to the run."""
        earlier = self.info.cells
        same = (record.key, False)
        tries = [] if record.drift_check else [r for r in earlier if (r.key, r.drift_check) == same]
        record.cell = tries[0].cell if tries else max((r.cell for r in earlier), default=0) + 1
        record.attempt = len(tries) + 1
        earlier.append(record)
        self._records[record.cell, record.attempt] = record
        self._gaps.clear()
        with self._writing():
            self._first_byte = (self.folder / REQUESTS_FILE).stat().st_size
        self.save()

    def rows_of(self, latest: CellRecord) -> AttemptRows:
        return AttemptRows(str(self.folder), self._first_byte, latest.cell, latest.attempt)

    def dataset_rows_used(self, profile: str) -> int:
        own = [record for record in self.info.cells if record.profile == profile]
        return max((record.dataset_rows_used for record in own), default=0)

    def take(self, report: WorkerReport) -> None:
        if report.rows:
            with self._writing():
                append_requests(self.folder, report.rows)
        for row in report.rows:
            if record := self._records.get((row.cell, row.attempt)):
                if not self.write_error:
                    record.rows += 1
                if row.resent:
                    record.resent += 1
        for slot, profile, counts in report.gaps:
            self._gaps[slot, profile].update(counts)

    def take_samples(self, samples: list[ServerSample]) -> None:
        if samples:
            with self._writing():
                append_server_samples(self.folder, samples)

    def fold_gaps(self, start: float, end: float) -> None:
        """Merge the slots that are sure to be in the window, so that memory stays flat."""
        first, last = int(start // SLOT_S), int(end // SLOT_S)
        for slot, profile in [key for key in self._gaps if first < key[0] < last]:
            self._gaps[first, profile].update(self._gaps.pop((slot, profile)))

    def finish(self, record: CellRecord, start: float, end: float) -> None:
        """Close an attempt, and leave its cell with one that is finished."""
        histograms: defaultdict[str, Counter[int]] = defaultdict(Counter)
        for (slot, profile), counts in self._gaps.items():
            if start // SLOT_S <= slot < end / SLOT_S:
                histograms[profile].update(counts)
        with self._writing():
            append_itl(self.folder, record.cell, record.attempt, histograms)
        if self.write_error:
            return
        record.window_start, record.window_end = start, end
        record.state = "drift_check" if record.drift_check else "finished"
        rivals = [other for other in self.info.finished_cells if other.cell == record.cell]
        if "hold" in self.info.options:  # a sweep repeats a cell only to replace it
            rivals.sort(key=_merit)
        for loser in rivals[:-1]:
            loser.state = "repeated"
        self.save()

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self.write_error = f"Cannot write to {self.folder}: {error.strerror}. Make room there."


def _merit(record: CellRecord) -> tuple[bool, float]:
    """Rank the holds of one level: a sound one wins, and then the longer."""
    return not record.faults, (record.window_end or 0.0) - (record.window_start or 0.0)


def _lock(folder: Path) -> int | None:
    if sys.platform == "win32":
        return None
    import fcntl

    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(descriptor)
        raise InputError(
            f"{flag('out')}: another run is writing to {folder}. Wait for it."
        ) from None
    except OSError:
        pass  # some network file systems have no locks
    return descriptor


def _unlock(descriptor: int) -> None:
    import fcntl

    # gevent puts off closing, and the next run may begin in this process.
    with contextlib.suppress(OSError):
        fcntl.flock(descriptor, fcntl.LOCK_UN)
    os.close(descriptor)
