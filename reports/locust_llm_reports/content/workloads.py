"""What only some workloads have: turns, tasks, cache hits, images and replies of open length."""

from collections.abc import Iterator, Sequence

from locust_llm_core.flags import flag
from locust_llm_reports.advice.results import CurveResult
from locust_llm_reports.cells.summary import CellSummary, TurnFigures
from locust_llm_reports.content import wording as say
from locust_llm_reports.content.document import Column, ReportTable
from locust_llm_reports.content.tables import NOTHING, figure_column, filled, levels_column

_MISSED_HITS = 0.8  # of the allowed hit rate; a cache's blocks alone seldom cost more
_MANY_CUT = 0.1
_NOTES = {
    "Tasks": "A task is a conversation, from its first request to its last reply, with its pauses.",
    "Hits allowed": "Hits are shares of input tokens. A cache of endless size has those allowed.",
    "Input tokens": "Input tokens are a request's mean, with its images.",
    "Cut": "Reply tokens are the mean of replies that may end early. Cut ones met their limit.",
}


def workload_tables(result: CurveResult) -> Iterator[ReportTable | None]:
    yield _by_level(result)
    for cell in result.curve.points:
        if cell is _quoted(result) or cell is result.curve.points[-1]:
            yield from (_by_turn(result, part) for part in cell.parts or [cell])


def _quoted(result: CurveResult) -> CellSummary | None:
    """Return the highest measured level up to the safe load, or else the lowest."""
    points, safe = result.curve.points, result.planned.level if result.planned else 0
    return next((c for c in reversed(points) if c.level <= safe), points[0] if points else None)


def _by_level(result: CurveResult) -> ReportTable | None:
    cells = [part for cell in result.curve.cells for part in cell.parts or [cell]]
    shares = [c for c in cells if c.has_turns or "cache_allowed_share" in c.figures]
    columns = filled(
        figure_column(cells, "Tasks", "tasks", say.exact),
        figure_column(cells, "Task p50", "task_p50_ms", say.duration),
        figure_column(cells, "Task p95", "task_p95_ms", say.duration),
        figure_column(cells, "Hits allowed", "cache_allowed_share", say.percent),
        figure_column(cells if shares else [], "Hits reached", "cache_hit_share", say.percent),
        figure_column(cells, "Input tokens", "input_tokens_mean"),
        figure_column(cells, "Reply tokens", "free_output_tokens_mean"),
        figure_column(cells, "Cut", "free_output_cut_share", say.percent),
    )
    if not columns:
        return None
    is_mix = any(cell.parts for cell in result.curve.cells)
    names = [Column("Part", [cell.profile for cell in cells], numeric=False)] if is_mix else []
    notes = [_NOTES[column.heading] for column in columns if column.heading in _NOTES]
    if any("tasks" in cell.figures and "task_p50_ms" not in cell.figures for cell in cells):
        notes.append(f"Where too few tasks ended to give a time, raise {flag('duration')}.")
    title = f"The workload of {say.subject(result)}"
    return ReportTable(title, [levels_column(cells), *names, *columns], " ".join(notes))


def _by_turn(result: CurveResult, cell: CellSummary) -> ReportTable | None:
    if not (turns := cell.by_turn):
        return None
    tails, hits = [t.ttft_p95_ms for t in turns], [t.cache_hit_share for t in turns]
    columns = filled(
        Column("Turn", list(map(_turn_name, turns))),
        Column("Requests", [say.exact(turn.requests) for turn in turns]),
        Column("Input tokens", [say.number(turn.input_tokens_mean) for turn in turns]),
        Column("TTFT p50", [say.duration(turn.ttft_p50_ms) for turn in turns]),
        Column("TTFT p95", [NOTHING if ms is None else say.duration(ms) for ms in tails]),
        Column("Cache hits", [NOTHING if hit is None else say.percent(hit) for hit in hits]),
    )
    note = "Input tokens are a request's mean."
    if None in hits:
        note += " The replies count no cache hits: vLLM needs --enable-prompt-tokens-details."
    part = "" if cell.profile == result.curve.key.profile else f" of {cell.profile}"
    title = f"{say.subject(result)}: the turns{part} at {say.load_of(cell)}"
    return ReportTable(title, columns, note)


def _turn_name(turn: TurnFigures) -> str:
    return "-".join(map(str, dict.fromkeys((turn.first_turn, turn.last_turn))))


def workload_sentences(result: CurveResult) -> Iterator[str]:
    """Yield these figures at the safe load, for each part if it is a mix."""
    if whole := _quoted(result):
        for cell in whole.parts or [whole]:
            where = f"At {say.load_of(whole)}" + (f", for {cell.profile}" if whole.parts else "")
            for fact in (*_task(cell), *_turns(cell.by_turn), *_hits(cell), *_cut(cell)):
                yield f"{where}, {fact}"


def _task(cell: CellSummary) -> Iterator[str]:
    if "task_p50_ms" in cell.figures:
        yield f"a whole task takes {say.duration(cell.figures['task_p50_ms'])} at the median."


def _turns(turns: Sequence[TurnFigures]) -> Iterator[str]:
    if len(turns) > 1:
        first, last = (
            f"{say.duration(turn.ttft_p50_ms)} in turn {_turn_name(turn)}"
            for turn in (turns[0], turns[-1])
        )
        yield f"TTFT p50 goes from {first} to {last}."


def _hits(cell: CellSummary) -> Iterator[str]:
    if not (allowed := cell.figures.get("cache_allowed_share")):
        return
    allows = f"the workload allows {say.percent(allowed)} of input tokens to hit the prefix cache"
    if (reached := cell.figures.get("cache_hit_share")) is None:
        yield f"{allows}. Neither the replies nor the server's metrics say how many did."
    elif reached >= _MISSED_HITS * allowed:
        yield f"{allows}, and the server reached {say.percent(reached)}."
    else:
        yield (
            f"{allows}, but the server reached only {say.percent(reached)}. Check that its cache "
            "is on and large enough, and that requests with one prefix go to one replica."
        )


def _cut(cell: CellSummary) -> Iterator[str]:
    if (cut := cell.figures.get("free_output_cut_share", 0)) >= _MANY_CUT:
        yield (
            f"{say.percent(cut)} of the replies that may end early were cut at their limit. If "
            "real ones are longer, raise the limit."
        )
