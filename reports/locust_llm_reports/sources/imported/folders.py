"""Finds the files of results among those that were named, and which of them belong together."""

import contextlib
import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from locust_llm_core.errors import InputError
from locust_llm_core.runfolder.records import RUN_FILE
from locust_llm_reports.sources.imported.files import JSON_SUFFIXES, FileReader
from locust_llm_reports.sources.imported.rows import NotResultsError, Results, some_of

_TABLE_SUFFIXES = (".csv", ".tsv", ".md")
_REPORT_FILES = (
    "report.html",
    "report.md",
    "summary.csv",
    "summary.json",
    "summary.md",
    "plots",
    "autoscaling",
)
# `vllm bench sweep` writes a folder for each combination, whose summary repeats its runs.
_COMBINATION = re.compile(r"(SERVE|BENCH|WL)-.*")
_SWEEP_RUN = re.compile(r"run=\d+\.json")
_SWEEP_SUMMARY = "summary.json"


@dataclass(eq=False)
class FileGroup:
    """One table, or the JSON files of one folder."""

    path: Path
    files: list[Results] = field(default_factory=list)
    is_one_sweep: bool = False  # even if all its files hold the same loads
    strays: list[str] = field(default_factory=list)
    errors: list[InputError] = field(default_factory=list)  # of the files that were skipped
    cautions: list[str] = field(default_factory=list)


class FileGroups:
    def __init__(self, named: Sequence[Path], reader: FileReader) -> None:
        self._named, self._reader = named, reader
        self._by_folder: dict[Path, FileGroup] = {}

    def add(self, path: Path) -> list[FileGroup]:
        """Read a file or a folder, and return the groups that it begins."""
        known = list(self._by_folder.values())
        tables = self._add_folder(path) if path.is_dir() else self._add_file(path)
        return tables or [group for group in self._by_folder.values() if group not in known]

    def holds_benchmarks(self, folder: Path) -> bool:
        for file in filter(_is_json, _entries(folder)):
            with contextlib.suppress(InputError):
                return bool(self._reader.read(file, any_json=False))
        return False

    def _group(self, folder: Path) -> FileGroup:
        is_combination = _is_combination(folder)
        top = folder.parent if is_combination else folder
        group = self._by_folder.setdefault(top, FileGroup(top))
        group.is_one_sweep |= is_combination or any(map(_is_sweep_run, folder.glob("run=*")))
        return group

    def _add_file(self, file: Path) -> list[FileGroup]:
        if _is_repeated(file, self._named):
            return []
        beside = [each for each in self._named if each.parent == file.parent and each != file]
        if _is_json(file) and any(map(_is_json, beside)):  # as a shell's * names them
            self._add_json(file, self._group(file.parent), any_json=True)
            return []
        results = self._reader.read(file)
        if not results.is_json:
            return [FileGroup(file, [results])]
        self._group(file.parent).files.append(results)
        return []

    def _add_json(self, file: Path, group: FileGroup, *, any_json: bool) -> None:
        try:
            group.files.append(self._reader.read(file, any_json=any_json))
        except NotResultsError as error:
            group.strays.append(file.name)
            group.errors.append(error)
        except InputError as error:
            group.cautions.append(f"A file was skipped, so a level may be missing. {error}")
            group.errors.insert(0, error)

    def _add_folder(self, folder: Path) -> list[FileGroup]:
        """Read a folder's JSON as one group or, if that holds no results, each table as one."""
        group, entries = self._group(folder), _entries(folder)
        for inner in list(filter(_is_combination, entries)):
            group.is_one_sweep = True
            entries.remove(inner)
            entries += _entries(inner)
        listed = set(entries)
        entries = [each for each in entries if not _is_repeated(each, listed)]
        for file in filter(_is_json, entries):
            self._add_json(file, group, any_json=False)
        others = [each for each in entries if not _is_json(each)]
        if group.files or _is_combination(folder):
            group.strays += [each.name for each in others]
            return []
        del self._by_folder[group.path]
        if sweeps := [each for each in others if any(map(_is_combination, each.glob("*")))]:
            for sweep in sweeps:  # the folder that was given to vLLM holds one for each experiment
                self._add_folder(sweep)
            return []
        return self._tables(folder, others, group)

    def _tables(self, folder: Path, entries: Sequence[Path], json: FileGroup) -> list[FileGroup]:
        tables, strays = [], json.strays
        for entry in entries:
            try:
                if entry.suffix.lower() in _TABLE_SUFFIXES and entry.is_file():
                    tables.append(FileGroup(entry, [self._reader.read(entry)]))
                    continue
            except NotResultsError:
                pass
            strays.append(entry.name)
        if not tables and json.cautions:
            raise json.errors[0]
        if not tables:
            raise InputError(
                f"{folder} is not a run folder: it has no {RUN_FILE}, and no file in it is a table "
                "of results or a benchmark's JSON. Name a folder that holds them, or name a file "
                "to learn why it is not read."
            )
        tables[0].strays, tables[0].cautions = strays, json.cautions
        return tables


def skipped_note(names: Iterable[str]) -> str:
    return f"Skipped, as they hold no results: {some_of(list(dict.fromkeys(names)))}."


def in_natural_order(paths: Iterable[Path]) -> list[Path]:
    """Sort with the numbers in names taken as numbers, so that 16 comes before 128."""
    return sorted(paths, key=lambda path: re.sub(r"\d+", lambda n: n[0].zfill(20), str(path)))


def _entries(folder: Path) -> list[Path]:
    """Return what a folder holds, but for hidden files and an earlier report of ours."""
    ours = _REPORT_FILES if (folder / _REPORT_FILES[0]).exists() else ()
    return in_natural_order(each for each in folder.glob("[!.]*") if each.name not in ours)


def _is_json(path: Path) -> bool:
    return path.suffix.lower() in JSON_SUFFIXES and not path.is_dir()


def _is_combination(path: Path) -> bool:
    return bool(_COMBINATION.fullmatch(path.name)) and path.is_dir()


def _is_sweep_run(path: Path) -> bool:
    return bool(_SWEEP_RUN.fullmatch(path.name))


def _is_repeated(file: Path, listed: Collection[Path]) -> bool:
    """Tell whether a sweep's file adds nothing to the others: a repeat of them, or a warm-up."""
    if _is_sweep_run(file):
        return file.with_name(_SWEEP_SUMMARY) in listed
    if file.name in ("warmup.json", "warmup.failure.json"):
        return any(_is_sweep_run(each) and each.parent == file.parent for each in listed)
    if file.name == "summary.csv":
        folders = (each if each.is_dir() else each.parent for each in listed)
        return any(_is_combination(f) and f.parent == file.parent for f in folders)
    return False
