"""Preflight for a whole run: all that must be known, and true, before any load."""

import contextlib
import importlib.metadata
import platform
import secrets
from collections.abc import Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from locust_llm.client.target import Target
from locust_llm.master.options import RunOptions
from locust_llm.master.plan import CurveSpec, within_context
from locust_llm.server.discovery import Discovery
from locust_llm.server.probes import Prober
from locust_llm.worker.protocol import SetWorkload
from locust_llm_core.errors import InputError
from locust_llm_core.runfolder.records import RunInfo
from locust_llm_core.version import VERSION
from locust_llm_core.workload.kinds import KINDS
from locust_llm_core.workload.prompts import check_fits, probe_request
from locust_llm_core.workload.request import Request
from locust_llm_core.workload.workload import Part


@dataclass(frozen=True)
class Preflight:
    target: Target
    setups: dict[CurveSpec, SetWorkload]
    probe: Request  # one that the server is known to answer
    info: RunInfo


def run_preflight(options: RunOptions, target: Target, curves: Sequence[CurveSpec]) -> Preflight:
    with contextlib.closing(Discovery(target)) as discovery:
        server = discovery.describe_server()
        curves, notes = within_context(list(curves), server.context_tokens)
        prober = Prober(replace(target, model=server.model))
        workloads = [workload for curve in curves for workload in curve.workloads.values()]
        calibrations = prober.calibrate(workloads, discovery)
    for workload, calibration in zip(workloads, calibrations, strict=True):
        check_fits(workload, calibration)
    probe = probe_request(workloads[0].parts[0], ()) if workloads else _any_request(prober)
    run_key, in_order = secrets.token_hex(4), iter(calibrations)
    setups = {
        curve: SetWorkload(
            prober.target,
            curve.workloads,
            {user_class: next(in_order) for user_class in curve.workloads},
            options.seed,
            run_key,
        )
        for curve in curves
    }
    distinct = {(w.name, w.input_tokens): w for w in workloads}.values()
    notes += dict.fromkeys(note for workload in workloads for note in workload.notes)
    info = RunInfo(
        label=options.label or server.model,
        seed=options.seed,
        options=options.saved,
        profiles=[workload.describe() for workload in distinct],
        versions={
            "locust-llm": VERSION,
            "locust": importlib.metadata.version("locust"),
            "python": platform.python_version(),
        },
        server=server,
        clock_source="kernel" if prober.kernel_stamped else "monotonic",
        notes=notes + prober.notes,
    )
    return Preflight(prober.target, setups, probe, info)


def _any_request(prober: Prober) -> Request:
    """Find a probe for users that run only their own tasks, which may be of any kind."""
    errors = []
    for endpoint in KINDS:
        request = probe_request(Part(name="", endpoint=endpoint, ignore_eos=False), ())
        try:
            prober.probe(request)
        except InputError as error:
            errors.append(error)
        else:
            return request
    raise errors[0]
