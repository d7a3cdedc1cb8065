"""Finds the settings that nobody stated, by fitting the terms under each that could be true."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from msgspec.structs import replace

from locust_llm_core.model.twin import Twin
from locust_llm_reports.cells.rows import Floats
from locust_llm_reports.twin.fit.equations import TOLERANCES, PlayedCell, kind_of
from locust_llm_reports.twin.fit.least_squares import robust_fit
from locust_llm_reports.twin.fit.terms import to_terms
from locust_llm_reports.twin.observations import Observation

_BLOCK_SIZES = (256, 16, 128, 64)
_BUDGETS = (16384, 4096, 2048, 1024, 512)
_GAPS = (0, 512, 256, 128)
_ROOM_FACTORS = tuple(1.15**power for power in range(-1, 6))
_CLEAR_GAIN = 1.0  # in loss: about one figure going from three tolerances out to none
# Padded steps have more terms, which fit noise too. And few people change the gap.
_GAIN_OF_PADDING, _GAIN_OF_A_GAP = 5.0, 3.0
_QUEUED = 1.4  # a measured time over the modelled one
_ENOUGH_FOR_A_SWITCH = 24  # cells
_MOST_WORK = 40_000_000  # about ten seconds of replays, after which no further setting is tried


@dataclass(frozen=True)
class Fit:
    twin: Twin
    cells: list[PlayedCell]
    ms: Floats
    loss: float

    def ratios(self, cell: PlayedCell) -> Floats:
        """Return each figure's modelled time over its measured one."""
        return np.asarray(cell.rows(cell.observation.as_run(self.twin).settings.buckets) @ self.ms)


def solve(twin: Twin, cells: Sequence[PlayedCell]) -> Fit:
    rows = [cell.rows(cell.observation.as_run(twin).settings.buckets) for cell in cells]
    tolerances = [TOLERANCES[kind_of(figure)] for cell in cells for figure in cell.figures]
    ms, loss = robust_fit(np.vstack(rows), np.array(tolerances))
    terms = to_terms(ms, twin.settings.padding_gap is not None)
    return Fit(replace(twin, terms=terms), list(cells), ms, loss)


def play_and_solve(twin: Twin, observations: Iterable[Observation]) -> Fit:
    return solve(twin, [PlayedCell(each, each.as_run(twin)) for each in observations])


class Search:
    def __init__(self, first: Fit) -> None:
        self.best, self._work = first, 0
        self._observations = [cell.observation for cell in first.cells]
        self._played = [[cell] for cell in first.cells]

    def run(self) -> Fit:
        self._try_padding()
        self._try_room()
        self.best = play_and_solve(self.best.twin, self._observations)
        self._played = [[cell] for cell in self.best.cells]
        self._try_planning()
        self._try_each("prefix_caching", [False])
        self._try_budgets()
        self._try_padding()
        self._refine_cache()
        self._try_padding()
        return self.best

    def _try_planning(self) -> None:
        """This changes every cell's schedule, so it is first tried on the quickest."""
        twin = self.best.twin
        quick = sorted(self.best.cells, key=lambda cell: cell.work)[:_ENOUGH_FOR_A_SWITCH]
        other = twin.with_settings("fitted", plans_ahead=False)
        # Twice, since the delay before a request joins differs between the two.
        for _ in range(2):
            fit = play_and_solve(other, (cell.observation for cell in quick))
            other = fit.twin
        if fit.loss < solve(twin, quick).loss - _CLEAR_GAIN:
            self.best = play_and_solve(other, self._observations)
            self._played = [[cell] for cell in self.best.cells]

    def _try_budgets(self) -> None:
        fits = []
        for budget in _BUDGETS if self._is_open("max_num_batched_tokens") else ():
            fits.append(self._fit_with({"max_num_batched_tokens": budget}))
            if budget < self.best.twin.settings.max_num_batched_tokens and (
                fits[-1].loss > min(fit.loss for fit in (self.best, *fits)) + _CLEAR_GAIN
            ):
                break
        self._adopt(fits)

    def _is_open(self, name: str) -> bool:
        return any(name not in observation.stated for observation in self._observations)

    def _fit_with(self, changes: dict[str, Any]) -> Fit:
        twin, cells = self.best.twin.with_settings("fitted", **changes), []
        for observation, played in zip(self._observations, self._played, strict=True):
            own = observation.as_run(twin)
            cell = next((each for each in played if each.stands_for(own.settings)), None)
            if cell is None:
                if self._work > _MOST_WORK:
                    return self.best
                played.append(cell := PlayedCell(observation, own))
                self._work += cell.work
            cells.append(cell)
        return solve(twin, cells)

    def _adopt(self, fits: Iterable[Fit]) -> None:
        best = min(fits, key=lambda fit: fit.loss, default=self.best)
        if best.loss < self.best.loss - _CLEAR_GAIN:
            self.best = best

    def _try_each(self, name: str, values: Iterable[Any]) -> None:
        if self._is_open(name):
            self._adopt([self._fit_with({name: value}) for value in values])

    def _try_padding(self) -> None:
        twin = self.best.twin
        is_known = twin.origins.get("padding_gap") == "stated"  # to be a TPU, or not
        if not self._is_open("padding_gap") or (is_known and twin.settings.padding_gap is None):
            return
        padded = [self._fit_with({"padding_gap": gap}) for gap in _GAPS]
        choices = [] if is_known else [self._fit_with({"padding_gap": None})]
        self.best = _likeliest([*choices, _likeliest(padded, _GAIN_OF_A_GAP)], _GAIN_OF_PADDING)

    def _refine_cache(self) -> None:
        settings = self.best.twin.settings
        if settings.kv_cache_tokens and self._is_open("kv_cache_tokens"):
            blocks = settings.kv_cache_tokens / settings.block_size
            near = {round(blocks * 1.025**power) * settings.block_size for power in range(-4, 7)}
            fits = [self._fit_with({"kv_cache_tokens": tokens}) for tokens in sorted(near)]
            self.best = min([self.best, *fits], key=lambda fit: fit.loss)

    def _try_room(self) -> None:
        """Where requests queued, try a limit on the requests and one on the KV cache."""
        for _ in range(2):  # both may bind, in different cells
            before, fits = self.best, []
            if not any(map(self._queued, before.cells)):
                return
            served = [(each, _being_served(each)) for each in self._observations]
            if (
                self._is_open("max_num_seqs")
                and before.twin.origins.get("max_num_seqs") != "fitted"
            ):
                fits.append(self._best_seats(max(count for _, count in served)))
            if self._is_open("kv_cache_tokens") and not before.twin.settings.kv_cache_tokens:
                sizes = (
                    _BLOCK_SIZES
                    if self._is_open("block_size")
                    else [before.twin.settings.block_size]
                )
                caches = [self._best_cache(served, size) for size in sizes]
                fits.append(_likeliest(caches, _CLEAR_GAIN))
            self._adopt(fits)
            if self.best is before:
                return

    def _queued(self, cell: PlayedCell) -> bool:
        return bool((self.best.ratios(cell) < 1 / _QUEUED).any()) or cell.observation.cell.warns(
            "overloaded"
        )

    def _best_seats(self, served: float) -> Fit:
        seen = {each.seats_seen for each in self._observations if each.seats_seen}
        # People choose round numbers.
        round_ones = {*range(1, 8), *(base << n for base in (8, 10, 12, 14, 25) for n in range(9))}
        near = {count for count in round_ones if 0.95 * served <= count <= 1.6 * served + 1}
        fits = [self._fit_with({"max_num_seqs": count}) for count in sorted(seen | near)]
        return min(fits, key=lambda fit: fit.loss, default=self.best)

    def _best_cache(self, served: Sequence[tuple[Observation, float]], block_size: int) -> Fit:
        def blocks_held(observation: Observation) -> int:
            cell = observation.cell
            return math.ceil(
                ((cell.input_tokens or 1) + (cell.output_tokens or 0) / 2) / block_size
            )

        fits: dict[int, Fit] = {}

        def best_of(counts: Iterable[float]) -> int:
            for blocks in {max(1, round(count)) for count in counts} - set(fits):
                changes = {"block_size": block_size, "kv_cache_tokens": blocks * block_size}
                fits[blocks] = self._fit_with(changes)
            return min(fits, key=lambda blocks: fits[blocks].loss)

        least = max(count * blocks_held(observation) for observation, count in served)
        blocks = best_of(least * factor for factor in _ROOM_FACTORS)
        for factor in (1.07, 1.035, 1.018):
            blocks = best_of([blocks / factor, blocks * factor])
        return fits[blocks]


def _likeliest(fits: Sequence[Fit], gain: float) -> Fit:
    """Return the first fit that no other beats by `gain`. The likelier settings come first."""
    enough = min(fit.loss for fit in fits) + gain
    return next(fit for fit in fits if fit.loss <= enough)


def _being_served(observation: Observation) -> float:
    """Return the mean number of requests that were past their first token, by Little's law."""
    cell = observation.cell
    tpot_ms = cell.figures.get("tpot_mean_ms") or cell.figures.get("tpot_p50_ms", 0)
    return max(
        1.0, cell.figures.get("requests_per_s", 0) * (cell.output_tokens or 1) * tpot_ms / 1e3
    )
