"""The post-processor: from run folders and imported results to every file of a report."""

import contextlib
import json
import re
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path

from locust_llm_core.errors import InputError, did_you_mean
from locust_llm_core.runfolder.records import RUN_FILE
from locust_llm_reports.advice.comparison import compare
from locust_llm_reports.advice.regressions import RegressionGate, check_gate
from locust_llm_reports.advice.results import CurveResult, analyze
from locust_llm_reports.content.document import Document, Report
from locust_llm_reports.content.outline import outline
from locust_llm_reports.content.wording import file_names
from locust_llm_reports.formats import summaries
from locust_llm_reports.formats.html import to_html
from locust_llm_reports.formats.manifests import to_manifests
from locust_llm_reports.formats.markdown import to_markdown
from locust_llm_reports.options import ReportOptions
from locust_llm_reports.sources.loading import load_sources
from locust_llm_reports.sources.source import Source

__all__ = ["Report", "ReportOptions", "write_report"]

_MAIN_FILES = ("summary.csv", "summary.json", "report.md", "report.html")
_FURTHER_FILE = re.compile(r"plots/[-\w]+\.png|autoscaling/[-\w]+/\w+\.yaml")


def write_report(sources: Sequence[Path], out: Path | None, options: ReportOptions) -> Report:
    """Write every file. With no `out`, one run's go into its folder, and any other under runs/."""
    share = options.fail_on_regression
    loaded = load_sources(sources, options)
    baseline = _baseline_label(loaded, options.baseline)
    results = analyze(loaded, baseline)
    comparisons = compare(results, baseline)
    gate = None if share is None else check_gate(loaded, results, comparisons, share, baseline)
    if gate and not (gate.compared or gate.regressions):
        raise InputError(
            "--fail-on-regression: there is nothing to compare. Name two runs that share a "
            "profile, its lengths and a valid level, the reference first."
        )
    document = outline(loaded, results, comparisons, gate)

    folder = _folder(loaded, out)
    texts = {
        f"autoscaling/{name}/{file}": text
        for result, name in file_names(results).items()
        for file, text in to_manifests(result, options).items()
    }
    files = [*_MAIN_FILES, *(chart.path for chart in document.charts), *texts]
    notes = [note for source in loaded for note in source.notes]
    texts |= {
        "summary.csv": summaries.to_csv(results),
        "summary.json": summaries.to_json(results, comparisons, document, notes, files),
        "report.md": to_markdown(document),
    }
    try:
        _write(folder, texts, document)
    except OSError as error:
        raise InputError(
            f"The report cannot be written to {folder}: {error.strerror or error}. "
            "Name another folder with --out."
        ) from None
    return Report(folder, document, _exit_code(loaded, results, gate))


def _baseline_label(sources: Sequence[Source], wanted: str | None) -> str | None:
    labels = [label for source in sources for label in source.labels]
    if wanted and wanted not in labels:
        raise InputError(
            f"--baseline: no run is labelled {wanted!r:.60}.{did_you_mean(wanted, labels)} "
            f"The labels are {', '.join(map(repr, labels))}."
        )
    return wanted or None


def _folder(sources: Sequence[Source], out: Path | None) -> Path:
    own = sources[0].path if len(sources) == 1 and sources[0].info else None
    if out is None:
        return own or Path("runs") / f"report-{datetime.now():%Y%m%d-%H%M%S}"
    if (out / RUN_FILE).exists() and not (own and own.resolve() == out.resolve()):
        raise InputError(f"--out: {out} holds a run, with its own report. Name another folder.")
    written = {(out / name).resolve() for name in _MAIN_FILES}
    foreign = [] if (out / "report.html").exists() else [f for f in written if f.exists()]
    for source in sources:
        if source.path.resolve() in written:
            raise InputError(f"--out: the report would replace {source.path}. Name another folder.")
        if foreign and not source.info and out.resolve().is_relative_to(source.path.resolve()):
            raise InputError(f"--out: the report would replace {foreign[0]}. Name another folder.")
    return out


def _write(folder: Path, texts: dict[str, str], document: Document) -> None:
    _remove_earlier_files(folder)
    for name, text in texts.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, "utf-8", "replace")
    for chart in document.charts:
        from locust_llm_reports.formats.plots import draw

        (folder / chart.path).parent.mkdir(exist_ok=True)
        draw(chart, folder / chart.path)
    (folder / "report.html").write_text(to_html(document, folder), "utf-8", "replace")


def _remove_earlier_files(folder: Path) -> None:
    """A stale manifest would look like today's advice. Only what a report listed is removed."""
    try:
        names = list(map(str, json.loads((folder / "summary.json").read_bytes())["files"]))
    except (OSError, ValueError, KeyError, TypeError):
        return
    for name in filter(_FURTHER_FILE.fullmatch, names):
        (folder / name).unlink(missing_ok=True)
        for parent in Path(name).parents[:-1]:
            with contextlib.suppress(OSError):  # it still holds something
                (folder / parent).rmdir()


def _exit_code(
    sources: Sequence[Source], results: Sequence[CurveResult], gate: RegressionGate | None
) -> int:
    """A gate means nothing on figures that cannot be trusted, so 3 comes before 1."""
    working = {result.source for result in results if result.shape.kind != "no_data"}
    invalid = any(cell.verdict == "invalid" for source in sources for cell in source.cells)
    if invalid or len(working) < len(sources):
        return 3
    if gate and gate.regressions:
        return 1
    return int(any(result.misses_gate for result in results))
