"""A progress bar under the finished cells' lines, where there is a terminal to draw it on."""

import contextlib
import shutil
import sys
from collections.abc import Callable, Iterator

import gevent

from locust_llm.master.run import Run
from locust_llm_core.runfolder.writer import one_line

_EVERY_S = 0.5
_BAR_WIDTH = 10
_ERASE_LINE = "\r\x1b[K"


class StatusLine:
    """One line that is redrawn in place. It runs on the measuring loop, so it is only a write."""

    def __init__(self) -> None:
        self.visible = sys.stderr.isatty()
        self._shown = False

    def show(self, text: str) -> None:
        if self.visible and (text or self._shown):
            with contextlib.suppress(OSError):
                sys.stderr.write(_ERASE_LINE + one_line(text)[: shutil.get_terminal_size()[0] - 1])
                sys.stderr.flush()
            self._shown = bool(text)


@contextlib.contextmanager
def progress_bar(run: Run) -> Iterator[None]:
    line = StatusLine()
    say: Callable[[str], None] = run.say

    def say_above(text: str) -> None:
        line.show("")
        say(text)

    def draw_on() -> None:
        while line.visible:
            line.show(_describe(run))
            gevent.sleep(_EVERY_S)

    run.say = say_above
    run.watchers.append(lambda _: line.show("") if run.stage != "load" else None)
    drawing = gevent.spawn(draw_on)
    try:
        yield
    finally:
        drawing.kill()
        line.show("")


def _describe(run: Run) -> str:
    attempt = run.sweep and run.sweep.attempt
    if run.stage != "load" or not attempt or attempt.record.state != "running":
        return ""
    record, filled = attempt.record, round(attempt.progress * _BAR_WIDTH)
    users = record.users
    load = f"{record.rate:g}/s" if users is None else f"{users:,} user{'s' * (users > 1)}"
    in_flight = sum(report.in_flight for report in run.workers.reports)
    return (
        f"[{'#' * filled:-<{_BAR_WIDTH}}] {record.profile}, {load}: {attempt.phase}, "
        f"{run.workers.now() - record.started_at:.0f} s, {record.rows:,} done, "
        f"{in_flight:,} in flight"
    )
