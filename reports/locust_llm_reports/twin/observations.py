"""Works out how each measured cell was run, so that a twin can be given the same load."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import msgspec
import numpy as np

from locust_llm_core.errors import InputError
from locust_llm_core.flags import flag
from locust_llm_core.model.twin import Twin
from locust_llm_core.runfolder.keys import Burst, Users
from locust_llm_core.runfolder.reader import RunData, read_run
from locust_llm_core.runfolder.records import CellRecord
from locust_llm_core.workload.distributions import Distribution, fixed, observed
from locust_llm_core.workload.files.loading import load_workload
from locust_llm_core.workload.profile import Profile
from locust_llm_core.workload.workload import Part, Process, Workload
from locust_llm_reports.cells.figures import window_of
from locust_llm_reports.cells.rows import Floats, Rows, known
from locust_llm_reports.cells.summary import CellSummary
from locust_llm_reports.cells.window import Window
from locust_llm_reports.curves.safety import MOST_FAILURES, failure_share
from locust_llm_reports.sources.source import Source
from locust_llm_reports.twin.playback import Demand, Sent

_STATED = ("max_num_seqs", "max_num_batched_tokens", "kv_cache_tokens", "block_size", "padding_gap")
_WITHOUT_EFFECT = ("headers", "extra_body", "dataset", "response_format")
_SPOILING = ("cache_hits", "compile_stall", "counts_disagree", "simulator_behind", "buffering")
_PROCESSES: dict[str | None, Process] = {"constant": "constant", "gamma": "gamma"}
_ROOMY_CACHE, _FEWEST_SAMPLES = 0.8, 5


@dataclass(frozen=True, eq=False)
class Observation:
    cell: CellSummary
    demand: Demand
    stated: dict[str, int] = field(default_factory=dict)  # the server's settings, where told
    seats_seen: int | None = None  # where the running requests stopped while others waited
    imported: bool = False

    def as_run(self, twin: Twin) -> Twin:
        """Return the twin with the settings that this cell's run stated."""
        return twin.with_settings("stated", **self.stated).with_room_for(self.demand.longest)

    def with_spread(self, spread: float) -> "Observation":
        """Return an imported cell with its lengths spread evenly, this share either way."""
        if not (self.imported and spread):
            return self
        workload = self.demand.workload
        lengths = {
            name: _spread(getattr(workload, name), spread)
            for name in ("input_tokens", "output_tokens")
        }
        parts = [msgspec.structs.replace(workload.parts[0], **lengths)]
        demand = replace(self.demand, workload=msgspec.structs.replace(workload, parts=parts))
        return replace(self, demand=demand)


class _UnplayableError(Exception):
    """Says why, in words that follow 'cells that'."""


def observe(sources: Sequence[Source]) -> tuple[list[Observation], list[str]]:
    """Return the cells that can be played again, and a note on each kind of the others."""
    found, left_out = [], list[str]()
    for source in sources:
        _check_one_engine(source)
        for outcome in _of_run(source) if source.info else _of_import(source):
            if isinstance(outcome, Observation):
                found.append(outcome)
            else:
                left_out.append(outcome)
    reasons = dict.fromkeys(left_out)
    return found, [f"Left out: cells that {why} ({left_out.count(why)})." for why in reasons]


def check_text_only(workload: Workload) -> None:
    for part in workload.parts:
        if part.endpoint not in ("chat", "completions") or part.images:
            raise InputError(
                f"A twin models text generation, and {part.name} sends images or asks for "
                "embeddings. Measure it with `locust-llm run`."
            )


def _check_one_engine(source: Source) -> None:
    engines = (source.info and source.info.server.data_parallel_size) or 1
    if (engines := engines * source.options.replicas) > 1:
        raise InputError(
            f"{source.path} measured {engines} replicas or engines together, and a twin models "
            f"one. Measure a single one, and size the fleet with {flag('target_rate')}."
        )


def _check_sound(cell: CellSummary) -> None:
    if cell.predicted:
        raise _UnplayableError("are predictions themselves")
    if cell.verdict == "invalid":
        raise _UnplayableError("are invalid")
    if failure_share(cell) >= MOST_FAILURES or cell.figures.get("requests") == 0:
        raise _UnplayableError("had failures, or no request")
    for code in _SPOILING:
        if cell.warns(code):
            raise _UnplayableError(f"have the warning {code}")


def _of_import(source: Source) -> Iterator[Observation | str]:
    for cell in source.cells:
        try:
            _check_sound(cell)
            yield Observation(cell, _imported_demand(cell), imported=True)
        except _UnplayableError as reason:
            yield str(reason)


def _imported_demand(cell: CellSummary) -> Demand:
    figures = cell.figures
    if not (cell.input_tokens and cell.output_tokens):
        raise _UnplayableError("have no input_tokens and output_tokens columns")
    part = Part(
        name=cell.profile,
        input_tokens=fixed(cell.input_tokens),
        output_tokens=fixed(cell.output_tokens),
    )
    # Our own summaries have a window, and count only the requests inside it.
    requests = None if "window_s" in figures else figures.get("requests")
    if cell.users and not requests and figures.keys() >= {"mean_in_flight", "requests_per_s"}:
        pause_s = max(0.0, cell.users - figures["mean_in_flight"]) / figures["requests_per_s"]
        part.think_range_s = pause_s, pause_s
    workload = Workload(
        name=cell.profile,
        parts=[part],
        process=_PROCESSES.get(cell.arrivals, "poisson"),
        cv=figures.get("arrivals_cv", 1.0),
    )
    each_run = round(requests / figures.get("repeats", 1)) if requests else None
    return Demand(workload, cell.key.load, requests=each_run)


def _spread(mean: int, share: float) -> Distribution:
    low, high = max(1, round(mean * (1 - share))), round(mean * (1 + share))
    return Distribution("uniform", {}, low, high, [(low, high, 1.0)])


def _of_run(source: Source) -> Iterator[Observation | str]:
    run = read_run(source.path)
    server, requests, seats = run.info.server, Rows.of(run.requests), _seats_seen(run)
    stated = {name: value for name in _STATED if (value := getattr(server, name)) is not None}
    if server.max_num_active_seqs:
        stated["max_num_seqs"] = server.max_num_active_seqs
    records = {record.key: record for record in run.info.finished_cells}
    for key, cell in {cell.key: cell for cell in source.cells}.items():
        try:
            _check_sound(cell)
            rows = requests.of_attempt(records[key]).in_order_sent()
            yield Observation(cell, _recorded_demand(run, records[key], rows), stated, seats)
        except _UnplayableError as reason:
            yield str(reason)


def _seats_seen(run: RunData) -> int | None:
    if not {"running", "waiting", "kv_usage"} <= set(run.server):
        return None
    samples = run.server
    queued = samples["running"][(samples["waiting"] > 0) & ~(samples["kv_usage"] > _ROOMY_CACHE)]
    at_most = (queued == samples["running"].max()).sum()
    return int(queued.max()) if at_most >= max(_FEWEST_SAMPLES, len(queued) / 2) else None


def _recorded_demand(run: RunData, record: CellRecord, rows: Rows) -> Demand:
    load, began_at, window = record.key.load, float(rows["sent_at"][0]), window_of(record)
    demand = Demand(_workload_of(run, record, rows), load, run.info.seed, record.cell)
    if record.uniform:
        demand = replace(demand, uniform=True)
    elif not record.finite:
        demand = replace(demand, window=Window(window.start - began_at, window.end - began_at))
    if isinstance(load, Users | Burst):
        return demand
    firsts = rows.where(rows["turn"] == 1)
    lengths = (_lengths(firsts, side).astype(int).tolist() for side in ("input", "output"))
    times = (firsts["sent_at"] - began_at).tolist()
    return replace(demand, sent=list(map(Sent, times, firsts["profile"], *lengths)))


def _lengths(rows: Rows, side: str) -> Floats:
    """Return each request's length: as counted, as asked for, or else the others' mean."""
    lengths = np.where(rows.ok, rows[f"{side}_tokens"], rows[f"asked_{side}_tokens"])
    usual = known(lengths).mean() if len(known(lengths)) else 1
    return np.asarray(np.nan_to_num(lengths, nan=usual).clip(1))


def _workload_of(run: RunData, record: CellRecord, rows: Rows) -> Workload:
    saved = [profile for profile in run.info.profiles if profile.get("name") == record.profile]
    if not saved:
        raise _UnplayableError("ran a locustfile's own tasks")
    entries = [profile.get("mix") or [{"profile": profile, "weight": 1}] for profile in saved]
    # A sweep over lengths saves the profile once for each.
    swept = (
        each for each in entries if each[0]["profile"].get("input_tokens") == record.input_tokens
    )
    return _rebuilt(next(swept, entries[0]), record, rows)


def _rebuilt(entries: list[dict[str, Any]], record: CellRecord, rows: Rows) -> Workload:
    try:
        mix = [entry | {"profile": _playable(entry["profile"])} for entry in entries]
        workload = load_workload(Profile(name=record.profile, mix=mix))
        check_text_only(workload)
    except InputError:
        raise _UnplayableError("sent more than text") from None
    if isinstance(record.key.load, Burst):
        workload.process = "all_at_once"
    for part, entry in zip(workload.parts, entries, strict=True):
        part.name = entry["profile"]["name"]
        own = window_of(record).begun(rows).succeeded
        _take_lengths_seen(part, entry["profile"], own.where(own["profile"] == part.name))
    if not set(rows["profile"]) <= {part.name for part in workload.parts}:
        raise _UnplayableError("ran a locustfile's own tasks")
    return workload


def _playable(saved: dict[str, Any]) -> dict[str, Any]:
    """Return a saved profile as one that needs no file. Missing lengths are filled in later."""
    dropped = (*_WITHOUT_EFFECT, "arrivals", "slo")
    kept = {name: value for name, value in saved.items() if name not in dropped}
    return {"input_tokens": 1, "output_tokens": 1} | kept


def _take_lengths_seen(part: Part, saved: dict[str, Any], rows: Rows) -> None:
    """Use the lengths that were measured, where the profile's are missing or were not kept to."""
    for side, own in (("input", rows.where(rows["turn"] == 1)), ("output", rows)):
        name = f"{side}_tokens"
        got, asked = _lengths(own, side), np.nansum(own[f"asked_{name}"])
        if len(got) and (name not in saved or not 0.95 * asked <= got.sum() <= 1.05 * asked):
            setattr(part, name, observed(got.astype(int).tolist()))
