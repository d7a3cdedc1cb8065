"""The plan of `calibrate`: cells that vary each term of a step's time apart from the others.

Each series goes up until the server queues or a cell would take long, so that a slow server gets
a shorter plan.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from locust_llm.master.cell.phases import Timing
from locust_llm.master.cell.runner import CellRunner
from locust_llm.master.levels.sweep import Sweep
from locust_llm.master.options import RunOptions
from locust_llm.master.plan import CurveSpec
from locust_llm_core.errors import RunError
from locust_llm_core.model.twin import CHECK_PROFILE
from locust_llm_core.runfolder.keys import Axis, Burst, Load, Rate, Users
from locust_llm_core.workload.files.loading import load_workload
from locust_llm_core.workload.profile import Profile

Lengths = tuple[int, int]  # in and out

# Some lie just past a TPU's buckets and some just under, so that padding shows.
_ONE_USER = [(length, 16) for length in (40, 300, 1100, 1900, 4300, 7500, 15000)]
_SERIES: dict[Lengths, tuple[int, ...]] = {
    (100, 64): (2, 8, 16, 20, 32, 64, 128, 256),  # each bucket of requests, and one between
    (1000, 128): (2, 8, 32),
    (4000, 128): (4, 16),  # long contexts
    (1800, 4): (3, 24),  # steps that are full of prompts
    (1600, 32): (4,),  # a shared prefix
}
_WITH_PREFIX, _LIKE_THE_CHECK = (1600, 32), (1000, 128)
_FILLING = [(7000, 256), (3500, 256), (1700, 256)]  # the longest that the context allows is used
_CHECK_MIX = [
    {"profile": {"name": "long", "input_tokens": 1500, "output_tokens": 16}},
    {
        "profile": {
            "name": "short",
            "input_tokens": {"distribution": "uniform", "min": 100, "max": 500},
            "output_tokens": {"distribution": "uniform", "min": 50, "max": 150},
        },
        "weight": 2,
    },
]
_LONGEST_ROUND_S, _LONGEST_FILL_S = 8.0, 30.0
_LONGEST_WINDOW_S = 10.0
_OVERFULL = 1.3
_QUEUED_SHARE = 0.7


def calibration_curves(user_class: str) -> list[CurveSpec]:
    def curve(axis: Axis, **fields: Any) -> CurveSpec:
        workload = load_workload(Profile(**fields))
        return CurveSpec(workload.name, {user_class: workload}, workload, axis)

    curves = [
        curve(
            "users",
            name="calibration",
            input_tokens=lengths[0],
            output_tokens=lengths[1],
            shared_prefix={"tokens": 1300} if lengths == _WITH_PREFIX else None,
            arrivals="all_at_once" if lengths in _FILLING else None,
        )
        for lengths in (*_ONE_USER, *_SERIES, *_FILLING)
    ]
    return [*curves, curve("rate", name=CHECK_PROFILE, mix=_CHECK_MIX)]


class Calibration(Sweep):
    def __init__(self, runner: CellRunner, options: RunOptions, stated: Mapping[str, int]) -> None:
        super().__init__(runner, options)
        self._server = server = runner.recorder.info.server
        for name, value in stated.items():
            setattr(server, name, value)
        self._curves = {(c.key.input_tokens, c.key.output_tokens): c for c in runner.setups}
        # A full server never settles, and the fit replays each window as it was.
        longest_s = _LONGEST_WINDOW_S / server.time_scale
        self._self_timed = Timing(
            time_scale=server.time_scale, rough=True, longest_window_s=longest_s
        )
        # What one user meets, as far as is known, in seconds of the server's own clock.
        self._step_s = self._prompt_token_s = 0.0

    @property
    def planned(self) -> int | None:
        return None

    def run(self) -> None:
        self._one_user()
        rates = {lengths: self._series(lengths, levels) for lengths, levels in _SERIES.items()}
        self._fill_the_cache()
        # The mix is lighter than that series, so the server keeps up with it.
        rate = 0.8 * rates[_LIKE_THE_CHECK] or 0.5 / self._round_s(_LIKE_THE_CHECK, 1)
        seconds = min(40.0, max(15.0, 100 * self._server.time_scale / rate))
        check = next(curve for curve in self._runner.setups if curve.name == CHECK_PROFILE)
        self._cell(check, Rate(float(f"{rate:.3g}")), self._lasting(seconds))

    def _one_user(self) -> None:
        scale = self._server.time_scale
        for lengths in _ONE_USER:
            round_s = self._round_s(lengths, 1)
            if lengths not in self._curves or round_s > _LONGEST_ROUND_S:
                return
            timing = self._lasting(max(1.5, 1.5 * round_s)) if round_s else self._self_timed
            figures = self._cell(self._curves[lengths], Users(1), timing)
            if "tpot_mean_ms" in figures:
                self._step_s = self._step_s or figures["tpot_mean_ms"] * scale / 1e3
                prefill_s = figures["ttft_mean_ms"] * scale / 1e3 - self._step_s
                self._prompt_token_s = max(0.0, prefill_s) / lengths[0]
            elif not self._step_s:
                raise RunError(
                    "No reply was streamed token by token, so a step cannot be timed. See the "
                    "warnings above, and measure the server without any proxy."
                )

    def _series(self, lengths: Lengths, levels: Sequence[int]) -> float:
        """Return the most requests a second that it reached."""
        most = 0.0
        for users in levels if lengths in self._curves else ():
            if self._round_s(lengths, users) > _LONGEST_ROUND_S:
                break
            figures = self._cell(self._curves[lengths], Users(users), self._self_timed)
            if figures.get("failed") or "tpot_mean_ms" not in figures:
                break
            most = max(most, figures["requests_per_s"])
            e2e_s = figures["e2e_mean_ms"] * self._server.time_scale / 1e3
            decoding = 1 - figures["ttft_mean_ms"] / figures["e2e_mean_ms"]
            if e2e_s > _LONGEST_ROUND_S or (lengths[1] >= 64 and decoding < _QUEUED_SHARE):
                break
        return most

    def _fill_the_cache(self) -> None:
        """Send more at once than it holds. If its size is untold, send more until some wait."""
        affordable = (each for each in _FILLING if self._round_s(each, 2) <= _LONGEST_FILL_S / 2)
        if not (lengths := next((each for each in affordable if each in self._curves), None)):
            return
        told = self._server.kv_cache_tokens
        for count in [math.ceil(_OVERFULL * told / sum(lengths))] if told else (4, 16, 64, 256):
            if (prefill_s := self._round_s((lengths[0], 0), count)) > _LONGEST_FILL_S:
                return
            figures = self._cell(self._curves[lengths], Burst(count), self._self_timed)
            ttft_s = figures.get("ttft_mean_ms", math.inf) * self._server.time_scale / 1e3
            if ttft_s > 0.7 * prefill_s + 10 * self._step_s:
                return

    def _round_s(self, lengths: Lengths, users: int) -> float:
        """Return about the least time in which that many requests are served."""
        return users * lengths[0] * self._prompt_token_s + lengths[1] * self._step_s

    def _lasting(self, seconds: float) -> Timing:
        scaled_s = seconds / self._server.time_scale
        return replace(self._self_timed, duration_s=scaled_s, rough=False)

    def _cell(self, curve: CurveSpec, load: Load, timing: Timing) -> Mapping[str, float]:
        self.run_cell(curve, load, timing)
        results = (
            result
            for record, result in self._runner.results.values()
            if record.key == curve.record(load).key
        )
        return next((result.figures for result in results), {})
