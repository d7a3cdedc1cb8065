"""Loads what a report is about: run folders, and results that were measured elsewhere."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TypeVar

from locust_llm_core.errors import InputError
from locust_llm_core.runfolder.reader import read_run
from locust_llm_core.runfolder.records import RUN_FILE, RunInfo, read_run_info
from locust_llm_core.slo import parse_slo
from locust_llm_core.units import parse_count, parse_positive
from locust_llm_reports.advice.capacity import Deployment
from locust_llm_reports.advice.results import Source
from locust_llm_reports.cells.figures import summarize_run
from locust_llm_reports.cells.summary import CellSummary
from locust_llm_reports.curves.curve import group_curves
from locust_llm_reports.diagnosis.server_view import add_server_throughput, timeline
from locust_llm_reports.diagnosis.utilization import apply_roofline, parse_hardware
from locust_llm_reports.options import ReportOptions
from locust_llm_reports.sources.imported.cells import align_lengths, place, to_cells
from locust_llm_reports.sources.imported.columns import ColumnChoices
from locust_llm_reports.sources.imported.failures import lost_cells
from locust_llm_reports.sources.imported.files import Results, read_results

_Value = TypeVar("_Value")
_MOST_CURVES = 100
_UNCHECKED = (
    "Measured elsewhere: there are no error bars, and a verdict covers only failures, overload "
    "and --hardware."
)


def parse_share(text: str, flag: str) -> float:
    """`20` and `20%` both give 0.2."""
    number = text.strip().removesuffix("%").strip()
    if not re.fullmatch(r"\d{1,3}(\.\d{1,6})?", number, re.ASCII) or float(number) >= 100:
        raise InputError(f"{flag}: {text!r:.60} is not a percentage below 100. Write it like 10.")
    return float(number) / 100


class _Settings:
    """One source's options: those given now, or else those that its run was given."""

    def __init__(self, options: ReportOptions, info: RunInfo | None = None) -> None:
        saved = info.options if info else {}
        self._texts = saved | {name: text for name, text in asdict(options).items() if text}
        self.gate = self._parsed("slo", parse_slo)
        self._hardware = self._parsed("hardware", lambda text, _: parse_hardware(text))
        self._model_config = self._parsed("model_config", lambda text, _: text)
        headroom = self._parsed("headroom", parse_share)
        self.deployment = Deployment(
            self._parsed("replicas", parse_count) or 1,
            self._parsed("target_rate", parse_positive),
            self._parsed("price_per_hour", parse_positive),
            Deployment.headroom if headroom is None else headroom,
        )

    def check_hardware(self, source: Source, cells: list[CellSummary], model: str) -> None:
        if self._hardware:
            model = self._model_config or model
            time_scale = source.info.server.time_scale if source.info else 1.0
            apply_roofline(cells, self._hardware, model, time_scale, self.deployment.replicas)
            source.hardware = self._hardware.name
        elif self._model_config:
            raise InputError("--model-config needs --hardware, like v6e-2x2.")

    def _parsed(self, name: str, parse: Callable[[str, str], _Value]) -> _Value | None:
        text = self._texts.get(name)
        return parse(str(text), "--" + name.replace("_", "-")) if text else None


def load_sources(paths: Sequence[Path], options: ReportOptions) -> list[Source]:
    choices = ColumnChoices(options.column)
    paths = [path.parent if path.name == RUN_FILE else path for path in paths]
    loaded: list[Source | list[Results]] = []
    by_folder: dict[Path, list[Results]] = {}
    for path in paths:
        if not path.exists():
            raise InputError(f"{path}: there is no such file or folder. Check the path.")
        if _is_run(path):
            loaded.append(_load_run(path, options))
            continue
        for file in sorted(path.glob("*.json")) if path.is_dir() else [path]:
            results = read_results(file, choices, options)
            # `vllm bench serve` writes a file for each level, so a folder's files are one sweep.
            group = by_folder.setdefault(file.parent, []) if results.is_json else []
            group.append(results)
            loaded += [group] if len(group) == 1 else []
    choices.check_all_met()
    sources: list[Source] = []
    for each in loaded:
        if isinstance(each, Source):
            sources.append(each)
        else:
            sources += [_load_import(sweep, options) for sweep in _sweeps(each)]
    _check_flags_apply(sources, options)
    _keep_labels_apart(sources)
    align_lengths([cell for s in sources if not s.info for cell in (*s.cells, *s.lost)])
    return sources


def _is_run(path: Path) -> bool:
    """A folder with no results to import counts too, for the error that a run folder gives."""
    return path.is_dir() and ((path / RUN_FILE).exists() or not any(path.glob("*.json")))


def _sweeps(files: list[Results]) -> list[list[Results]]:
    """Files that all measure the same things are rivals, like before.json and after.json."""
    places = {frozenset(map(place, results.rows)) for results in files}
    return [[results] for results in files] if len(places) == 1 else [files]


def _load_run(folder: Path, options: ReportOptions) -> Source:
    settings = _Settings(options, read_run_info(folder))
    run = read_run(folder)
    cells = summarize_run(run, settings.gate)
    source = Source(folder, cells, list(run.info.notes), run.info, timeline(run))
    for cell, record in zip(cells, run.info.finished_cells, strict=True):
        add_server_throughput(cell, record, run)
    source.gate, source.deployment = settings.gate, settings.deployment
    if run.info.state == "failed":
        label = run.info.label
        source.lost = [
            CellSummary(label, r.profile, r.users, r.rate, r.input_tokens, r.output_tokens)
            for r in run.info.cells[-1:]
        ]
    try:
        settings.check_hardware(source, cells, run.info.server.model)
    except InputError as error:
        # A config.json that stayed on the machine that ran must not cost the whole report.
        if options.hardware or options.model_config:
            raise
        source.notes.append(f"The hardware's limits were not checked. {error}")
    return source


def _load_import(files: list[Results], options: ReportOptions) -> Source:
    settings = _Settings(options)
    path = files[0].path if len(files) == 1 else files[0].path.resolve().parent
    rows = [row for results in files for row in results.rows]
    notes = [_UNCHECKED, *(note for results in files for note in results.notes)]
    failed = [row for results in files for row in results.failed]
    cells = to_cells(rows, failed, options.label, path.stem, notes)
    if len(curves := group_curves(cells)) > _MOST_CURVES:
        raise InputError(
            f"{path} holds {len(curves):,} curves, over the limit of {_MOST_CURVES}: there is one "
            "for each model, workload and length. Report on a part of it."
        )
    source = Source(path, cells, notes, gate=settings.gate, deployment=settings.deployment)
    source.cautions = [caution for results in files for caution in results.cautions]
    source.lost = list(lost_cells(failed, curves))
    models = {row.texts["label"]: row.texts.get("model") for row in rows}
    for curve in curves:
        settings.check_hardware(source, curve.cells, models[curve.label] or curve.label)
    return source


def _check_flags_apply(sources: Sequence[Source], options: ReportOptions) -> None:
    if all(source.info for source in sources):
        for name in ("label", "input_tokens", "output_tokens", "latency_unit"):
            if getattr(options, name):
                flag = "--" + name.replace("_", "-")
                raise InputError(f"{flag} is for imported results, not for runs. Leave it out.")


def _keep_labels_apart(sources: Sequence[Source]) -> None:
    """A label that several sources use gains each one's name, or else its number."""
    uses = Counter(label for source in sources for label in source.labels)
    names = [source.path.resolve().name for source in sources]
    for number, (source, name) in enumerate(zip(sources, names, strict=True), start=1):
        mark = name if names.count(name) == 1 else number
        renamed = {label: f"{label} ({mark})" for label in source.labels if uses[label] > 1}
        for cell in (*source.cells, *source.lost):
            for each in (cell, *cell.parts):
                each.label = renamed.get(each.label, each.label)
