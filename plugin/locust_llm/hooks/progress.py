"""A run's terminal: finished lines, and under them one line that is redrawn in place."""

import contextlib
import sys
from collections.abc import Iterator
from typing import TextIO

import gevent

from locust_llm.master.run import Run
from locust_llm_core.runfolder.keys import describe_load
from locust_llm_core.text import Screen, one_line

_EVERY_S = 0.5
_BAR_WIDTH = 10
_ERASE_LINE = "\r\x1b[K"


class Terminal:
    """It runs on the measuring loop, so it only writes. Losing it must not end hours of work."""

    def __init__(self, output: TextIO) -> None:
        self._output = output
        self.has_status_line = sys.stderr.isatty()
        self._status_shown = False

    @property
    def screen(self) -> Screen:
        return Screen.of(self._output)

    def say(self, text: str) -> None:
        self.show_status("")
        with contextlib.suppress(OSError):
            print(text, file=self._output, flush=True)

    def show_status(self, text: str) -> None:
        if self.has_status_line and (text or self._status_shown):
            with contextlib.suppress(OSError):
                sys.stderr.write(_ERASE_LINE + one_line(text)[: self.screen.width - 1])
                sys.stderr.flush()
            self._status_shown = bool(text)


@contextlib.contextmanager
def progress_bar(run: Run, terminal: Terminal) -> Iterator[None]:
    def keep_drawing() -> None:
        while terminal.has_status_line:
            terminal.show_status(_describe(run))
            gevent.sleep(_EVERY_S)

    drawing = gevent.spawn(keep_drawing)
    try:
        yield
    finally:
        drawing.kill()
        terminal.show_status("")


def _describe(run: Run) -> str:
    if not (attempt := run.attempt):
        return ""
    record, bar = attempt.record, "#" * round(attempt.phases.share_done * _BAR_WIDTH)
    in_flight = sum(report.in_flight for report in run.workers.reports)
    load = "a changing load" if record.course else describe_load(record.key.load)
    left = f"; {time_left} to go" if (time_left := run.time_left) else ""
    return (
        f"[{bar:-<{_BAR_WIDTH}}] {record.profile}, {load}: "
        f"{attempt.phases.phase}, {run.workers.now() - record.started_at:.0f} s, "
        f"{record.rows:,} done, {in_flight:,} in flight{left}"
    )
