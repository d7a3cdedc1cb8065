"""The terms of a step's time as columns, so that a replay's figures are linear in them."""

import numpy as np

from locust_llm_core.model.step_times import Terms
from locust_llm_reports.cells.rows import Floats
from locust_llm_reports.twin.step_log import StepLog

WINDOWS = (256, 1024, 4096)  # any sliding window is near a blend of these
_SIZES: Floats = np.exp2(np.arange(15, dtype=np.float64))  # the curves bend only here
_TOKEN_BENDS = _SIZES[4:12]
_TPU_RIDGE = 512  # tokens: about a TPU's arithmetic over its memory bandwidth
_REQUEST_SIZES = _SIZES[:10, None]
_FEWEST_PADDED, _LARGE = 8, 64  # in requests


def _by_tokens(tokens: Floats, is_padded: bool) -> Floats:
    """Reading the weights takes a fixed time, until arithmetic takes longer: a convex curve.

    Padded steps show few sizes, which cannot tell a later bend from a wrong bucket.
    """
    bends = _TOKEN_BENDS[_TOKEN_BENDS <= _TPU_RIDGE] if is_padded else _TOKEN_BENDS
    return np.vstack([np.ones_like(tokens), tokens, (tokens - bends[:, None]).clip(0)])


def _by_requests(requests: Floats, is_padded: bool) -> Floats:
    """Each bucket has its own kernel, so any rise will do.

    With no buckets the curve is straight, but for the smallest batches and very large ones.
    """
    rises, is_small = (requests / _REQUEST_SIZES - 1).clip(0), _REQUEST_SIZES < _FEWEST_PADDED
    if is_padded:
        return np.vstack([requests, rises.clip(0, 1) * ~is_small])
    return np.vstack([requests, rises.clip(0, 1) * is_small + rises * (_REQUEST_SIZES >= _LARGE)])


def step_columns(log: StepLog, buckets: list[int]) -> Floats:
    """Return how much of each term each entry of the log holds, with a row for each term."""
    tokens, requests = log["tokens"], log["requests"]
    if buckets:
        tokens = np.array(buckets, np.float64)[np.searchsorted(buckets, tokens)]
        requests = np.maximum(_FEWEST_PADDED, 2 ** np.ceil(np.log2(requests)))
    is_padded = bool(buckets)
    columns = [_by_tokens(tokens, is_padded), _by_requests(requests, is_padded), log.read_within]
    return np.asarray(
        np.vstack([*columns, log["pairs"] > 0, log["read"], log["pairs"]]) * log["count"]
    )


def to_terms(ms: Floats, is_padded: bool) -> Terms:
    """`ms` has a value for each row of `step_columns`, then for a request and a prompt's token."""
    tokens, requests = _by_tokens(_SIZES, is_padded), _by_requests(_SIZES, is_padded)
    ends = np.cumsum([len(tokens), len(requests), len(WINDOWS)])
    token_ms, request_ms, window_ms, rest = np.split(ms, ends)
    prefill, read, pair, request, prompt_token = _rounded(rest)
    sizes = _SIZES.astype(int).tolist()
    return Terms(
        ms_by_tokens=dict(zip(sizes, _rounded(token_ms @ tokens), strict=True)),
        ms_by_requests=dict(zip(sizes, _rounded(request_ms @ requests), strict=True)),
        window_token_ms={
            w: each for w, each in zip(WINDOWS, _rounded(window_ms), strict=True) if each
        },
        prefill_step_ms=prefill,
        kv_token_ms=read,
        attention_pair_ms=pair,
        request_ms=request,
        prompt_token_ms=prompt_token,
    )


def _rounded(values: Floats) -> list[float]:
    return [float(f"{value:.6g}") for value in values]
