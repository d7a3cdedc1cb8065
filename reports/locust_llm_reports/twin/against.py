"""Predicts measured cells as they were run, and sets the two side by side."""

import csv
import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from locust_llm_core.model.twin import Twin
from locust_llm_core.slo import METRICS, STATISTICS
from locust_llm_reports.cells.summary import CellSummary
from locust_llm_reports.curves.curve import THROUGHPUTS
from locust_llm_reports.twin.fit.fitting import misfit_message
from locust_llm_reports.twin.observations import Observation
from locust_llm_reports.twin.trial import TooLongError, Trial

AGAINST_FILE = "against.csv"
_FIGURES = (*THROUGHPUTS, *(f"{metric}_{name}_ms" for metric in METRICS for name in STATISTICS))
_LEAST_REQUESTS = 200
# Times an end of the range. In one cell, chance moves TTFT far more than TPOT.
_FAR_OUT = {"tpot_mean_ms": 1.25, "e2e_mean_ms": 1.5, "ttft_mean_ms": 3.0}


@dataclass(frozen=True)
class Pair:
    cell: CellSummary
    figure: str
    predicted: float
    low: float
    high: float
    outside: bool  # of what the twin's own cells measured

    @property
    def measured(self) -> float:
        return self.cell.figures[self.figure]

    @property
    def error(self) -> float:
        return self.predicted / self.measured - 1

    @property
    def held(self) -> bool:
        return self.low <= self.measured <= self.high

    @property
    def half_width(self) -> float:
        return (self.high - self.low) / 2 / self.predicted


def predict_as_run(
    twin: Twin, observations: Sequence[Observation], asked: Mapping[str, int]
) -> tuple[list[Pair], list[str]]:
    """Return the pairs, and notes. `asked` are settings that replace the twin's and the run's."""
    pairs, notes = [], []
    for observation in observations:
        observation = observation.with_spread(twin.length_spread)
        own, cell = observation.as_run(twin), observation.cell
        seats = observation.seats_seen
        if seats and "max_num_seqs" not in {*asked, *observation.stated}:
            if seats != own.settings.max_num_seqs:
                notes.append(
                    f"{cell.label} never ran more than {seats} requests while others waited, so "
                    "that is taken as its limit."
                )
            own = own.with_settings(max_num_seqs=seats)
        try:
            trial = Trial(own.with_settings(**asked), observation.demand, _LEAST_REQUESTS)
        except TooLongError as error:
            notes.append(f"Not predicted: {error}")
            continue
        figures = trial.playback.figures
        ranges = trial.doubt.ranges(figures, *(end.figures for end in trial.ends))
        pairs += [
            Pair(cell, name, figures[name], *ranges[name], bool(trial.outside))
            for name in _FIGURES
            if figures.get(name) and cell.figures.get(name)
        ]
    return pairs, list(dict.fromkeys(notes))


def misfit_in(check: Sequence[Pair]) -> str:
    """Return why a twin must not be used, if one cell shows it."""
    for pair in check:
        factor = _FAR_OUT.get(pair.figure)
        if factor and not pair.low / factor <= pair.measured <= pair.high * factor:
            return misfit_message(
                "on the cell that was kept out of the fit, it predicted a mean "
                f"{pair.figure.partition('_')[0].upper()} of {pair.predicted:,.1f} ms where "
                f"{pair.measured:,.1f} ms was measured"
            )
    return ""


def to_csv(pairs: Sequence[Pair]) -> str:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    place = ("input_tokens", "output_tokens", "users", "rate")
    figures = ("measured", "predicted", "low", "high")
    writer.writerow(["figure", *place, *figures])
    for pair in pairs:
        values = (f"{getattr(pair, name):.7g}" for name in figures)
        writer.writerow([pair.figure, *(getattr(pair.cell, name) for name in place), *values])
    return text.getvalue()
