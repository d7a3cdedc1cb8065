"""From files of imported results to sources: which files form one sweep, and its cells."""

from locust_llm_core.errors import InputError
from locust_llm_core.model.transformer import find_model
from locust_llm_reports.curves.curve import group_curves
from locust_llm_reports.diagnosis.utilization import apply_roofline
from locust_llm_reports.options import ReportOptions
from locust_llm_reports.sources.imported.cells import to_cells
from locust_llm_reports.sources.imported.failures import lost_cells
from locust_llm_reports.sources.imported.folders import FileGroup, skipped_note
from locust_llm_reports.sources.imported.rows import Results
from locust_llm_reports.sources.source import Source

_MOST_CURVES = 100
_UNCHECKED = (
    "Measured elsewhere: there are no error bars, and a verdict covers only failures, overload "
    "and --hardware."
)


def to_sources(group: FileGroup, options: ReportOptions) -> list[Source]:
    """Make one sweep of the files, or rivals if all measure the same, like before and after."""
    options.check_hardware()
    working = [results for results in group.files if results.rows]
    if not working:
        raise _no_result(group)
    places = {frozenset(row.place for row in results.rows) for results in working}
    if len(places) == 1 and not group.is_one_sweep:
        sweeps, rest = working, [results for results in group.files if not results.rows]
    else:
        sweeps, rest = [Results(group.path.resolve())], group.files
    for results in rest:
        sweeps[0].add(results)
    sweeps[0].cautions += group.cautions
    if group.strays:
        sweeps[0].notes.append(skipped_note(group.strays))
    return [_to_source(sweep, options) for sweep in sweeps]


def _no_result(group: FileGroup) -> InputError:
    if not group.files:
        return group.errors[0] if group.errors else InputError(f"{group.path} holds no results.")
    first = group.files[0]
    return InputError(f"{first.path}: no row has a result. {' '.join(first.cautions)}")


def _to_source(sweep: Results, options: ReportOptions) -> Source:
    path, rows = sweep.path, sweep.rows
    cells = to_cells(sweep, options.label)
    if len(curves := group_curves(cells)) > _MOST_CURVES:
        raise InputError(
            f"{path} holds {len(curves):,} curves, over the limit of {_MOST_CURVES}: there is one "
            "for each model, workload and length. Report on a part of it."
        )
    source = Source(path, cells, options, list(dict.fromkeys([_UNCHECKED, *sweep.notes])))
    source.cautions = list(dict.fromkeys(sweep.cautions))
    source.lost = list(lost_cells(sweep.failed, curves))
    if options.hardware:
        models = {row.texts["label"]: row.texts.get("model") for row in rows}
        for curve in curves:
            model = find_model(options.model_config or models[curve.label] or curve.label)
            apply_roofline(curve.cells, options.hardware, model, replicas=options.replicas)
        source.hardware = options.hardware.name
    return source
