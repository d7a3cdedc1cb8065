"""What a CI job is judged by: each gate, its result, and the exit code that follows."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from locust_llm_reports.advice.regressions import RegressionGate
from locust_llm_reports.advice.results import CurveResult
from locust_llm_reports.cells.summary import CellSummary
from locust_llm_reports.content import wording as say
from locust_llm_reports.content.comparison import gate_answer
from locust_llm_reports.content.levels import why_unsafe
from locust_llm_reports.content.over_time import course_answer
from locust_llm_reports.curves.safety import MOST_FAILURES, failure_share, obstacle
from locust_llm_reports.over_time.course import Course
from locust_llm_reports.sources.source import Source

Result = Literal["error", "failed", "incomplete", "passed"]

# The worst first. A limit means nothing on figures that cannot be trusted.
_EXIT_CODES: dict[Result, int] = {"error": 3, "failed": 1, "incomplete": 0, "passed": 0}


@dataclass(frozen=True)
class Gate:
    gate: Literal["measurement", "requests", "slo", "regression"]
    subject: str
    result: Result
    message: str
    details: Sequence[str] = ()


def check_gates(
    sources: Sequence[Source], results: Sequence[CurveResult], regressions: RegressionGate | None
) -> list[Gate]:
    """Return every gate, the worst results first."""
    gates = [_measurement(source) for source in sources]
    gates += map(_requests, results)
    # Where another run has the profile, the regression gate judges its loss.
    compared = {result.curve.key.profile for result in results if regressions}
    gates += [gate for source in sources for gate in _never_measured(source, compared)]
    gates += [_slo(result) for result in results if result.source.options.slo and result.slo]
    gates += [gate for s in sources for course in s.courses for gate in _of_course(course, s)]
    if regressions:
        gates.append(_regression(regressions, sources))
    return sorted(gates, key=lambda gate: list(_EXIT_CODES).index(gate.result))


def exit_code(gates: Sequence[Gate]) -> int:
    return max(_EXIT_CODES[gate.result] for gate in gates)


def gates_headline(gates: Sequence[Gate]) -> str:
    worst = gates[0].result
    share = f"{sum(gate.result == worst for gate in gates)} of {say.counted(len(gates), 'gate')}"
    if worst == "passed" and not any(gate.gate in ("slo", "regression") for gate in gates):
        return "Measured, with no SLO or regression gate set"
    return {
        "error": f"Not passed: {share} had no usable figures",
        "failed": f"Failed {share}",
        "incomplete": "Incomplete: no gate failed on what was measured",
        "passed": f"Passed {share}",
    }[worst]


def _mark(*sources: Source) -> str:
    return ", simulated" if any(source.simulated for source in sources) else ""


def _measurement(source: Source) -> Gate:
    subject = (", ".join(source.labels) or source.path.name) + _mark(source)
    cells = say.counted(len(source.all_cells), "cell")
    if not source.all_cells:
        return Gate("measurement", subject, "error", "No cell was measured.")
    if invalid := [cell for cell in source.all_cells if cell.verdict == "invalid"]:
        details = [
            f"{cell.profile} at {say.load_of(cell)}: {warning.evidence} {warning.fix}"
            for cell in invalid
            for warning in cell.warnings
            if warning.severity == "invalid"
        ]
        return Gate(
            "measurement", subject, "error", f"Invalid: {len(invalid)} of {cells}.", details
        )
    if source.info and source.info.state != "finished":
        why = [source.info.stop_note] if source.info.stop_note else []
        return Gate("measurement", subject, "incomplete", f"The run ended after {cells}.", why)
    return Gate("measurement", subject, "passed", f"{cells} measured, and none is invalid.")


def _requests(result: CurveResult) -> Gate:
    """A server's failures are findings, unless nothing of a profile, or of a mix's part, works."""
    cells, subject = result.curve.cells, say.subject(result)
    if result.shape.kind == "no_data":
        message = "No request succeeded in a valid cell."
        return Gate("requests", subject, "error", message, _causes(cells))
    return _failures(subject, cells)


def _of_course(course: Course, source: Source) -> Iterator[Gate]:
    """Judge all the requests of a changing load together, unless its steps make a curve."""
    if source.cells:
        return
    cell, answer = course.cell, course_answer(course)
    if not cell.figures["requests_per_s"]:
        yield Gate("requests", answer.subject, "error", "No request succeeded.", _causes([cell]))
        return
    yield _failures(answer.subject, [cell])
    if source.options.slo and course.slo:
        result: Result = "failed" if course.misses_slo else "passed"
        yield Gate("slo", answer.subject, result, answer.headline, answer.sentences)


def _failures(subject: str, cells: Sequence[CellSummary]) -> Gate:
    parts = [part for cell in cells for part in cell.parts]
    working = {p.profile for p in parts if p.figures.get("requests") != p.figures.get("failed")}
    if broken := [p for p in parts if p.profile not in working and p.figures.get("failed")]:
        names = say.listed(dict.fromkeys(part.profile for part in broken))
        message = f"Every request of {names} failed."
        return Gate("requests", subject, "error", message, _causes(broken))
    if failed := sum(cell.figures.get("failed", 0) for cell in cells):
        message = f"Requests succeeded, but {say.exact(failed)} failed."
        return Gate("requests", subject, "passed", message, _causes(cells))
    return Gate("requests", subject, "passed", "Requests succeeded.")


def _causes(cells: Sequence[CellSummary]) -> list[str]:
    counts: Counter[str] = Counter()
    examples = {}
    for cause in (cause for cell in cells for cause in cell.failures):
        counts[cause.status] += cause.count
        examples[cause.status] = cause.example
    return [f"{n:,} with {status}: {examples[status]}" for status, n in counts.most_common()]


def _never_measured(source: Source, compared: set[str]) -> Iterator[Gate]:
    measured = {(cell.label, cell.profile) for cell in source.all_cells}
    tried = dict.fromkeys((cell.label, cell.profile) for cell in source.never_measured)
    for label, profile in tried:
        if (label, profile) not in measured and profile not in compared:
            subject = say.on(label, profile) + _mark(source)
            yield Gate("requests", subject, "error", "No level gave a result.")


def _regression(gate: RegressionGate, sources: Sequence[Source]) -> Gate:
    subject = say.listed([label for source in sources for label in source.labels]) + _mark(*sources)
    answer = gate_answer(gate)
    if gate.not_compared and not gate.regressions:
        message = f"Nothing got worse, but {say.counted(gate.not_compared, 'level')} had no match."
        return Gate("regression", subject, "incomplete", message, answer.sentences)
    result: Result = "failed" if gate.regressions else "passed"
    return Gate("regression", subject, result, answer.headline, answer.sentences)


def _slo(result: CurveResult) -> Gate:
    subject, level = say.subject(result), result.shape.highest_within_slo
    if result.misses_gate or level is None:
        verb = "could be checked against" if result.slo_is_unchecked else "meets"
        message = f"No level {verb} {result.slo}."
        return Gate("slo", subject, "failed", message, [*_misses(result)])
    load = say.load(level, result.curve.unit)
    return Gate("slo", subject, "passed", f"The highest level that meets {result.slo} is {load}.")


def _misses(result: CurveResult) -> Iterator[str]:
    """Say what stands in the way at the lowest level."""
    if not (result.slo and result.curve.points):
        return
    cell = result.curve.points[0]
    where = f"{say.subject(result)}, at {say.load_of(cell)}"
    if obstacle(cell, result.slo) == "slo_unmeasured":
        yield f"{say.subject(result)}, {why_unsafe(result, cell)}."
    for limit, used in result.slo.shares_used(cell).items():
        if used and used >= 1:
            yield f"{where}: {limit.figure_name} is {say.limited(limit, cell)}."
    if (share := failure_share(cell)) >= MOST_FAILURES:
        yield f"{where}: {say.percent(share)} of the requests failed."
