"""Each replica's part in a cell. Advice divides by their number, so they must be alike."""

import math
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pandas as pd

from locust_llm_reports.cells.rows import Floats, Rows, known
from locust_llm_reports.cells.summary import ReplicaFigures
from locust_llm_reports.cells.warnings import CellWarning
from locust_llm_reports.cells.window import Window
from locust_llm_reports.diagnosis.server_window import ServerWindow

_FEWEST_REQUESTS = 5  # for each replica
_IDLE = 0.05  # of an even share
_SLOWER = 1.25
_BUSIER = 1.5
_BEYOND_CHANCE = 3.5  # standard deviations
_SOME_FAILURES = 0.05


def compare_replicas(
    rows: Rows, samples: pd.DataFrame, window: Window
) -> tuple[list[ReplicaFigures], list[CellWarning]]:
    """Return the figures of the hosts that were sent to or scraped, if there are several."""
    begun = window.begun(rows)
    names = sorted(name for name in set(begun["replica"]) if isinstance(name, str) and name)
    if len(names) < 2 and (samples.empty or samples["replica"].nunique() < 2):
        return [], []
    sent = {name: begun.where(begun["replica"] == name) for name in names}
    pages = ServerWindow.of(samples, window).replicas
    scraped = {str(each["replica"].iloc[0]): ServerWindow(each) for each in pages}
    figures = [_figures(name, sent.get(name), scraped.get(name)) for name in sorted(sent | scraped)]
    if idle := _idle(figures):
        return figures, [CellWarning("replica_idle", idle)]
    turns = float(begun["turns"].mean()) if len(begun) else 1.0
    found = [*_failing(figures), *_slower(sent)] if sent else list(_busier(figures, turns))
    return figures, [CellWarning("replicas_differ", evidence) for evidence in found[:1]]


def _figures(name: str, rows: Rows | None, server: ServerWindow | None) -> ReplicaFigures:
    figures = ReplicaFigures(name)
    if rows is not None:
        figures.requests, figures.failed = len(rows), int(rows.failed.sum())
        figures.ttft_p50_ms, figures.tpot_p50_ms, figures.e2e_p50_ms = (
            _median(rows.succeeded.latency_ms(metric)) for metric in ("ttft", "tpot", "e2e")
        )
    if server is not None:
        figures.server_finished = server.rise("finished")
        figures.server_running_mean = server.mean("running")
    return figures


def _median(values: Floats) -> float | None:
    return float(np.median(known(values))) if len(known(values)) else None


def _idle(figures: Sequence[ReplicaFigures]) -> str:
    """Name the scraped replicas that had next to no work, where chance cannot explain that."""
    work = {
        each.replica: (each.server_finished or 0) + (each.server_running_mean or 0)
        for each in figures
        if each.server_finished is not None or each.server_running_mean is not None
    }
    even = sum(work.values()) / max(1, len(work))
    idle = [name for name, own in work.items() if own < _IDLE * even]
    if not idle or even < _FEWEST_REQUESTS:
        return ""
    return (
        f"{', '.join(idle)} stood idle, so the figures are those of {len(work) - len(idle)} of "
        f"the {len(work)} replicas that were scraped."
    )


def _failing(figures: Sequence[ReplicaFigures]) -> Iterator[str]:
    shares = {f.replica: (f.failed or 0) / f.requests for f in figures if f.requests}
    worst = max(figures, key=lambda each: shares.get(each.replica, 0))
    best, share = min(shares, key=shares.__getitem__), shares.get(worst.replica, 0)
    enough = (worst.failed or 0) >= 2 * _FEWEST_REQUESTS and share > _SOME_FAILURES
    if enough and (least := shares[best]) < share / 10:
        yield f"{share:.0%} of requests failed on {worst.replica}, and {least:.0%} on {best}."


def _slower(sent: Mapping[str, Rows]) -> Iterator[str]:
    """Compare within one profile, and by TPOT if there is one: queues make TTFT differ anyway."""
    for profile in sorted({str(name) for rows in sent.values() for name in set(rows["profile"])}):
        own = {
            name: rows.where(rows.ok & (rows["profile"] == profile)) for name, rows in sent.items()
        }
        metric = "tpot" if any(len(known(rows.tpot_ms)) for rows in own.values()) else "e2e"
        times = {name: known(rows.latency_ms(metric)) for name, rows in own.items()}
        medians = {
            n: float(np.median(ms)) for n, ms in times.items() if len(ms) >= _FEWEST_REQUESTS
        }
        if len(medians) < 2:
            continue
        quick, *_, slow = sorted(medians, key=medians.__getitem__)
        if medians[slow] > _SLOWER * medians[quick] and _is_above(times[slow], times[quick]):
            yield (
                f"The median {metric.upper()} is {medians[slow]:,.1f} ms on {slow}, and "
                f"{medians[quick]:,.1f} ms on {quick}."
            )


def _is_above(high: Floats, low: Floats) -> bool:
    """Tell it by Mann and Whitney's test."""
    pairs = len(high) * len(low)
    above = int(np.searchsorted(np.sort(low), high).sum())
    return above - pairs / 2 > _BEYOND_CHANCE * math.sqrt(pairs * (len(high) + len(low) + 1) / 12)


def _busier(figures: Sequence[ReplicaFigures], turns: float) -> Iterator[str]:
    """Behind a gateway, only the replicas' own counts tell. It may route whole conversations."""
    counts = {f.replica: f.server_finished for f in figures if f.server_finished is not None}
    if len(counts) < 2:
        return
    (least, few), *_, (most, many) = sorted(counts.items(), key=lambda item: item[1])
    if many > _BUSIER * few and many - few > _BEYOND_CHANCE * math.sqrt((many + few) * turns):
        yield f"{most} finished {many:,.0f} requests, and {least} only {few:,.0f}."
