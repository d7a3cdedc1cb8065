"""Makes one source of runs that measured different levels of the same server."""

from collections.abc import Sequence
from dataclasses import replace

import msgspec

from locust_llm_core.runfolder.keys import CellKey
from locust_llm_reports.cells.summary import CellSummary
from locust_llm_reports.curves.curve import ratio
from locust_llm_reports.sources.source import Source

_AGREEMENT = 0.05
# Whatever else a run was given may change what it measured, or what is advised.
_FREE_OPTIONS = {"users", "rate", "seed", "duration", "warmup", "profile", "processes", "workers"}


def join_runs(sources: Sequence[Source]) -> list[Source]:
    """Join runs that add levels to each other, and agree wherever they share one.

    They are tried in the order in which they began, so the order of `sources` changes nothing.
    """
    joined = {source: source for source in sources}
    while pair := _next_pair(list(dict.fromkeys(joined.values()))):
        both = _join(*pair)
        joined = {given: both if now in pair else now for given, now in joined.items()}
    kept = list(dict.fromkeys(joined.values()))
    for earlier, later in _candidates(kept):
        if reason := _why_apart(earlier, later):
            later.cautions.append(f"{earlier.path} and {later.path} were not joined: {reason}.")
    return kept


def _next_pair(sources: Sequence[Source]) -> tuple[Source, Source] | None:
    return next((pair for pair in _candidates(sources) if not _why_apart(*pair)), None)


def _candidates(sources: Sequence[Source]) -> list[tuple[Source, Source]]:
    runs = sorted(
        (source for source in sources if source.info),
        key=lambda source: (source.info.started_at if source.info else 0, source.path),
    )
    return [
        (earlier, later)
        for place, earlier in enumerate(runs)
        for later in runs[place + 1 :]
        if _setup(earlier) == _setup(later) and _add_levels(earlier, later)
    ]


def _setup(source: Source) -> object:
    assert source.info
    info = source.info
    # The advice's options are compared as they now stand, after the report's own flags.
    free = _FREE_OPTIONS | source.options.declared().keys()
    options = {name: text for name, text in info.options.items() if name not in free}
    return info.label, msgspec.to_builtins(info.server), info.profiles, options, _advice(source)


def _advice(source: Source) -> object:
    options = source.options
    return options.slo, options.replicas, options.price_per_hour, options.hardware


def _usable(source: Source) -> dict[CellKey, CellSummary]:
    return {cell.key: cell for cell in source.cells if cell.verdict != "invalid"}


def _add_levels(one: Source, other: Source) -> bool:
    mine, theirs = _usable(one).keys(), _usable(other).keys()
    return bool(mine - theirs and theirs - mine)


def _why_apart(earlier: Source, later: Source) -> str:
    before, after = _usable(earlier), _usable(later)
    shared = [key for key in before if key in after]
    changes = [(before[k], ratio(after[k], before[k], "total_tokens_per_s")) for k in shared]
    if not any(change for _, change in changes):
        return "they share no level, so nothing shows that the server was the same. Run one in both"
    for cell, change in changes:
        if change and abs(change.value - 1) > _AGREEMENT and not change.low <= 1 <= change.high:
            return f"their throughput differs by {change.value - 1:+.0%} at level {cell.level:g}"
    return ""


def _join(earlier: Source, later: Source) -> Source:
    """Keep one cell for each level: the later, unless that is invalid."""
    cells = {cell.key: cell for cell in (*earlier.cells, *later.cells)}
    kept = [*({**cells, **_usable(earlier), **_usable(later)}).values()]
    said = (
        f"{earlier.path} and {later.path} were joined into one curve: they have the same server, "
        "label and settings, and agree at the levels that they share."
    )
    return replace(
        later,
        cells=kept,
        notes=list(dict.fromkeys([*earlier.notes, *later.notes])),
        cautions=[*earlier.cautions, *later.cautions, said],
        lost=[*earlier.lost, *later.lost],
        joined=[*earlier.joined, earlier.path, *later.joined],
    )
