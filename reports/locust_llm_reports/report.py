"""The post-processor: from run folders and imported results to every file of a report."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from locust_llm_core.errors import InputError, did_you_mean
from locust_llm_core.runfolder.records import RUN_FILE
from locust_llm_reports.advice.comparison import Comparison, compare
from locust_llm_reports.advice.regressions import check_gate
from locust_llm_reports.advice.results import CurveResult, analyze
from locust_llm_reports.content.document import Document, Report
from locust_llm_reports.content.gates import Gate, check_gates, exit_code
from locust_llm_reports.content.outline import outline
from locust_llm_reports.content.wording import file_names
from locust_llm_reports.formats import summaries
from locust_llm_reports.formats.folder import write_document
from locust_llm_reports.formats.junit import write_junit
from locust_llm_reports.formats.manifests import to_manifests
from locust_llm_reports.formats.short_summary import to_short_summary
from locust_llm_reports.options import ReportOptions
from locust_llm_reports.sources.loading import load_sources
from locust_llm_reports.sources.source import Source

__all__ = ["Draft", "Report", "ReportOptions", "draft_report", "write_draft", "write_report"]

_MAIN_FILES = ("summary.csv", "summary.json", "summary.md", "report.md", "report.html")


@dataclass(frozen=True)
class Draft:
    """A report that is not yet written, so that another command may add to it."""

    document: Document
    texts: dict[str, str]  # further files, by their names in the folder
    results: list[CurveResult]
    comparisons: list[Comparison]
    exit_code: int
    sources: Sequence[Source]
    gates: list[Gate]
    junit: Path | None


def write_report(sources: Sequence[Path], out: Path | None, options: ReportOptions) -> Report:
    """Write every file. With no `out`, one run's go into its folder, and any other under runs/."""
    options.clear_junit()
    loaded = load_sources(sources, options)
    return write_draft(draft_report(loaded, options), report_folder(loaded, out))


def draft_report(loaded: Sequence[Source], options: ReportOptions) -> Draft:
    share = options.fail_on_regression
    baseline = _baseline_label(loaded, options.baseline)
    results = analyze(loaded, baseline)
    comparisons = compare(results, baseline)
    gate = None if share is None else check_gate(loaded, results, comparisons, share, baseline)
    if gate and not (gate.compared or gate.regressions):
        raise InputError(
            "--fail-on-regression: there is nothing to compare. Name two runs that share a "
            "profile, its lengths and a valid level, the reference first."
        )
    manifests = {
        f"autoscaling/{name}/{file}": text
        for result, name in file_names(results).items()
        for file, text in to_manifests(result, options).items()
    }
    document = outline(loaded, results, comparisons, gate, manifests)
    gates = check_gates(loaded, results, gate)
    code = exit_code(gates)
    return Draft(document, manifests, results, comparisons, code, loaded, gates, options.junit)


def write_draft(draft: Draft, folder: Path) -> Report:
    document, results = draft.document, draft.results
    files = [*_MAIN_FILES, *(chart.path for chart in document.charts), *draft.texts]
    notes = [note for source in draft.sources for note in source.notes]
    courses = [course for source in draft.sources for course in source.courses]
    texts = draft.texts | {
        "summary.csv": summaries.to_csv(results, courses),
        "summary.json": summaries.to_json(
            results, courses, draft.comparisons, document, draft.gates, notes, files
        ),
        "summary.md": to_short_summary(document, draft.gates),
    }
    write_document(folder, document, texts)
    if draft.junit:
        write_junit(draft.junit, draft.gates)
    return Report(folder, document, draft.exit_code)


def _baseline_label(sources: Sequence[Source], wanted: str | None) -> str | None:
    labels = [label for source in sources for label in source.labels]
    if wanted and wanted not in labels:
        raise InputError(
            f"--baseline: no run is labelled {wanted!r:.60}.{did_you_mean(wanted, labels)} "
            f"The labels are {', '.join(map(repr, labels))}."
        )
    return wanted or None


def report_folder(sources: Sequence[Source], out: Path | None) -> Path:
    is_one_run = len(sources) == 1 and sources[0].info and not sources[0].joined
    own = sources[0].path if is_one_run else None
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
