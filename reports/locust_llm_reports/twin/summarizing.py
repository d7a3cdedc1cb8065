"""Summarizes a replay as a run's cell is summarized, so that every report can read it."""

from dataclasses import replace
from pathlib import Path

import msgspec
import pandas as pd

from locust_llm_core.model.twin import Twin
from locust_llm_core.runfolder.histogram import bucket_ms
from locust_llm_core.runfolder.keys import Rate, Users
from locust_llm_core.runfolder.measurement import COLUMNS
from locust_llm_core.runfolder.reader import RunData
from locust_llm_core.runfolder.records import RunInfo, ServerRecord
from locust_llm_core.runfolder.writer import ITL_COLUMNS
from locust_llm_reports.cells.summary import CellSummary
from locust_llm_reports.options import AdviceOptions
from locust_llm_reports.sources.run_folder import CellSummarizer
from locust_llm_reports.twin.playback import Playback, play

_OF_THE_SERVER = ("overloaded", "failures")  # the other warnings are about measuring
_SPARE = 1.02
_CROWD = 3  # times the conversations in progress


def predicted_label(twin: Twin) -> str:
    return f"{twin.label} (predicted)"


def summarize(
    playback: Playback, twin: Twin, options: AdviceOptions, slowdown: float = 1.0
) -> CellSummary:
    cell = summarize_window(playback, twin, options)
    if isinstance(cell.key.load, Rate) and cell.kept_up is None:
        cell.kept_up = has_spare_capacity(playback, cell, twin, slowdown)
    return cell


def summarize_window(playback: Playback, twin: Twin, options: AdviceOptions) -> CellSummary:
    """Return what the window alone shows, which may leave open whether the server kept up."""
    record, settings = playback.record, twin.settings
    server = ServerRecord(
        kind=twin.server_kind,
        model=twin.model,
        simulated=twin.simulated,
        max_num_seqs=settings.max_num_seqs,
        max_num_batched_tokens=settings.max_num_batched_tokens,
        kv_cache_tokens=settings.kv_cache_tokens,
    )
    place = record.cell, record.attempt, record.profile
    gaps = [(*place, bucket_ms(bucket), count) for bucket, count in sorted(playback.gaps.items())]
    samples = pd.DataFrame(map(msgspec.structs.asdict, playback.samples))
    run = RunData(
        Path(),
        RunInfo(label=predicted_label(twin), server=server, cells=[record]),
        pd.DataFrame({name: playback.rows[name] for name in COLUMNS}),
        pd.DataFrame(gaps, columns=ITL_COLUMNS),
        samples.astype({name: float for name in samples if name != "replica"}),
    )
    cell = CellSummarizer(run, replace(options, hardware=None)).summarize(record)
    cell.warnings = [warning for warning in cell.warnings if warning.code in _OF_THE_SERVER]
    cell.trends = []  # a model cannot drift
    # The doubt is in the ranges. A short replay's error bars would hide a knee, with no remedy.
    cell.intervals |= {n: (cell.figures[n],) * 2 for n in cell.intervals if n.endswith("_per_s")}
    for each in (cell, *cell.parts):
        each.predicted, each.warnings = True, cell.warnings
        for name in [name for name in each.figures if name.startswith("wait_")]:
            del each.figures[name]
    return cell


def has_spare_capacity(playback: Playback, cell: CellSummary, twin: Twin, slowdown: float) -> bool:
    """Tell whether a crowd of users gets more done than this rate asks. A real run cannot try."""
    demand, turns = playback.demand, playback.rows["turn"]
    asked_per_s = cell.level * len(turns) / (turns == 1).sum()
    in_progress = cell.figures["mean_in_flight"] + asked_per_s * demand.workload.think_s
    crowd = replace(demand, load=Users(round(_CROWD * in_progress) + 1))
    done_per_s = play(twin.server(slowdown), crowd, 100).figures["requests_per_s"]
    return bool(done_per_s >= _SPARE * asked_per_s)
