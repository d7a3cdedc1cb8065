"""A whole run in few enough steps to draw, warm-ups and pauses between cells included."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from locust_llm_core.runfolder.keys import Axis
from locust_llm_core.runfolder.reader import RunData
from locust_llm_core.runfolder.records import CellRecord
from locust_llm_reports.cells.rows import Floats, Rows
from locust_llm_reports.cells.window import Window
from locust_llm_reports.diagnosis.server_window import ServerWindow

_MOST_STEPS, _FEWEST_STEPS, _STEPS_WHEN_SPARSE = 180, 3, 30
_SHORTEST_STEP_S = 1.0
_REQUESTS_IN_A_STEP = 5  # on average; with fewer, the lines show only chance
_LONGEST_PAUSE_S = 60.0  # a longer one, as before a resume, is cut out
_PAUSE_SHOWN_S = 2.0

Clock = Callable[[Floats], Floats]  # from Unix seconds to the timeline's


@dataclass(frozen=True)
class Timeline:
    """Times are seconds since the run began."""

    step_s: float
    times_s: list[float]  # each step's middle
    series: dict[str, list[float]]  # by figure; NaN for a step that has none
    asked: dict[Axis, list[tuple[float, float]]]  # the load: points joined by straight lines
    windows: list[tuple[CellRecord, float, float]]  # of the cells at a steady load
    has_cut_pauses: bool
    clock: Clock


def timeline_of(run: RunData) -> Timeline | None:
    """Return None for a run that is too short to draw."""
    rows = Rows.of(run.requests)
    spans = list(_spans(run.info.cells, rows))
    if not spans:
        return None
    clock, has_cut_pauses = _clock(spans)
    sent, ended = clock(rows["sent_at"]), clock(rows.ended_at)
    if (seconds := float(ended.max())) < _FEWEST_STEPS * _SHORTEST_STEP_S:
        return None
    count = max(_STEPS_WHEN_SPARSE, len(rows) // _REQUESTS_IN_A_STEP)
    edges = np.linspace(0, seconds, min(count, _MOST_STEPS, int(seconds / _SHORTEST_STEP_S)) + 1)
    series = _of_requests(rows, sent, ended, edges) | _of_server(run.server, clock, edges)
    steady = [record for record in run.info.finished_cells if not record.course]
    bounds = (clock(np.array([each.window_start, each.window_end])).tolist() for each in steady)
    windows = [(each, start, end) for each, (start, end) in zip(steady, bounds, strict=True)]
    return Timeline(
        float(edges[1]),
        ((edges[:-1] + edges[1:]) / 2).tolist(),
        {name: values.tolist() for name, values in series.items() if not np.isnan(values).all()},
        _asked(spans, clock),
        windows,
        has_cut_pauses,
        clock,
    )


def _spans(records: Sequence[CellRecord], rows: Rows) -> Iterator[tuple[CellRecord, Window]]:
    """Yield each attempt that sent anything, from its start to its last request's end."""
    for record in records:
        if len(own := rows.of_attempt(record)):
            first = float(own["sent_at"].min())
            yield record, Window(min(record.started_at or first, first), float(own.ended_at.max()))


def _clock(spans: Sequence[tuple[CellRecord, Window]]) -> tuple[Clock, bool]:
    windows = sorted((window for _, window in spans), key=lambda window: window.start)
    pauses, busy_until = [], windows[0].end
    if not any(record.course and record.users is not None for record, _ in spans):  # a shape's own
        for window in windows[1:]:
            if window.start - busy_until > _LONGEST_PAUSE_S:
                pauses.append(Window(busy_until + _PAUSE_SHOWN_S, window.start))
            busy_until = max(busy_until, window.end)
    origin = min([windows[0].start, *(record.started_at for record, _ in spans if record.course)])

    def clock(times: Floats) -> Floats:
        cut = sum(np.clip(times - pause.start, 0, pause.seconds) for pause in pauses)
        return times - origin - cut

    return clock, bool(pauses)


def _asked(
    spans: Sequence[tuple[CellRecord, Window]], clock: Clock
) -> dict[Axis, list[tuple[float, float]]]:
    asked: dict[Axis, list[tuple[float, float]]] = {}
    shapes = [record for record, _ in spans if record.course and record.users is not None]
    for record, span in spans:
        if record.course:
            points = [(record.started_at + at_s, level) for at_s, level in record.course]
            if record.state != "finished" and not shapes:  # the rest was never played
                points = [point for point in points if point[0] <= span.end]
        elif shapes or record.finite:
            continue
        else:
            points = [(span.start, record.key.level), (span.end, record.key.level)]
        times, levels = zip(*points, (points[-1][0], math.nan), strict=True)
        line = zip(clock(np.array(times)).tolist(), levels, strict=True)
        asked.setdefault(record.key.curve.axis, []).extend(line)
    return asked


def _of_requests(rows: Rows, sent: Floats, ended: Floats, edges: Floats) -> dict[str, Floats]:
    """Latencies and failures count where a request was sent, and tokens where they were made."""
    steps, step_s = len(edges) - 1, edges[1]
    step = _step_of(sent, edges)
    answered = np.fmin(sent + rows["ttft_ms"] / 1e3, ended)
    # What a cancelled request had received is work too, or each cell would end in a dip.
    cut_off = ~rows.ok & ~rows.failed & (rows["frames"] > 0)
    inputs = np.where(rows.ok, rows["input_tokens"], cut_off * rows["asked_input_tokens"])
    outputs = np.where(rows.ok, rows["output_tokens"], cut_off * rows["frames"])
    # A prompt counts at its first token: spread over its wait, a queue would look like throughput.
    prompts = np.bincount(_step_of(answered, edges), np.nan_to_num(inputs), steps)
    tokens = prompts + _spread(answered, ended, outputs, edges)
    over = np.bincount(step[rows.ok | rows.failed], minlength=steps)
    failed = np.bincount(step[rows.failed], minlength=steps)
    series = {
        "in_flight": _spread(sent, ended, ended - sent, edges) / step_s,
        "sent_per_s": np.bincount(step[rows["turn"] == 1], minlength=steps) / step_s,
        "total_tokens_per_s": tokens / step_s,
        "failed_share": np.divide(failed, over, out=np.full(steps, np.nan), where=over > 0),
    }
    for metric in ("ttft", "tpot", "e2e"):
        by_step = pd.Series(rows.succeeded.latency_ms(metric)).groupby(step[rows.ok])
        for percent in (50, 95):
            values = by_step.quantile(percent / 100).reindex(range(steps))
            series[f"{metric}_p{percent}_ms"] = values.to_numpy(np.float64)
    return series


def _step_of(times: Floats, edges: Floats) -> np.typing.NDArray[np.intp]:
    return np.asarray(np.clip(times // edges[1], 0, len(edges) - 2), np.intp)


def _spread(begin: Floats, end: Floats, amount: Floats, edges: Floats) -> Floats:
    """Return each step's total, with each amount spread evenly from its beginning to its end."""
    end = np.maximum(end, begin + 1e-3)
    rate = np.nan_to_num(amount) / (end - begin)

    def since(times: Floats) -> Floats:
        """Return, at each edge, the sum of rate times the time since `times`."""
        edge = np.searchsorted(edges, times)
        rates, offsets = (
            np.bincount(edge, weights, len(edges) + 1)[:-1].cumsum()
            for weights in (rate, rate * times)
        )
        return np.asarray(rates * edges - offsets)

    return np.asarray(np.diff(since(begin) - since(end)).round(3).clip(0))


def _of_server(server: pd.DataFrame, clock: Clock, edges: Floats) -> dict[str, Floats]:
    """Return the requests summed over the replicas, and their mean use of the KV cache."""
    if server.empty:
        return {}
    samples = ServerWindow.of(server, Window(0.0, math.inf)).samples
    times = clock(samples["at"].to_numpy())
    samples = samples.assign(step=_step_of(times, edges))[(times >= 0) & (times <= edges[-1])]
    gauges = ["running", "waiting", "kv_usage"]
    by_step = samples.groupby(["step", "replica"])[gauges].mean().groupby("step")
    totals = by_step.sum(min_count=1).assign(kv_usage=by_step.mean()["kv_usage"])
    totals = totals.reindex(range(len(edges) - 1))
    return {name: totals[name].to_numpy(np.float64) for name in gauges}
