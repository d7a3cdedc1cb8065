"""The report that sets predictions beside measurements."""

from collections.abc import Mapping, Sequence
from statistics import fmean, median

import numpy as np

from locust_llm_core.model.twin import Twin
from locust_llm_reports.content import wording as say
from locust_llm_reports.content.document import (
    Answer,
    Chart,
    Column,
    Document,
    FirstScreen,
    Line,
    Panel,
    ReportTable,
    Section,
)
from locust_llm_reports.content.twin.description import twin_section
from locust_llm_reports.twin.against import Pair

_SHOWN = ("total_tokens_per_s", "tpot_mean_ms", "ttft_mean_ms", "ttft_p95_ms", "e2e_mean_ms")
_MOST_PANELS = 4
_ENOUGH_HELD = 0.8


def against_document(twin: Twin, pairs: Sequence[Pair], cautions: Sequence[str]) -> Document:
    simulated = twin.simulated or any(pair.cell.simulated for pair in pairs)
    if simulated:
        cautions = [*cautions, "Simulated: a twin of a simulator proves nothing about accuracy."]
    by_figure = _by_figure(pairs)
    by_label: dict[str, list[Pair]] = {}
    for pair in pairs:
        by_label.setdefault(pair.cell.label, []).append(pair)
    first_screen = FirstScreen(
        [_verdict(twin, by_figure)], _errors(by_figure), parity_chart(by_label, simulated)
    )
    cells = Section("Each cell", [_cells(name, own) for name, own in by_figure.items()])
    title = f"The twin of {twin.label}, against measurements"
    return Document(title, list(cautions), [twin_section(twin), cells], first_screen)


def _by_figure(pairs: Sequence[Pair]) -> dict[str, list[Pair]]:
    """Return the pairs of the main figures, or of any where the source has none of those."""
    known = dict.fromkeys(pair.figure for pair in pairs)
    names = [name for name in _SHOWN if name in known] or list(known)
    return {name: [pair for pair in pairs if pair.figure == name] for name in names}


def _verdict(twin: Twin, by_figure: Mapping[str, Sequence[Pair]]) -> Answer:
    pairs = [pair for own in by_figure.values() for pair in own]
    cells = {id(pair.cell): pair.outside for pair in pairs}
    misses = [
        f"{say.figure_name(name)} by {say.percent(median(abs(pair.error) for pair in own))}"
        for name, own in list(by_figure.items())[:3]
    ]
    where = "On one cell" if len(cells) == 1 else f"At the median of {len(cells)} cells"
    held = fmean(pair.held for pair in pairs)
    sentences = [f"Its ranges held {say.percent(held)} of {len(pairs)} figures; 90% is the aim."]
    if held < _ENOUGH_HELD:
        sentences.append(
            "That is too few: do not rely on its ranges for workloads like these. Check that the "
            "server and its limits were the same, or fit the twin to these runs too."
        )
    if outside := sum(cells.values()):
        sentences.append(f"Outside what the twin was fitted to: {say.counted(outside, 'cell')}.")
    headline = f"{where}, it missed {say.listed(misses)}."
    return Answer(f"The twin of {twin.label}", headline, sentences, leading=len(sentences))


def _errors(by_figure: Mapping[str, Sequence[Pair]]) -> ReportTable:
    groups = by_figure.values()
    errors = [np.percentile([abs(pair.error) for pair in own], [50, 90]) for own in groups]
    columns = [
        Column("Figure", list(map(say.figure_name, by_figure)), numeric=False),
        Column("Cells", [str(len(own)) for own in groups]),
        Column("Median error", [say.percent(middle) for middle, _ in errors]),
        Column("p90", [say.percent(high) for _, high in errors]),
        Column("Inside the range", [say.percent(fmean(p.held for p in own)) for own in groups]),
        Column(
            "Usual range", [f"±{say.percent(median(p.half_width for p in own))}" for own in groups]
        ),
    ]
    return ReportTable("Predicted against measured", columns, "against.csv has every figure.")


def _cells(figure: str, pairs: Sequence[Pair]) -> ReportTable:
    show = say.duration if figure.endswith("_ms") else say.number
    columns = [
        Column("Run", [pair.cell.label for pair in pairs], numeric=False),
        Column("Workload", [say.workload_name(pair.cell.key.curve) for pair in pairs], False),
        Column("Load", [say.load_of(pair.cell) for pair in pairs]),
        Column("Measured", [show(pair.measured) for pair in pairs]),
        Column("Predicted", [show(pair.predicted) for pair in pairs]),
        Column("Range", [f"{show(pair.low)} to {show(pair.high)}" for pair in pairs]),
        Column("Error", [f"{pair.error:+.1%}" for pair in pairs]),
        Column("Inside", ["yes" if pair.held else "no" for pair in pairs], numeric=False),
    ]
    return ReportTable(say.figure_name(figure), columns)


def parity_chart(groups: Mapping[str, Sequence[Pair]], simulated: bool) -> Chart:
    """Return a panel for each main figure, with a colour for each group."""
    panels = []
    for figure in list(_by_figure([p for own in groups.values() for p in own]))[:_MOST_PANELS]:
        lines = []
        for style, (name, pairs) in enumerate(groups.items()):
            if own := [pair for pair in pairs if pair.figure == figure]:
                measured, predicted = [p.measured for p in own], [p.predicted for p in own]
                lines.append(Line(name, measured, predicted, style, [(p.low, p.high) for p in own]))
        unit = "ms" if figure.endswith("_ms") else say.UNITS[figure]
        labels = f"Measured, {unit}", f"Predicted, {unit}"
        panels.append(Panel(say.figure_name(figure), *labels, lines, levels=False, parity=True))
    caption = "A point on the diagonal was predicted exactly. Bars are the predicted ranges."
    return Chart("against", "Predicted against measured", caption, panels, simulated)
