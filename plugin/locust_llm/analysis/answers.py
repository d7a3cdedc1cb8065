"""Answers the master's questions. Run as a program, it does so until its input closes."""

import copy
import json
import os
import sys
from pathlib import Path

import msgspec

from locust_llm.analysis.questions import (
    Answer,
    AttemptRows,
    CellNumbers,
    CellResult,
    ChooseDriftChecks,
    ChooseLevel,
    ChooseWindow,
    DescribeRun,
    Failure,
    FindInvalidCells,
    LevelChoice,
    Question,
    RunView,
    SummarizeCell,
    WindowChoice,
    WriteReport,
    WrittenReport,
)
from locust_llm.worker.protocol import SLOT_S
from locust_llm_core.errors import InputError
from locust_llm_core.flags import spell_flags
from locust_llm_core.runfolder.reader import read_run, read_timings
from locust_llm_core.runfolder.records import CellRecord, RunInfo, read_run_info
from locust_llm_reports.cells.rows import Rows
from locust_llm_reports.cells.stopping import StoppingRule
from locust_llm_reports.cells.summary import CellSummary
from locust_llm_reports.cells.window import Window
from locust_llm_reports.curves.deciding import rough_but_deciding
from locust_llm_reports.curves.drift import cells_to_check
from locust_llm_reports.curves.first_level import first_level
from locust_llm_reports.curves.search import next_level
from locust_llm_reports.options import ReportOptions
from locust_llm_reports.sources.run_folder import (
    CellSummarizer,
    advice_options,
    load_run_folder,
    slo_of,
)
from locust_llm_reports.sources.source import Source


class Answers:
    """Keeps each cell's summary, so that choosing the next level reads no rows again."""

    def __init__(self) -> None:
        self._summaries: dict[tuple[str, int, int], CellSummary] = {}
        self._explained: set[str] = set()  # kinds of warning

    def to(self, question: Question) -> Answer:
        try:
            match question:
                case ChooseWindow():
                    return _choose_window(question)
                case SummarizeCell():
                    return self._summarize(question.rows)
                case ChooseLevel():
                    return self._choose_level(question)
                case FindInvalidCells():
                    return self._find_invalid(question.folder)
                case ChooseDriftChecks():
                    return self._choose_drift_checks(question)
                case DescribeRun():
                    return self._describe(question)
                case WriteReport():
                    return _write_report(question, self._explained)
        except (InputError, OSError) as error:
            return Failure(str(error))

    def _summarize(self, rows: AttemptRows) -> CellResult:
        from locust_llm_reports.formats.terminal import cell_line, kind_of, warning_line

        run = read_run(Path(rows.folder), rows.from_byte)
        cell = CellSummarizer(run, advice_options(run.info)).summarize(_record(run.info, rows))
        self._summaries[rows.folder, rows.cell, rows.attempt] = cell
        restarted = cell.warns("server_restarted")
        warnings = list(map(warning_line, cell.warnings))
        new = [warning_line(each) for each in cell.warnings if kind_of(each) not in self._explained]
        self._explained.update(map(kind_of, cell.warnings))
        return CellResult(cell_line(cell), warnings, cell.figures, cell.verdict, restarted, new)

    def _choose_level(self, question: ChooseLevel) -> LevelChoice:
        info = read_run_info(Path(question.folder))
        records = [record for record in info.finished_cells if record.key.curve == question.curve]
        if not records:
            others = self._summaries_of(question.folder, info.finished_cells)
            return LevelChoice(first_level(question.curve, others))
        cells = self._summaries_of(question.folder, records)
        slo = slo_of(records[-1], advice_options(info))
        slo = slo and slo.applying_to(cells[-1])
        again = rough_but_deciding(cells, {record.key for record in records if record.rough}, slo)
        level = next_level(cells, slo, question.cells_left)
        return LevelChoice(level, again.level if again else None)

    def _find_invalid(self, folder: str) -> CellNumbers:
        records = read_run_info(Path(folder)).finished_cells
        pairs = zip(records, self._summaries_of(folder, records), strict=True)
        return CellNumbers([record.cell for record, cell in pairs if cell.verdict == "invalid"])

    def _choose_drift_checks(self, question: ChooseDriftChecks) -> CellNumbers:
        info = read_run_info(Path(question.folder))
        records = info.finished_cells
        cells = self._summaries_of(question.folder, records)
        keys = [cell.key for cell in cells_to_check(info.cells, cells, question.earlier_attempts)]
        return CellNumbers([record.cell for record in records if record.key in keys])

    def _describe(self, question: DescribeRun) -> RunView:
        from locust_llm.analysis.run_view import curves_of

        folder = Path(question.folder)
        if question.is_final:
            source = load_run_folder(folder, ReportOptions())
        else:
            info = read_run_info(folder)
            # The analysis adds figures to its cells.
            cells = copy.deepcopy(self._summaries_of(question.folder, info.finished_cells))
            source = Source(folder, cells, advice_options(info), info=info)
        return RunView(msgspec.Raw(msgspec.json.encode(curves_of(source))))

    def _summaries_of(self, folder: str, records: list[CellRecord]) -> list[CellSummary]:
        places = [(folder, record.cell, record.attempt) for record in records]
        if not all(place in self._summaries for place in places):  # the run was resumed
            run = read_run(Path(folder))
            summarizer = CellSummarizer(run, advice_options(run.info))
            self._summaries |= zip(places, map(summarizer.summarize, records), strict=True)
        return [self._summaries[place] for place in places]


def _record(info: RunInfo, rows: AttemptRows) -> CellRecord:
    return next(r for r in info.cells if (r.cell, r.attempt) == (rows.cell, rows.attempt))


def _choose_window(question: ChooseWindow) -> WindowChoice:
    folder = Path(question.rows.folder)
    info = read_run_info(folder)
    record, time_scale = _record(info, question.rows), info.server.time_scale
    rows = Rows.of(read_timings(folder, question.rows.from_byte)).of_attempt(record)
    so_far, slo = Window(question.start, question.end), slo_of(record, advice_options(info))
    record.overloaded = question.overloaded
    rule = StoppingRule(record, slo, time_scale, SLOT_S, record.rough)
    decision = rule.decide(rows.in_order_sent(), so_far)
    window = (decision.window.start, decision.window.end) if decision.window else None
    return WindowChoice(window, decision.next_s, decision.expected_s, decision.rough)


def _write_report(question: WriteReport, explained: set[str]) -> WrittenReport:
    from locust_llm_reports.formats.terminal import to_terminal
    from locust_llm_reports.ranking_report import write_ranking
    from locust_llm_reports.report import write_report

    options = ReportOptions.parse({"junit": question.junit})
    if question.variants:
        report = write_ranking(question.variants, Path(question.out), options)
    else:
        report = write_report(list(map(Path, question.folders)), Path(question.out), options)
    text = to_terminal(report, question.screen, {*question.said, *explained})
    return WrittenReport(text, report.exit_code)


def _serve() -> None:
    # Answers keep this pipe to themselves: whatever a library prints goes to standard error.
    pipe = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    spell_flags(json.loads(sys.argv[1]))
    answers, decoder = Answers(), msgspec.json.Decoder(tuple[int, Question])
    for line in sys.stdin.buffer:
        number, question = decoder.decode(line)
        pipe.write(msgspec.json.encode((number, answers.to(question))) + b"\n")
        pipe.flush()


if __name__ == "__main__":
    _serve()
    os._exit(0)  # taking pandas and matplotlib apart would only keep the user waiting
