"""The files of `predict`, `calibrate` and `tune`."""

import csv
import io
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from pathlib import Path

from locust_llm_core.errors import InputError
from locust_llm_core.model.twin import CHECK_PROFILE, TWIN_FILE, MisfitError, Twin, encoded
from locust_llm_core.runfolder.records import RUN_FILE
from locust_llm_reports.content.document import Document, Report
from locust_llm_reports.content.twin.against import against_document
from locust_llm_reports.content.twin.prediction import with_twin
from locust_llm_reports.formats.folder import write_document
from locust_llm_reports.options import ReportOptions
from locust_llm_reports.report import draft_report, write_draft
from locust_llm_reports.sources.source import Source
from locust_llm_reports.twin import against
from locust_llm_reports.twin.loading import fit_to, load_measurements
from locust_llm_reports.twin.observations import observe
from locust_llm_reports.twin.predicting import Prediction
from locust_llm_reports.twin.tuning import TUNED, Candidate


def folder_for(out: Path | None, command: str, sources: Sequence[Path]) -> Path:
    """Return where to write, once it is clear that nothing measured would be replaced."""
    if out is None:
        return Path("runs") / f"{command}-{datetime.now():%Y%m%d-%H%M%S}"
    if (out / RUN_FILE).exists():
        raise InputError(f"--out: {out} holds a run, with its own report. Name another folder.")
    for source in sources:
        holds_it = source.resolve() in (out.resolve(), (out / "summary.csv").resolve())
        if holds_it and not (source / TWIN_FILE).exists():
            raise InputError(f"--out: the report would replace {source}. Name another folder.")
    return out


def write_prediction(
    prediction: Prediction, fitted: Twin, folder: Path, options: ReportOptions
) -> Report:
    """twin.json gets the twin as it was fitted, without the limits that were asked about."""
    draft = draft_report([prediction.source], options)
    document = with_twin(draft.document, prediction, draft.results)
    texts = draft.texts | {TWIN_FILE: encoded(fitted)}
    return write_draft(replace(draft, document=document, texts=texts), folder)


def write_against(
    twin: Twin, others: Sequence[Source], limits: Mapping[str, int], folder: Path, *cautions: str
) -> Report:
    observations, left_out = observe(others)
    pairs, notes = against.predict_as_run(twin, observations, limits)
    if not pairs:
        raise InputError(" ".join(["--against: no cell can be predicted.", *left_out, *notes]))
    models = {source.info.server.model for source in others if source.info} - {twin.model}
    if models and twin.model:
        notes.append(
            f"The twin is of {twin.model}, and these runs are of {', '.join(sorted(models))}."
        )
    document = against_document(twin, pairs, [*cautions, *left_out, *notes])
    texts = {against.AGAINST_FILE: against.to_csv(pairs), TWIN_FILE: encoded(twin)}
    write_document(folder, document, texts)
    return Report(folder, document, 0)


def write_calibration(folder: Path) -> Report:
    """Fit a twin to a calibration's run, and check it on the cell that was kept out."""
    (source,) = load_measurements([folder], ReportOptions())
    twin = fit_to([source])
    (folder / TWIN_FILE).write_text(encoded(twin), "utf-8")
    if twin.misfit:
        raise MisfitError(twin.misfit)
    kept_out = replace(source, cells=[c for c in source.cells if c.profile == CHECK_PROFILE])
    if not observe([kept_out])[0]:
        raise InputError(
            f"The twin is in {folder}, but unchecked: the cell that is kept out of its fit cannot "
            "be trusted. See that cell's warnings, and use `locust-llm predict --against`."
        )
    said = "The check is one mixed open-loop cell, which was kept out of the fit."
    return write_against(twin, [kept_out], {}, folder, said)


def write_tuning(
    twin: Twin, ranked: Sequence[Candidate], document: Document, folder: Path
) -> Report:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(["rank", *TUNED, "present", "predicted", "rate", "rate_low", "rate_high"])
    for place, each in enumerate(ranked, start=1):
        settings = (getattr(each.twin.settings, name) for name in TUNED)
        rates = (f"{rate:.4g}" for rate in (each.rate, each.low, each.high))
        writer.writerow([place, *settings, not each.changes, True, *rates])
    write_document(folder, document, {"tune.csv": text.getvalue(), TWIN_FILE: encoded(twin)})
    return Report(folder, document, 0 if ranked[0].rate else 1)
