"""Asks a twin for whole curves, which come back as the cells of an ordinary source."""

import shlex
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from statistics import fmean

from locust_llm_core.errors import InputError
from locust_llm_core.flags import flag
from locust_llm_core.model.twin import TWIN_FILE, Twin
from locust_llm_core.runfolder.keys import Axis, Load, Users, describe_load, load_on
from locust_llm_core.slo import Slo, parse_slo
from locust_llm_core.workload.timing.steady_start import is_uniform
from locust_llm_core.workload.workload import Workload
from locust_llm_reports.advice.results import CurveResult, analyze
from locust_llm_reports.cells.summary import CellSummary
from locust_llm_reports.curves.search import MOST_USERS, next_level
from locust_llm_reports.diagnosis.causes import explain_curves
from locust_llm_reports.options import AdviceOptions
from locust_llm_reports.sources.source import Source
from locust_llm_reports.twin.observations import check_text_only
from locust_llm_reports.twin.playback import Demand, Drawn, play
from locust_llm_reports.twin.summarizing import summarize
from locust_llm_reports.twin.trial import TooLongError, Trial

_MOST_RATE = 10_000
_LEAST_REQUESTS = {"users": 200, "rate": 600}
_LEVELS_FOR_AN_END = 2
_MANY_USERS = 128  # a replay's cost goes by its users, so from here a search only doubles them


@dataclass(frozen=True)
class Asked:
    """One curve."""

    workload: Workload
    axis: Axis
    loads: Sequence[Load] = ()
    levels_to_choose: int = 10  # the most that a search may add to `loads`
    profile: str = "PROFILE"  # as --profile names it

    def demand(self, load: Load, seed: int, drawn: Drawn | None = None) -> Demand:
        uniform = isinstance(load, Users) and is_uniform(self.workload)
        return Demand(self.workload, load, seed, uniform=uniform, drawn=drawn)

    def slo(self, options: AdviceOptions) -> Slo | None:
        own = self.workload.slo
        return options.slo or (parse_slo(own, f"{self.workload.name}: slo") if own else None)


@dataclass
class Prediction:
    twin: Twin
    source: Source
    # The same curves at the ends of the twin's doubt.
    slow: Source
    fast: Source
    at_ends: list[CurveResult] = field(default_factory=list)


def predict(
    twin: Twin, curves: Sequence[Asked], options: AdviceOptions, seed: int = 0
) -> Prediction:
    if options.replicas > 1:
        raise InputError(f"{flag('replicas')}: a twin predicts one replica. Leave it out.")
    if options.slo:
        names = {asked.workload.name for asked in curves}
        names |= {part.name for asked in curves for part in asked.workload.parts}
        options.slo.check_parts(names, flag("slo"))
    source, slow, fast = (Source(Path(TWIN_FILE), [], options) for _ in range(3))
    prediction, declined = Prediction(twin, source, slow, fast), []
    prediction.source.cautions += _cautions(twin)
    for asked in curves:
        _check(asked)
        try:
            _add_curve(prediction, asked, seed)
        except TooLongError as error:
            declined.append(error)
    if len(declined) == len(curves):
        raise declined[0]
    prediction.source.cautions += [f"Not predicted: {error}" for error in declined]
    prediction.at_ends = [result for end in (slow, fast) for result in analyze([end])]
    return prediction


def _check(asked: Asked) -> None:
    check_text_only(asked.workload)
    most = MOST_USERS if asked.axis == "users" else _MOST_RATE
    if any(load.level > most for load in asked.loads):
        raise InputError(f"{flag(asked.axis)}: a twin predicts one replica, up to {most:,}.")


def _add_curve(prediction: Prediction, asked: Asked, seed: int) -> None:
    twin, options = prediction.twin, prediction.source.options
    slo, least_requests = asked.slo(options), _LEAST_REQUESTS[asked.axis]
    trials: dict[float, Trial] = {}
    cells: list[CellSummary] = []
    drawn = Drawn()
    for load in _loads(asked, cells, slo, trials, lambda: _first_level(twin, asked, seed)):
        trials[load.level] = trial = Trial(twin, asked.demand(load, seed, drawn), least_requests)
        cells.append(summarize(trial.playback, twin, options))
    explain_curves(cells)

    ends = []
    for side, source in enumerate((prediction.slow, prediction.fast)):
        own = []
        for trial in trials.values():
            end_twin, slowdown = trial.end_twins[side]
            own.append(summarize(trial.ends[side], end_twin, options, slowdown))
        further = replace(
            asked, loads=(), levels_to_choose=min(_LEVELS_FOR_AN_END, asked.levels_to_choose)
        )
        for load in _loads(further, own, slo, trials, lambda: 1.0):
            nearest = min(trials, key=lambda level: abs(level - load.level))
            end_twin, slowdown = trials[nearest].end_twins[side]
            playback = play(
                end_twin.server(slowdown), asked.demand(load, seed, drawn), least_requests
            )
            own.append(summarize(playback, end_twin, options, slowdown))
        source.cells += own
        ends.append(own)

    for cell, slow, fast in zip(cells, *ends, strict=False):
        doubt = trials[cell.level].doubt
        cell.ranges = doubt.ranges(cell.figures, slow.figures, fast.figures)
        for part in cell.parts:
            others = [each for each in (*slow.parts, *fast.parts) if each.profile == part.profile]
            part.ranges = doubt.ranges(part.figures, part.figures, *(o.figures for o in others))
    prediction.source.cells += cells
    prediction.source.cautions += _curve_cautions(twin, asked, trials)
    prediction.source.notes += asked.workload.notes


def _loads(
    asked: Asked,
    cells: list[CellSummary],
    slo: Slo | None,
    trials: Mapping[float, Trial],
    first_level: Callable[[], float],
) -> Iterator[Load]:
    """Yield the levels asked for, then those that a search chooses from `cells` as they grow."""
    yield from asked.loads
    left = asked.levels_to_choose
    if not cells:
        yield load_on(asked.axis, first_level())
    # Outside what was measured, a slightly higher peak would be a guess, and a slow one to play.
    while level := next_level(cells, slo, left, seeks_peak=not trials[max(trials)].outside):
        most = 2 * max(_MANY_USERS, *(cell.level for cell in cells))
        if asked.axis == "users" and level > most:
            level = most  # and this shorter stride is not counted
        else:
            left -= 1
        yield load_on(asked.axis, level)


def _first_level(twin: Twin, asked: Asked, seed: int) -> float:
    """Return one user, or a rate at which the server is mostly idle."""
    if asked.axis == "users":
        return 1
    alone = Trial(twin, asked.demand(Users(1), seed), _LEAST_REQUESTS["users"]).playback
    turns = fmean(alone.rows["turn"] == 1)
    return float(f"{0.3 * turns * 1e3 / alone.figures['e2e_mean_ms']:.2g}")


def _cautions(twin: Twin) -> Iterator[str]:
    yield (
        f"Predicted, not measured: every figure comes from a twin of {twin.label}. Its range is "
        "meant to hold nine measurements in ten."
    )
    if "asked" in twin.origins.values():
        yield (
            "These limits differ from the measured ones. A limit can change a step's own time, or "
            "the room left for the KV cache, so measure a setting before you rely on it."
        )


def _curve_cautions(twin: Twin, asked: Asked, trials: dict[float, Trial]) -> Iterator[str]:
    workload = asked.workload
    if outside := sorted(level for level, trial in trials.items() if trial.outside):
        trial = trials[outside[0]]
        command = ["locust-llm", "run", "--host", "URL", "--profile", asked.profile]
        if is_uniform(workload):
            command += ["--input-tokens", str(workload.input_tokens)]
            command += ["--output-tokens", str(workload.output_tokens)]
        levels = dict.fromkeys([outside[0], outside[-1]])
        command += [f"--{asked.axis}", ",".join(f"{level:g}" for level in levels)]
        yield (
            f"Outside what was measured, so the ranges are wider: {workload.name} at "
            f"{describe_load(trial.playback.demand.load)} has "
            f"{max(trial.outside, key=trial.outside.__getitem__)}"
            f"{f', and {len(outside) - 1} more of its levels are outside' if outside[1:] else ''}. "
            f"Measure it, and give that run as a further source: {shlex.join(command)}"
        )
    if held_from := twin.held_from_tokens_per_s:
        outputs = {n: t.playback.figures.get("output_tokens_per_s", 0) for n, t in trials.items()}
        if past := [level for level, output in outputs.items() if output > held_from]:
            yield (
                f"Too hopeful from {describe_load(trials[min(past)].playback.demand.load)} of "
                f"{workload.name}: at {held_from:,.0f} output tokens/s, measured requests waited "
                "before the engine, which a twin does not model. Give the API server more CPU, "
                "remove any gateway, and measure again."
            )
    if twin.context_tokens and (longest := workload.longest_request()[1]) > twin.context_tokens:
        yield (
            f"{workload.name} needs up to {longest:,} tokens, and the server's context is "
            f"{twin.context_tokens:,}. The prediction assumes that you raise it."
        )
    if any(part.tools or part.response_format or part.model for part in workload.parts):
        yield f"What grammars or adapters add to a step of {workload.name} is not predicted."
    if not all(part.synthetic and part.ignore_eos for part in workload.parts):
        yield (
            f"The lengths of {workload.name} are estimates: four characters to a token, and "
            "replies that run to their limit. `locust-llm profile from` takes a run's own lengths."
        )
