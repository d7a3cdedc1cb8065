"""The server's own count of our throughput, from server.csv."""

import pandas as pd

from locust_llm_core.runfolder.reader import RunData
from locust_llm_core.runfolder.records import CellRecord
from locust_llm_reports.cells.summary import CellSummary
from locust_llm_reports.cells.window import Window
from locust_llm_reports.diagnosis.server_window import ServerWindow

_LEAST_COVERAGE = 0.5  # of the window, between a replica's first and last scrape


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
