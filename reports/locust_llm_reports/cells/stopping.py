"""With no --duration: when a cell has been measured for long enough.

The window's end is set before its requests are seen. One that ended wherever they had all ended
so far would always stop just short of a slow request.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from locust_llm_core.runfolder.keys import Rate
from locust_llm_core.runfolder.records import CellRecord
from locust_llm_core.slo import Limit, Slo
from locust_llm_reports.cells.intervals import mean_margin, share_margin
from locust_llm_reports.cells.keeping_up import kept_up
from locust_llm_reports.cells.rows import Rows, known
from locust_llm_reports.cells.steadiness import FEWEST_REQUESTS, drift
from locust_llm_reports.cells.throughput import Throughput
from locust_llm_reports.cells.verdict.checks import widest_margin
from locust_llm_reports.cells.window import Window

TIGHT_MARGIN = 0.025  # half of the smallest gain that the curve rules look for
_ROUGH_S, _LONG_S, _LONGEST_S, _LONGEST_RATE_S = 30, 120, 300, 900
_LONGEST_DECIDING_S = 600
_LATENCY_MARGIN, _OPEN_LATENCY_MARGIN = 0.03, 0.10
_NEGLIGIBLE_TTFT = 0.005  # of E2E
_FEWEST_VARIED, _FEWEST_ARRIVALS, _MOST_ARRIVALS = 20, 100, 20_000
_OPEN_SPANS, _MOST_OPEN_SPANS = 8, 90  # request lengths in an open loop's window
_UNIFORM_SPANS = 40
_OPEN_TAIL_REQUESTS = 25  # expected beyond a limited percentile, since waits come in bunches
_LEAST_GROWTH, _MOST_GROWTH = 1.25, 2.0
_EDGES = 100


@dataclass(frozen=True)
class Decision:
    window: Window | None  # to keep, or None to go on
    next_s: float  # the stretch to ask about next
    expected_s: float  # the one that will probably be enough
    rough: bool = False  # the window would not do for a level that decides the answer


@dataclass(frozen=True)
class StoppingRule:
    record: CellRecord
    slo: Slo | None = None
    time_scale: float = 1.0
    grid_s: float = 0.25  # on which a window must begin and end
    rough: bool = False  # settle for a wide interval, where a narrow one takes long

    def decide(self, rows: Rows, so_far: Window) -> Decision:
        """Judge a stretch all of whose requests have ended. `rows` are in the order sent."""
        load = self.record.key.load
        if isinstance(load, Rate):
            window, needed_s, longest_s = self._judge_rate(rows, so_far, load)
        else:
            window, needed_s, longest_s = self._judge_users(rows, so_far)
        if needed_s <= window.seconds or so_far.seconds >= longest_s:
            rough = self.rough and replace(self, rough=False).decide(rows, so_far).window is None
            return Decision(window, so_far.seconds, so_far.seconds, rough)
        expected_s = min(longest_s, so_far.seconds * needed_s / window.seconds)
        next_s = min(max(expected_s, _LEAST_GROWTH * so_far.seconds), _MOST_GROWTH * so_far.seconds)
        next_s = min(next_s, longest_s)
        return Decision(None, next_s, max(expected_s, next_s))

    def _judge_users(self, rows: Rows, so_far: Window) -> tuple[Window, float, float]:
        """Return the best window so far, the length that it needs, and the most that it may get."""
        load, uniform = self.record.key.load, self.record.uniform
        measured = Throughput(rows, so_far, self.record)
        later = Throughput(rows, self._later_half(so_far), self.record)
        if drifting := bool(drift(rows, so_far, load, uniform=uniform)):
            measured = later  # the first half becomes warm-up
            drifting = bool(drift(rows, later.window, load, uniform=uniform))
        elif uniform and _began_badly(measured, later):
            measured = later
        window = measured.window
        needed_s = max(self._for_throughput(measured, so_far), self._for_slo(measured, so_far))
        if uniform:
            needed_s = max(needed_s, self._for_latencies(measured, so_far))
        if drifting and so_far.seconds < self._seconds(_LONG_S):
            needed_s = max(needed_s, _LEAST_GROWTH * window.seconds)
        longest_s = self._seconds(_LONGEST_S if self._hurried else _LONGEST_DECIDING_S)
        # Two requests are the least that give an interval, however long they take.
        return window, needed_s, max(longest_s, 2 * measured.span * window.seconds)

    def _for_throughput(self, measured: Throughput, so_far: Window) -> float:
        begun, seconds = measured.begun, measured.window.seconds
        if self.record.uniform:
            # Whatever rhythm the server has, it repeats within the time that it serves a request.
            served_ms = known(begun.succeeded["e2e_ms"] - begun.succeeded["ttft_ms"])
            least_s = float(np.median(served_ms)) / 1e3 if len(served_ms) else 0.0
            if len(begun) < 2:
                return max(least_s, _LEAST_GROWTH * seconds)
        else:
            fewest = FEWEST_REQUESTS if self.rough else _FEWEST_VARIED
            least_s = seconds * max(measured.span, fewest / max(1, len(begun)))
        margin = measured.per_s("total_tokens").share
        if len(begun) < FEWEST_REQUESTS:
            margin *= 2  # so few may well agree by chance
        tight_s = _seconds_for(measured, margin, TIGHT_MARGIN)
        tight_s = min(tight_s, self._patience_s(measured, so_far))
        # Like requests that have had a long window go on, so that it need not be run again.
        settles = self._hurried or (self.rough and so_far.seconds < self._seconds(_LONG_S))
        return max(least_s, tight_s, _seconds_for(measured, margin, widest_margin(settles)))

    def _for_latencies(self, measured: Throughput, so_far: Window) -> float:
        """Return the length that fixes TTFT and TPOT, which can trade places within one E2E."""
        succeeded, needed_s = measured.begun.succeeded, 0.0
        for metric in ("ttft", "tpot"):
            values = known(succeeded.latency_ms(metric))
            if len(values) > 1:
                wanted = _LATENCY_MARGIN * float(values.mean())
                if metric == "ttft":
                    wanted = max(wanted, _NEGLIGIBLE_TTFT * float(succeeded["e2e_ms"].mean()))
                margin = mean_margin(values, measured.span)
                needed_s = max(needed_s, _seconds_for(measured, margin, wanted))
        return min(needed_s, self._patience_s(measured, so_far))

    def _for_slo(self, measured: Throughput, so_far: Window) -> float:
        """Return the length that gives each limited figure, and tells it from its limit."""
        needed_s, seconds = 0.0, measured.window.seconds
        if not self.slo:
            return 0.0
        for limit in self.slo.limits:
            own = measured.begun.succeeded
            if limit.part not in (None, self.record.profile):
                own = own.where(own["profile"] == limit.part)
            if len(own):
                to_tell_s = _seconds_to_tell(measured, own, limit)
                if isinstance(self.record.key.load, Rate):
                    # The next bunch may break the limit, though no request has come near it.
                    wanted = _OPEN_TAIL_REQUESTS * _fewest_for(limit)
                    to_tell_s = max(to_tell_s, seconds * wanted / len(own))
                patience_s = min(self._patience_s(measured, so_far), self._seconds(_LONG_S))
                needed_s = max(needed_s, min(to_tell_s, patience_s))
                needed_s = max(needed_s, seconds * (_fewest_for(limit) / len(own)))
        # A rough cell does without a figure that is out of its reach.
        out_of_reach = needed_s >= self._seconds(_ROUGH_S) * seconds / so_far.seconds
        return 0.0 if self.rough and out_of_reach else needed_s

    def _judge_rate(self, rows: Rows, so_far: Window, load: Rate) -> tuple[Window, float, float]:
        stretch = self._later_half(so_far) if drift(rows, so_far, load) else so_far
        window, is_nominal = self._nominal_window(rows, stretch, load)
        measured = Throughput(rows, window, self.record)
        request_s, requests = measured.span * window.seconds, max(1, len(measured.begun))
        longest_s = min(
            max(
                self._seconds(_LONGEST_S), _MOST_OPEN_SPANS * measured.done.requests.typical_span_s
            ),
            self._seconds(_LONGEST_RATE_S),
            max(self._seconds(_LONG_S), _MOST_ARRIVALS / load.level),
        )
        verdict = kept_up(rows, window, load)
        # Such a cell never settles, and each further second is one more of backlog to wait for.
        if self.record.overloaded or (verdict is False and requests >= _FEWEST_ARRIVALS / 2):
            return window, 0.0, longest_s
        patience_s = self._patience_s(measured, so_far)
        e2e_ms = measured.begun.succeeded["e2e_ms"]
        margin = mean_margin(e2e_ms, measured.span) / float(e2e_ms.mean()) if len(e2e_ms) else 0.0
        needed_s = max(
            _OPEN_SPANS * request_s,
            window.seconds * (_FEWEST_VARIED / requests),
            min(window.seconds * _FEWEST_ARRIVALS / requests, patience_s),
            min(_seconds_for(measured, margin, _OPEN_LATENCY_MARGIN), patience_s),
            _seconds_for(measured, measured.per_s("total_tokens").share, widest_margin(self.rough)),
            self._for_slo(measured, so_far),
        )
        if verdict is None or not is_nominal or drift(rows, window, load):
            needed_s = max(needed_s, 1.5 * window.seconds)
        return window, needed_s, longest_s

    def _nominal_window(self, rows: Rows, stretch: Window, load: Rate) -> tuple[Window, bool]:
        """Return the longest window that holds the rate's own count of arrivals, if there is one.

        It keeps at least half of the stretch. Otherwise return the one that comes nearest.
        """
        slots = round(stretch.seconds / self.grid_s)
        places = np.unique(np.linspace(0, slots, _EDGES + 1).round()) * self.grid_s
        arrived = np.searchsorted(rows["sent_at"][rows["turn"] == 1], stretch.start + places)
        lengths = places[None, :] - places[:, None]
        nominal = load.level * lengths
        miss = np.abs(arrived[None, :] - arrived[:, None] - nominal) / np.maximum(1, nominal / 100)
        miss[lengths < stretch.seconds / 2] = np.inf
        is_nominal = bool(miss.min() <= 1)
        best = np.where(miss <= 1, lengths, 0).argmax() if is_nominal else miss.argmin()
        first, last = (float(places[index]) for index in np.unravel_index(best, miss.shape))
        return Window(stretch.start + first, stretch.start + last), is_nominal

    @property
    def _hurried(self) -> bool:
        """Like requests are soon tight, so there a rough cell is as patient as any other."""
        return self.rough and not self.record.uniform

    def _later_half(self, window: Window) -> Window:
        return Window(window.start + window.seconds / 2 // self.grid_s * self.grid_s, window.end)

    def _patience_s(self, measured: Throughput, so_far: Window) -> float:
        """Return the window's length past which a tighter figure is not worth the time."""
        patience_s = self._seconds(_ROUGH_S if self._hurried else _LONG_S)
        if self.record.uniform:  # a full cache takes many requests' time to even out
            spans_s = _UNIFORM_SPANS * measured.span * measured.window.seconds
            patience_s = min(max(spans_s, self._seconds(_ROUGH_S)), self._seconds(_LONGEST_S))
        return patience_s * measured.window.seconds / so_far.seconds

    def _seconds(self, modelled_s: float) -> float:
        return modelled_s / self.time_scale


def _fewest_for(limit: Limit) -> int:
    """Return the requests without which the limited figure is not reported."""
    if limit.statistic == "mean" or limit.metric == "itl":
        return 2
    return round(100 / (100 - int(limit.statistic[1:])))


def _seconds_for(measured: Throughput, margin: float, wanted: float) -> float:
    """Return the length at which a margin should have shrunk to the one wanted."""
    return measured.window.seconds * (margin / wanted) ** 2 if wanted else 0.0


def _seconds_to_tell(measured: Throughput, succeeded: Rows, limit: Limit) -> float:
    """Return the length at which a figure's interval should leave its limit out."""
    if limit.metric not in ("ttft", "tpot", "e2e"):
        return 0.0
    values = known(succeeded.latency_ms(limit.metric))
    if len(values) < 2:
        return 0.0
    mean, margin = float(values.mean()), mean_margin(values, measured.span)
    if limit.statistic == "mean":
        return _seconds_for(measured, margin, abs(mean - limit.limit_ms))
    if limit.limit_ms - values.max() > values.max() - values.min():
        return 0.0  # no request came near it
    share, below = int(limit.statistic[1:]) / 100, (values < limit.limit_ms).astype(np.float64)
    gap = abs(float(below.mean()) - share)
    return (
        _seconds_for(measured, share_margin(below, share, measured.span), gap) if gap else math.inf
    )


def _began_badly(whole: Throughput, later: Throughput) -> bool:
    """Tell whether nearly all of the spread lies in the first half, as after a compilation."""
    if len(later.begun) < 3:
        return False
    margin = whole.per_s("total_tokens").share
    return margin > TIGHT_MARGIN and later.per_s("total_tokens").share < margin / 4
