"""Sentences about single levels: why one is not safe, and the command that measures more."""

import shlex
from collections.abc import Iterable

from locust_llm_core.flags import command_line_flag, flag
from locust_llm_reports.advice.results import CurveResult
from locust_llm_reports.cells.summary import CellSummary
from locust_llm_reports.content import wording as say
from locust_llm_reports.curves.safety import obstacle, only_sheds


def why_unsafe(result: CurveResult, cell: CellSummary) -> str:
    """Return a clause that begins with the level."""
    where = f"at {say.load_of(cell)}"
    match obstacle(cell, result.slo):
        case "failures":
            verb = "are refused" if only_sheds(cell) else "fail"
            return f"{where} {say.failed_part(cell) or 'some'} of the requests {verb}"
        case "overload":
            done = cell.figures.get("requests_per_s")
            if done and not cell.has_turns and done < cell.level:
                return f"{where} the server falls behind, and completes only {say.number(done)}"
            return f"{where} the server falls behind"
        case "not_established":
            fix = f"; a longer {flag('duration')} would tell" if result.source.info else ""
            return f"{where} it is not established that the server keeps up{fix}"
    shares = result.slo.shares_used(cell) if result.slo else {}
    for limit, share in shares.items():
        if share and share >= 1:
            value = say.limited(limit, cell)
            return f"{where} {limit.figure_name} is {value}, which breaks {limit}"
    missing = next(limit for limit, share in shares.items() if share is None)
    fix = "limit another figure"
    if f"{missing.metric}_mean_ms" in cell.figures:
        sparse = f"there are too few requests; raise {flag('duration')}"
        fix = sparse if result.source.info else f"limit {missing.metric}_mean instead"
    return f"{where} {missing.figure_name} was not measured ({fix})"


def as_typed(levels: Iterable[float]) -> str:
    return ",".join(f"{level:g}" for level in levels)


def how_to_measure(result: CurveResult, axis: str, levels: str) -> str:
    """Return the end of a sentence: the command that adds these levels, or else the flag."""
    source, key = result.source, result.curve.key
    if not (source.info and source.info.resumable):
        return f"run again with {flag(axis)} {levels}."
    words = ["locust-llm", "run", "--resume", "--out", str(source.path)]
    words += [command_line_flag(axis), levels]
    others = {cell.key.curve for cell in source.cells}
    if len({other.profile for other in others}) > 1:
        words += ["--profile", key.profile]
    if len({other.input_tokens for other in others if other.profile == key.profile}) > 1:
        words += ["--input-tokens", str(key.input_tokens)]
    if "launch" in source.info.options:
        return f"run this, with {flag('launch')} or {flag('host')}: {shlex.join(words)}"
    return f"run: {shlex.join(words)}"
