"""The analyst's child process. It reads questions on stdin, and ends when that closes."""

import json
import os
import sys
from pathlib import Path
from typing import Any

from locust_llm_core.errors import InputError
from locust_llm_core.runfolder.reader import RunData, read_run
from locust_llm_core.runfolder.records import CellRecord
from locust_llm_core.slo import Slo, parse_slo
from locust_llm_reports.cells.figures import rows_of, summarize_cell, summarize_run
from locust_llm_reports.cells.stopping import SHORTEST_S, settled_window
from locust_llm_reports.cells.window import Window
from locust_llm_reports.curves.search import FIRST_LEVEL, next_level


def _find(run: RunData, cell: int, attempt: int) -> CellRecord:
    return next(r for r in run.info.cells if (r.cell, r.attempt) == (cell, attempt))


def _slo(run: RunData, profiles_own: str | None) -> Slo | None:
    text = run.info.options.get("slo") or profiles_own
    return parse_slo(text) if text else None


def window(folder: str, from_byte: int, cell: int, attempt: int, start: float, end: float) -> Any:
    run = read_run(Path(folder), from_byte)
    record, time_scale = _find(run, cell, attempt), run.info.server.time_scale
    rows = rows_of(run.requests, record).sort_values("sent_at")
    slo = _slo(run, record.slo)
    found = settled_window(rows, Window(start, end), slo, time_scale, record.open_loop)
    spent_s = (end - start) * time_scale
    return found and (found.start, found.end), spent_s / (spent_s + SHORTEST_S)


def result(folder: str, from_byte: int, cell: int, attempt: int) -> Any:
    from locust_llm_reports.formats.terminal import cell_line

    run = read_run(Path(folder), from_byte)
    record = _find(run, cell, attempt)
    summary = summarize_cell(run, record, _slo(run, record.slo))
    return {"line": cell_line(summary), "figures": summary.figures, "verdict": summary.verdict}


def level(folder: str, profile: str, input_tokens: int | None, slo: str | None) -> Any:
    run = read_run(Path(folder))
    run.info.cells = [
        record
        for record in run.info.cells
        if (record.profile, record.input_tokens) == (profile, input_tokens)
    ]
    cells = summarize_run(run, limits := _slo(run, slo))
    return next_level(cells, limits) if cells else FIRST_LEVEL


def report(folders: list[str], out: str) -> Any:
    from locust_llm_reports.formats.terminal import print_report
    from locust_llm_reports.report import ReportOptions, write_report

    written = write_report([Path(folder) for folder in folders], Path(out), ReportOptions())
    try:
        print_report(written)
        sys.stdout.flush()
    except OSError:  # the terminal or the pipe has gone, and the files are written
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    return written.exit_code


def serve(mark: str) -> None:
    """Answers go to stderr, each after `mark`, because stdout is the user's terminal."""
    for line in sys.stdin:
        number, name, arguments = json.loads(line)
        try:
            answer = [number, globals()[name](**arguments), ""]
        except (InputError, OSError) as error:
            answer = [number, None, str(error)]
        print(f"\n{mark}{json.dumps(answer)}", file=sys.stderr, flush=True)


if __name__ == "__main__":
    serve(sys.argv[1])
    os._exit(0)  # taking pandas and matplotlib apart would only keep the user waiting
