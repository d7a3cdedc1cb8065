"""Gets a twin from what the user names: a twin.json, or measurements to fit one to."""

import json
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from locust_llm_core.errors import InputError
from locust_llm_core.model.twin import CHECK_PROFILE, TWIN_FILE, MisfitError, Twin, read_twin
from locust_llm_core.runfolder.records import RUN_FILE
from locust_llm_reports.options import ReportOptions
from locust_llm_reports.sources.loading import load_sources
from locust_llm_reports.sources.source import Source
from locust_llm_reports.twin.against import misfit_in, predict_as_run
from locust_llm_reports.twin.fit.fitting import fit_twin
from locust_llm_reports.twin.observations import observe

_OPENING_BYTES = 4096


def is_twin(path: Path) -> bool:
    """Tell a twin's file, under any name, or a folder that holds one."""
    if path.is_dir() or path.name == TWIN_FILE:
        return path.name == TWIN_FILE or (path / TWIN_FILE).exists()
    if path.suffix.lower() != ".json" or not path.is_file():
        return False
    with path.open("rb") as file:
        return json.dumps("ms_by_tokens").encode() in file.read(_OPENING_BYTES)


def load_twin(paths: Sequence[Path], options: ReportOptions) -> Twin:
    """Raise MisfitError if it must predict nothing."""
    # The hardware tells whether steps are padded, so a calibration is then fitted again.
    fit_again = options.hardware and (paths[0] / RUN_FILE).exists()
    if len(paths) == 1 and is_twin(paths[0]) and not fit_again:
        return read_twin(paths[0])
    twin = fit_to(load_measurements(paths, options))
    if twin.misfit:
        raise MisfitError(twin.misfit)
    return twin


def load_measurements(paths: Sequence[Path], options: ReportOptions) -> list[Source]:
    for path in paths:
        if is_twin(path) and not (path / RUN_FILE).exists():
            raise InputError(
                f"{path} is a twin, which holds no measurements. Name the runs that it came from."
            )
    return load_sources(paths, options)


def fit_to(sources: Sequence[Source]) -> Twin:
    models = [
        name
        for source in sources
        for name in ([source.info.server.model] if source.info else source.labels)
    ]
    # Each table is named for its file, unless a column tells its rows apart.
    is_several = any(not source.info and len(source.labels) > 1 for source in sources)
    if is_several or len({source.info.server.model for source in sources if source.info}) > 1:
        raise InputError(
            f"A twin is of one server, and these are of {', '.join(dict.fromkeys(models))}. "
            "Give the results of one."
        )
    observations, notes = observe(sources)
    fitted = [each for each in observations if each.cell.profile != CHECK_PROFILE]
    checks = [each for each in observations if each.cell.profile == CHECK_PROFILE]
    twin = fit_twin(sources, fitted, notes)
    return replace(
        twin,
        misfit=twin.misfit or misfit_in(predict_as_run(twin, checks, {})[0]),
        label=models[0] if len(sources) > 1 else sources[0].labels[0],
    )
