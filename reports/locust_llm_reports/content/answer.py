"""One curve's reading in plain sentences, with the numbers behind them."""

from collections.abc import Iterator, Sequence

from locust_llm_reports.advice.results import CurveResult
from locust_llm_reports.cells.summary import CellSummary
from locust_llm_reports.content import wording as say
from locust_llm_reports.content.document import Answer, Chart
from locust_llm_reports.curves.curve import ratio
from locust_llm_reports.curves.shape import interactive_limits, obstacle


def curve_answer(result: CurveResult, chart: Chart | None = None) -> Answer:
    sentences = [
        *_scaling(result),
        *_cap(result),
        *_ranges(result),
        *_why(result),
        *_plan(result),
        *_doubts(result),
    ]
    return Answer(say.subject(result), _headline(result), sentences, _key_figures(result), chart)


def context_answer(results: Sequence[CurveResult]) -> Answer:
    """For the curves of one label and profile that differ in their prompts' length."""
    cells = [cell for result in results for cell in result.curve.points]
    lowest = [cell for cell in cells if cell.level == min(each.level for each in cells)]
    lowest.sort(key=lambda cell: cell.input_tokens or 0)
    sentences = []
    column = say.latency_column(lowest, "ttft", first="p50")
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
        details = [*advice, *_plan(result), *_doubts(result)]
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
    cells = result.curve.cells
    impossible = any(w.code == "beyond_hardware" for cell in cells for w in cell.warnings)
    return _shape_and_cap(result) + " But the hardware cannot reach these figures." * impossible


def _shape_and_cap(result: CurveResult) -> str:
    shape, points = result.shape, result.curve.points
    if shape.kind == "no_data":
        if points and not any(cell.figures.get("requests", 1) for cell in points):
            return "No request began in the window. Raise --duration."
        return "No request succeeded." if points else "No cell is valid, so there is no answer."
    said = {
        "knee": f"Stops scaling at {_load(result, shape.knee)}.",
        "still_scaling": f"Still scaling at {say.load_of(points[-1])}.",
        "saturated": f"Already saturated at {say.load_of(points[0])}.",
        "unclear": "The error bars are too wide to show a knee.",
        "one_level": f"{say.throughput(result.curve, points[0])} at {say.load_of(points[0])}.",
    }[shape.kind]
    if shape.falls_behind:
        said = f"Falls behind at {say.load_of(points[-1])}."
    elif result.failed_above:
        said += f" It gave no result at {_load(result, result.failed_above)}."
    if result.slo and shape.highest_within_slo is None:
        if {obstacle(cell, result.slo) for cell in points} == {"slo_unmeasured"}:
            return f"{said} The SLO could not be checked."
        return f"{said} No level meets the SLO."
    if shape.cap is None:
        return said
    where = "there" if shape.cap == shape.knee else f"at {_load(result, shape.cap)}"
    replicas = result.source.options.replicas
    return f"{said} Cap {'each replica' if replicas == 1 else f'the {replicas} replicas'} {where}."


def _state(result: CurveResult, cell: CellSummary) -> str:
    """What one gets at a level."""
    latencies = say.latencies(cell)
    rate = say.throughput(result.curve, cell)
    return f"{rate}, with {say.listed(latencies)}" if latencies else rate


def _scaling(result: CurveResult) -> Iterator[str]:
    curve, shape = result.curve, result.shape
    peak = curve.at(shape.peak)
    if peak is None:
        causes = [cause for cell in curve.cells for cause in cell.failures]
        if commonest := max(causes, key=lambda cause: cause.count, default=None):
            yield f"The commonest failure is {commonest.status}: {commonest.example}"
        return
    first = curve.points[0]
    growth = ratio(peak, first, curve.figure) if peak is not first else None
    if shape.kind == "one_level":
        yield f"It gives {_state(result, peak)}. One level cannot show where scaling stops."
    else:
        times = f", {say.number(growth.value)}x that of {say.load_of(first)}" if growth else ""
        verb = "reaches" if shape.kind == "still_scaling" else "peaks at"
        yield f"Throughput {verb} {say.throughput(curve, peak)} with {say.load_of(peak)}{times}."
    if (knee := curve.at(shape.knee)) and shape.knee_bounds:
        before = curve.points[curve.points.index(knee) - 1]
        reached = say.percent(curve.throughput(knee) / curve.throughput(peak))
        short = say.percent(curve.throughput(before) / curve.throughput(peak))
        sentence = (
            f"The knee is the lowest level with 90% of the peak: {say.load_of(knee)} reach "
            f"{reached}, and {say.load_of(before)} only {short}."
        )
        if shape.knee_bounds[0] != shape.knee_bounds[1]:
            sentence += f" The error bars allow {say.span(shape.knee_bounds, knee.unit)}."
        yield sentence
    yield from _next(result)


def _next(result: CurveResult) -> Iterator[str]:
    shape = result.shape
    if result.next_levels:
        levels = ",".join(f"{level:g}" for level in result.next_levels)
        longer = " with a longer --duration" if shape.kind == "unclear" else ""
        yield f"To find the knee, run --{result.curve.key.axis} {levels}{longer} next."
    elif shape.kind == "saturated":
        yield "One user keeps the server busy, so more only wait: add replicas instead."


def _cap(result: CurveResult) -> Iterator[str]:
    curve, shape, slo = result.curve, result.shape, result.slo
    if cap := curve.at(shape.cap):
        yield f"At the cap of {say.load_of(cap)}, expect {_state(result, cap)}."
        if shape.cap != shape.knee:
            above = curve.points[curve.points.index(cap) + 1]
            yield f"The cap is no higher because {_obstacle(result, above)}."
        if result.thresholds and result.thresholds.limit != cap.users:
            limit = say.counted(result.thresholds.limit, "request")
            bursts = " It is a mean, so bursts would queue." * result.thresholds.fluctuates
            yield f"That is a limit of {limit} in flight on each replica.{bursts}"
    elif shape.peak and (shape.knee or all(obstacle(cell, slo) for cell in curve.points)):
        yield f"There is no cap, because {_obstacle(result, curve.points[0])}."
    if slo and (within := curve.at(shape.highest_within_slo)):
        goodput = within.figures.get("goodput_per_s")
        good = f", with a goodput of {say.number(goodput)} requests/s" if goodput else ""
        yield f"The highest level that meets the SLO ({slo}) is {say.load_of(within)}{good}."


def _obstacle(result: CurveResult, cell: CellSummary) -> str:
    where, figures = f"at {say.load_of(cell)}", cell.figures
    shares = result.slo.shares_used(cell) if result.slo else {}
    match obstacle(cell, result.slo):
        case "failures":
            return f"{where} {say.failed_part(cell) or 'some'} of the requests fail"
        case "overload":
            return f"{where} the server falls behind, and its queue keeps growing"
        case "slo":
            broken = max(shares, key=lambda limit: shares[limit] or 0)
            value = say.limited(broken, broken.measured_ms(cell) or 0)
            return f"{where} {broken.figure_name} is {value}, which breaks {broken}"
    missing = next(limit for limit in shares if shares[limit] is None)
    fix = "limit another figure"
    if f"{missing.metric}_mean_ms" in figures:
        sparse = "there are too few requests; raise --duration"
        fix = sparse if result.source.info else f"limit {missing.metric}_mean instead"
    return f"{where} {missing.figure_name} was not measured ({fix})"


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
        sustained = top and obstacle(top, None) != "overload"
        caveat = "" if sustained else ", for a job that ends: a queue builds up"
        yield f"For batch work, where latency does not matter, use {batch}{caveat}."
    if shape.avoid_from:
        yield (
            f"Avoid {_load(result, shape.avoid_from)} and more: waits grow, "
            "and throughput gains under 5% per doubling."
        )
    if (fallen := curve.at(shape.inversion)) and (peak := curve.at(shape.peak)):
        loss = say.percent(1 - curve.throughput(fallen) / curve.throughput(peak))
        yield f"At {say.load_of(fallen)} throughput has fallen {loss} below the peak."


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


def _plan(result: CurveResult) -> Iterator[str]:
    options, cell = result.source.options, result.planned
    if not (options.target_rate or options.price_per_hour):
        return
    if cell is None:
        yield "No level is known to be safe, so no replicas or cost are quoted."
        return
    figures = cell.figures
    where = f"{say.load_of(cell)}, " + ("the cap" if result.shape.cap else "the best level seen")
    if "replicas_needed" in figures and options.target_rate:
        each = say.number(figures["requests_per_s"] / options.replicas)
        cost = figures.get("cost_per_hour")
        yield (
            f"To carry {say.exact(options.target_rate)} requests/s with "
            f"{say.exact(options.headroom * 100)}% headroom, run "
            f"{say.counted(figures['replicas_needed'], 'replica')}"
            f"{f' for {say.money(cost)} an hour' if cost else ''}: "
            f"each completes {each} requests/s at {where}."
        )
    elif options.target_rate:
        yield "To count replicas, give --input-tokens and --output-tokens: requests/s are unknown."
    if costs := _costs(cell):
        prices = say.listed(f"{say.money(cost)} per {unit}" for unit, cost in costs.items())
        price = say.money(options.price_per_hour or 0)
        yield f"At {price} a replica-hour, it costs {prices} when fully used at {where}."


def _costs(cell: CellSummary) -> dict[str, float]:
    units = ("million_tokens", "million_output_tokens", "million_input_tokens")
    tokens = next((unit for unit in units if f"cost_per_{unit}" in cell.figures), "")
    return {
        unit.replace("_", " "): cell.figures[f"cost_per_{unit}"]
        for unit in (tokens, "thousand_requests")
        if f"cost_per_{unit}" in cell.figures
    }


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
        figures["Cap"] = _load(result, shape.cap)
    if peak := curve.at(shape.peak):
        figures[f"Most {say.UNITS[curve.figure]}"] = say.number(curve.throughput(peak))
    if shape.interactive and shape.kind != "one_level":
        figures["Interactive"] = say.span(shape.interactive, curve.unit)
    if shape.avoid_from:
        figures["Avoid from"] = _load(result, shape.avoid_from)
    if cell and "replicas_needed" in cell.figures:
        figures["Replicas"] = say.exact(cell.figures["replicas_needed"])
    if cell and (costs := _costs(cell)):
        unit, cost = next(iter(costs.items()))
        figures[f"Cost per {unit.replace('million', '1M')}"] = say.money(cost)
    return figures
