"""Summarizes a run folder. A cell's verdict is worked out here alone, for a live run too."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from locust_llm_core.errors import InputError
from locust_llm_core.flags import flag
from locust_llm_core.model.transformer import Transformer, find_model
from locust_llm_core.runfolder.keys import cell_key
from locust_llm_core.runfolder.reader import RunData, read_run
from locust_llm_core.runfolder.records import CellRecord, RunInfo
from locust_llm_core.slo import Slo, parse_slo
from locust_llm_core.text import counted
from locust_llm_reports.cells.figures import add_figures, window_of
from locust_llm_reports.cells.rows import Floats, Rows, known
from locust_llm_reports.cells.summary import CellSummary
from locust_llm_reports.cells.verdict.checks import check_cell
from locust_llm_reports.cells.verdict.soak import check_soak
from locust_llm_reports.curves.drift import Drift, apply_drift_checks
from locust_llm_reports.diagnosis.causes import drop_advice_for_tpus, explain, explain_curves
from locust_llm_reports.diagnosis.server_view import add_server_throughput
from locust_llm_reports.diagnosis.utilization import apply_roofline
from locust_llm_reports.options import AdviceOptions
from locust_llm_reports.over_time.course import changing_loads, course_of
from locust_llm_reports.over_time.timeline import timeline_of
from locust_llm_reports.sources.source import Source


def advice_options(info: RunInfo, given: AdviceOptions | None = None) -> AdviceOptions:
    """Return the options that the run was given, with those given now in their place."""
    options = AdviceOptions.parse(info.options | (given.typed if given else {}))
    if given and given.model_config:
        options.check_hardware()
    return options


def slo_of(record: CellRecord, options: AdviceOptions) -> Slo | None:
    return options.slo or (parse_slo(record.slo, "run.json: slo") if record.slo else None)


class CellSummarizer:
    def __init__(self, run: RunData, options: AdviceOptions) -> None:
        self._run, self._options = run, options
        self._requests, self._itl = Rows.of(run.requests), Rows.of(run.itl)
        self._model: Transformer | None = None
        self.model_error: InputError | None = None  # why the hardware's limits go unchecked
        if options.hardware:
            try:
                name = options.model_config or run.info.server.model
                self._model = find_model(name, flag("model_config"))
            except InputError as error:
                self.model_error = error

    def summarize(self, record: CellRecord) -> CellSummary:
        run, options = self._run, self._options
        rows, itl = self._requests.of_attempt(record).in_order_sent(), self._itl.of_attempt(record)
        cell = CellSummary(run.info.label, record.key, simulated=run.info.server.simulated)
        add_figures(cell, record, rows, itl, slo_of(record, options))
        cell.warnings = check_cell(cell, record, rows)
        explain(cell, record, rows, itl, run)
        add_server_throughput(cell, record, run)
        if not record.self_timed:  # such a window was chosen for being steady
            check_soak(cell, rows, window_of(record))
        cell.load_changed = bool(record.course)
        if options.hardware and self._model:
            time_scale = run.info.server.time_scale
            apply_roofline([cell], options.hardware, self._model, time_scale, options.replicas)
        names = {name for name in set(rows["profile"]) if isinstance(name, str)}
        if slo := slo_of(record, options):  # a limit on a part that got no request is not met
            names |= set(slo.parts) & set(run.info.parts_of(record.profile))
        if names != {record.profile}:
            cell.parts = [self._part(cell, record, name, rows, itl) for name in sorted(names)]
        return cell

    def _part(
        self, cell: CellSummary, record: CellRecord, name: str, rows: Rows, itl: Rows
    ) -> CellSummary:
        rows, itl = rows.where(rows["profile"] == name), itl.where(itl["profile"] == name)
        lengths = (_rounded_mean(rows[f"asked_{side}_tokens"]) for side in ("input", "output"))
        key = cell_key(name, cell.key.load, *lengths)
        part = CellSummary(cell.label, key, warnings=cell.warnings, simulated=cell.simulated)
        add_figures(part, record, rows, itl, slo_of(record, self._options))
        return part


def _rounded_mean(values: Floats) -> int | None:
    return round(float(np.mean(known(values)))) if len(known(values)) else None


def load_run_folder(folder: Path, given: AdviceOptions) -> Source:
    return summarize_run(read_run(folder), given)


def _add_drift(source: Source, drifts: Sequence[Drift], checks: int) -> None:
    for drift in drifts:
        if drift.is_real:
            source.cautions.append(
                f"Drift: the server became {drift.change} during the run. {drift.evidence} So "
                "levels differ for another reason than their load, and the knee and the cap may "
                "be wrong. Find what changed, and start a new run."
            )
        else:
            source.notes.append(f"No drift was found: {drift.evidence}")
    if len(drifts) < checks:
        source.notes.append("A check for drift gave no usable figures, so drift is not ruled out.")


def _add_courses(source: Source, run: RunData) -> None:
    for played in changing_loads(run):
        cell = CellSummarizer(played.run, source.options).summarize(played.record)
        course = course_of(played, cell, slo_of(played.record, source.options))
        source.courses.append(course)
        if course.kind == "shape" and not course.is_staircase:
            course.held.extend(source.cells)
            source.cells = []


def summarize_run(run: RunData, given: AdviceOptions) -> Source:
    info, options = run.info, advice_options(run.info, given)
    summarizer = CellSummarizer(run, options)
    cells = [summarizer.summarize(record) for record in info.finished_cells if not record.course]
    source = Source(run.folder, cells, options, list(info.notes), info, timeline_of(run))
    checks = [summarizer.summarize(each) for each in info.cells if each.state == "drift_check"]
    _add_drift(source, list(apply_drift_checks(info.cells, cells, checks)), len(checks))
    explain_curves(cells, info.server.known_kind)
    _add_courses(source, run)
    if options.hardware and not options.hardware.is_tpu:
        drop_advice_for_tpus(source.all_cells)
    if shares := [c.figures["itl_sample_share"] for c in cells if "itl_sample_share" in c.figures]:
        source.notes.append(
            f"Under heavy load, ITL's percentiles come from a random sample of replies: in "
            f"{counted(len(shares), 'cell')}, from as few as {min(shares):.0%} of the gaps "
            "(itl_sample_share in summary.csv). Every other figure covers every request."
        )
    if info.state == "failed" and not source.courses:
        source.lost = [CellSummary(info.label, record.key) for record in info.cells[-1:]]
    if error := summarizer.model_error:
        # A config.json that stayed on the machine that ran must not cost the whole report.
        if given.hardware or given.model_config:
            raise error
        source.notes.append(f"The hardware's limits were not checked. {error}")
    elif options.hardware:
        source.hardware = options.hardware.name
    return source
