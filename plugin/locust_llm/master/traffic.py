"""Gives a curve the one load of `--traffic`."""

from pathlib import Path

from msgspec.structs import replace

from locust_llm_core.errors import InputError
from locust_llm_core.flags import flag
from locust_llm_core.runfolder.keys import TraceRate
from locust_llm_core.workload.files.traffic_file import read_traffic
from locust_llm_core.workload.workload import Workload

_LONG_S = 3600.0


def with_traffic(
    workload: Workload | None, file: Path, duration_s: float | None
) -> tuple[Workload, TraceRate]:
    """Return the workload with the file's points, and their mean rate. A duration scales time."""
    if workload is None:
        raise InputError(
            f"{flag('traffic')} plays one profile, which may be a mix. Name it with "
            f"{flag('profile')}."
        )
    if workload.process in ("trace", "all_at_once"):
        raise InputError(
            f"{flag('traffic')}: {workload.name} has times of its own to send at. Use a profile "
            "whose arrivals are poisson, gamma or constant."
        )
    traffic = read_traffic(file)
    seconds = duration_s or traffic.seconds
    scale = seconds / traffic.seconds
    if (requests := traffic.requests * scale) < 1:
        raise InputError(
            f"{flag('traffic')}: {file} adds up to less than one request in {_spoken(seconds)}. "
            f"Raise its rates, which are for each second, or {flag('duration')}."
        )
    note = (
        f"{workload.name} follows {file.name} for {_spoken(seconds)}: about {requests:,.0f} "
        f"arrivals, at up to {traffic.peak:g} a second."
    )
    if scale != 1:
        note += (
            f" The file's {_spoken(traffic.seconds)} are fitted into that time, at the same rates; "
            "the server and any autoscaler keep their own pace."
        )
    elif seconds >= _LONG_S:
        note += f" To play it in less time, give {flag('duration')}."
    times_s = [round(time_s * scale, 6) for time_s in traffic.times_s]
    points = list(zip(times_s, traffic.rates, strict=True))
    followed = replace(workload, traffic=points, notes=[*workload.notes, *traffic.notes, note])
    return followed, TraceRate(float(f"{requests / seconds:.6g}"))


def _spoken(seconds: float) -> str:
    size, unit = next(
        each for each in ((3600, "h"), (60, "min"), (0, "s")) if seconds >= 2 * each[0]
    )
    return f"{seconds / (size or 1):.3g} {unit}"
