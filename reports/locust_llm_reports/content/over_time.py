"""What a changing load did to the SLO, and what a soak showed of the server, in sentences."""

from collections.abc import Iterator, Sequence

from locust_llm_core.flags import flag
from locust_llm_reports.cells.summary import CellSummary, Trend
from locust_llm_reports.cells.verdict.soak import LEAST_CHANGE
from locust_llm_reports.content import wording as say
from locust_llm_reports.content.document import Answer, Column, Notes, ReportTable
from locust_llm_reports.content.tables import NOTHING, filled
from locust_llm_reports.over_time.course import Course
from locust_llm_reports.sources.source import Source

_SOAK_S = 300.0  # a shorter cell of a sweep is spoken of only if it drifted
_MOST_OUTAGES_LISTED = 20


def _subject(cell: CellSummary, what: str) -> str:
    return f"{say.on(cell.label, cell.profile)}, {what}" + (", simulated" if cell.simulated else "")


def _level(course: Course, level: float) -> str:
    if course.kind == "shape":
        return say.counted(round(level), "user")
    return f"{say.number(level)} {course.cell.unit}"


def course_answer(course: Course) -> Answer:
    what = "following a traffic file" if course.kind == "traffic" else "following a load shape"
    leading = [*_when(course), *_caveats(course)]
    sentences = [*leading, *_on_the_whole(course)]
    return Answer(_subject(course.cell, what), _headline(course), sentences, leading=len(leading))


def _headline(course: Course) -> str:
    cell, played = course.cell, say.elapsed(course.seconds)
    if cell.verdict == "invalid":
        return "The run is invalid, so there is no answer."
    if cell.figures["failed"] == cell.figures["requests"]:
        return "No request succeeded."
    if not (longest := course.longest_outage):
        kept = "Within the SLO" if course.slo else "No stretch of failures"
        if course.slo and course.slo.met_in(cell) is None:
            kept = "Too few requests to check the SLO"
        elif course.misses_slo:
            kept = "Outside the SLO on the whole, though in no one stretch,"
        return f"{kept} over {played}, up to {_level(course, course.peak)}."
    trouble = "Outside the SLO" if course.slo else "Requests were failing"
    outside = f"{trouble} for {say.elapsed(course.seconds_outside)} of {played}."
    if not longest.is_over:
        return f"{outside} It had not recovered by the end."
    if (after := course.recovery_after_peak_s) is not None:
        return f"{outside} It recovered {say.elapsed(after)} after the peak."
    return f"{outside} It took {say.elapsed(longest.seconds)} to recover."


def _when(course: Course) -> Iterator[str]:
    if course.cell.verdict == "invalid" or not (longest := course.longest_outage):
        return
    count = len(course.outages)
    which = "It" if count == 1 else f"The longest of {count} stretches"
    start, end = (say.moment(at - course.started_at) for at in (longest.start, longest.end))
    load = _level(course, course.level_at(longest.start))
    until = end if longest.is_over else "the end"
    yield f"{which} began {start} into the load, at {load}, and lasted until {until}."


def _caveats(course: Course) -> Iterator[str]:
    if course.dropped_arrivals:
        yield (
            f"Some arrivals were not sent, because {flag('max_in_flight')} was reached. The real "
            "load would be outside the SLO for longer."
        )
    if not course.slo:
        yield f"To judge latency too, give {flag('slo')}."


def _on_the_whole(course: Course) -> Iterator[str]:
    cell = course.cell
    if latencies := say.latencies(cell):
        verdict = ""
        if course.slo:
            verdict = f" That {'misses' if course.misses_slo else 'meets'} the SLO ({course.slo})."
        yield (
            f"Over all {say.counted(cell.figures['requests'], 'request')}: {', '.join(latencies)}, "
            f"and {say.exact(cell.figures['failed'])} failed.{verdict}"
        )
    if course.is_staircase:
        yield "Only the levels that the shape held count towards a curve and a cap."
    else:
        yield (
            "A changing load gives no cap: a queue carries over from one moment to the next. "
            f"For a cap, sweep {flag('users')} or {flag('rate')}."
        )


def courses_table(courses: Sequence[Course]) -> ReportTable | None:
    if not courses:
        return None
    cells = [course.cell for course in courses]

    def figure(name: str | None) -> Column:
        values = [cell.figures.get(name or "") for cell in cells]
        texts = [NOTHING if value is None else say.duration(value) for value in values]
        return Column(say.figure_name(name) if name else "", texts)

    def recovery(course: Course) -> str:
        if not course.outages:
            return NOTHING
        return "never" if course.recovery_s is None else say.elapsed(course.recovery_s)

    verdicts: list[str] = [cell.verdict for cell in cells]
    columns = filled(
        Column("Model", [cell.label for cell in cells], numeric=False),
        Column("Workload", [cell.profile for cell in cells], numeric=False),
        Column("Peak load", [_level(course, course.peak) for course in courses]),
        Column("Requests", [say.exact(cell.figures["requests"]) for cell in cells], detail=True),
        Column("Failed", [say.exact(cell.figures["failed"]) for cell in cells]),
        figure(say.latency_column(cells, "ttft") or say.latency_column(cells, "e2e")),
        Column(
            "Outside the SLO",
            [say.elapsed(each.seconds_outside) if each.slo else NOTHING for each in courses],
        ),
        Column("Time to recover", list(map(recovery, courses))),
        Column("Verdict", verdicts if set(verdicts) != {"valid"} else [], numeric=False),
    )
    simulated = any(cell.simulated for cell in cells)
    note = "The load changed as it ran, so these figures give no cap."
    if any(course.outages for course in courses):
        note += " Time to recover is the longest stretch, from its start to its end."
    return ReportTable(
        "Under a changing load" + (", simulated" if simulated else ""), columns, note
    )


def outages_table(course: Course) -> ReportTable | None:
    if len(course.outages) < 2:
        return None
    longest = sorted(course.outages, key=lambda outage: -outage.seconds)[:_MOST_OUTAGES_LISTED]
    shown = sorted(longest, key=lambda outage: outage.start)
    columns = [
        Column("From", [say.moment(each.start - course.started_at) for each in shown]),
        Column("For", [say.elapsed(each.seconds) for each in shown]),
        Column("Load then", [_level(course, course.level_at(each.start)) for each in shown]),
    ]
    note = "Times are from the start of this load."
    if len(shown) < len(course.outages):
        note += f" These are the {len(shown)} longest of {len(course.outages):,}."
    return ReportTable(_subject(course.cell, "stretches of trouble"), columns, note)


def course_warnings(course: Course) -> Notes | None:
    cell = course.cell
    lines = [f"{each.severity}, {each.code}. {each.evidence} {each.fix}" for each in cell.warnings]
    lines += [f"{each.count:,} failed as {each.status}: {each.example}" for each in cell.failures]
    return Notes(_subject(cell, "under a changing load"), lines) if lines else None


def soak_answers(source: Source) -> Iterator[Answer]:
    for cell in source.cells:
        seconds = cell.figures.get("window_s", 0)
        drifts = [trend for trend in cell.trends if trend.is_drift]
        subject = _subject(cell, f"{say.load_of(cell)} for {say.elapsed(seconds)}")
        if drifts:
            (warning,) = (each for each in cell.warnings if each.code == "server_drift")
            headline = f"The server drifted: {say.listed(map(_change, drifts))}."
            yield Answer(subject, headline, [warning.evidence, warning.fix])
        elif cell.trends and (seconds >= _SOAK_S or len(source.cells) == 1):
            changes = say.listed(map(_change, cell.trends))
            sentence = (
                f"From the first sixth of the window to the last, {changes}. Drift is a change of "
                f"over {LEAST_CHANGE:.0%} that is beyond chance, and goes on after the start."
            )
            yield Answer(subject, "No drift was found.", [sentence])


def _change(trend: Trend) -> str:
    if trend.figure == "failed_share":
        return f"failures went from {say.percent(trend.first)} to {say.percent(trend.last)}"
    name = "throughput" if trend.figure in say.UNITS else say.figure_name(trend.figure)
    share = trend.last / trend.first - 1 if trend.first else 0.0
    return f"{name} {'rose' if share > 0 else 'fell'} {say.percent(abs(share))}"
