"""Preflight for a locustfile whose classes have hosts of their own, which may differ in all."""

import dataclasses
from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from locust_llm.client.target import Target
from locust_llm.master.options import RunOptions
from locust_llm.master.plan import CurveSpec
from locust_llm.master.preflight import Preflight, run_preflight
from locust_llm.worker.protocol import SetWorkload
from locust_llm_core.errors import InputError
from locust_llm_core.flags import flag
from locust_llm_core.runfolder.records import RunInfo, ServerRecord


def preflight_each_host(
    options: RunOptions,
    targets: Sequence[Target],
    curves: Sequence[CurveSpec],
    class_hosts: Mapping[str, str],
) -> Preflight:
    """`class_hosts` names each user class's target, by its `replica`."""
    preflights, notes = [], []
    setups: dict[CurveSpec, list[SetWorkload]] = {curve: [] for curve in curves}
    for target in targets:
        names = [name for name, replica in class_hosts.items() if replica == target.replica]
        shares = {_played_by(names, curve): curve for curve in curves}
        preflight = run_preflight(options, [target], list(shares))
        preflights.append(preflight)
        for share, setup in preflight.setups.items():
            setups[shares[share]].append(setup)
        notes.append(f"{target.host} gets the requests of {' and '.join(names)}.")
    fitting = {
        c: _joined(each, class_hosts) for c, each in setups.items() if len(each) == len(targets)
    }
    if not fitting:
        raise InputError(f"No length fits every host's context. Lower {flag('input_tokens')}.")
    notes.append(
        "The totals and the advice take these servers as one replica. To size either, run its "
        "classes alone."
    )
    info = _joined_info([each.info for each in preflights], options.label, " ".join(notes))
    probes = [probe for each in preflights for probe in each.probes]
    return dataclasses.replace(preflights[0], setups=fitting, probes=probes, info=info)


def _played_by(names: Sequence[str], curve: CurveSpec) -> CurveSpec:
    workloads = {name: each for name, each in curve.workloads.items() if name in names}
    return dataclasses.replace(curve, workloads=workloads)


def _joined(setups: Sequence[SetWorkload], class_hosts: Mapping[str, str]) -> SetWorkload:
    return replace(
        setups[0],
        targets=[target for setup in setups for target in setup.targets],
        workloads={name: each for setup in setups for name, each in setup.workloads.items()},
        calibrations={name: each for setup in setups for name, each in setup.calibrations.items()},
        class_hosts=dict(class_hosts),
    )


def _joined_info(infos: Sequence[RunInfo], label: str, note: str) -> RunInfo:
    servers = [info.server for info in infos]
    server = ServerRecord(
        host=",".join(each.host for each in servers),
        model="+".join(dict.fromkeys(each.model for each in servers)),
        simulated=any(each.simulated for each in servers),
        time_scale=min(each.time_scale for each in servers),
    )
    return replace(
        infos[0],
        label=label or server.model,
        server=server,
        profiles=[profile for info in infos for profile in info.profiles],
        notes=list(dict.fromkeys([note, *(each for info in infos for each in info.notes)])),
    )
