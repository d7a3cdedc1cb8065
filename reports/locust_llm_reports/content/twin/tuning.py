"""The ranked table of a search in the twin, with the command to serve with."""

from collections.abc import Sequence

from locust_llm_core.model.twin import Twin
from locust_llm_core.slo import Slo
from locust_llm_core.workload.workload import Workload
from locust_llm_reports.content import wording as say
from locust_llm_reports.content.document import Answer, Column, Document, FirstScreen, ReportTable
from locust_llm_reports.content.tables import NOTHING, filled
from locust_llm_reports.content.twin.description import twin_section
from locust_llm_reports.twin.tuning import WORTHWHILE, Candidate


def choice_among(ranked: Sequence[Candidate]) -> Candidate:
    """Return the setting with the fewest changes, of those that are as good as the best."""
    good = [each for each in ranked if each.rate * WORTHWHILE >= ranked[0].rate]
    return min(good, key=lambda each: len(each.changes))


def rate_text(candidate: Candidate) -> str:
    if not candidate.rate:
        return "none"
    rate, low, high = map(say.number, (candidate.rate, candidate.low, candidate.high))
    return f"{rate} ({low} to {high})"


def tuning_document(
    twin: Twin,
    workload: Workload,
    slo: Slo,
    ranked: Sequence[Candidate],
    command: str,
    *,
    is_whole: bool,
) -> Document:
    """`command` serves with the setting that `choice_among` gives, but may not be whole."""
    present, best = next(each for each in ranked if not each.changes), choice_among(ranked)
    unit = "conversations/s" if any(part.has_turns for part in workload.parts) else "requests/s"
    sentences = [f"Serve with: {command}"]
    if not is_whole:
        sentences.append(
            "Keep the other flags that you serve with now: the prediction assumes them."
        )
    if not best.rate:
        headline = f"No setting meets {slo}, even on an idle server."
        sentences = ["Loosen the SLO, shorten the requests, or use faster hardware."]
    elif best is present:
        headline = (
            f"Keep the present setting: none carries clearly more than {rate_text(best)} {unit}."
        )
    else:
        before = say.number(present.rate) if present.rate else "none"
        headline = f"The best setting carries {rate_text(best)} {unit}; the present one, {before}."
    cautions = [
        "Predicted, not measured. A limit can change a step's own time, or the room left for the "
        "KV cache, so each setting is a candidate until --launch has measured it."
    ]
    if twin.simulated:
        cautions.append("Simulated: this twin was fitted to a simulator, not to real hardware.")
    subject = f"{twin.label} (predicted) on {workload.name}"
    answer = Answer(subject, headline, sentences, leading=len(sentences))
    first_screen = FirstScreen([answer], _table(ranked, present, unit, slo))
    return Document(f"Tuning {twin.label}", cautions, [twin_section(twin)], first_screen)


def _table(ranked: Sequence[Candidate], present: Candidate, unit: str, slo: Slo) -> ReportTable:
    def setting(name: str) -> list[str]:
        values = [getattr(each.twin.settings, name) for each in ranked]
        unknown = [each.twin.origins.get(name) == "assumed" for each in ranked]
        return [
            NOTHING if value is None else "as now" if is_unknown else str(value)
            for value, is_unknown in zip(values, unknown, strict=True)
        ]

    def remark(candidate: Candidate) -> str:
        remarks = ["present"] if candidate is present else []
        if candidate.outside:
            remarks.append("outside what was measured")
        return ", ".join(remarks) or NOTHING

    gains = [f"{each.rate / present.rate - 1:+.0%}" if present.rate else NOTHING for each in ranked]
    columns = filled(
        Column("Rank", [str(place) for place in range(1, len(ranked) + 1)]),
        Column("max-num-seqs", setting("max_num_seqs")),
        Column("max-num-batched-tokens", setting("max_num_batched_tokens")),
        Column("Padding gap", setting("padding_gap")),
        Column(f"Predicted {unit}", list(map(rate_text, ranked))),
        Column("Gain", gains),
        Column("Note", list(map(remark, ranked)), numeric=False),
    )
    return ReportTable("Settings, ranked in the twin", columns, f"The highest rate within {slo}.")
