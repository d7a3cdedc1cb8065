"""The ranked table of a server's variants, and the command to serve with."""

from collections.abc import Sequence
from dataclasses import replace

from locust_llm_core.flags import flag
from locust_llm_core.runfolder.keys import CurveKey
from locust_llm_reports.advice.ranking import Ranked
from locust_llm_reports.content import wording as say
from locust_llm_reports.content.document import Answer, Column, Document, ReportTable, Section
from locust_llm_reports.content.tables import NOTHING, filled


def with_ranking(document: Document, ranked: Sequence[Ranked]) -> Document:
    """Put the ranking on the first screen, in place of the table and the picks that it sums up."""
    first = document.first_screen
    simulated = any(result.source.simulated for each in ranked for result in each.results)
    stamp = ", simulated" if simulated else ""
    sections = [Section("Safe load", [first.table])] if first.table else []
    first = replace(first, table=_table(ranked, stamp), decisions=[_decision(ranked, stamp)])
    return replace(document, first_screen=first, sections=[*sections, *document.sections])


def _decision(ranked: Sequence[Ranked], stamp: str) -> Answer:
    best, subject = ranked[0], f"The variants{stamp}"
    if unfinished := sum(each.tried.stopped for each in ranked):
        headline = f"No best yet: {unfinished} of {len(ranked)} did not finish."
        return Answer(subject, headline, ["Run the same command with --resume."], leading=1)
    if unjudged := [each.tried.name for each in ranked if each.unjudged]:
        headline = f"No best yet: the SLO could not be checked for {say.listed(unjudged)}."
        return Answer(
            subject, headline, [f"Run again with a longer {flag('duration')}."], leading=1
        )
    if not best.score:
        return Answer(subject, "None has a safe level for every workload.", [])
    alike = [each.tried.name for each in ranked[1:] if each.is_like(best)]
    if alike:
        headline = f"{say.listed([best.tried.name, *alike])} perform alike at these levels."
    elif others := [each for each in ranked[1:] if each.score]:
        lead = say.number(best.score / others[0].score)
        headline = f"{best.tried.name} is best: {lead}x the safe load of {others[0].tried.name}."
    else:
        headline = f"{best.tried.name} is best: no other has a safe level."
    sentences = [f"Serve with: {best.tried.command}"]
    if any(result.replicas_are_at_most for result in best.results):
        sentences.insert(0, "Its limit was not reached, so higher levels may change the order.")
    if len({r.source.info.server.model for e in ranked for r in e.results if r.source.info}) > 1:
        sentences.insert(0, "This weighs speed alone, not cost or the quality of the replies.")
    return Answer(subject, headline, sentences, leading=len(sentences))


def _table(ranked: Sequence[Ranked], stamp: str) -> ReportTable:
    keys = list(dict.fromkeys(result.curve.key for each in ranked for result in each.results))

    def safe_load(each: Ranked, key: CurveKey) -> str:
        result = next((result for result in each.results if result.curve.key == key), None)
        if not (result and result.planned):
            return "none" if result else NOTHING
        return f"{say.load_of(result.planned)}, {say.throughput(result.curve, result.planned)}"

    def heading(key: CurveKey) -> str:
        return f"Safe load, {say.workload_name(key)}" if len(keys) > 1 else "Safe load"

    def note(each: Ranked) -> str:
        return each.tried.failure or ("It did not finish." if each.tried.stopped else NOTHING)

    best = ranked[0].score
    columns = filled(
        Column("Rank", [str(n) if e.score else NOTHING for n, e in enumerate(ranked, start=1)]),
        Column("Variant", [each.tried.name for each in ranked], numeric=False),
        *(Column(heading(key), [safe_load(e, key) for e in ranked], False) for key in keys),
        Column("Of the best", [f"{e.score / best:.0%}" if e.score else NOTHING for e in ranked]),
        Column("Predicted rate", [each.tried.predicted or NOTHING for each in ranked]),
        Column("Note", list(map(note, ranked)), numeric=False),
    )
    return ReportTable(f"Variants, ranked by the work at their safe load{stamp}", columns)
