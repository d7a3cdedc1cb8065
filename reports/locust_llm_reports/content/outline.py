"""Lays the report out: the answer first, then the evidence, then how to reproduce it."""

import json
import shlex
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime
from itertools import chain

from locust_llm_reports.advice.comparison import Comparison
from locust_llm_reports.advice.regressions import Gate
from locust_llm_reports.advice.results import Finding, Source
from locust_llm_reports.content import charts, comparison, tables
from locust_llm_reports.content import wording as say
from locust_llm_reports.content.answer import context_answer, curve_answer
from locust_llm_reports.content.document import (
    Block,
    Column,
    Command,
    Document,
    Notes,
    Section,
    Table,
)

_MOST_ANNOTATED_CHARTS = 6
_LONGEST_PROFILE = 600
_UNFINISHED = {
    "running": "did not finish: it was killed, or is still going",
    "interrupted": "was interrupted",
    "failed": "stopped early",
}


def outline(
    sources: Sequence[Source],
    findings: Sequence[Finding],
    comparisons: Sequence[Comparison],
    gate: Gate | None,
) -> Document:
    names = say.file_names(findings)
    sweeps = _context_sweeps(findings)
    suffixes = [f"-{names[sweep[0]]}" * (len(sweeps) > 1) for sweep in sweeps]
    context = chain.from_iterable(map(charts.context, sweeps, suffixes))
    mixes = (charts.parts(finding, names[finding]) for finding in findings)
    # One cell has no curve to draw, and its table gives the server's means: matplotlib stays out.
    watched = {f.source: names[f] for f in reversed(findings) if len(f.source.cells) > 1}
    timelines = (charts.server(source, watched[source]) for source in sources if source in watched)
    sections = [
        _section("The answer", _answers(findings, comparisons, gate, names)),
        _section("Curves", context, charts.scaling(findings), mixes),
        _section("Figures", (make(f) for f in findings for make in (tables.figures, tables.parts))),
        _section("Side by side", (comparison.multipliers(c) for c in comparisons if c.differences)),
        _section("Replicas and cost", map(tables.costs, findings)),
        _section("Autoscaling", [tables.thresholds(findings, names)]),
        _section(
            "Inside the server", map(tables.server, findings), map(_causes, findings), timelines
        ),
        _section("Failures by cause", map(tables.failures, findings)),
        _section("Verdicts", _verdicts(findings)),
        _section("Notes", (Notes(", ".join(s.labels), s.notes) for s in sources if s.notes)),
        _section("Settings", *map(_settings, sources), in_terminal=False),
    ]
    labels = [label for source in sources for label in source.labels]
    title = say.listed(labels) if len(labels) <= 3 else f"{labels[0]} and {len(labels) - 1} others"
    cautions = list(dict.fromkeys(_cautions(sources, findings, comparisons)))
    return Document(f"Capacity of {title}", cautions, [s for s in sections if s.blocks])


def _section(title: str, *groups: Iterable[Block | None], in_terminal: bool = True) -> Section:
    return Section(title, [block for group in groups for block in group if block], in_terminal)


def _context_sweeps(findings: Sequence[Finding]) -> list[list[Finding]]:
    groups: dict[object, list[Finding]] = {}
    for finding in sorted(findings, key=lambda each: each.curve.workload.input_tokens or 0):
        if (workload := finding.curve.workload).input_tokens:
            key = finding.curve.label, workload._replace(input_tokens=None)
            groups.setdefault(key, []).append(finding)
    return [group for group in groups.values() if len(group) > 1]


def _answers(
    findings: Sequence[Finding],
    comparisons: Sequence[Comparison],
    gate: Gate | None,
    names: dict[Finding, str],
) -> Iterator[Block]:
    if gate:
        yield comparison.gate_answer(gate)
    for reference in dict.fromkeys(each.reference for each in comparisons):
        yield comparison.pick([each for each in comparisons if each.reference is reference])
    sweeps = _context_sweeps(findings)
    yield from map(context_answer, sweeps)
    if sum(len(finding.curve.points) > 1 for finding in findings) > 1:
        yield tables.overview(findings)
    rest = [finding for finding in findings if not any(finding in sweep for sweep in sweeps)]
    for finding in rest:
        name = "throughput" if len(findings) == 1 else f"curve-{names[finding]}"
        drawn = len(rest) <= _MOST_ANNOTATED_CHARTS
        yield curve_answer(finding, charts.annotated(finding, name) if drawn else None)


def _cautions(
    sources: Sequence[Source], findings: Sequence[Finding], comparisons: Sequence[Comparison]
) -> Iterator[str]:
    simulated: dict[float, list[str]] = {}
    for source in filter(lambda source: source.simulated, sources):
        speed = source.manifest.server.time_scale if source.manifest else 1.0
        simulated.setdefault(speed, []).extend(source.labels)
    for speed, labels in simulated.items():
        clock = f" that runs at {say.exact(speed)} times real speed" if speed != 1 else ""
        yield (
            f"Simulated: the figures for {say.listed(labels)} are wall-clock measurements of a "
            f"simulator{clock}, not of real hardware."
        )
    for source in sources:
        yield from source.cautions
        if source.manifest and (source.manifest.state != "finished" or not source.cells):
            kept = say.counted(len(source.cells), "finished cell")
            resume = f"locust-llm run --resume --out {shlex.quote(str(source.path))}"
            yield (
                f"The run of {source.labels[0]} {_UNFINISHED.get(source.manifest.state, 'ended')}. "
                f"It has {kept if source.cells else 'no finished cell'}."
            ) + f" To run what is missing: {resume}" * source.manifest.resumable
    cells = [cell for source in sources for cell in source.cells]
    if invalid := sum(cell.verdict == "invalid" for cell in cells):
        total = say.counted(len(cells), "cell")
        yield f"Invalid, and left out of the answer: {invalid} of {total}."
    if any(warning.code == "beyond_hardware" for cell in cells for warning in cell.warnings):
        yield "Some throughput here is more than the hardware can compute: see the verdicts."
    compared = {finding for each in comparisons for finding in (each.reference, each.candidate)}
    alone = [say.subject(finding) for finding in findings if finding not in compared]
    if alone and len({finding.curve.label for finding in findings}) > 1:
        yield (
            "Not comparable, since no other run has the same profile, lengths, kind of load "
            f"and kind of throughput: {'; '.join(alone)}."
        )


def _grouped(finding: Finding, remarks: Iterable[tuple[float, str, str]]) -> Notes | None:
    """Each is a level, a sentence and a fix. Like sentences share a line; a fix is said once."""
    levels: dict[tuple[str, str], list[float]] = {}
    for level, sentence, fix in remarks:
        levels.setdefault((sentence, fix), []).append(level)
    lines, said = [], set()
    for (sentence, fix), (*most, last) in levels.items():
        where = say.listed([*map(say.exact, most), say.load(last, finding.curve.unit)])
        lines.append(f"{where}: {sentence}" + f" {fix}" * (fix not in said))
        said.add(fix)
    return Notes(say.subject(finding), lines) if lines else None


def _causes(finding: Finding) -> Notes | None:
    diagnosed = ((cell.level, cell.diagnosis) for cell in finding.curve.points if cell.diagnosis)
    return _grouped(finding, ((level, f"{d.cause}. {d.evidence}", d.fix) for level, d in diagnosed))


def _verdicts(findings: Sequence[Finding]) -> Iterator[Notes | None]:
    for finding in findings:
        warnings = ((cell.level, w) for cell in finding.curve.cells for w in cell.warnings)
        remarks = ((level, f"{w.severity}, {w.code}. {w.evidence}", w.fix) for level, w in warnings)
        yield _grouped(finding, remarks)


def _settings(source: Source) -> Iterator[Block]:
    facts: dict[str, object] = {"Source": source.path.resolve().name}
    if manifest := source.manifest:
        server = manifest.server
        facts |= {
            "Started": f"{datetime.fromtimestamp(manifest.started_at, UTC):%Y-%m-%d %H:%M} UTC",
            "Host": server.host,
            "Model": server.model,
            "Server version": server.version,
            "Context, tokens": server.context_tokens,
            "Seed": str(manifest.seed),
            "Clock": manifest.clock_source,
            "Tools": ", ".join(f"{name} {version}" for name, version in manifest.versions.items()),
        }
        for profile in manifest.profiles:
            fields = {name: value for name, value in profile.items() if value and name != "name"}
            text = textwrap.shorten(json.dumps(fields, ensure_ascii=False)[1:-1], _LONGEST_PROFILE)
            facts.setdefault(f"Profile {profile.get('name')}", text.replace('"', ""))
    deployment = source.deployment
    facts |= {
        "Replicas measured": deployment.replicas,
        "SLO": source.gate,
        "Hardware": source.hardware,
        "Target requests/s": deployment.target_rate and say.exact(deployment.target_rate),
        "Price per replica-hour": deployment.price_per_hour,
    }
    known = {name: str(value) for name, value in facts.items() if value}
    columns = [Column("Setting", list(known), False), Column("Value", list(known.values()), False)]
    yield Table(", ".join(source.labels), columns)
    if manifest and manifest.command:
        yield Command("To run it again", shlex.join(manifest.command))
