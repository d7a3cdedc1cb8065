"""Preflight for a whole run: all that must be known, and true, before any load."""

import contextlib
import dataclasses
import importlib.metadata
import platform
import secrets
from collections.abc import Sequence

from msgspec.structs import replace

from locust_llm.access.secrets import SECRETS
from locust_llm.client.target import Target
from locust_llm.master.content_checks import check_content
from locust_llm.master.options import RunOptions
from locust_llm.master.plan import CurveSpec, within_context
from locust_llm.server.calibration import Tokenizer, calibrate, check_parts, find_words, together
from locust_llm.server.description import describe_server
from locust_llm.server.discovery import Found, find_api
from locust_llm.server.http import HttpClient
from locust_llm.server.launch.variants import Variant
from locust_llm.server.scraping import MetricsPage, metrics_pages
from locust_llm.worker.protocol import SetWorkload
from locust_llm_core.errors import InputError
from locust_llm_core.flags import flag
from locust_llm_core.runfolder.records import SERVER_LIMITS, RunInfo, ServerRecord
from locust_llm_core.server_kinds import UNKNOWN
from locust_llm_core.version import VERSION
from locust_llm_core.workload.kinds import KINDS
from locust_llm_core.workload.prompts import Calibration, check_fits
from locust_llm_core.workload.request import Request
from locust_llm_core.workload.workload import Part, Workload


@dataclasses.dataclass(frozen=True)
class Preflight:
    setups: dict[CurveSpec, SetWorkload]
    probes: list[tuple[Target, Request]]  # each host, with a request that it has answered
    profile_headers: dict[str, str]  # for what is asked of a host besides the load
    info: RunInfo


@dataclasses.dataclass(frozen=True)
class _Host:
    found: Found
    tokenizer: Tokenizer
    server: ServerRecord


def run_preflight(
    options: RunOptions,
    targets: Sequence[Target],
    curves: Sequence[CurveSpec],
    launched: Variant | None = None,
) -> Preflight:
    sendable = {curve: _with_sendable_headers(curve, targets[0]) for curve in curves}
    # Users that run only their own tasks may send any kind of request.
    parts = [each.parts[0] for each in sendable[curves[0]].values()][:1] or [
        Part(name="", endpoint=endpoint, ignore_eos=False)
        for endpoint, kind in KINDS.items()
        if kind.generates
    ]
    models = [p.model for c in curves for w in c.workloads.values() for p in w.parts]
    with contextlib.closing(HttpClient(targets, parts[0].headers)) as http:
        pages = metrics_pages(options.metrics_url, targets, http)
        hosts = _meet(targets, parts, models, http, pages, launched)
        server, notes = _as_one_server([host.server for host in hosts])
        curves, skipped = within_context(list(curves), server.context_tokens, server.known_kind)
        curves, unfit = check_content(
            curves, sendable, hosts[0].found.prober, server.context_tokens
        )
        workloads = [workload for curve in curves for workload in sendable[curve].values()]
        calibrations = _calibrate(workloads, hosts, notes)
    probers = [host.found.prober for host in hosts]
    notes += skipped + unfit + [note for prober in probers for note in prober.notes]
    notes += [note for workload in workloads for note in workload.notes]
    notes += _notes_on_access(targets[0], curves, server, pages)
    run_key, in_order = secrets.token_hex(4), iter(calibrations)
    setups = {
        curve: SetWorkload(
            [prober.target for prober in probers],
            sendable[curve],
            {user_class: next(in_order) for user_class in curve.workloads},
            options.seed,
            run_key,
        )
        for curve in curves
    }
    distinct = {(w.name, w.input_tokens): w for c in curves for w in c.workloads.values()}
    info = RunInfo(
        label=options.label or server.model,
        seed=options.seed,
        options=options.saved,
        profiles=[workload.describe() for workload in distinct.values()],
        versions={
            "locust-llm": VERSION,
            "locust": importlib.metadata.version("locust"),
            "python": platform.python_version(),
        },
        server=server,
        clock_source="kernel" if probers[0].kernel_stamped else "monotonic",
        notes=list(dict.fromkeys(notes)),
    )
    probes = [(host.found.prober.target, host.found.probe) for host in hosts]
    return Preflight(setups, probes, parts[0].headers, info)


def _with_sendable_headers(curve: CurveSpec, target: Target) -> dict[str, Workload]:
    """Return its workloads, less the headers that flags replace or the host may not see."""
    replaced = target.credentials()

    def sendable(part: Part) -> Part:
        SECRETS.hide_from_now_on(part.headers.values())
        kept = {name: text for name, text in part.headers.items() if name.lower() not in replaced}
        return replace(part, headers=kept if target.trusted else {})

    return {
        user_class: replace(workload, parts=list(map(sendable, workload.parts)))
        for user_class, workload in curve.workloads.items()
    }


def _meet(
    targets: Sequence[Target],
    parts: Sequence[Part],
    models: Sequence[str | None],
    http: HttpClient,
    pages: Sequence[MetricsPage],
    launched: Variant | None,
) -> list[_Host]:
    """Find each host's API, and then ask it about itself."""
    apis = together(lambda target: find_api(target, parts, http, models), targets)
    texts = dict(
        zip((page.replica for page in pages), together(MetricsPage.fetch, pages), strict=True)
    )
    any_text = next((texts[page.replica] for page in pages if page.kind is not UNKNOWN), "")

    def describe(found: Found) -> _Host:
        target = found.prober.target
        tokenizer, page = Tokenizer(target, http), texts.get(target.replica, any_text)
        server = describe_server(found, http, page, tokenizer.context_tokens, launched)
        return _Host(found, tokenizer, server)

    return together(describe, apis)


def _as_one_server(servers: Sequence[ServerRecord]) -> tuple[ServerRecord, list[str]]:
    """Return the first with the shortest context, and a note on each way in which they differ."""
    first, notes = servers[0], []
    for name in ("model", "kind", "version", "context_tokens", "time_scale", *SERVER_LIMITS):
        known = {each.host: value for each in servers if (value := getattr(each, name))}
        if len(set(known.values())) == 1 or not known:
            continue
        values = ", ".join(f"{value} at {host}" for host, value in known.items())
        if name == "model":
            raise InputError(
                f"The hosts serve different models: {values}. Give only replicas of one model, "
                f"or name it with {flag('model')}."
            )
        notes.append(f"The hosts differ in {name}: {values}.")
    return replace(
        first,
        host=",".join(each.host for each in servers),
        context_tokens=min(filter(None, (each.context_tokens for each in servers)), default=None),
        simulated=any(each.simulated for each in servers),
    ), notes


def _calibrate(
    workloads: Sequence[Workload], hosts: Sequence[_Host], notes: list[str]
) -> list[Calibration]:
    """Return the first host's calibrations, and add a note if another's differ."""
    probers = [host.found.prober for host in hosts]
    together(lambda prober: check_parts(workloads, prober), probers)
    words = find_words(workloads, probers[0], hosts[0].tokenizer)
    calibrations, *others = together(lambda prober: calibrate(workloads, prober, words), probers)
    if any(other != calibrations for other in others):
        notes.append(
            "The hosts count one prompt differently, so their tokenizers or chat templates differ. "
            f"Lengths are exact only at {probers[0].target.host}."
        )
    for workload, calibration in zip(workloads, calibrations, strict=True):
        check_fits(workload, calibration)
    return calibrations


def _notes_on_access(
    target: Target, curves: Sequence[CurveSpec], server: ServerRecord, pages: Sequence[MetricsPage]
) -> list[str]:
    notes = []
    parts = [part for curve in curves for each in curve.workloads.values() for part in each.parts]
    if not target.trusted and any(part.headers for part in parts):
        notes.append(
            "The profile's headers are not sent to a host that was typed into the page. To send "
            "them, start again with this host after -H."
        )
    kind = server.known_kind
    if (switch := kind.flag_for("metrics")) and pages and all(page.missing for page in pages):
        notes.append(f"{kind.title} gives no metrics, which diagnoses need, without {switch}.")
    return notes
