"""One curve's reading in plain sentences, with the numbers behind them."""

from collections.abc import Iterator, Sequence

from locust_llm_reports.advice.results import Finding
from locust_llm_reports.cells.summary import CellSummary
from locust_llm_reports.content import wording as say
from locust_llm_reports.content.document import Answer, Chart
from locust_llm_reports.curves.curve import ratio
from locust_llm_reports.curves.shape import interactive_limits, obstacle


def curve_answer(finding: Finding, chart: Chart | None = None) -> Answer:
    sentences = [
        *_scaling(finding),
        *_cap(finding),
        *_ranges(finding),
        *_why(finding),
        *_plan(finding),
        *_doubts(finding),
    ]
    return Answer(say.subject(finding), _headline(finding), sentences, _key_figures(finding), chart)


def context_answer(findings: Sequence[Finding]) -> Answer:
    """For the curves of one label and profile that differ in their prompts' length."""
    cells = [cell for finding in findings for cell in finding.curve.points]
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
    headline = f"{len(findings)} prompt lengths were swept."
    best = max(cells, key=lambda cell: cell.figures.get("input_tokens_per_s", 0), default=None)
    if best and (prefill := best.figures.get("input_tokens_per_s")):
        headline = (
            f"Prefill peaks at {say.number(prefill)} tokens/s, with {say.load_of(best)} and "
            f"{best.input_tokens:,}-token prompts."
        )
    for finding in findings:
        advice = _next(finding) if len(finding.curve.points) > 1 else ()
        details = [*advice, *_plan(finding), *_doubts(finding)]
        if len(finding.curve.points) != 1 or finding.misses_gate or details:
            said = " ".join([_headline(finding), *details])
            sentences.append(f"{finding.curve.workload.input_tokens:,} tokens: {said}")
    length = findings[-1].curve.workload.input_tokens
    sentences += [f"{length:,} tokens: {cause}" for cause in _why(findings[-1])]
    curve = findings[0].curve
    suffix = ", simulated" if findings[0].source.simulated else ""
    subject = f"{say.on(curve.label, curve.workload.profile)}, by prompt length{suffix}"
    return Answer(subject, headline, sentences)


def _load(finding: Finding, level: float | None) -> str:
    return say.load(level or 0, finding.curve.unit)


def _headline(finding: Finding) -> str:
    cells = finding.curve.cells
    impossible = any(w.code == "beyond_hardware" for cell in cells for w in cell.warnings)
    return _shape_and_cap(finding) + " But the hardware cannot reach these figures." * impossible


def _shape_and_cap(finding: Finding) -> str:
    reading, points = finding.reading, finding.curve.points
    if reading.shape == "no_data":
        if points and not any(cell.figures.get("requests", 1) for cell in points):
            return "No request began in the window. Raise --duration."
        return "No request succeeded." if points else "No cell is valid, so there is no answer."
    shape = {
        "knee": f"Stops scaling at {_load(finding, reading.knee)}.",
        "still_scaling": f"Still scaling at {say.load_of(points[-1])}.",
        "saturated": f"Already saturated at {say.load_of(points[0])}.",
        "unclear": "The error bars are too wide to show a knee.",
        "one_level": f"{say.throughput(finding.curve, points[0])} at {say.load_of(points[0])}.",
    }[reading.shape]
    if reading.falls_behind:
        shape = f"Falls behind at {say.load_of(points[-1])}."
    elif finding.failed_above:
        shape += f" It gave no result at {_load(finding, finding.failed_above)}."
    if finding.slo and reading.highest_within_slo is None:
        if {obstacle(cell, finding.slo) for cell in points} == {"slo_unmeasured"}:
            return f"{shape} The SLO could not be checked."
        return f"{shape} No level meets the SLO."
    if reading.cap is None:
        return shape
    where = "there" if reading.cap == reading.knee else f"at {_load(finding, reading.cap)}"
    replicas = finding.source.deployment.replicas
    return f"{shape} Cap {'each replica' if replicas == 1 else f'the {replicas} replicas'} {where}."


def _state(finding: Finding, cell: CellSummary) -> str:
    """What one gets at a level."""
    latencies = say.latencies(cell)
    rate = say.throughput(finding.curve, cell)
    return f"{rate}, with {say.listed(latencies)}" if latencies else rate


def _scaling(finding: Finding) -> Iterator[str]:
    curve, reading = finding.curve, finding.reading
    peak = curve.at(reading.peak)
    if peak is None:
        causes = [cause for cell in curve.cells for cause in cell.failures]
        if commonest := max(causes, key=lambda cause: cause.count, default=None):
            yield f"The commonest failure is {commonest.status}: {commonest.example}"
        return
    first = curve.points[0]
    growth = ratio(peak, first, curve.figure) if peak is not first else None
    if reading.shape == "one_level":
        yield f"It gives {_state(finding, peak)}. One level cannot show where scaling stops."
    else:
        times = f", {say.number(growth.value)}x that of {say.load_of(first)}" if growth else ""
        verb = "reaches" if reading.shape == "still_scaling" else "peaks at"
        yield f"Throughput {verb} {say.throughput(curve, peak)} with {say.load_of(peak)}{times}."
    if (knee := curve.at(reading.knee)) and reading.knee_bounds:
        before = curve.points[curve.points.index(knee) - 1]
        reached = say.percent(curve.throughput(knee) / curve.throughput(peak))
        short = say.percent(curve.throughput(before) / curve.throughput(peak))
        sentence = (
            f"The knee is the lowest level with 90% of the peak: {say.load_of(knee)} reach "
            f"{reached}, and {say.load_of(before)} only {short}."
        )
        if reading.knee_bounds[0] != reading.knee_bounds[1]:
            sentence += f" The error bars allow {say.span(reading.knee_bounds, knee.unit)}."
        yield sentence
    yield from _next(finding)


def _next(finding: Finding) -> Iterator[str]:
    reading = finding.reading
    if finding.next_levels:
        levels = ",".join(f"{level:g}" for level in finding.next_levels)
        longer = " with a longer --duration" if reading.shape == "unclear" else ""
        yield f"To find the knee, run --{finding.curve.workload.axis} {levels}{longer} next."
    elif reading.shape == "saturated":
        yield "One user keeps the server busy, so more only wait: add replicas instead."


def _cap(finding: Finding) -> Iterator[str]:
    curve, reading, slo = finding.curve, finding.reading, finding.slo
    if cap := curve.at(reading.cap):
        yield f"At the cap of {say.load_of(cap)}, expect {_state(finding, cap)}."
        if reading.cap != reading.knee:
            above = curve.points[curve.points.index(cap) + 1]
            yield f"The cap is no higher because {_obstacle(finding, above)}."
        if finding.thresholds and finding.thresholds.limit != cap.users:
            limit = say.counted(finding.thresholds.limit, "request")
            bursts = " It is a mean, so bursts would queue." * finding.thresholds.fluctuates
            yield f"That is a limit of {limit} in flight on each replica.{bursts}"
    elif reading.peak and (reading.knee or all(obstacle(cell, slo) for cell in curve.points)):
        yield f"There is no cap, because {_obstacle(finding, curve.points[0])}."
    if slo and (within := curve.at(reading.highest_within_slo)):
        goodput = within.figures.get("goodput_per_s")
        good = f", with a goodput of {say.number(goodput)} requests/s" if goodput else ""
        yield f"The highest level that meets the SLO ({slo}) is {say.load_of(within)}{good}."


def _obstacle(finding: Finding, cell: CellSummary) -> str:
    where, figures = f"at {say.load_of(cell)}", cell.figures
    limits = finding.slo.limits if finding.slo else ()
    match obstacle(cell, finding.slo):
        case "failures":
            return f"{where} {say.failed_part(cell) or 'some'} of the requests fail"
        case "overload":
            return f"{where} the server falls behind, and its queue keeps growing"
        case "slo":
            broken = next(each for each in limits if figures.get(each.column, 0) >= each.limit_ms)
            value = say.duration(figures[broken.column])
            return f"{where} {say.figure_name(broken.column)} is {value}, which breaks {broken}"
    missing = next(limit for limit in limits if limit.column not in figures)
    fix = "limit another figure"
    if f"{missing.metric}_mean_ms" in figures:
        sparse = "there are too few requests; raise --duration"
        fix = sparse if finding.source.manifest else f"limit {missing.metric}_mean instead"
    return f"{where} {say.figure_name(missing.column)} was not measured ({fix})"


def _ranges(finding: Finding) -> Iterator[str]:
    curve, reading, unit = finding.curve, finding.reading, finding.curve.unit
    if reading.shape in ("one_level", "no_data"):
        return
    if reading.interactive and (top := curve.at(reading.interactive[1])):
        limits = say.listed(
            f"{say.figure_name(column)} stays under {say.duration(limit)}"
            for column, limit in interactive_limits(top, finding.slo).items()
        )
        yield f"For interactive work use {say.span(reading.interactive, unit)}: {limits}."
    elif not obstacle(first := curve.points[0], finding.slo):
        for column in interactive_limits(first, finding.slo).keys() & first.figures.keys():
            wait = f"{say.figure_name(column)} is {say.duration(first.figures[column])}"
            yield f"No level suits interactive work: {wait} even with {say.load_of(first)}."
    if reading.throughput:
        batch, top = say.span(reading.throughput, unit), curve.at(reading.throughput[1])
        sustained = top and obstacle(top, None) != "overload"
        caveat = "" if sustained else ", for a job that ends: a queue builds up"
        yield f"For batch work, where latency does not matter, use {batch}{caveat}."
    if reading.avoid_from:
        yield (
            f"Avoid {_load(finding, reading.avoid_from)} and more: waits grow, "
            "and throughput gains under 5% per doubling."
        )
    if (fallen := curve.at(reading.inversion)) and (peak := curve.at(reading.peak)):
        loss = say.percent(1 - curve.throughput(fallen) / curve.throughput(peak))
        yield f"At {say.load_of(fallen)} throughput has fallen {loss} below the peak."


def _why(finding: Finding) -> Iterator[str]:
    knee = finding.reading.knee or 0
    for cell in finding.curve.points:
        if cell.level >= knee and (found := cell.diagnosis):
            rising = finding.reading.shape == "still_scaling" and not finding.reading.falls_behind
            effect = "slows" if rising else "limits"
            yield (
                f"What {effect} it at {say.load_of(cell)}: {found.cause}. {found.evidence} "
                f"{found.fix}"
            )
            return


def _plan(finding: Finding) -> Iterator[str]:
    deployment, cell = finding.source.deployment, finding.planned
    if not (deployment.target_rate or deployment.price_per_hour):
        return
    if cell is None:
        yield "No level is known to be safe, so no replicas or cost are quoted."
        return
    figures = cell.figures
    where = f"{say.load_of(cell)}, " + ("the cap" if finding.reading.cap else "the best level seen")
    if "replicas_needed" in figures and deployment.target_rate:
        each = say.number(figures["requests_per_s"] / deployment.replicas)
        cost = figures.get("cost_per_hour")
        yield (
            f"To carry {say.exact(deployment.target_rate)} requests/s with "
            f"{say.exact(deployment.headroom * 100)}% headroom, run "
            f"{say.counted(figures['replicas_needed'], 'replica')}"
            f"{f' for {say.money(cost)} an hour' if cost else ''}: "
            f"each completes {each} requests/s at {where}."
        )
    elif deployment.target_rate:
        yield "To count replicas, give --input-tokens and --output-tokens: requests/s are unknown."
    if costs := _costs(cell):
        prices = say.listed(f"{say.money(cost)} per {unit}" for unit, cost in costs.items())
        price = say.money(deployment.price_per_hour or 0)
        yield f"At {price} a replica-hour, it costs {prices} when fully used at {where}."


def _costs(cell: CellSummary) -> dict[str, float]:
    units = ("million_tokens", "million_output_tokens", "million_input_tokens")
    tokens = next((unit for unit in units if f"cost_per_{unit}" in cell.figures), "")
    return {
        unit.replace("_", " "): cell.figures[f"cost_per_{unit}"]
        for unit in (tokens, "thousand_requests")
        if f"cost_per_{unit}" in cell.figures
    }


def _doubts(finding: Finding) -> Iterator[str]:
    for verdict, consequence in (("invalid", "Left out as invalid"), ("suspect", "Suspect")):
        if cells := [cell for cell in finding.curve.cells if cell.verdict == verdict]:
            levels = say.listed([*(say.exact(c.level) for c in cells[:-1]), say.load_of(cells[-1])])
            codes = dict.fromkeys(
                w.code for c in cells for w in c.warnings if w.severity == verdict
            )
            reasons = ", ".join(codes).replace("_", " ")
            yield f"{consequence}: {levels} ({reasons}). The verdicts give the fix."


def _key_figures(finding: Finding) -> dict[str, str]:
    curve, reading, cell = finding.curve, finding.reading, finding.planned
    figures = {}
    if reading.cap:
        figures["Cap"] = _load(finding, reading.cap)
    if peak := curve.at(reading.peak):
        figures[f"Most {say.UNITS[curve.figure]}"] = say.number(curve.throughput(peak))
    if reading.interactive and reading.shape != "one_level":
        figures["Interactive"] = say.span(reading.interactive, curve.unit)
    if reading.avoid_from:
        figures["Avoid from"] = _load(finding, reading.avoid_from)
    if cell and "replicas_needed" in cell.figures:
        figures["Replicas"] = say.exact(cell.figures["replicas_needed"])
    if cell and (costs := _costs(cell)):
        unit, cost = next(iter(costs.items()))
        figures[f"Cost per {unit.replace('million', '1M')}"] = say.money(cost)
    return figures
