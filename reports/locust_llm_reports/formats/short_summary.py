"""summary.md: the gates and the headlines, short enough for a pull request's comment."""

import textwrap
from collections.abc import Sequence

from locust_llm_reports.content.document import Answer, Document
from locust_llm_reports.content.gates import Gate, gates_headline
from locust_llm_reports.formats.markdown import escaped

_MOST_CAUTIONS, _MOST_GATES, _MOST_DETAILS, _MOST_ANSWERS = 4, 10, 6, 6
_LONGEST_TEXT = 300


def to_short_summary(document: Document, gates: Sequence[Gate]) -> str:
    blocks = (block for section in document.sections for block in section.blocks)
    said = {gate.message for gate in gates}
    answers = [b for b in blocks if isinstance(b, Answer) and b.headline not in said]
    # That a measurement was sound is news only where it was not.
    shown = [
        g for g in gates if g.result != "passed" or g.gate in ("slo", "regression") or g.details
    ]
    details = [detail for gate in shown if gate.result != "passed" for detail in gate.details]
    rows = [
        f"| **{g.result}** | {g.gate} | {_text(g.subject)} | {_text(g.message)} |" for g in shown
    ]
    parts = [f"### locust-llm: {gates_headline(gates)}"]
    parts += _first(
        [f"> {_text(caution)}" for caution in document.cautions], _MOST_CAUTIONS, "\n>\n"
    )
    if rows:
        head = ["| Result | Gate | For | Why |", "|---|---|---|---|"]
        parts += _first([*head, *rows], len(head) + _MOST_GATES)
    parts += _first([f"- {_text(detail)}" for detail in details], _MOST_DETAILS)
    if answers:
        lines = [f"- **{_text(each.subject)}:** {_text(each.headline)}" for each in answers]
        parts += ["#### The answer", *_first(lines, _MOST_ANSWERS)]
    return "\n\n".join(parts) + "\n"


def _first(lines: Sequence[str], most: int, between: str = "\n") -> list[str]:
    """Return a paragraph of the first lines, and another that counts any left out."""
    paragraphs = [between.join(lines[:most])] if lines else []
    if len(lines) > most:
        paragraphs.append(f"And {len(lines) - most} more, in summary.json.")
    return paragraphs


def _text(text: str) -> str:
    # The word joiner keeps a name from notifying a user of the code host.
    return escaped(textwrap.shorten(text, _LONGEST_TEXT, placeholder=" …")).replace("@", "@\u2060")
