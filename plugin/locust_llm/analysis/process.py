"""Has a child process do all that needs pandas, whose import alone would stall the load."""

import contextlib
import itertools
import json
import math
import os
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TextIO, cast

import gevent
from gevent import subprocess
from gevent.event import AsyncResult

from locust_llm.master.recorder import Recorder
from locust_llm.server.liveness import RunError
from locust_llm.worker.protocol import SLOT_S
from locust_llm_core.runfolder.records import CellRecord

_MARK = "answer:"
_NICENESS = 5  # below the load, yet not starved on a busy machine


@dataclass(frozen=True)
class CellResult:
    record: CellRecord
    line: str
    figures: dict[str, float]
    verdict: str


class AnalysisProcess:
    def __init__(self, output: TextIO) -> None:
        """Reports are printed to `output`."""
        self._output = output
        self._child: Any = None
        self._numbers = itertools.count()
        self._waiting: dict[int, AsyncResult[Any]] = {}

    def wake(self) -> None:
        if self._child:
            return
        posix: dict[str, Any] = {"process_group": 0} if os.name == "posix" else {}  # no Ctrl-C
        self._child = subprocess.Popen(
            [sys.executable, "-P", "-m", "locust_llm.analysis.answers", _MARK],
            stdin=subprocess.PIPE,
            stdout=self._output,
            stderr=subprocess.PIPE,
            env={**os.environ, "OPENBLAS_NUM_THREADS": "1"},
            **posix,
        )
        if sys.platform != "win32":
            with contextlib.suppress(OSError):
                niceness = os.getpriority(os.PRIO_PROCESS, 0) + _NICENESS
                os.setpriority(os.PRIO_PROCESS, self._child.pid, niceness)
        gevent.spawn(self._listen, self._child)

    def close(self) -> None:
        if child := self._child:
            child.kill()
            child.wait()

    def settled_window(
        self, recorder: Recorder, record: CellRecord, start: float, end: float
    ) -> tuple[tuple[float, float] | None, float]:
        """The window, once it is good enough, and a share of the way there."""
        window, progress = self._ask("window", **_place(recorder, record), start=start, end=end)
        return window and (math.floor(window[0] / SLOT_S) * SLOT_S, window[1]), progress

    def result(self, recorder: Recorder, record: CellRecord) -> CellResult:
        return CellResult(record, **self._ask("result", **_place(recorder, record)))

    def next_level(self, folder: Path, like: CellRecord) -> int | None:
        curve = {"profile": like.profile, "input_tokens": like.input_tokens, "slo": like.slo}
        level: int | None = self._ask("level", folder=str(folder), **curve)
        return level

    def report(self, folders: Sequence[Path], out: Path) -> int:
        """Writes and prints the report. Returns its exit code."""
        return int(self._ask("report", folders=list(map(str, folders)), out=str(out)))

    def _ask(self, name: str, **arguments: Any) -> Any:
        self.wake()
        number = next(self._numbers)
        answer: AsyncResult[Any] = AsyncResult()
        self._waiting[number] = answer
        with contextlib.suppress(OSError):  # the listener says why the child has gone
            self._child.stdin.write(json.dumps([number, name, arguments]).encode() + b"\n")
            self._child.stdin.flush()
        value, error = cast(tuple[Any, str], answer.get())
        if error:
            raise RunError(error)
        return value

    def _listen(self, child: Any) -> None:
        last_words = "it was killed, perhaps for lack of memory"
        for raw in child.stderr:
            line = raw.decode(errors="replace").strip()
            if line.startswith(_MARK):
                number, *answer = json.loads(line.removeprefix(_MARK))
                self._waiting.pop(number).set(answer)
            elif line:
                last_words = line
        self._child = None
        while self._waiting:
            self._waiting.popitem()[1].set((None, f"The analysis failed: {last_words}."))


def _place(recorder: Recorder, record: CellRecord) -> dict[str, Any]:
    folder, from_byte = str(recorder.folder), recorder.first_byte
    return {
        "folder": folder,
        "from_byte": from_byte,
        "cell": record.cell,
        "attempt": record.attempt,
    }
