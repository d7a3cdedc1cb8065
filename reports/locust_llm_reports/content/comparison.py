"""Which label to pick for each workload, the multipliers, and the regression gate's result."""

from collections.abc import Iterator, Sequence

from locust_llm_reports.advice.comparison import Comparison
from locust_llm_reports.advice.picks import ALIKE, Ranking
from locust_llm_reports.advice.regressions import Regression, RegressionGate
from locust_llm_reports.advice.results import CurveResult
from locust_llm_reports.content import wording as say
from locust_llm_reports.content.document import Answer, Column, ReportTable
from locust_llm_reports.curves.curve import Ratio

_SCALE_ALIKE = 1.1


def pick(comparisons: Sequence[Comparison], gate: RegressionGate | None = None) -> Answer:
    """For the comparisons of one workload, which share their reference."""
    reference = comparisons[0].reference
    sentences = [sentence for each in comparisons for sentence in _evidence(each)]
    sources = [reference.source, *(each.candidate.source for each in comparisons)]
    if len({source.info.server.model for source in sources if source.info}) > 1:
        sentences.append("This weighs speed and cost alone, not the quality of the replies.")
    simulated = any(f.source.simulated for c in comparisons for f in (c.reference, c.candidate))
    suffix = ", simulated" if simulated else ""
    subject = f"Which to pick for {say.workload_name(reference.curve.key)}{suffix}"
    return Answer(subject, _choice(comparisons, gate), sentences)


def _choice(comparisons: Sequence[Comparison], gate: RegressionGate | None) -> str:
    if any(comparison.not_comparable for comparison in comparisons):
        return "No pick: the runs are not comparable."
    ranking, reference = comparisons[0].ranking, comparisons[0].reference.curve
    labels = [standing.result.curve.label for standing in ranking.standings]
    if not labels:
        return "None has a safe level."
    if len(labels) == 1:
        return f"Pick {labels[0]}: no other has a safe level."
    worse = {
        found.candidate.label
        for found in (gate.regressions if gate else ())
        if found.reference.key.curve == reference.key
    }
    if ranking.is_decided:
        caveat = " But it fails the regression gate." if labels[0] in worse else ""
        return f"Pick {labels[0]}: {_lead(ranking)}.{caveat}"
    if failed := [label for label in sorted(labels[:2]) if label in worse]:
        verb = "is" if len(failed) == 1 else "are"
        return f"{say.listed(failed)} {verb} worse than {reference.label}: see the regression gate."
    first, second = sorted(labels[:2])
    unsure = ", as far as these levels show" if ranking.lead > ALIKE**3 else ""
    return f"{first} and {second} perform alike{unsure}."


def _lead(ranking: Ranking) -> str:
    first, second, *_ = ranking.standings
    about = "" if first.measured and second.measured else "about "
    basis = "for the money" if ranking.by_cost else "per replica"
    if ranking.up_to:
        basis += f", up to {say.load(ranking.up_to, first.result.curve.unit)}"
    label = second.result.curve.label
    return f"{about}{say.number(ranking.lead)}x the throughput of {label} {basis}"


def _evidence(comparison: Comparison) -> Iterator[str]:
    labels = comparison.reference.curve.label, comparison.candidate.curve.label
    if comparison.not_comparable:
        yield f"{say.listed(labels)} are not comparable: {'; '.join(comparison.not_comparable)}."
    ranking = comparison.ranking
    bests = [_best(ranking, result) for result in (comparison.reference, comparison.candidate)]
    slos = {comparison.reference.slo, comparison.candidate.slo}
    limits = "within their own limits" if len(slos) > 1 else "within the SLO"
    limits = limits if any(slos) else "without failures"
    yield f"At their best {limits}, {say.listed(bests)}."
    if ranking.up_to:
        last = say.load(ranking.up_to, comparison.reference.curve.unit)
        yield f"Levels past {last} do not count: a curve that was still rising ends there."
    working = [d for d in comparison.differences if d.ratios.get(comparison.figure, [0])[0]]
    if len(working) > 1:
        low, high = working[0], working[-1]
        old = high.reference.figures[comparison.figure] / low.reference.figures[comparison.figure]
        new = high.candidate.figures[comparison.figure] / low.candidate.figures[comparison.figure]
        # Judged at every level: curves that part and meet again do not scale alike.
        multiples = [difference.ratios[comparison.figure].value for difference in working]
        how = "alike" if max(multiples) < _SCALE_ALIKE * min(multiples) else "differently"
        levels = say.span((low.reference.level, high.reference.level), high.reference.unit)
        yield (
            f"They scale {how}: from {levels}, {labels[0]} gains {say.number(old)}x and "
            f"{labels[1]} {say.number(new)}x."
        )
        stops = [_stop(result) for result in (comparison.reference, comparison.candidate)]
        if all(stops) and stops[0] != stops[1]:
            yield f"{labels[0]} {stops[0]}, and {labels[1]} {stops[1]}."


def _best(ranking: Ranking, result: CurveResult) -> str:
    if not (standing := ranking.of(result)):
        return f"{result.curve.label} has no safe level"
    amount = f"{say.number(standing.cell.figures[ranking.figure])} {say.UNITS[ranking.figure]}"
    estimated = "" if standing.measured else "an estimated "
    return f"{result.curve.label} gives {estimated}{amount} at {say.load_of(standing.cell)}"


def _stop(result: CurveResult) -> str:
    shape, curve = result.shape, result.curve
    if shape.knee_estimate and shape.knee_estimate != shape.knee != shape.cap:
        return f"stops scaling at about {say.load(shape.knee_estimate, curve.unit)}"
    if shape.knee:
        return f"stops scaling at {say.load(shape.knee, curve.unit)}"
    if shape.falls_behind:
        return f"falls behind at {say.load_of(curve.points[-1])}"
    if shape.kind == "still_scaling" and result.failed_above:
        return f"gives no result at {say.load(result.failed_above, curve.unit)}"
    if shape.kind == "still_scaling":
        return f"is still scaling at {say.load_of(curve.points[-1])}"
    return ""


def multipliers(comparison: Comparison) -> ReportTable:
    differences, figure = comparison.differences, comparison.figure
    old, new = comparison.reference.curve, comparison.candidate.curve
    columns = [Column(say.AXES[old.key.axis], [say.exact(d.reference.level) for d in differences])]
    for curve, cells in (
        (old, [d.reference for d in differences]),
        (new, [d.candidate for d in differences]),
    ):
        values = [
            f"{say.number(cell.figures[figure])} ({cell.figures['normalized_throughput']:.2f}x)"
            if "normalized_throughput" in cell.figures
            else say.number(cell.figures[figure])
            for cell in cells
        ]
        columns.append(Column(f"{curve.label}, {say.UNITS[figure]}", values, detail=True))
    for prefix, heading in ((figure, "Throughput"), ("ttft", "TTFT"), ("e2e", "E2E")):
        changes = [
            next(((name, r) for name, r in d.ratios.items() if name.startswith(prefix)), None)
            for d in differences
        ]
        if any(changes):
            columns.append(Column(heading, [_multiplier(*c) if c else "-" for c in changes]))
    title = say.on(f"{new.label} as a multiple of {old.label}", say.workload_name(old.key))
    if comparison.reference.source.simulated or comparison.candidate.source.simulated:
        title += ", simulated"
    return ReportTable(
        title,
        columns,
        "Brackets hold 95% intervals; one that includes 1 shows no difference."
        if any(d.reference.intervals or d.candidate.intervals for d in differences)
        else "There are no error bars, so a small difference may be chance.",
    )


def _multiplier(name: str, change: Ratio) -> str:
    statistic = "" if name in say.UNITS else f"{name.split('_')[1]} "
    bounds = f" [{change.low:.2f}, {change.high:.2f}]" if change.low != change.high else ""
    return f"{statistic}{change.value:.2f}x{bounds}"


def gate_answer(gate: RegressionGate) -> Answer:
    limit = f"{say.exact(gate.share * 100)}%"
    if sentences := list(map(_regression, gate.regressions)):
        headline = f"Failed: {say.counted(len(sentences), 'regression')} of more than {limit}."
        return Answer("Regression gate", headline, sentences)
    levels = say.counted(gate.compared, "level")
    checked = f"Throughput, latency and failures were compared at {levels}, where measured."
    if missing := gate.not_compared:
        checked += f" Not compared, for lack of a valid cell: {say.counted(missing, 'level')}."
    headline = f"Passed: nothing is over {limit} worse and beyond its error bars."
    return Answer("Regression gate", headline, [checked])


def _regression(found: Regression) -> str:
    before, after = found.reference, found.candidate
    subject = say.on(after.label, say.workload_name(after.key.curve))
    suffix = ", simulated" if before.simulated or after.simulated else ""
    return f"{subject}{suffix} at {say.load_of(before)}: {_change(found)}, against {before.label}."


def _change(found: Regression) -> str:
    if found.figure == "failed":
        return f"failures rose from {say.percent(found.before)} to {say.percent(found.after)}"
    show = say.number if found.figure in say.UNITS else say.duration
    return (
        f"{say.figure_name(found.figure)} went from {show(found.before)} to {show(found.after)} "
        f"({found.after / found.before - 1:+.1%})"
    )
