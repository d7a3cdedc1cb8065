"""Loads what a report is about: run folders, and results that were measured elsewhere."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from locust_llm_core.errors import InputError
from locust_llm_core.flags import flag
from locust_llm_core.runfolder.records import RUN_FILE
from locust_llm_reports.options import ReportOptions
from locust_llm_reports.sources.imported.cells import align_lengths
from locust_llm_reports.sources.imported.columns import ColumnChoices
from locust_llm_reports.sources.imported.files import Results, read_results
from locust_llm_reports.sources.imported.sweeps import to_sources
from locust_llm_reports.sources.run_folder import load_run_folder
from locust_llm_reports.sources.source import Source


def load_sources(paths: Sequence[Path], options: ReportOptions) -> list[Source]:
    choices = ColumnChoices(options.column)
    paths = [path.parent if path.name == RUN_FILE else path for path in paths]
    loaded: list[Source | list[Results]] = []
    by_folder: dict[Path, list[Results]] = {}
    for path in paths:
        if not path.exists():
            raise InputError(f"{path}: there is no such file or folder. Check the path.")
        if _is_run(path):
            loaded.append(load_run_folder(path, options))
            continue
        for file in sorted(path.glob("*.json")) if path.is_dir() else [path]:
            results = read_results(file, choices, options)
            # `vllm bench serve` writes a file for each level, so a folder's files are one sweep.
            group = by_folder.setdefault(file.parent, []) if results.is_json else []
            group.append(results)
            if len(group) == 1:
                loaded.append(group)
    choices.check_all_met()
    sources: list[Source] = []
    for each in loaded:
        if isinstance(each, Source):
            sources.append(each)
        else:
            sources += to_sources(each, options)
    _check_flags_apply(sources, options)
    _keep_labels_apart(sources)
    align_lengths([cell for s in sources if not s.info for cell in (*s.cells, *s.lost)])
    return sources


def _is_run(path: Path) -> bool:
    """Tell whether to read it as a run. An empty folder is, for the error that then follows."""
    return path.is_dir() and ((path / RUN_FILE).exists() or not any(path.glob("*.json")))


def _check_flags_apply(sources: Sequence[Source], options: ReportOptions) -> None:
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
        for cell in (*source.cells, *source.lost):
            for each in (cell, *cell.parts):
                each.label = renamed.get(each.label, each.label)
