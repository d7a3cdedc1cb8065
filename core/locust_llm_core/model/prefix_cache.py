"""Remembers which openings of prompts have been computed, in whole blocks, as vLLM does."""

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
    """Running requests share their blocks. A freed block lasts until its room is needed.

    Free room is reused oldest first, so a count of all room taken tells when that will be.
    """

    def __init__(self, capacity_tokens: int, block_tokens: int = BLOCK_TOKENS) -> None:
        self._stride = max(1, block_tokens // BLOCK_TOKENS)
        self.block_tokens = self._stride * BLOCK_TOKENS
        self.taken_tokens = 0  # the scheduler adds all the free room that it hands out
        self._most_remembered = 2 * capacity_tokens // self.block_tokens
        self._holders: dict[int, int] = {}
        self._lasts_until: dict[int, int] = {}  # by taken_tokens

    def find(self, hashes: Sequence[int]) -> tuple[int, int]:
        """Return the tokens that need no computing, and those of them that need no room either."""
        cached = held = 0
        for block in self._blocks(hashes):
            if block in self._holders:
                held += 1
            elif self._lasts_until.get(block, -1) < self.taken_tokens:
                break
            cached += 1
        return cached * self.block_tokens, held * self.block_tokens

    def hold(self, hashes: Sequence[int]) -> None:
        for block in self._blocks(hashes):
            self._holders[block] = self._holders.get(block, 0) + 1

    def release(self, hashes: Sequence[int], free_tokens: int) -> int:
        """Return the tokens that others still hold. `free_tokens` counts all of this request's."""
        still_held = 0
        until = self.taken_tokens + free_tokens
        for block in self._blocks(hashes):
            until -= self.block_tokens  # a prompt's end is reused before its opening
            if holders := self._holders.pop(block) - 1:
                self._holders[block] = holders
                still_held += self.block_tokens
            else:
                self._lasts_until[block] = until
        if len(self._lasts_until) > self._most_remembered:
            known = self._lasts_until.items()
            self._lasts_until = {block: end for block, end in known if end >= self.taken_tokens}
        return still_held

    def _blocks(self, hashes: Sequence[int]) -> Sequence[int]:
        return hashes[self._stride - 1 :: self._stride]
