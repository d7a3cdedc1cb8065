"""Lays the report out: the decision first, then the evidence, then how to reproduce it."""

import json
import shlex
import textwrap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime

from locust_llm_reports.advice.comparison import Comparison
from locust_llm_reports.advice.regressions import RegressionGate
from locust_llm_reports.advice.results import CurveResult
from locust_llm_reports.content import comparison, over_time, tables
from locust_llm_reports.content import wording as say
from locust_llm_reports.content.answer import context_answer, curve_answer
from locust_llm_reports.content.charts.context import by_length
from locust_llm_reports.content.charts.curve import annotated, parts
from locust_llm_reports.content.charts.over_time import split_off_main_panels, timeline_chart
from locust_llm_reports.content.charts.side_by_side import side_by_side
from locust_llm_reports.content.document import (
    Answer,
    Block,
    Chart,
    Column,
    Command,
    Document,
    File,
    FirstScreen,
    Notes,
    ReportTable,
    Section,
)
from locust_llm_reports.content.first_screen import deciding, decision_table, doubts
from locust_llm_reports.content.workloads import workload_tables
from locust_llm_reports.sources.source import Source

_MOST_DECISIONS = 6
_MOST_REASONS = 5
_MOST_ANNOTATED_CHARTS = 6
_MOST_TIMELINES = 4  # each run's own report has its plots over time
_LONGEST_PROFILE = 600
_UNFINISHED = {
    "running": "did not finish: it was killed, or is still going",
    "interrupted": "was interrupted",
    "failed": "stopped early",
}


def outline(
    sources: Sequence[Source],
    results: Sequence[CurveResult],
    comparisons: Sequence[Comparison],
    gate: RegressionGate | None,
    manifests: Mapping[str, str],
) -> Document:
    names, sweeps = say.file_names(results), _context_sweeps(results)
    choices = list(_choices(comparisons, gate))
    readings = _readings(results, sweeps, names)
    charts = [
        chart
        for sweep in sweeps
        for chart in by_length(sweep, f"-{names[sweep[0]]}" if len(sweeps) > 1 else "")
    ]
    charts += side_by_side(results)
    if len(results) == 1:
        main_chart = readings[results[0]].chart
        readings[results[0]] = replace(readings[results[0]], chart=None)
    else:
        main_chart = _take_main_chart(charts, bool(comparisons))
    timelines = _timelines(sources, results)
    if timelines and not main_chart:
        source = next(iter(timelines))
        main_chart, timelines[source] = split_off_main_panels(timelines[source], source)
    courses = [course for source in sources for course in source.courses]
    findings = [answer for source in sources for answer in over_time.soak_answers(source)]
    findings += map(over_time.course_answer, courses)
    shown = deciding(results)
    curves_table, courses_table = decision_table(shown), over_time.courses_table(courses)
    picks = list(_choices([each for each in comparisons if each.reference in shown], gate))
    told = {result: answer for result, answer in readings.items() if result in shown}
    first_screen = FirstScreen(
        [*_decisions(picks, told, comparisons), *findings[:_MOST_DECISIONS]],
        curves_table or courses_table,
        main_chart,
        doubts([cell for source in sources for cell in source.all_cells]),
    )
    several = sum(len(result.curve.points) > 1 for result in results) > 1
    overview = [tables.overview(results)] if several else []
    notes = (Notes(", ".join(source.labels), source.notes) for source in sources if source.notes)
    thresholds = {names[result]: result.thresholds for result in results if result.thresholds}
    files = (File(name, text) for name, text in manifests.items())
    sections = [
        _section("The answer in full", choices, overview, readings.values(), findings),
        _section("Curves", charts, (parts(result, names[result]) for result in results)),
        _section(
            "Over time",
            [curves_table and courses_table],
            timelines.values(),
            map(over_time.outages_table, courses),
        ),
        _section("Figures", (make(f) for f in results for make in (tables.figures, tables.parts))),
        _section("Turns, cache hits and lengths", *map(workload_tables, results)),
        _section("Side by side", (comparison.multipliers(c) for c in comparisons if c.differences)),
        _section("Replicas and cost", map(tables.costs, results)),
        _section("Autoscaling", [tables.thresholds(thresholds)], files),
        _section("Inside the server", map(tables.server, results), map(_causes, results)),
        _section("Each replica", map(tables.replicas, results)),
        _section("Failures by cause", map(tables.failures, results)),
        _section("Verdicts", _verdicts(results), map(over_time.course_warnings, courses)),
        _section("Notes", notes, in_terminal=True),
        _section("Settings", *map(_settings, sources)),
    ]
    labels = [label for source in sources for label in source.labels]
    title = say.listed(labels) if len(labels) <= 3 else f"{labels[0]} and {len(labels) - 1} others"
    cautions = list(dict.fromkeys(_cautions(sources, results, comparisons)))
    sections = [section for section in sections if section.blocks]
    title = f"{title} under a changing load" if courses and not results else f"Capacity of {title}"
    streams = any(cell.has_first_token for source in sources for cell in source.all_cells)
    return Document(title, cautions, sections, first_screen, streams)


def _timelines(sources: Sequence[Source], results: Sequence[CurveResult]) -> dict[Source, Chart]:
    timed = [source for source in sources if source.timeline]
    charts = {}
    for number, source in enumerate(timed if len(timed) <= _MOST_TIMELINES else [], start=1):
        slos = [result.slo for result in results if result.source is source]
        slos += (course.slo for course in source.courses)
        if chart := timeline_chart(source, f"-{number}" if len(timed) > 1 else "", slos):
            charts[source] = chart
    return charts


def _section(title: str, *groups: Iterable[Block | None], in_terminal: bool = False) -> Section:
    return Section(title, [block for group in groups for block in group if block], in_terminal)


def _context_sweeps(results: Sequence[CurveResult]) -> list[list[CurveResult]]:
    groups: dict[object, list[CurveResult]] = {}
    for result in sorted(results, key=lambda each: each.curve.key.input_tokens or 0):
        if (key := result.curve.key).input_tokens:
            any_length = result.curve.label, key._replace(input_tokens=None)
            groups.setdefault(any_length, []).append(result)
    return [group for group in groups.values() if len(group) > 1]


def _choices(comparisons: Sequence[Comparison], gate: RegressionGate | None) -> Iterator[Answer]:
    if gate:
        answer = comparison.gate_answer(gate)
        if len(answer.sentences) > _MOST_REASONS:
            headline = f"{answer.headline} These are the first {_MOST_REASONS}; the report has all."
            answer = replace(answer, headline=headline)
        yield replace(answer, leading=_MOST_REASONS)
    for reference in dict.fromkeys(each.reference for each in comparisons):
        own = [each for each in comparisons if each.reference is reference]
        answer = comparison.pick(own, gate)
        yield replace(answer, leading=1) if own[0].not_comparable else answer


def _readings(
    results: Sequence[CurveResult],
    sweeps: Sequence[Sequence[CurveResult]],
    names: dict[CurveResult, str],
) -> dict[CurveResult, Answer]:
    """Return each curve's answer. A sweep over lengths has one, under its first curve."""
    readings = {sweep[0]: context_answer(sweep) for sweep in sweeps}
    subjects = [answer.subject for answer in readings.values()]
    for first, answer in readings.items():
        if subjects.count(answer.subject) > 1:
            key = first.curve.key
            replies = f"{key.output_tokens:,} out, " if key.output_tokens else ""
            readings[first] = replace(answer, subject=f"{answer.subject} ({replies}{key.axis})")
    rest = [result for result in results if not any(result in sweep for sweep in sweeps)]
    for result in rest:
        name = "throughput" if len(results) == 1 else f"curve-{names[result]}"
        drawn = len(rest) <= _MOST_ANNOTATED_CHARTS
        readings[result] = curve_answer(result, annotated(result, name) if drawn else None)
    return readings


def _decisions(
    choices: Sequence[Answer],
    readings: Mapping[CurveResult, Answer],
    comparisons: Sequence[Comparison],
) -> list[Answer]:
    """Return the choices, and each reading that a choice and the table do not stand for."""
    compared = {result for each in comparisons for result in (each.reference, each.candidate)}
    untold = [
        answer
        for result, answer in readings.items()
        if result not in compared or not result.planned
    ]
    return [*choices, *untold][:_MOST_DECISIONS]


def _take_main_chart(charts: list[Chart], has_comparison: bool) -> Chart | None:
    """Remove and return the chart that bears the decision out."""
    comparing = [c for c in charts if has_comparison and c.name == "normalized_throughput"]
    if main := next(iter(comparing or charts), None):
        charts.remove(main)
    return main


def _cautions(
    sources: Sequence[Source], results: Sequence[CurveResult], comparisons: Sequence[Comparison]
) -> Iterator[str]:
    simulated: dict[float, list[str]] = {}
    for source in filter(lambda source: source.simulated, sources):
        if any(cell.predicted for cell in source.cells):
            yield f"Simulated: {say.listed(source.labels)} models a simulator, not real hardware."
            continue
        speed = source.info.server.time_scale if source.info else 1.0
        simulated.setdefault(speed, []).extend(source.labels)
    for speed, labels in simulated.items():
        clock = f" that runs at {say.exact(speed)} times real speed" if speed != 1 else ""
        yield (
            f"Simulated: the figures for {say.listed(labels)} are wall-clock measurements of a "
            f"simulator{clock}, not of real hardware."
        )
    for source in sources:
        yield from source.cautions
        if source.info and source.info.state != "finished" and source.courses:
            ending = _UNFINISHED[source.info.state]
            yield f"The run of {source.labels[0]} {ending}. It is reported as far as it got."
        elif source.info and (source.info.state != "finished" or not source.all_cells):
            kept = say.counted(len(source.cells), "finished cell")
            resume = f"locust-llm run --resume --out {shlex.quote(str(source.path))}"
            how_far = (
                f"The run of {source.labels[0]} {_UNFINISHED.get(source.info.state, 'ended')}. "
                f"It has {kept if source.cells else 'no finished cell'}."
            )
            if source.info.resumable:
                how_far += f" To run what is missing: {resume}"
            yield how_far
    cells = [cell for source in sources for cell in source.all_cells]
    if invalid := sum(cell.verdict == "invalid" for cell in cells):
        total = say.counted(len(cells), "cell")
        yield f"Invalid, and left out of the answer: {invalid} of {total}."
    if any(warning.code == "beyond_hardware" for cell in cells for warning in cell.warnings):
        yield "Some throughput here is more than the hardware can compute: see the verdicts."
    compared = {result for each in comparisons for result in (each.reference, each.candidate)}
    alone = [say.subject(result) for result in results if result not in compared]
    if alone and len({result.curve.label for result in results}) > 1:
        yield (
            "Not comparable, since no other run has the same profile, lengths, kind of load "
            f"and kind of throughput: {'; '.join(alone)}."
        )


def _grouped(result: CurveResult, remarks: Iterable[tuple[float, str, str]]) -> Notes | None:
    """Each is a level, a sentence and a fix. Like sentences share a line; a fix is said once."""
    levels: dict[tuple[str, str], list[float]] = {}
    for level, sentence, fix in remarks:
        levels.setdefault((sentence, fix), []).append(level)
    lines, said = [], set()
    for (sentence, fix), (*most, last) in levels.items():
        where = say.listed([*map(say.exact, most), say.load(last, result.curve.unit)])
        lines.append(f"{where}: {sentence}" if fix in said else f"{where}: {sentence} {fix}")
        said.add(fix)
    return Notes(say.subject(result), lines) if lines else None


def _causes(result: CurveResult) -> Notes | None:
    diagnosed = ((cell.level, cell.diagnosis) for cell in result.curve.points if cell.diagnosis)
    return _grouped(result, ((level, f"{d.cause}. {d.evidence}", d.fix) for level, d in diagnosed))


def _verdicts(results: Sequence[CurveResult]) -> Iterator[Notes | None]:
    for result in results:
        warnings = ((cell.level, w) for cell in result.curve.cells for w in cell.warnings)
        remarks = ((level, f"{w.severity}, {w.code}. {w.evidence}", w.fix) for level, w in warnings)
        yield _grouped(result, remarks)


def _settings(source: Source) -> Iterator[Block]:
    facts: dict[str, object] = {"Source": source.path.resolve().name}
    if info := source.info:
        server = info.server
        facts |= {
            "Started": f"{datetime.fromtimestamp(info.started_at, UTC):%Y-%m-%d %H:%M} UTC",
            "Host": server.host,
            "Model": server.model,
            "Server version": server.version,
            "Context, tokens": server.context_tokens,
            "Seed": str(info.seed),
            "Clock": info.clock_source,
            "Tools": ", ".join(f"{name} {version}" for name, version in info.versions.items()),
        }
        for profile in info.profiles:
            fields = {name: value for name, value in profile.items() if value and name != "name"}
            text = textwrap.shorten(json.dumps(fields, ensure_ascii=False)[1:-1], _LONGEST_PROFILE)
            facts.setdefault(f"Profile {profile.get('name')}", text.replace('"', ""))
    options = source.options
    facts |= {
        "Replicas measured": options.replicas,
        "SLO": source.options.slo,
        "Hardware": source.hardware,
        "Target requests/s": options.target_rate and say.exact(options.target_rate),
        "Price per replica-hour": options.price_per_hour,
    }
    known = {name: str(value) for name, value in facts.items() if value}
    columns = [Column("Setting", list(known), False), Column("Value", list(known.values()), False)]
    yield ReportTable(", ".join(source.labels), columns)
    if info and info.command:
        yield Command("To run it again", shlex.join(info.command))
