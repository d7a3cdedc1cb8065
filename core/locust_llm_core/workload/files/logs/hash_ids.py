"""From a log's hash_ids to the prefixes that a replay sends, or that a fit keeps the share of."""

from locust_llm_core.errors import InputError
from locust_llm_core.workload.content.prefixes import (
    ID_BYTES,
    MOST_IDS,
    TracePrefixes,
    fitting_block,
    trace_prefixes,
)
from locust_llm_core.workload.files.logs.reading import Log


def read_prefixes(log: Log, block_tokens: int | None = None) -> tuple[TracePrefixes, str]:
    """Return the prefixes in order of time, and a note on what an id was taken for."""
    if sum(map(len, log.hash_ids)) > MOST_IDS * ID_BYTES:
        raise InputError(
            f"{log.path} has more than the limit of {MOST_IDS // 10**6} million hash_ids. Use a "
            "part of it."
        )
    order = list(range(len(log.hash_ids)))
    if log.at_s:
        order.sort(key=log.at_s.__getitem__)
    ids, lengths = [log.hash_ids[row] for row in order], [log.input_tokens[row] for row in order]
    fitting = fitting_block(ids, lengths, block_tokens or log.usual_block_tokens)
    size = block_tokens or fitting or log.usual_block_tokens
    note = f"each of its hash_ids stands for {size:,} tokens."
    if fitting != size:
        note += (
            " With that they do not match the prompts' lengths, so the shared part may be wrong."
        )
        note += f" With {fitting:,} they do." if fitting else " A replay takes block_tokens."
    return trace_prefixes(ids, lengths, size), f"{log.path.name}: {note}"
