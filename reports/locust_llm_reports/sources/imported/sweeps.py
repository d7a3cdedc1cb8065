"""From files of imported results to sources: which files form one sweep, and its cells."""

from locust_llm_core.errors import InputError
from locust_llm_core.model.transformer import find_model
from locust_llm_reports.curves.curve import group_curves
from locust_llm_reports.diagnosis.utilization import apply_roofline
from locust_llm_reports.options import ReportOptions
from locust_llm_reports.sources.imported.cells import place, to_cells
from locust_llm_reports.sources.imported.failures import lost_cells
from locust_llm_reports.sources.imported.files import Results
from locust_llm_reports.sources.source import Source

_MOST_CURVES = 100
_UNCHECKED = (
    "Measured elsewhere: there are no error bars, and a verdict covers only failures, overload "
    "and --hardware."
)


def to_sources(files: list[Results], options: ReportOptions) -> list[Source]:
    """Make one sweep of the files, or rivals if all measure the same, like before and after."""
    options.check_hardware()
    places = {frozenset(map(place, results.rows)) for results in files}
    sweeps = [[results] for results in files] if len(places) == 1 else [files]
    return [_to_source(sweep, options) for sweep in sweeps]


def _to_source(files: list[Results], options: ReportOptions) -> Source:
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
    source = Source(path, cells, options, notes)
    source.cautions = [caution for results in files for caution in results.cautions]
    source.lost = list(lost_cells(failed, curves))
    if options.hardware:
        models = {row.texts["label"]: row.texts.get("model") for row in rows}
        for curve in curves:
            model = find_model(options.model_config or models[curve.label] or curve.label)
            apply_roofline(curve.cells, options.hardware, model, replicas=options.replicas)
        source.hardware = options.hardware.name
    return source
