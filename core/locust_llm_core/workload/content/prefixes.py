"""A trace's hash_ids: the blocks of each prompt, and how much of it earlier prompts had."""

import itertools
import math
from collections.abc import Sequence

import msgspec

ID_BYTES = 8
MOST_IDS = 20_000_000
SMALLEST_BLOCK, LARGEST_BLOCK = 8, 8192  # in tokens
MOONCAKE_BLOCK, BAILIAN_BLOCK = 512, 16

_FITTING_SHARE = 0.9


class TracePrefixes(msgspec.Struct):
    """One entry for each request, in the order of the trace."""

    block_tokens: int
    ids: list[bytes]  # packed, since a trace has millions
    shared_tokens: list[int]  # from the prompt's start, that an earlier prompt began with too


def trace_prefixes(
    ids: Sequence[bytes], lengths: Sequence[int | None], block_tokens: int
) -> TracePrefixes:
    """Return them for requests in order of time. Ids beyond a prompt's length are left out."""
    kept = [
        own[: ID_BYTES * math.ceil((tokens or 0) / block_tokens)]
        for own, tokens in zip(ids, lengths, strict=True)
    ]
    shared = [0] * len(kept)
    # In sorted order, the prompt most like this one is a neighbour. Later ones are unlinked first.
    order = [-1, *sorted(range(len(kept)), key=kept.__getitem__), -1]
    after = dict(itertools.pairwise(order))
    before = {right: left for left, right in after.items()}
    for index in reversed(range(len(kept))):
        left, right = before[index], after[index]
        after[left], before[right] = right, left
        blocks = (_common_ids(kept[index], kept[other]) for other in (left, right) if other >= 0)
        shared[index] = min(max(blocks, default=0) * block_tokens, lengths[index] or 0)
    return TracePrefixes(block_tokens, kept, shared)


def _common_ids(one: bytes, other: bytes) -> int:
    size = min(len(one), len(other))
    differing = int.from_bytes(one[:size]) ^ int.from_bytes(other[:size])
    return (8 * size - differing.bit_length()) // (8 * ID_BYTES)


def fitting_block(ids: Sequence[bytes], lengths: Sequence[int | None], usual: int) -> int | None:
    """Return the size of block with which the ids cover the prompts: `usual`, or a power of two."""
    pairs = [(len(own) // ID_BYTES, n) for own, n in zip(ids, lengths, strict=True) if own and n]
    for size in (usual, *(SMALLEST_BLOCK << shift for shift in range(10))):
        fitting = sum(1 for blocks, tokens in pairs if abs(tokens - blocks * size) < size)
        if fitting >= _FITTING_SHARE * len(pairs):
            return size
    return None
