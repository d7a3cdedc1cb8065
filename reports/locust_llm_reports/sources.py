"""Loads what a report is about: run folders, and results that were measured elsewhere."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TypeVar

import pandas as pd

from locust_llm_reports.analysis.capacity import Deployment
from locust_llm_reports.analysis.cells import summarize_run
from locust_llm_reports.analysis.findings import Source
from locust_llm_reports.analysis.server_window import ServerWindow
from locust_llm_reports.analysis.utilization import apply_roofline, parse_hardware
from locust_llm_reports.analysis.window import Window
from locust_llm_reports.errors import InputError
from locust_llm_reports.options import ReportOptions
from locust_llm_reports.quantities import parse_count, parse_positive
from locust_llm_reports.runs.manifest import MANIFEST_FILE, Manifest, read_manifest
from locust_llm_reports.runs.reader import RunData, read_run
from locust_llm_reports.runs.server_samples import GAUGES
from locust_llm_reports.slo import parse_slo

_Value = TypeVar("_Value")
_TIMELINE_POINTS = 600


def parse_share(text: str, flag: str) -> float:
    """`20` and `20%` both give 0.2."""
    number = text.strip().removesuffix("%").strip()
    if not re.fullmatch(r"\d{1,3}(\.\d{1,6})?", number, re.ASCII) or float(number) >= 100:
        raise InputError(f"{flag}: {text!r:.60} is not a percentage below 100. Write it like 10.")
    return float(number) / 100


class _Settings:
    """One source's options: those given now, or else those that its run was given."""

    def __init__(self, options: ReportOptions, manifest: Manifest | None = None) -> None:
        saved = manifest.options if manifest else {}
        self._texts = saved | {name: text for name, text in asdict(options).items() if text}
        self.gate = self._parsed("slo", parse_slo)
        self.hardware = self._parsed("hardware", lambda text, _: parse_hardware(text))
        self.model_config = self._parsed("model_config", lambda text, _: text)
        headroom = self._parsed("headroom", parse_share)
        self.deployment = Deployment(
            self._parsed("replicas", parse_count) or 1,
            self._parsed("target_rate", parse_positive),
            self._parsed("price_per_hour", parse_positive),
            Deployment.headroom if headroom is None else headroom,
        )

    def _parsed(self, name: str, parse: Callable[[str, str], _Value]) -> _Value | None:
        text = self._texts.get(name)
        return parse(str(text), "--" + name.replace("_", "-")) if text else None


def load_sources(paths: Sequence[Path], options: ReportOptions) -> list[Source]:
    paths = [path.parent if path.name == MANIFEST_FILE else path for path in paths]
    sources = [_load_run(path, options) for path in paths]
    _keep_labels_apart(sources)
    return sources


def _load_run(folder: Path, options: ReportOptions) -> Source:
    settings = _Settings(options, read_manifest(folder))
    run = read_run(folder)
    cells = summarize_run(run, settings.gate)
    source = Source(folder, cells, list(run.manifest.notes), run.manifest, _timeline(run))
    source.gate, source.deployment = settings.gate, settings.deployment
    if settings.hardware:
        server = run.manifest.server
        model = settings.model_config or server.model
        try:
            apply_roofline(
                cells, settings.hardware, model, server.time_scale, source.deployment.replicas
            )
        except InputError as error:
            # A config.json that stayed on the machine that ran must not cost the whole report.
            if options.hardware or options.model_config:
                raise
            source.notes.append(f"The hardware's limits were not checked. {error}")
    return source


def _timeline(run: RunData) -> dict[str, list[float]]:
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


def _keep_labels_apart(sources: Sequence[Source]) -> None:
    """A label that several sources use gains each one's name, or else its number."""
    uses = Counter(label for source in sources for label in source.labels)
    names = [source.path.resolve().name for source in sources]
    for number, (source, name) in enumerate(zip(sources, names, strict=True), start=1):
        mark = name if names.count(name) == 1 else number
        renamed = {label: f"{label} ({mark})" for label in source.labels if uses[label] > 1}
        for cell in source.cells:
            for each in (cell, *cell.parts):
                each.label = renamed.get(each.label, each.label)
