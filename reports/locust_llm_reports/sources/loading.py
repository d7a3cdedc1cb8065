"""Loads what a report is about: run folders, and results that were measured elsewhere."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from locust_llm_core.errors import InputError
from locust_llm_core.flags import flag
from locust_llm_core.runfolder.records import RUN_FILE, read_run_info
from locust_llm_reports.options import ReportOptions
from locust_llm_reports.sources.imported.cells import align_lengths
from locust_llm_reports.sources.imported.files import FileReader
from locust_llm_reports.sources.imported.folders import (
    FileGroup,
    FileGroups,
    in_natural_order,
)
from locust_llm_reports.sources.imported.rows import some_of
from locust_llm_reports.sources.imported.sweeps import to_sources
from locust_llm_reports.sources.joining import join_runs
from locust_llm_reports.sources.run_folder import load_run_folder
from locust_llm_reports.sources.source import Source

_RUN_TABLES = ("requests.csv", "itl.csv")


def load_sources(paths: Sequence[Path], options: ReportOptions) -> list[Source]:
    paths = [path.parent if path.name == RUN_FILE else path for path in paths]
    reader = FileReader(options)
    groups = FileGroups(paths, reader)
    loaded: list[Source | FileGroup] = []
    for path in paths:
        if not path.exists():
            raise InputError(f"{path}: there is no such file or folder. Check the path.")
        if _is_run(path):
            loaded.append(load_run_folder(path, options))
        elif (runs := _runs_within(path)) and not groups.holds_benchmarks(path):
            loaded += _load_variants(path, runs, options)
        else:
            loaded += groups.add(path)
    sources: list[Source] = []
    for each in loaded:
        if isinstance(each, Source):
            sources.append(each)
        else:
            sources += to_sources(each, options)
    reader.choices.check_all_met()
    _check_flags_apply(sources, options)
    if options.baseline is None and options.fail_on_regression is None:
        sources = join_runs(sources)
    _keep_labels_apart(sources)
    align_lengths([cell for s in sources if not s.info for cell in (*s.cells, *s.lost)])
    return sources


def _is_run(path: Path) -> bool:
    """Tell whether to read it as a run. One without its run.json is, for the error then."""
    return (path / RUN_FILE).exists() or all((path / name).exists() for name in _RUN_TABLES)


def _runs_within(folder: Path) -> list[Path]:
    """Return the run folders that a folder holds, or else those one level further down."""
    files = list(folder.glob(f"*/{RUN_FILE}")) or folder.glob(f"*/*/{RUN_FILE}")
    return in_natural_order(file.parent for file in files)


def _load_variants(folder: Path, runs: Sequence[Path], options: ReportOptions) -> list[Source]:
    """Load the runs in the order in which they began, so that the first is the reference."""
    infos = {run: read_run_info(run) for run in runs}
    measured = [run for run in runs if infos[run].finished_cells] or runs
    measured = sorted(measured, key=lambda run: infos[run].started_at)
    sources = [load_run_folder(run, options) for run in measured]
    # A variant whose server never started has only its log.
    logs = (log for parent in {run.parent for run in runs} for log in parent.glob("*/server.log"))
    tried = {*runs, *(log.parent for log in logs)}
    if empty := [run.name for run in in_natural_order(tried - set(measured))]:
        sources[0].cautions.append(f"Left out, with no finished cell: {some_of(empty)}.")
    if files := [each.name for each in in_natural_order(folder.glob("*")) if _is_unread(each)]:
        sources[0].notes.append(f"Only the runs in {folder} were read, not {some_of(files)}.")
    return sources


def _is_unread(path: Path) -> bool:
    return path.is_file() and path.stem not in ("summary", "report") and path.name[0] != "."


def _check_flags_apply(sources: Sequence[Source], options: ReportOptions) -> None:
    cells = [each for source in sources for cell in source.cells for each in (cell, *cell.parts)]
    if options.slo and cells:
        options.slo.check_parts({cell.profile for cell in cells}, flag("slo"))
    if all(source.info for source in sources):
        for name in ("label", "input_tokens", "output_tokens", "latency_unit"):
            if getattr(options, name):
                raise InputError(
                    f"{flag(name)} is for imported results, not for runs. Leave it out."
                )


def _keep_labels_apart(sources: Sequence[Source]) -> None:
    """Add each source's name, or else its number, to a label that several use."""
    uses = Counter(label for source in sources for label in source.labels)
    names = [source.path.resolve().name for source in sources]
    for number, (source, name) in enumerate(zip(sources, names, strict=True), start=1):
        mark = name if names.count(name) == 1 else number
        renamed = {label: f"{label} ({mark})" for label in source.labels if uses[label] > 1}
        for cell in (*source.all_cells, *source.lost):
            for each in (cell, *cell.parts):
                each.label = renamed.get(each.label, each.label)
