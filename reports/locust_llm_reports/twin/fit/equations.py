"""Plays a measured cell once, and turns each of its figures into an equation in the terms.

A closed loop's schedule hardly depends on its step times. An open loop's does, so it is played at
the pace that was measured, whatever the terms so far.
"""

from dataclasses import dataclass, replace

import numpy as np

from locust_llm_core.model.batching_server import BatchingServer, StepTime
from locust_llm_core.model.scheduler import Step
from locust_llm_core.model.twin import Settings, Twin
from locust_llm_core.runfolder.keys import Users
from locust_llm_reports.cells.rows import Floats
from locust_llm_reports.cells.window import Window
from locust_llm_reports.curves.curve import THROUGHPUTS
from locust_llm_reports.twin.fit.terms import WINDOWS, step_columns
from locust_llm_reports.twin.observations import Observation
from locust_llm_reports.twin.playback import Demand, Playback, play
from locust_llm_reports.twin.step_log import StepLog

# How near a good fit comes to each kind of figure.
TOLERANCES = {"throughput": 0.02, "tpot": 0.02, "ttft": 0.06, "e2e": 0.03}
_FEWEST_REQUESTS, _FEWEST_VARIED_REQUESTS = 12, 100
_MOST_REQUESTS, _MOST_ROUNDS = 600, 8
_PACE_STEPS = 64
_NO_SHARE = 1e-10


def kind_of(figure: str) -> str:
    return "throughput" if figure.endswith("_per_s") else figure.partition("_")[0]


def figures_to_fit(observation: Observation) -> dict[str, float]:
    """Return at most one measured figure of each kind."""
    cell, wanted = observation.cell, list[str]()
    if cell.users:  # an open loop's throughput is its arrivals
        wanted += THROUGHPUTS
    wanted += ["tpot_mean_ms", "tpot_p50_ms"]
    if not cell.warns("overloaded"):  # its queue tells how long it ran
        wanted += ["ttft_mean_ms", "ttft_p50_ms"]
        if not cell.figures.keys() & {"tpot_mean_ms", "tpot_p50_ms"}:
            wanted += ["e2e_mean_ms", "e2e_p50_ms"]
    by_kind = {kind_of(name): name for name in reversed(wanted) if cell.figures.get(name, 0) > 0}
    return {name: cell.figures[name] for name in by_kind.values()}


def play_briefly(server: BatchingServer, demand: Demand, *, paced: bool = False) -> Playback:
    """Play as little of a cell as gives its means."""
    if demand.requests:
        users = int(demand.load.level) if isinstance(demand.load, Users) else 0
        too_many = demand.requests > max(_MOST_REQUESTS, _MOST_ROUNDS * users)
        demand = replace(demand, requests=None) if too_many else demand
    elif not demand.sent or not demand.window:
        demand = replace(demand, window=None, sent=demand.sent[:_MOST_REQUESTS])
    elif window := demand.window:
        begun = [sent.at_s for sent in demand.sent if window.start < sent.at_s < window.end]
        if len(begun) > _MOST_REQUESTS:
            demand = replace(demand, window=Window(window.start, begun[_MOST_REQUESTS]))
    (part, *others), process = demand.workload.parts, demand.workload.process
    lengths = (part.input_tokens, part.output_tokens, part.turns, part.tool_calls)
    alike = not others and all(each is None or each.kind == "fixed" for each in lengths)
    regular = alike and (isinstance(demand.load, Users) or process == "constant")
    least = _FEWEST_REQUESTS if regular else _FEWEST_VARIED_REQUESTS
    return play(server, demand, least, paced=paced)


@dataclass(frozen=True)
class _Equation:
    figure: str
    by_entry: Floats  # how much each entry of the log counts in it
    before_steps: tuple[float, float]  # and a request's and a prompt token's delay
    measured_ms: float


class PlayedCell:
    def __init__(self, observation: Observation, twin: Twin) -> None:
        self.observation, self.settings = observation, twin.settings
        self.log = log = StepLog(WINDOWS)
        measured, step_seconds = figures_to_fit(observation), twin.step_times().step_seconds
        demand = observation.demand
        tpot_ms = measured.get("tpot_mean_ms") or measured.get("tpot_p50_ms")
        pace = _Pace(step_seconds, (tpot_ms or 0) / 1e3, observation.cell.output_tokens or 1)
        paced = bool(tpot_ms and (demand.load.axis == "rate" or demand.workload.think_s))

        def note(step: Step, count: int) -> None:
            log.add(step, count, server.now, server.step_s)
            if paced and step.decodes:
                pace.follow(step, count, server.step_s)

        server = BatchingServer(twin.settings.limits, pace.step_seconds, note, twin.intake())
        playback = play_briefly(server, demand, paced=paced)
        self.extent = log.extent(playback)
        self._equations = _equations(playback, log, twin, measured)
        self.figures = [equation.figure for equation in self._equations]
        self.work = len(log["count"]) * 100 + int(log["requests"].sum())
        self._rows: dict[tuple[int, ...], Floats] = {}

    def rows(self, buckets: list[int]) -> Floats:
        """Return a row for each figure. Times the terms, it gives modelled over measured time."""
        if (key := tuple(buckets)) not in self._rows:
            columns = step_columns(self.log, buckets)
            rows = [
                np.append(columns @ each.by_entry, each.before_steps) / each.measured_ms
                for each in self._equations
            ]
            self._rows[key] = np.reshape(rows, (len(rows), len(columns) + 2))
        return self._rows[key]

    def stands_for(self, other: Settings) -> bool:
        """Tell whether these settings give the same schedule, since no limit that differs binds."""
        own, log = self.settings, self.log
        requests = log["requests"].max()
        kv_tokens = log["kv_tokens"].max() + self.extent.context_tokens * 2
        peaks = {"max_num_seqs": requests, "max_num_batched_tokens": log["tokens"].max()}
        for name, peak in peaks.items():
            limits = getattr(own, name), getattr(other, name)
            if limits[0] != limits[1] and peak >= min(limits):
                return False
        if (own.kv_cache_tokens, own.block_size) != (other.kv_cache_tokens, other.block_size):
            room = min(own.limits.kv_cache_tokens, other.limits.kv_cache_tokens)
            if kv_tokens + requests * other.block_size >= room:
                return False
        parts = self.observation.demand.workload.parts
        reuses = any(part.shared_prefix or part.has_turns or part.system_prompt for part in parts)
        return (requests == 1 or own.plans_ahead == other.plans_ahead) and (
            not reuses or own.prefix_caching == other.prefix_caching
        )


class _Pace:
    """Step times in a twin's proportions, scaled so that recent decodes have a given TPOT."""

    def __init__(self, step_seconds: StepTime, tpot_s: float, output_tokens: int) -> None:
        self._own_seconds, self._tpot_s = step_seconds, tpot_s
        self._keep = 1 - 1 / max(_PACE_STEPS, output_tokens)
        self._scale, self._seconds, self._tokens = 1.0, 0.0, 0.0

    def step_seconds(self, step: Step) -> float:
        return self._own_seconds(step) * self._scale

    def follow(self, step: Step, count: int, step_s: float) -> None:
        kept, tokens = self._keep**count, len(step.decodes) * count
        self._seconds = self._seconds * kept + step_s / self._scale * tokens
        self._tokens = self._tokens * kept + tokens
        self._scale = self._tpot_s * self._tokens / self._seconds


def _equations(
    playback: Playback, log: StepLog, twin: Twin, measured: dict[str, float]
) -> list[_Equation]:
    rows = playback.window.begun(playback.rows).succeeded
    if not len(rows):
        return []
    delays_ms = twin.terms.request_ms + twin.terms.prompt_token_ms * rows["input_tokens"]
    ready, first, end = rows["sent_at"] + delays_ms / 1e3, rows.first_token_at, rows.ended_at
    each = np.full(len(rows), 1 / len(rows))
    later = rows["output_tokens"] - 1
    per_token = np.divide(1 / max(1, (later > 0).sum()), later, where=later > 0, out=each * 0)
    delays = 1.0, float(rows["input_tokens"].mean())
    spans = {
        "ttft": (_shares(log, ready, first, each), delays),
        "tpot": (_shares(log, first, end, per_token), (0.0, 0.0)),
        "e2e": (_shares(log, ready, end, each), delays),
    }
    played, equations = playback.figures, []
    for figure, value in measured.items():
        if not played.get(figure):
            continue
        if (kind := kind_of(figure)) == "throughput":
            # A user's round takes a request and a pause, and is as much longer as this is lower.
            pause_ms = playback.demand.workload.think_s * 1e3
            if pause_ms > played["e2e_mean_ms"]:
                continue
            kind, round_ms = "e2e", played["e2e_mean_ms"] + pause_ms
            mean_ms = round_ms * played[figure] / value - pause_ms
        else:
            mean_ms = value * played[f"{kind}_mean_ms"] / played[figure]
        if mean_ms > 0:
            equations.append(_Equation(figure, *spans[kind], mean_ms))
    return equations


def _shares(log: StepLog, begins: Floats, ends: Floats, weights: Floats) -> Floats:
    """Return for each entry of the log the share of it inside each span, summed with weights."""
    ended_at = log["ended_at"]
    entries = np.arange(len(ended_at))
    times = np.maximum.accumulate(np.column_stack([ended_at - log["seconds"], ended_at]).ravel())
    places = np.interp(
        np.append(ends, begins), times, np.column_stack([entries, entries + 1]).ravel()
    )
    whole, signed = places.astype(int), np.append(weights, -weights)
    size = len(entries) + 1
    passed = np.bincount(whole, signed, size)[::-1].cumsum()[::-1]
    shares = passed[1:] + np.bincount(whole, signed * (places - whole), size)[:-1]
    # What rounding leaves of a step outside every span would be fitted as a term of any size.
    return np.where(shares > _NO_SHARE, shares, 0.0)
