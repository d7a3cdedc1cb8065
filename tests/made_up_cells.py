"""Cells with chosen figures, for tests of the rules that read curves."""

from locust_llm_core.runfolder.keys import Users, cell_key
from locust_llm_reports.cells.summary import CellSummary
from locust_llm_reports.cells.warnings import CellWarning


def cell(users, tokens_per_s, *, error=0.0, invalid=False, label="model", **figures):
    """Each request has 100 tokens. `error` is the throughput's margin, as a share."""
    figures = {
        "total_tokens_per_s": tokens_per_s,
        "requests_per_s": tokens_per_s / 100,
        "requests": 1000,
        "failed": 0,
        **figures,
    }
    made = CellSummary(label, cell_key("chat", Users(users)), figures)
    if error:
        made.intervals["total_tokens_per_s"] = (
            tokens_per_s * (1 - error),
            tokens_per_s * (1 + error),
        )
    if invalid:
        made.warnings.append(CellWarning("client_lag", "It lagged.", "invalid"))
    return made


def cells(throughputs, **shared):
    return [cell(users, rate, **shared) for users, rate in throughputs.items()]


def advantage(comparison):
    """Return the candidate's safe throughput over the reference's."""
    of = comparison.ranking.of
    return of(comparison.candidate).score.value / of(comparison.reference).score.value
