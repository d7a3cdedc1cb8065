"""Remembers which openings of prompts have been computed, in whole blocks, as vLLM does."""

from collections import OrderedDict
from collections.abc import Hashable, Sequence

BLOCK_TOKENS = 32


def block_hashes(tokens: Sequence[Hashable], salt: str = "") -> list[int]:
    """Each covers all that comes before it. The last token is left out: it is always computed."""
    hashes, chain = [], hash(salt)
    for end in range(BLOCK_TOKENS, len(tokens), BLOCK_TOKENS):
        chain = hash((chain, *tokens[end - BLOCK_TOKENS : end]))
        hashes.append(chain)
    return hashes


class PrefixCache:
    def __init__(self, capacity_tokens: int) -> None:
        self._capacity = capacity_tokens // BLOCK_TOKENS
        self._blocks: OrderedDict[int, None] = OrderedDict()

    def cached_tokens(self, hashes: Sequence[int]) -> int:
        misses = (index for index, block in enumerate(hashes) if block not in self._blocks)
        return next(misses, len(hashes)) * BLOCK_TOKENS

    def add(self, hashes: Sequence[int]) -> None:
        blocks = self._blocks
        for block in reversed(hashes):  # so that a prompt's end is dropped before its opening
            blocks[block] = None
            blocks.move_to_end(block)
        for _ in range(len(blocks) - self._capacity):
            blocks.popitem(last=False)
