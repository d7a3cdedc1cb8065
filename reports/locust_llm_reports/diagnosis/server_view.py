"""What a report shows of server.csv: its gauges over time, and its count of our throughput."""

import pandas as pd

from locust_llm_core.runfolder.reader import RunData
from locust_llm_core.runfolder.records import CellRecord
from locust_llm_core.runfolder.server_samples import GAUGES
from locust_llm_reports.cells.summary import CellSummary
from locust_llm_reports.cells.window import Window
from locust_llm_reports.diagnosis.server_window import ServerWindow

_TIMELINE_POINTS = 600
_LEAST_COVERAGE = 0.5  # of the window, between a replica's first and last scrape


def timeline(run: RunData) -> dict[str, list[float]]:
    """The gauges summed over the replicas, in few enough steps to draw."""
    if run.server.empty:
        return {}
    samples = ServerWindow.of(run.server, Window(0.0, float("inf"))).samples
    if len(samples) < 2:
        return {}
    elapsed = samples["at"] - samples["at"].min()
    step_s = max(2.0, elapsed.max() / _TIMELINE_POINTS)
    steps = (elapsed // step_s * step_s).rename("time_s")
    by_step = samples.groupby([steps, "replica"])[list(GAUGES)].mean().groupby("time_s")
    totals: pd.DataFrame = by_step.sum(min_count=1).assign(kv_usage=by_step.mean()["kv_usage"])
    table = totals.reset_index().dropna(axis="columns", how="all")
    return {str(name): table[name].tolist() for name in table}


def add_server_throughput(cell: CellSummary, record: CellRecord, run: RunData) -> None:
    if run.server.empty or record.window_start is None or record.window_end is None:
        return
    window = Window(record.window_start, record.window_end)
    server = ServerWindow.of(run.server, window)
    rates = []
    for samples in server.replicas:
        first, last = samples.iloc[0], samples.iloc[-1]
        seconds = last["at"] - first["at"]
        if seconds <= _LEAST_COVERAGE * window.seconds:
            return
        rates += [
            (last[name] - first[name]) / seconds for name in ("input_tokens", "output_tokens")
        ]
    if rates and not server.resets and pd.notna(total := sum(rates)):
        cell.figures["server_tokens_per_s"] = float(total)
