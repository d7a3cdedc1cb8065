"""Fits a twin to measured cells, and says when it does not fit."""

import math
from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from locust_llm_core.errors import InputError
from locust_llm_core.model.step_times import Terms
from locust_llm_core.model.twin import Extent, Settings, Twin
from locust_llm_core.text import counted
from locust_llm_reports.sources.source import Source
from locust_llm_reports.twin.fit.api_server import held_by_api_server
from locust_llm_reports.twin.fit.equations import figures_to_fit, kind_of
from locust_llm_reports.twin.fit.left_out import with_errors
from locust_llm_reports.twin.fit.search import Search, play_and_solve
from locust_llm_reports.twin.observations import Observation
from locust_llm_reports.twin.step_log import furthest

FEWEST_CELLS = 4
_MOST_CELLS = 60
# The median and the p90 of the errors on left-out cells, past which a twin predicts nothing.
_WORST = {
    "throughput": (0.12, 0.5),
    "tpot": (0.15, 0.6),
    "e2e": (0.2, math.inf),
    "ttft": (0.4, 3.0),
}
_NAMES = {"throughput": "throughput", "tpot": "TPOT", "e2e": "E2E", "ttft": "TTFT"}
_LONG_PROMPT_TTFT = 4  # in decode steps: TTFT then follows the prompt's length
_PREFILL_TOKENS_A_STEP = 500  # a first guess only


def fit_twin(
    sources: Sequence[Source], observations: Sequence[Observation], notes: list[str]
) -> Twin:
    """Return the twin. Its `misfit` says if it must not be used."""
    notes, held = list(notes), held_by_api_server(observations)
    if held:
        notes.append(f"Left out: cells whose requests waited before the engine ({len(held)}).")
    usable = [each for each in observations if figures_to_fit(each) and each not in held]
    if len(usable) < FEWEST_CELLS:
        raise InputError(
            f"A twin needs at least {FEWEST_CELLS} cells with their lengths and latencies, and "
            f"there are {len(usable)}. {' '.join([*notes, 'Run'])} `locust-llm calibrate`, or "
            "give more runs."
        )
    if len(usable) > _MOST_CELLS:
        notes.append(f"Of {len(usable)} cells, {_MOST_CELLS} were fitted, spread over them all.")
        usable = [usable[round(n)] for n in np.linspace(0, len(usable) - 1, _MOST_CELLS)]
    if spread := _length_spread(usable):
        notes.append(
            f"The table gives mean lengths. One user's TTFT suggests that they vary by "
            f"{spread:.0%} either way, and imported cells are played so."
        )
    usable = [each.with_spread(spread) for each in usable]
    fit = Search(play_and_solve(_first_guess(sources, usable), usable)).run()
    measured = furthest([cell.extent for cell in fit.cells])
    twin = replace(with_errors(fit), measured=measured, length_spread=spread, notes=notes)
    held_from = min((each.cell.figures["output_tokens_per_s"] for each in held), default=None)
    return replace(twin, misfit=_misfit(twin), held_from_tokens_per_s=held_from)


def _first_guess(sources: Sequence[Source], observations: Sequence[Observation]) -> Twin:
    paces = [ms for each in observations if (ms := each.cell.figures.get("tpot_mean_ms"))]
    step_ms = min(paces, default=10.0)
    terms = Terms(
        ms_by_tokens={1: step_ms, _PREFILL_TOKENS_A_STEP: 2 * step_ms},
        ms_by_requests={1: 0.0, 2: 0.0},
        request_ms=step_ms / 10,
    )
    servers = [source.info.server for source in sources if source.info]
    twin = Twin(
        label=observations[0].cell.label,
        model=servers[0].model if servers else "",
        server_kind=servers[0].kind if servers else "unknown",
        simulated=any(source.simulated for source in sources),
        context_tokens=servers[0].context_tokens if servers else None,
        terms=terms,
        settings=Settings(),
        origins=dict.fromkeys(Settings.__struct_fields__, "assumed"),
        cells=len(observations),
        measured=Extent(),
    )
    stated: dict[str, int | None] = dict(observations[0].stated)
    if hardware := next(filter(None, (source.options.hardware for source in sources)), None):
        stated.setdefault("padding_gap", 0 if hardware.is_tpu else None)
    twin = twin.with_settings(**stated)
    return replace(twin, origins=twin.origins | dict.fromkeys(stated, "stated"))


def _length_spread(observations: Sequence[Observation]) -> float:
    """Return how far a table's lengths vary around its means, if a lone user's TTFT shows it."""
    spreads = []
    for each in observations:
        figures = each.cell.figures
        if each.imported and each.cell.users == 1 and "ttft_p95_ms" in figures:
            mean_ms, step_ms = figures.get("ttft_mean_ms", 0), figures.get("tpot_mean_ms", np.inf)
            if mean_ms > _LONG_PROMPT_TTFT * step_ms:
                spreads.append((figures["ttft_p95_ms"] / mean_ms - 1) / 0.9)
    spread = round(float(np.median(spreads)), 1) if spreads else 0.0
    return min(0.9, spread) if spread >= 0.2 else 0.0


def _misfit(twin: Twin) -> str:
    for figure, error in twin.errors.items():
        median, p90 = _WORST[kind_of(figure)]
        # Of fewer than ten cells, the p90 is the worst one. It widens the ranges instead.
        has_far_misses = error.cells >= 10 and error.margin > p90
        if "_p95_" not in figure and (error.median > median or has_far_misses):
            return misfit_message(
                f"on {counted(error.cells, 'cell')} left out of the fit, it missed "
                f"{_NAMES[kind_of(figure)]} by {error.median:.0%} at the median and by "
                f"{error.p90:.0%} at p90"
            )
    return ""


def misfit_message(evidence: str) -> str:
    return (
        f"The twin does not fit this server, so it predicts nothing: {evidence}. It models one "
        "engine that batches as vLLM does. Too few cells, other traffic, a gateway, several "
        "replicas or speculative decoding can be the cause. Run `locust-llm calibrate` on one "
        "quiet replica, or measure the workload itself with `locust-llm run`."
    )
