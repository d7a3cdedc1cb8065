"""From runs or a twin, and a traffic file, to every file of a fleet plan."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime
from pathlib import Path

import msgspec

from locust_llm_core.errors import InputError, did_you_mean
from locust_llm_core.flags import flag
from locust_llm_core.model.twin import read_twin
from locust_llm_core.runfolder.records import RUN_FILE
from locust_llm_core.workload.files.loading import load_workload
from locust_llm_core.workload.files.traffic_file import read_traffic
from locust_llm_reports.advice.fleet.options import FleetOptions
from locust_llm_reports.advice.fleet.plan import make_plan, one_for_each_workload
from locust_llm_reports.advice.fleet.trial import Demand
from locust_llm_reports.content.document import Report
from locust_llm_reports.content.plan.outline import plan_outline
from locust_llm_reports.content.twin.prediction import with_twin
from locust_llm_reports.content.wording import file_names
from locust_llm_reports.formats.manifests import to_manifests
from locust_llm_reports.formats.plan_json import to_plan_json
from locust_llm_reports.options import ReportOptions
from locust_llm_reports.report import draft_report, report_folder, write_draft
from locust_llm_reports.sources.loading import load_sources
from locust_llm_reports.sources.source import Source
from locust_llm_reports.twin.loading import is_twin
from locust_llm_reports.twin.predicting import Asked, Prediction, predict

_UNTRUSTED = 3


def write_plan(
    paths: Sequence[Path], out: Path | None, advice: ReportOptions, options: FleetOptions
) -> Report:
    """Write plan.json, the page and the manifests. With no `out`, they go under runs/."""
    if not options.traffic:
        raise InputError(f"Give {flag('traffic')}: a file with the columns time and rate.")
    traffic = read_traffic(Path(options.traffic))
    # So that the report under the plan counts its replicas for the same rate.
    advice = ReportOptions.parse({**advice.typed, "target_rate": f"{traffic.peak:.12g}"})
    twins = list(filter(is_twin, paths))
    measured = _load([path for path in paths if path not in twins], advice, options.profile)
    predictions = _predict(twins, advice, options.profile)
    sources = [*measured, *(prediction.source for prediction in predictions)]
    folder = _folder(sources, out, traffic.path)
    draft = draft_report(sources, advice)
    if not draft.results:
        raise InputError(f"{paths[0]} has no finished cell to plan with. Finish a sweep first.")
    demand, names = Demand(traffic, options), file_names(draft.results)
    plans = [make_plan(result, demand, options) for result in one_for_each_workload(draft.results)]
    folders = {plan: names[plan.result] for plan in plans}
    manifests = {
        f"autoscaling/{folders[plan]}/{file}": text
        for plan in plans
        if plan.sizing and plan.meets_slo
        for file, text in to_manifests(plan.result, advice, plan.sizing.chosen.autoscaler).items()
    }
    missed = not any(plan.meets_slo for plan in plans)
    document = plan_outline(draft.document, plans, traffic, options, manifests, folders)
    for prediction in predictions:
        own = [plan.result for plan in plans if plan.result.source is prediction.source]
        document = with_twin(document, prediction, own)
    draft = replace(
        draft,
        document=document,
        texts=manifests | {"plan.json": to_plan_json(plans, traffic, options)},
        exit_code=_UNTRUSTED if draft.exit_code == _UNTRUSTED else int(missed),
    )
    return write_draft(draft, folder)


def _load(paths: Sequence[Path], advice: ReportOptions, profile: str | None) -> list[Source]:
    if not paths:
        return []
    sources = load_sources(paths, advice)
    return _only_profile(sources, profile) if profile else sources


def _predict(paths: Sequence[Path], advice: ReportOptions, profile: str | None) -> list[Prediction]:
    """The curve of rates gives the safe rate, and that of users what a full replica does."""
    if not paths:
        return []
    if not profile:
        raise InputError(f"{paths[0]} is a twin. Give {flag('profile')}, the traffic's workload.")
    workload, twins = load_workload(profile), list(map(read_twin, paths))
    curves = [Asked(workload, axis, profile=profile) for axis in ("users", "rate")]
    if len({twin.label for twin in twins}) < len(twins):
        twins = [
            msgspec.structs.replace(twin, label=f"{twin.label} in {path}")
            for twin, path in zip(twins, paths, strict=True)
        ]
    return [predict(twin, curves, advice) for twin in twins]


def _only_profile(sources: list[Source], profile: str) -> list[Source]:
    names = list(dict.fromkeys(cell.profile for source in sources for cell in source.cells))
    name = (
        load_workload(profile).name if profile not in names and Path(profile).is_file() else profile
    )
    if name not in names:
        raise InputError(
            f"{flag('profile')}: {name!r:.60} was not measured.{did_you_mean(name, names)} "
            f"The results have {', '.join(names) or 'no finished cell'}. To plan for another "
            "workload, give the twin.json that `locust-llm predict` fits to them."
        )
    for source in sources:
        source.cells = [cell for cell in source.cells if cell.profile == name]
        if not source.cells:
            raise InputError(
                f"{flag('profile')}: {source.path} did not measure {name}. Leave it out."
            )
    return sources


def _folder(sources: Sequence[Source], out: Path | None, traffic: Path) -> Path:
    out = out or Path("runs") / f"plan-{datetime.now():%Y%m%d-%H%M%S}"
    if (out / RUN_FILE).exists():
        raise InputError(f"--out: {out} holds a run, with its own report. Name another folder.")
    if traffic.resolve() in {(out / name).resolve() for name in ("summary.csv", "plan.json")}:
        raise InputError(f"--out: the plan would replace {traffic}. Name another folder.")
    return report_folder(sources, out)
