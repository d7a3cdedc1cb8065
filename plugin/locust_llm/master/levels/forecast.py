"""How long a sweep will still take, from the pace of the requests that it has seen."""

import math
from dataclasses import replace

from locust_llm.master.cell.phases import Requests, Timing
from locust_llm.master.cell.runner import CellRunner, requests_of
from locust_llm.master.levels.agenda import Agenda
from locust_llm.master.plan import CurveSpec
from locust_llm_core.runfolder.keys import Burst, CellKey, Load, Rate, TraceRate, Users

# Until a request has ended: about the pace of a mid-sized model on an accelerator.
_GUESSED_PREFILL_S, _GUESSED_DECODE_S = 1e-4, 0.02  # a token
_GUESSED_INPUT, _GUESSED_OUTPUT = 1000, 200
# What the stopping rule's windows usually come to.
_ROUGH_S, _TIGHT_S = 30.0, 120.0
_ROUGH_REQUESTS, _OPEN_SPANS = 12, 16
_DECIDING_LEVELS = 2
_BETWEEN_CELLS_S = 1.0
_SAY_EVERY_S, _SOONEST_S = 60.0, 10.0
_WORTH_SAYING = 0.3  # a change of the estimate, as a share


class Forecast:
    def __init__(self, runner: CellRunner, agenda: Agenda, timing: Timing) -> None:
        self._runner, self._agenda, self._timing = runner, agenda, timing
        self._said_at, self._said_s = 0.0, 0.0
        self._looked_at = 0.0
        self._requests: dict[tuple[CurveSpec, type], Requests] = {}

    def announce(self) -> None:
        """Say how long the whole sweep should take."""
        seconds = self.seconds_left()
        self._say(seconds, f"First guess: this takes {roughly(seconds)}. It is updated as it runs.")

    def keep_current(self) -> None:
        """Say what is left once a minute, and sooner if the estimate has moved."""
        now = self._runner.workers.now()
        if now < max(self._said_at, self._looked_at) + _SOONEST_S:
            return
        self._looked_at, seconds = now, self.seconds_left()
        moved_s = abs(seconds - (self._said_s - (now - self._said_at)))
        has_moved = moved_s > max(_SOONEST_S, _WORTH_SAYING * seconds)
        if has_moved or now >= self._said_at + _SAY_EVERY_S:
            self._say(seconds, f"Time left: {roughly(seconds)}.")

    def seconds_left(self) -> float:
        runner, agenda, attempt = self._runner, self._agenda, self._runner.attempt
        running = attempt.record if attempt and attempt.record.state == "running" else None
        seconds = self._rest_of_attempt() if running else 0.0
        if running and running.drift_check:
            return seconds
        quickest_s = math.inf
        for curve in runner.setups:
            loads = agenda.loads_left(curve)
            timing = replace(self._timing, rough=agenda.starts_rough(curve))
            for load in loads:
                if not (running and running.key == CellKey(curve.key, load)):
                    seconds += self._cell_s(curve, load, timing)
            seconds += self._further_cells_s(curve)
            for load in curve.loads[:2]:
                quickest_s = min(quickest_s, self._cell_s(curve, load, timing))
        if (agenda.planned or 0) >= 4 and math.isfinite(quickest_s):  # the check for drift
            seconds += quickest_s
        return seconds

    def _say(self, seconds: float, sentence: str) -> None:
        self._said_at, self._said_s = self._runner.workers.now(), seconds
        self._runner.say(sentence)

    def _rest_of_attempt(self) -> float:
        runner, attempt = self._runner, self._runner.attempt
        assert attempt
        record, phases, now = attempt.record, attempt.phases, runner.workers.now()
        curve = next(each for each in runner.setups if each.key == record.key.curve)
        request_s = self._request_s(curve, record.key.load)
        timing = replace(self._timing, rough=record.rough)
        ends_at = record.started_at + self._cell_s(curve, record.key.load, timing)
        if phases.start is not None:
            ends_at = max(ends_at, phases.start + phases.expected_window_s + request_s)
        return max(ends_at - now, _BETWEEN_CELLS_S)

    def _further_cells_s(self, curve: CurveSpec) -> float:
        """Return the time of the levels that a search adds, or that get a second, longer window."""
        agenda = self._agenda
        if agenda.is_searched(curve):
            return 0.0
        known = sorted({*curve.loads, *self._paces(curve)}, key=lambda load: load.level)
        unknown = Users(1) if curve.axis == "users" else Rate(1.0)
        load = known[len(known) * 2 // 3] if known else unknown
        cells = agenda.levels_left(curve) * 0.75
        is_quick = self._requests_of(curve, load).uniform or self._timing.duration_s
        if agenda.starts_rough(curve) and not is_quick and not curve.finite:
            cells += max(0, _DECIDING_LEVELS - agenda.measured_again(curve))
        return cells * self._cell_s(curve, load, self._timing)

    def _cell_s(self, curve: CurveSpec, load: Load, timing: Timing) -> float:
        request_s, requests = self._request_s(curve, load), self._requests_of(curve, load)
        if isinstance(load, Burst | TraceRate):
            return _played_s(curve, load) + request_s * requests.turns
        if requests.uniform:
            window_s = max(timing.shortest_window_s, request_s * (2 if load.level == 1 else 1))
            return 1.25 * request_s + max(window_s, self._usual_window_s(curve)) + _BETWEEN_CELLS_S
        warmup_s = 2 * request_s + (requests.turns - 1) * (request_s + requests.think_s)
        if timing.warmup_s is not None:
            warmup_s = max(timing.warmup_s, request_s)
        if timing.duration_s is not None:
            window_s = timing.duration_s
        elif isinstance(load, Rate):
            window_s = max(_OPEN_SPANS * request_s, _ROUGH_S / timing.time_scale)
        else:
            window_s = max(
                (_ROUGH_S if timing.rough else _TIGHT_S) / timing.time_scale,
                _ROUGH_REQUESTS * (request_s + requests.think_s) / load.level,
            )
        return warmup_s + window_s + request_s + _BETWEEN_CELLS_S

    def _requests_of(self, curve: CurveSpec, load: Load) -> Requests:
        """Work it out once: it reads a whole dataset, and this runs on the measuring loop."""
        if (key := (curve, type(load))) not in self._requests:
            self._requests[key] = requests_of(curve, load, self._timing)
        return self._requests[key]

    def _usual_window_s(self, curve: CurveSpec) -> float:
        """Return the shortest window so far: a server that varies needs long ones at any level."""
        results = self._runner.results.values()
        windows = [r.figures["window_s"] for record, r in results if record.key.curve == curve.key]
        return min(windows) if len(windows) > 1 else 0.0

    def _request_s(self, curve: CurveSpec, load: Load) -> float:
        """Return how long a request should take, along the line through the nearest two levels."""
        paces = self._paces(curve)
        if not paces:
            return self._guess_s(curve) * self._slower_than_guessed()
        nearest = sorted(paces, key=lambda each: abs(math.log(each.level / load.level)))[:2]
        near, far = nearest[0], nearest[-1]
        if near.level == far.level or load.axis == "rate":
            return paces[near]
        slope = max(0.0, (paces[near] - paces[far]) / (near.level - far.level))
        return max(min(paces.values()), paces[near] + slope * (load.level - near.level))

    def _paces(self, curve: CurveSpec) -> dict[Load, float]:
        """Return the mean length of a request at each level that has run."""
        runner, attempt = self._runner, self._runner.attempt
        paces = {
            record.key.load: result.figures["e2e_mean_ms"] / 1e3
            for record, result in runner.results.values()
            if record.key.curve == curve.key and "e2e_mean_ms" in result.figures
        }
        running = attempt if attempt and attempt.record.key.curve == curve.key else None
        # A steady start's first requests are short, so a finished cell is the better guide.
        if running and running.successes and not (running.record.uniform and paces):
            paces.setdefault(running.record.key.load, running.request_s)
        return paces

    def _guess_s(self, curve: CurveSpec) -> float:
        tokens_in, tokens_out = curve.key.input_tokens, curve.key.output_tokens
        prefill_s = _GUESSED_PREFILL_S * (tokens_in or _GUESSED_INPUT)
        decode_s = _GUESSED_DECODE_S * (_GUESSED_OUTPUT if tokens_out is None else tokens_out)
        return (prefill_s + decode_s) / self._timing.time_scale

    def _slower_than_guessed(self) -> float:
        for curve in self._runner.setups:
            if paces := self._paces(curve):
                return min(paces.values()) / self._guess_s(curve)
        return 1.0


def _played_s(curve: CurveSpec, load: Load) -> float:
    """Return the time over which a finite load's requests are sent."""
    workload = curve.workload
    if workload and workload.traffic:
        return workload.traffic[-1][0]
    if workload and workload.trace and isinstance(load, TraceRate):
        return len(workload.trace.at_s) / load.level
    return 0.0


def roughly(seconds: float) -> str:
    if seconds < 55:
        return f"about {max(5, 5 * round(seconds / 5))} s"
    if seconds < 90 * 60:
        return f"about {round(seconds / 60)} min"
    return f"about {seconds / 3600:.1f} hours"
