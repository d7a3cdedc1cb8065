"""The figures that only some workloads have: of embeddings, images, open lengths and prefixes."""

from dataclasses import replace

import numpy as np

from locust_llm_reports.cells.rows import Rows
from locust_llm_reports.cells.summary import CellSummary
from locust_llm_reports.cells.turns import cached_share, task_figures, turn_figures
from locust_llm_reports.cells.window import Successes, Window

_SOME_TOKENS = 0.05
_LONGEST_TEMPLATE_TOKENS = 64  # prompts that share no more than this share only a chat template


def add_workload_figures(cell: CellSummary, rows: Rows, window: Window) -> None:
    for name in ("inputs", "images"):
        if rows[name].any():
            requests = Successes.of(rows, cell.key.load).requests
            work = replace(requests, amount=rows.succeeded[name])
            cell.figures[f"{name}_per_s"] = work.rate(window)
    if rows["inputs"].any():
        cell.inputs_per_request = float(rows["inputs"].clip(1).mean())
    if len(rows) and rows["inputs"].all():
        cell.has_first_token = False
        del cell.figures["output_tokens_per_s"]
    succeeded = window.begun(rows).succeeded
    if not (len(succeeded) and cell.has_first_token):
        return
    _add_true_lengths(cell, succeeded)
    _add_cache_shares(cell, succeeded)
    if cell.has_turns:
        cell.by_turn = turn_figures(succeeded)
        cell.figures |= task_figures(rows, window)


def _add_true_lengths(cell: CellSummary, succeeded: Rows) -> None:
    """Add the lengths that the profile leaves to the server."""
    if succeeded["images"].any():
        cell.figures["input_tokens_mean"] = float(succeeded["input_tokens"].mean())
    free = succeeded.where(np.isnan(succeeded["asked_output_tokens"]) & (succeeded["inputs"] == 0))
    if len(free):
        cell.figures["free_output_tokens_mean"] = float(free["output_tokens"].mean())
        cell.figures["free_output_cut_share"] = float((free["finish_reason"] == "length").mean())


def _add_cache_shares(cell: CellSummary, succeeded: Rows) -> None:
    inputs, cacheable = succeeded["input_tokens"], np.nan_to_num(succeeded["cacheable_tokens"])
    allowed = np.fmin(cacheable, inputs).sum()
    # A later turn's cacheable_tokens is only a ceiling, since it counts replies at their limits.
    is_known = not cell.has_turns and cacheable.max() > _LONGEST_TEMPLATE_TOKENS
    if is_known and allowed > _SOME_TOKENS * np.nansum(inputs):
        cell.figures["cache_allowed_share"] = float(allowed / np.nansum(inputs))
    if (reached := cached_share(succeeded)) is not None:
        cell.figures["cache_hit_share"] = reached
