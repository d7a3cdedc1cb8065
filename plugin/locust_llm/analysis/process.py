"""The master's end of the analysis process. Importing pandas here would stall the load."""

import contextlib
import itertools
import json
import os
import sys
from typing import Any, TypeVar

import gevent
import msgspec
from gevent import subprocess
from gevent.event import AsyncResult

from locust_llm.analysis.questions import Answer, Failure, Question
from locust_llm_core.errors import RunError
from locust_llm_core.flags import current_spelling

Expected = TypeVar("Expected", bound=Answer)

_NICENESS = 5  # below the load, yet not starved on a busy machine
_PATIENCE_S = 900
_DECODER = msgspec.json.Decoder(tuple[int, Answer])


class AnalysisProcess:
    def __init__(self) -> None:
        self._child: Any = None
        self._numbers = itertools.count()
        self._waiting: dict[int, AsyncResult[Answer]] = {}

    def wake(self) -> None:
        """Start the child, if it is not running."""
        if self._child:
            return
        posix: dict[str, Any] = {"process_group": 0} if os.name == "posix" else {}  # no Ctrl-C
        spelling = json.dumps(current_spelling())
        self._child = subprocess.Popen(
            [sys.executable, "-P", "-m", "locust_llm.analysis.answers", spelling],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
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

    def ask(self, question: Question, expected: type[Expected]) -> Expected:
        """Return the answer, or raise RunError."""
        self.wake()
        number = next(self._numbers)
        pending = self._waiting[number] = AsyncResult()
        with contextlib.suppress(OSError):  # the listener says why the child has gone
            self._child.stdin.write(msgspec.json.encode((number, question)) + b"\n")
            self._child.stdin.flush()
        answer = pending.wait(_PATIENCE_S)
        if answer is None:
            self.close()
            raise RunError(f"The analysis gave no answer in {_PATIENCE_S // 60} minutes.")
        if isinstance(answer, Failure):
            raise RunError(answer.message)
        assert isinstance(answer, expected)
        return answer

    def _listen(self, child: Any) -> None:
        for line in child.stdout:
            if line.endswith(b"\n"):
                number, answer = _DECODER.decode(line)
                self._waiting.pop(number).set(answer)
        self._child = None
        how = "was killed, perhaps for lack of memory" if child.wait() < 0 else "failed, as above"
        while self._waiting:
            self._waiting.popitem()[1].set(Failure(f"The analysis {how}."))
