"""One curve's reading in plain sentences, with the numbers behind them."""

from collections.abc import Iterator, Sequence

from locust_llm_core.flags import flag
from locust_llm_reports.advice.results import CurveResult
from locust_llm_reports.cells.summary import CellSummary
from locust_llm_reports.content import wording as say
from locust_llm_reports.content.document import Answer, Chart
from locust_llm_reports.content.levels import as_typed, how_to_measure, why_unsafe
from locust_llm_reports.content.replicas import (
    replica_doubts,
    replicas_and_cost,
    unit_costs,
)
from locust_llm_reports.content.workloads import workload_sentences
from locust_llm_reports.curves.curve import ratio
from locust_llm_reports.curves.safety import is_unsafe, obstacle, only_sheds
from locust_llm_reports.curves.shape import interactive_limits


def curve_answer(result: CurveResult, chart: Chart | None = None) -> Answer:
    # What the reader must act on comes first: it is shown beside the headline.
    leading = [*_failures(result), *_next(result), *replica_doubts(result)]
    rest = [
        *_scaling(result),
        *_cap(result),
        *_ranges(result),
        *workload_sentences(result),
        *_why(result),
        *replicas_and_cost(result),
        *_doubts(result),
    ]
    sentences = list(dict.fromkeys([*leading, *rest]))
    subject, figures = say.subject(result), _key_figures(result)
    return Answer(subject, _headline(result), sentences, figures, chart, leading=len(leading))


def context_answer(results: Sequence[CurveResult]) -> Answer:
    """For the curves of one label and profile that differ in their prompts' length."""
    cells = [cell for result in results for cell in result.curve.points]
    lowest = [cell for cell in cells if cell.level == min(each.level for each in cells)]
    lowest.sort(key=lambda cell: cell.input_tokens or 0)
    sentences = []
    column = say.latency_column(lowest, lowest[0].wait_metric if lowest else "ttft", first="p50")
    if column and len(timed := [cell for cell in lowest if column in cell.figures]) > 1:
        short, long = (
            f"{say.duration(cell.figures[column])} at {cell.input_tokens:,} tokens"
            for cell in (timed[0], timed[-1])
        )
        sentences.append(
            f"With {say.load_of(timed[0])}, {say.figure_name(column)} goes from {short} to {long}."
        )
    headline = f"{len(results)} prompt lengths were swept."
    best = max(cells, key=lambda cell: cell.figures.get("input_tokens_per_s", 0), default=None)
    if best and (prefill := best.figures.get("input_tokens_per_s")):
        headline = (
            f"Prefill peaks at {say.number(prefill)} tokens/s, with {say.load_of(best)} and "
            f"{best.input_tokens:,}-token prompts."
        )
    for result in results:
        advice = _next(result) if len(result.curve.points) > 1 else ()
        details = [*advice, *replicas_and_cost(result), *_doubts(result)]
        if len(result.curve.points) != 1 or result.misses_gate or details:
            said = " ".join([_headline(result), *details])
            sentences.append(f"{result.curve.key.input_tokens:,} tokens: {said}")
    length = results[-1].curve.key.input_tokens
    sentences += [f"{length:,} tokens: {cause}" for cause in _why(results[-1])]
    curve = results[0].curve
    suffix = ", simulated" if results[0].source.simulated else ""
    subject = f"{say.on(curve.label, curve.key.profile)}, by prompt length{suffix}"
    return Answer(subject, headline, sentences)


def _load(result: CurveResult, level: float | None) -> str:
    return say.load(level or 0, result.curve.unit)


def _headline(result: CurveResult) -> str:
    said = _shape_and_cap(result)
    if any(cell.warns("beyond_hardware") for cell in result.curve.cells):
        said += " But the hardware cannot reach these figures."
    if _has_drifted(result):
        said += " But the server's speed changed during the run, so start a new one."
    return said


def _has_drifted(result: CurveResult) -> bool:
    return any(cell.warns("drift") for cell in result.curve.cells)


def _shape_and_cap(result: CurveResult) -> str:
    shape, points = result.shape, result.curve.points
    if shape.kind == "no_data":
        if points and not any(cell.figures.get("requests", 1) for cell in points):
            return f"No request began in the window. Raise {flag('duration')}."
        return "No request succeeded." if points else "No cell is valid, so there is no answer."
    said = _shape(result)
    if result.failed_above and not shape.falls_behind:
        said += f" It gave no result at {_load(result, result.failed_above)}."
    found = {obstacle(cell, result.slo) for cell in points}
    if result.slo and shape.highest_within_slo is None:
        if found == {"slo_unmeasured"}:
            return f"{said} The SLO could not be checked."
        if "not_established" not in found:
            return f"{said} No level meets the SLO."
    if shape.cap is None:
        if None in found:
            return said
        known = "is established as" if "not_established" in found else "is"
        return f"{said} No level {known} safe."
    where = f"at {_load(result, shape.cap)}"
    if not shape.cap_measured:
        where = f"at about {_load(result, shape.cap)} (estimated)"
    elif said == f"Stops scaling {where}.":
        where = "there"
    blocked_by = shape.cap_blocked_by
    if shape.kind == "still_scaling" and blocked_by and obstacle(blocked_by, result.slo) == "slo":
        where += ", to meet the SLO"
    replicas = result.source.options.replicas
    return f"{said} Cap {'each replica' if replicas == 1 else f'the {replicas} replicas'} {where}."


def _shape(result: CurveResult) -> str:
    shape, points = result.shape, result.curve.points
    if failing := _leading_failure(result):
        share = say.failed_part(failing) or "Some"
        verb = "are refused" if only_sheds(failing) else "fail"
        return f"{share} of the requests {verb} at {say.load_of(failing)}."
    behind = [cell for cell in points if obstacle(cell, None) == "overload"]
    if shape.falls_behind or (behind and result.curve.key.axis == "rate"):
        return f"Falls behind at {say.load_of(behind[0])}."
    if shape.knee_between and shape.knee_estimate != shape.knee != shape.cap:
        low, high = shape.knee_between
        return f"Stops scaling between {say.exact(low)} and {_load(result, high)}."
    return {
        "knee": f"Stops scaling at {_load(result, shape.knee)}.",
        "still_scaling": f"Still scaling at {say.load_of(points[-1])}.",
        "saturated": f"Already saturated at {say.load_of(points[0])}.",
        "unclear": "The error bars are too wide to show a knee.",
        "one_level": f"{say.throughput(result.curve, points[0])} at {say.load_of(points[0])}.",
    }[shape.kind]


def _leading_failure(result: CurveResult) -> CellSummary | None:
    """Return the lowest level that fails, unless the curve had flattened well before it."""
    points, knee = result.curve.points, result.shape.knee
    failing = next((cell for cell in points if obstacle(cell, None) == "failures"), None)
    return None if failing and knee and knee < failing.level else failing


def _failures(result: CurveResult) -> Iterator[str]:
    if result.shape.kind == "no_data":
        cells = result.curve.cells
    elif failing := _leading_failure(result):
        cells = [failing]
    else:
        return
    causes = [cause for cell in cells for cause in cell.failures]
    if commonest := max(causes, key=lambda cause: cause.count, default=None):
        yield f"The commonest failure is {commonest.status}: {commonest.example}"
    if cells[0] is next(iter(result.curve.points), None) and not only_sheds(cells[0]):
        yield "Requests fail even at the lowest level: fix that first, and then run again."


def _state(result: CurveResult, cell: CellSummary) -> str:
    """What one gets at a level."""
    latencies = say.latencies(cell)
    rate = say.throughput(result.curve, cell)
    if inputs := cell.figures.get("inputs_per_s"):
        rate += f" and {say.number(inputs)} inputs/s"
    return f"{rate}, with {say.listed(latencies)}" if latencies else rate


def _scaling(result: CurveResult) -> Iterator[str]:
    curve, shape = result.curve, result.shape
    peak = curve.at(shape.peak)
    if peak is None:
        return
    first = curve.points[0]
    growth = ratio(peak, first, curve.figure) if peak is not first else None
    if shape.kind == "one_level":
        yield f"It gives {_state(result, peak)}. One level cannot show where scaling stops."
    else:
        times = f", {say.number(growth.value)}x that of {say.load_of(first)}" if growth else ""
        verb = "reaches" if shape.kind == "still_scaling" else "peaks at"
        yield f"Throughput {verb} {say.throughput(curve, peak)} with {say.load_of(peak)}{times}."
    if (knee := curve.at(shape.knee)) and shape.knee_between:
        before = curve.points[curve.points.index(knee) - 1]
        reached = say.percent(curve.throughput(knee) / curve.throughput(peak))
        short = say.percent(curve.throughput(before) / curve.throughput(peak))
        sentence = (
            f"The knee is the lowest level with 90% of the peak: {say.load_of(knee)} reach "
            f"{reached}, and {say.load_of(before)} only {short}."
        )
        if shape.knee_between != (before.level, knee.level):
            sentence += f" The error bars allow {say.span(shape.knee_between, knee.unit)}."
        yield sentence


def _next(result: CurveResult) -> Iterator[str]:
    shape = result.shape
    if _has_drifted(result):  # more levels would be of yet another server
        return
    if result.slo_is_unchecked:
        yield _no_cap(result)  # other levels would not help
        return
    if not result.next_levels:
        if shape.kind == "saturated" and result.curve.points[0].users == 1:
            yield "One user keeps the server busy, so more only wait: add replicas instead."
        return
    measure = how_to_measure(result, result.curve.key.axis, as_typed(result.next_levels))
    if shape.cap_between:
        low, high = shape.cap_between
        between = f"{say.exact(low)} and {_load(result, high)}"
        subject = "The highest safe level" if shape.cap_measured else "The cap"
        yield f"{subject} lies between {between}. To measure it, {measure}"
    elif shape.kind == "unclear":
        levels = f"{flag(result.curve.key.axis)} {as_typed(result.next_levels)}"
        yield f"To find the knee, run {levels} again with a longer {flag('duration')}."
    else:
        yield f"To find {'the knee' if result.planned else 'a safe level'}, {measure}"


def _no_cap(result: CurveResult) -> str:
    return f"There is no cap, because {why_unsafe(result, result.curve.points[0])}."


def _cap(result: CurveResult) -> Iterator[str]:
    curve, shape, slo = result.curve, result.shape, result.slo
    if cap := shape.at_cap:
        estimated = "" if shape.cap_measured else ", by an estimate between the levels"
        yield f"At the cap of {say.load_of(cap)}, expect {_state(result, cap)}{estimated}."
        if shape.cap_blocked_by:
            yield f"The cap is no higher because {why_unsafe(result, shape.cap_blocked_by)}."
    elif shape.peak:
        obstacles = [obstacle(cell, slo) for cell in curve.points]
        if obstacles[0] and (shape.knee or all(obstacles)):
            yield _no_cap(result)
    if slo and (within := curve.at(shape.highest_within_slo)):
        goodput = within.figures.get("goodput_per_s")
        good = f", with a goodput of {say.number(goodput)} requests/s" if goodput else ""
        yield f"The highest level that meets the SLO ({slo}) is {say.load_of(within)}{good}."


def _ranges(result: CurveResult) -> Iterator[str]:
    curve, shape, unit = result.curve, result.shape, result.curve.unit
    if shape.kind in ("one_level", "no_data"):
        return
    if shape.interactive and (top := curve.at(shape.interactive[1])):
        limits = say.listed(
            f"{say.figure_name(column)} stays under {say.duration(limit)}"
            for column, limit in interactive_limits(top, result.slo).items()
        )
        yield f"For interactive work use {say.span(shape.interactive, unit)}: {limits}."
    elif not obstacle(first := curve.points[0], result.slo):
        for column in interactive_limits(first, result.slo).keys() & first.figures.keys():
            wait = f"{say.figure_name(column)} is {say.duration(first.figures[column])}"
            yield f"No level suits interactive work: {wait} even with {say.load_of(first)}."
    if shape.batch:
        batch, top = say.span(shape.batch, unit), curve.at(shape.batch[1])
        sustained = not top or obstacle(top, None) != "overload"
        caveat = "" if sustained else ", for a job that ends: a queue builds up"
        yield f"For batch work, where latency does not matter, use {batch}{caveat}."
    if avoided := curve.at(shape.avoid_from):
        yield f"Avoid {say.load_of(avoided)} and more: {_harm(avoided)}."
    if (fallen := curve.at(shape.inversion)) and (peak := curve.at(shape.peak)):
        loss = say.percent(1 - curve.throughput(fallen) / curve.throughput(peak))
        yield f"At {say.load_of(fallen)} throughput has fallen {loss} below the peak."


def _harm(cell: CellSummary) -> str:
    if is_unsafe(cell, None):
        return "requests fail" if obstacle(cell, None) == "failures" else "the queue keeps growing"
    if preempted := cell.figures.get("server_preemptions"):
        return f"waits grow, and the server preempted requests {say.counted(preempted, 'time')}"
    return "waits grow, for little or no more throughput"


def _why(result: CurveResult) -> Iterator[str]:
    knee = result.shape.knee or 0
    for cell in result.curve.points:
        if cell.level >= knee and (found := cell.diagnosis):
            rising = result.shape.kind == "still_scaling" and not result.shape.falls_behind
            effect = "slows" if rising else "limits"
            yield (
                f"What {effect} it at {say.load_of(cell)}: {found.cause}. {found.evidence} "
                f"{found.fix}"
            )
            return


def _doubts(result: CurveResult) -> Iterator[str]:
    for verdict, consequence in (("invalid", "Left out as invalid"), ("suspect", "Suspect")):
        if cells := [cell for cell in result.curve.cells if cell.verdict == verdict]:
            levels = say.listed([*(say.exact(c.level) for c in cells[:-1]), say.load_of(cells[-1])])
            codes = dict.fromkeys(
                w.code for c in cells for w in c.warnings if w.severity == verdict
            )
            reasons = ", ".join(codes).replace("_", " ")
            yield f"{consequence}: {levels} ({reasons}). The verdicts give the fix."


def _key_figures(result: CurveResult) -> dict[str, str]:
    curve, shape, cell = result.curve, result.shape, result.planned
    figures = {}
    if shape.cap:
        figures["Cap" if shape.cap_measured else "Cap, estimated"] = _load(result, shape.cap)
    if peak := curve.at(shape.peak):
        figures[f"Most {say.UNITS[curve.figure]}"] = say.number(curve.throughput(peak))
    if shape.interactive and shape.kind != "one_level":
        figures["Interactive"] = say.span(shape.interactive, curve.unit)
    if shape.avoid_from:
        figures["Avoid from"] = _load(result, shape.avoid_from)
    if needed := result.replicas_needed:
        at_most = result.replicas_are_at_most
        figures["Replicas, at most" if at_most else "Replicas"] = say.exact(needed)
    if cell and (costs := unit_costs(cell)):
        unit, cost = next(iter(costs.items()))
        figures[f"Cost per {unit.replace('million', '1M')}"] = say.money(cost)
    return figures
