"""Why a server gave no more, and what its own metrics say of each cell.

Call `explain` for each cell, and then `explain_curves` once with all the run's cells. A queue or
a full cache shows within one cell; steps that merely grow slower show only from level to level.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from locust_llm_core.runfolder.reader import RunData
from locust_llm_core.runfolder.records import CellRecord, ServerRecord
from locust_llm_core.server_kinds import UNKNOWN, ServerKind
from locust_llm_reports.cells.rows import Rows
from locust_llm_reports.cells.summary import CellSummary, Diagnosis
from locust_llm_reports.cells.warnings import CellWarning
from locust_llm_reports.cells.window import Window
from locust_llm_reports.curves.curve import group_curves
from locust_llm_reports.diagnosis.fixes import FOR_A_TPU, fix_for, fix_for_full_cache, seats_flag
from locust_llm_reports.diagnosis.replicas import compare_replicas
from locust_llm_reports.diagnosis.restarts import check_restarts
from locust_llm_reports.diagnosis.server_counts import check_counts, check_simulator
from locust_llm_reports.diagnosis.server_window import ServerWindow
from locust_llm_reports.diagnosis.stalls import check_stalls

_FEWEST_SAMPLES = 3  # fewer look like a plateau by chance
_FULL_STEP_TOKENS = 1024  # below any usual --max-num-batched-tokens
_FEW_LONG_STEPS = 4  # mean over median: three quarters of the time are then in the longer steps
_SATURATED_GAIN = 1.3  # in throughput, for a doubling of the requests in flight
_PROMPT_HEAVY = 4  # input tokens for each output token
_SLOWED_DECODE = 1.2
# Each of these can flatten a curve by itself.
_OTHER_CAUSES = (
    *("failures", "counts_disagree", "compile_stall", "simulator_behind", "buffering"),
    *("drift", "server_restarted"),
)


def _diagnosis(cause: str, evidence: str, kind: ServerKind) -> Diagnosis:
    return Diagnosis(cause, evidence, fix_for(cause, kind))


def explain(cell: CellSummary, record: CellRecord, requests: Rows, itl: Rows, run: RunData) -> None:
    """Add figures, warnings and a diagnosis. `requests` are the attempt's, warm-up included."""
    if not len(requests) or record.window_start is None or record.window_end is None:
        return
    window = Window(record.window_start, record.window_end)
    longest_gap_s = itl["itl_ms"].max() / 1e3 if len(itl) else math.inf
    paced = requests
    if record.uniform:  # a steady start's short requests have a pace of their own
        paced = requests.where(~(requests["asked_output_tokens"] < (record.output_tokens or 0)))
    warnings = list(check_stalls(paced, window, record.loop_lag_max_ms / 1e3, longest_gap_s))
    _add_shared_prefix(cell, requests)
    resets = 0
    if not run.server.empty:
        warnings += _read_server(cell, record, requests, run, window)
        if requests.failed.any():
            whole = Window(record.started_at, requests.ended_at.max())
            resets = ServerWindow.of(run.server, whole).resets
    warnings += check_restarts(requests, window, resets)
    cell.by_replica, uneven = compare_replicas(requests, run.server, window)
    warnings += uneven
    known = {warning.code for warning in cell.warnings}
    cell.warnings += [warning for warning in warnings if warning.code not in known]


def _add_shared_prefix(cell: CellSummary, rows: Rows) -> None:
    """Add the input that the cache served on purpose, which the roofline must not charge for."""
    rows = rows.succeeded
    hits = np.fmin(rows["cached_tokens"], np.nan_to_num(rows["cacheable_tokens"])).sum()
    if hits > 0.05 * (tokens := np.nansum(rows["input_tokens"])) > 0:
        cell.figures["shared_prefix_share"] = float(hits / tokens)


def _read_server(
    cell: CellSummary, record: CellRecord, rows: Rows, run: RunData, window: Window
) -> list[CellWarning]:
    server, ends = run.server, rows.ended_at
    inside = ServerWindow.of(server, window)
    held = ServerWindow.of(server, Window(window.start, ends.max()))  # the load outlasts the window
    figures = {
        "server_running_mean": inside.mean("running"),
        "server_waiting_mean": inside.mean("waiting"),
        "server_kv_usage_max": inside.samples["kv_usage"].max(),
        "server_preemptions": inside.rise("preemptions"),
    }
    # The server times a request when it ends, so these cover the ends of the window's requests.
    succeeded = window.begun(rows.succeeded)
    if len(ends := succeeded.ended_at):
        margin_s = 2.0 if record.finite else 0.0
        first = ends.min() if cell.has_first_token else succeeded["sent_at"].min()  # of any input
        timed = ServerWindow.of(server, Window(first - margin_s, ends.max() + margin_s))
        finished = timed.rise("finished")
        if finished and (finished == succeeded["inputs"].clip(1).sum() or not record.finite):
            for name, counter in (("queue_wait", "queue_s"), ("prefill", "prefill_s")):
                if (seconds := timed.rise(counter)) is not None:
                    figures[f"{name}_mean_ms"] = seconds / finished * 1e3
    expects_hits = cell.has_turns or "cache_allowed_share" in cell.figures
    if expects_hits and "cache_hit_share" not in cell.figures:
        figures["cache_hit_share"] = _counted_hit_share(server, window.start, rows.ended_at.max())
    cell.figures |= {name: float(value) for name, value in figures.items() if pd.notna(value)}
    if not held.resets:
        cell.diagnosis = _queue_cause(cell, inside, rows, run.info.server)
    return [*check_counts(rows, held), *check_simulator(cell.figures.get("e2e_mean_ms"), held)]


def _counted_hit_share(server: pd.DataFrame, start: float, end: float) -> float | None:
    """Return the share of input that hit the cache, between the scrapes around these times."""
    times = ServerWindow.of(server, Window(-math.inf, math.inf)).samples[["replica", "at"]]
    before = times[times["at"] <= start].groupby("replica")["at"].max().min()
    after = times[times["at"] >= end].groupby("replica")["at"].min().max()
    counted = ServerWindow.of(server, Window(np.fmin(before, start), np.fmax(after, end)))
    hits, tokens = counted.rise("cached_tokens"), counted.rise("input_tokens")
    return hits / tokens if hits is not None and tokens and hits <= tokens else None


def _requests_that_fit(server: ServerWindow, rows: Rows, engines: int) -> int | None:
    """Return how many requests one engine's cache holds at their full length.

    It goes by what was seen to run, since sliding windows make a cache's size in tokens mislead.
    """
    busy = server.samples[(server.samples["kv_usage"] > 0.5) & (server.samples["running"] > 0)]
    inputs, outputs = (np.nan_to_num(rows.succeeded[f"{s}_tokens"]) for s in ("input", "output"))
    if busy.empty or not outputs.sum():
        return None
    own = inputs - np.nan_to_num(rows.succeeded["cached_tokens"])
    # A running request has half of its output on average, and long ones run for longer.
    held, whole = (np.average(own + share * outputs, weights=outputs) for share in (0.5, 1))
    running = (busy["running"] / busy["kv_usage"]).mean() / engines
    return max(1, int(running * held / whole))


def _queue_cause(
    cell: CellSummary, server: ServerWindow, rows: Rows, described: ServerRecord
) -> Diagnosis | None:
    """vLLM makes a request wait for one of three things: the cache, a step's tokens or a seat."""
    figures, replicas, kind = cell.figures, server.replicas, described.known_kind

    def cache_full(evidence: str, *, preempts: bool) -> Diagnosis:
        fitting = _requests_that_fit(server, rows, described.data_parallel_size or 1)
        fix = fix_for_full_cache(kind, fitting, preempts=preempts)
        return Diagnosis("KV cache full", evidence, fix)

    if (preemptions := figures.get("server_preemptions", 0)) > 0.01 * figures.get("requests", 0):
        return cache_full(
            f"The KV cache was seen {figures.get('server_kv_usage_max', 1):.0%} full, and the "
            f"server preempted requests {preemptions:,.0f} time(s), to compute them again.",
            preempts=True,
        )
    samples = max(replicas, key=lambda samples: samples["waiting"].sum(), default=server.samples)
    queued = samples[(samples["waiting"] > 0) & (samples["running"] > 0)]
    if len(queued) < max(_FEWEST_SAMPLES, len(samples) / 2):
        return None
    waiters = "requests" if cell.has_first_token else "inputs"
    queue = f"{figures['server_waiting_mean']:,.1f} {waiters} waited on average"
    if (wait_ms := figures.get("queue_wait_mean_ms")) is not None:
        if wait_ms < 0.05 * figures["e2e_mean_ms"]:  # just for the step in progress
            return None
        queue += f", for {wait_ms:,.0f} ms each,"
    usage, running = queued["kv_usage"].median(), queued["running"]
    if usage > 0.5 and usage * (1 + 1 / running.median()) > 0.97:  # no room for one more
        return cache_full(f"{queue} while the KV cache was {usage:.0%} full.", preempts=False)

    # By Little's law. A prompt is always in prefill if the token budget is what holds others up.
    rate = figures["requests_per_s"] * cell.inputs_per_request / len(replicas)
    prefilling = rate * figures.get("prefill_mean_ms", 0) / 1e3 >= 0.9
    plateau = (running == running.max()).mean() >= 0.5
    if prefilling and (not plateau or _steps_are_full(cell, len(replicas))):
        return _diagnosis(
            "prefill-bound",
            f"{queue} while the server spent all its time reading prompts, at "
            f"{figures['input_tokens_per_s']:,.0f} input tokens/s.",
            kind,
        )
    if plateau or "prefill_mean_ms" in figures:
        room = f", with the KV cache {usage:.0%} full" if pd.notna(usage) else ""
        evidence = f"{queue} while no more than {running.max():,.0f} ran at once{room}."
        return _diagnosis("sequence limit", evidence, kind)
    return None


def _steps_are_full(cell: CellSummary, replicas: int) -> bool:
    """Whether the time goes on large steps, and not on quick decodes between prompts."""
    if "itl_p50_ms" not in cell.figures:
        return True
    step_s = cell.figures["itl_p50_ms"] / 1e3
    if cell.figures.get("tpot_mean_ms", 0) / 1e3 >= _FEW_LONG_STEPS * step_s:
        return True
    return cell.figures["total_tokens_per_s"] / replicas * step_s >= _FULL_STEP_TOKENS


def explain_curves(cells: Sequence[CellSummary], kind: ServerKind = UNKNOWN) -> None:
    """Diagnoses the cells where more requests in flight bought little more throughput."""
    timed = (c for c in cells if c.verdict != "invalid" and f"{c.wait_metric}_mean_ms" in c.figures)
    for curve in (each.cells for each in group_curves(timed)):
        for cell in curve:
            load = cell.figures["mean_in_flight"]
            lower = [
                other
                for other in curve
                if other.level < cell.level and 0 < other.figures["mean_in_flight"] <= load / 1.4
            ]
            if lower and not cell.diagnosis:
                cell.diagnosis = _slowdown_cause(cell, lower[-1], curve[0], kind)
        _doubt_more_seats(curve, kind)


def drop_advice_for_tpus(cells: Sequence[CellSummary]) -> None:
    for cell in cells:
        if cell.diagnosis:
            cell.diagnosis = replace(cell.diagnosis, fix=cell.diagnosis.fix.removesuffix(FOR_A_TPU))


def _doubt_more_seats(curve: Sequence[CellSummary], kind: ServerKind) -> None:
    """A higher --max-num-seqs is no fix where the chips were the limit before the seats ran out."""
    bound = None
    for cell in curve:
        if not (diagnosis := cell.diagnosis):
            bound = None
        elif diagnosis.cause.endswith("-bound"):
            bound = diagnosis.cause
        elif diagnosis.cause == "sequence limit" and bound:
            fix = (
                f"Add replicas: it was already {bound}, so raising {seats_flag(kind)} gains little."
            )
            cell.diagnosis = replace(diagnosis, fix=fix)


def _slowdown_cause(
    cell: CellSummary, lower: CellSummary, lowest: CellSummary, kind: ServerKind
) -> Diagnosis | None:
    now, before = cell.figures, lower.figures
    if cell.warns(*_OTHER_CAUSES):
        return None
    load = now["mean_in_flight"] / before["mean_in_flight"]
    gain = now["total_tokens_per_s"] / (before["total_tokens_per_s"] or math.nan)
    if not gain < _SATURATED_GAIN ** math.log2(load):
        return None
    flat = f"{load:.1f} times the requests in flight gave {gain:.2f} times the throughput"
    held = _held_by_engine(cell)
    if held < 0.6 * now["mean_in_flight"] - 1:
        return _diagnosis(
            "queue before the engine",
            f"{flat}, and the engine held only {held:,.1f} of our {now['mean_in_flight']:,.1f}.",
            kind,
        )
    if _prompts_take_the_time(cell, lowest, has_metrics=not math.isnan(held)):
        return _diagnosis(
            "prefill-bound",
            f"{flat}, with prompts taking most of the server's time, at "
            f"{now['input_tokens_per_s']:,.0f} input tokens/s.",
            kind,
        )
    if not cell.has_first_token:
        return None
    slower_ms = now["e2e_mean_ms"] - before["e2e_mean_ms"]
    if now["ttft_mean_ms"] - before["ttft_mean_ms"] > slower_ms / 2:
        evidence = (
            f"{flat}; mean TTFT rose from {before['ttft_mean_ms']:,.0f} to "
            f"{now['ttft_mean_ms']:,.0f} ms."
        )
        return _diagnosis("queueing", evidence, kind) if math.isnan(held) else None
    if "tpot_mean_ms" not in now.keys() & before.keys():
        return None
    return _diagnosis(
        "decode-bound",
        f"{flat}; the time for each output token rose from {before['tpot_mean_ms']:,.1f} to "
        f"{now['tpot_mean_ms']:,.1f} ms.",
        kind,
    )


def _held_by_engine(cell: CellSummary) -> float:
    """Return the mean requests in the engine, or NaN with no metrics.

    vLLM sets its gauges after each step. They miss the prompts that came and ended within it, and
    as many again that wait to join the next one.
    """
    now = cell.figures
    gauged = now.get("server_running_mean", math.nan) + now.get("server_waiting_mean", math.nan)
    return (
        gauged / cell.inputs_per_request
        + 2 * now.get("requests_per_s", 0) * now.get("prefill_mean_ms", 0) / 1e3
    )


def _prompts_take_the_time(cell: CellSummary, lowest: CellSummary, *, has_metrics: bool) -> bool:
    now, idle = cell.figures, lowest.figures
    if not cell.has_first_token:  # prompts are all its work, if the engine holds the requests
        return has_metrics
    if now["input_tokens_per_s"] < _PROMPT_HEAVY * now["output_tokens_per_s"]:
        return False
    # Prompts that were sent all at once also waited for each other.
    prompt_s = idle["ttft_mean_ms"] / 1e3 / ((lowest.key.finite and lowest.users) or 1)
    prompts_at_once = now["requests_per_s"] * prompt_s
    if has_metrics or prompts_at_once < 0.5:
        return prompts_at_once >= 0.5
    # Seats that each work alone look the same, but there a prompt holds nobody else up.
    if "tpot_mean_ms" in now.keys() & idle.keys():
        return now["tpot_mean_ms"] >= _SLOWED_DECODE * idle["tpot_mean_ms"]
    return prompts_at_once < 1.5
