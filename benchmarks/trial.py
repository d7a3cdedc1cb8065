"""Runs one command on one core against the metronome on another, and sets it beside the truth."""

import contextlib
import itertools
import json
import os
import subprocess
import sys
import time
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd
import psutil

HERE = Path(__file__).resolve().parent
LOCUST_LLM = str(Path(sys.executable).with_name("locust-llm"))
SERVER_CORE, CLIENT_CORE = sorted(os.sched_getaffinity(0))[:2]
QUIET = {"HF_HUB_DISABLE_TELEMETRY": "1", "DO_NOT_TRACK": "1", "VLLM_NO_USAGE_STATS": "1"}
AS_INSTALLED = {"PYTHONDONTWRITEBYTECODE": ""}  # or a checkout is compiled anew at every start
SECONDS, LONGEST_S = 20, 400


@dataclass
class Trial:
    folder: Path
    started_at: float
    usage: pd.DataFrame  # at, cpu_s and memory_mb of the process tree; root_cpu_s and root_mb
    truth: pd.DataFrame  # the server's log, without preflight's requests
    first_request_at: float

    @property
    def middle(self):
        """The middle half of the load, which is clear of any tool's ramps."""
        begin, end = self.truth["began"].min(), self.truth["last"].max()
        return begin + (end - begin) / 4, end - (end - begin) / 4

    def overlap_s(self, column, begin, end):
        return (self.truth["last"].clip(upper=end) - self.truth[column].clip(lower=begin)).clip(0)

    def held(self, window=None):
        begin, end = window or self.middle
        return self.overlap_s("began", begin, end).sum() / (end - begin)

    def cpu_s_between(self, begin, end, column="cpu_s"):
        return float(np.diff(np.interp([begin, end], self.usage["at"], self.usage[column]))[0])

    @property
    def loaded_us_per_token(self):
        streaming_s = (self.truth["last"] - self.truth["first"]).clip(lower=1e-9)
        tokens = (self.overlap_s("first", *self.middle) / streaming_s * self.truth["tokens"]).sum()
        return self.cpu_s_between(*self.middle) / tokens * 1e6

    @property
    def whole_us_per_token(self):
        return self.usage["cpu_s"].max() / self.truth["tokens"].sum() * 1e6

    @property
    def memory_mb(self):
        return self.usage["memory_mb"].max()

    @property
    def to_load_s(self):
        return self.truth["began"].min() - self.started_at

    def true_ms(self, metric):
        return (self.truth["first" if metric == "ttft" else "last"] - self.truth["began"]) * 1e3


class OurTrial(Trial):
    """One of locust-llm, whose run folder can be set beside the truth request by request."""

    @cached_property
    def cell(self):
        return pd.read_csv(self.folder / "run/summary.csv", keep_default_na=False).iloc[0]

    @cached_property
    def window(self):
        record = json.loads((self.folder / "run/run.json").read_text())["cells"][-1]
        return record["window_start"], record["window_end"]

    @property
    def held_percent(self):
        return self.held(self.window) / self.cell["users"] * 100

    def error_ms(self, metric, percent):
        rows = pd.read_csv(self.folder / "run/requests.csv").set_index("request_id")
        errors = rows[f"{metric}_ms"] - self.true_ms(metric).set_axis(self.truth["id"])
        return errors.dropna().abs().quantile(percent / 100)

    def itl_error(self, percent):
        """Return the reported percentile's error, as a share of that of all the true gaps."""
        times = np.fromfile(self.folder / "truth.times")
        begun = self.truth[self.truth["whole"] & self.truth["began"].between(*self.window)]
        spans = zip(begun["times_from"], begun["tokens"], strict=True)
        gaps_s = np.concatenate([np.diff(times[start : start + size]) for start, size in spans])
        return self.cell[f"itl_p{percent}_ms"] / np.percentile(gaps_s * 1e3, percent) - 1


def watch(command, folder):
    """Sample the process tree until it ends. Memory is proportional, so nothing counts twice."""
    cpu_s, samples = {}, []
    with open(folder / "output.txt", "w") as output:
        root = psutil.Popen(
            ["taskset", "-c", str(CLIENT_CORE), *map(str, command)],
            cwd=folder,
            env=os.environ | QUIET | AS_INSTALLED,
            stdout=output,
            stderr=output,
        )
    began = time.time()
    tree, megabytes = [root], {}
    while root.poll() is None:
        with contextlib.suppress(psutil.Error):
            thorough = len(samples) % 10 == 0  # dear, and this shares the server's core
            if thorough:
                tree, megabytes = [root, *root.children(recursive=True)], {}
            for process in tree:
                with contextlib.suppress(psutil.Error):
                    cpu_s[process.pid] = sum(process.cpu_times()[:2])
                    if thorough:
                        megabytes[process.pid] = process.memory_full_info().pss / 1e6
                    if time.time() > began + LONGEST_S:
                        process.kill()
        own = (cpu_s.get(root.pid, 0), megabytes.get(root.pid, 0))
        samples.append((time.time(), sum(cpu_s.values()), sum(megabytes.values()), *own))
        time.sleep(0.05)
    return pd.DataFrame(samples, columns=["at", "cpu_s", "memory_mb", "root_cpu_s", "root_mb"])


class Bench:
    """Runs trials, each in a folder of its own."""

    def __init__(self, folder, options):
        self.folder, self.options = folder, options
        self._numbers = itertools.count(1)

    def new_folder(self, name):
        (folder := self.folder / f"{next(self._numbers):03}-{name}").mkdir()
        return folder

    def ours(
        self, users, *flags, seconds=SECONDS, tokens=(500, 100), before=(), subcommand="run", **pace
    ):
        def command(url, _):
            lengths = ("--input-tokens", tokens[0], "--output-tokens", tokens[1])
            load = ("--profile", "generation", "--users", users, "--duration", seconds, *lengths)
            program = (*before, self.options.command, subcommand)
            return [*program, "--host", url, "--out", "run", *load, *flags]

        return OurTrial(**vars(self.trial(f"ours-{users}", command, **pace)))

    def peer(self, peer, users):
        program = self.options.peers.resolve() / f"v-{peer.name}/bin/{peer.name}"
        tokenizer = str(self.options.tokenizer.resolve())
        return self.trial(
            f"{peer.name}-{users}",
            lambda url, folder: [program, *peer.flags(url, users, tokenizer, folder)],
        )

    def trial(self, name, command_for, first_ms=200, gap_ms=20, pace="even"):
        folder = self.new_folder(name)
        log = folder / "truth.json"
        serving = [sys.executable, HERE / "metronome.py", log, str(first_ms), str(gap_ms), pace]
        with subprocess.Popen(serving, stdout=subprocess.PIPE, text=True) as server:
            try:
                command = command_for(server.stdout.readline().strip(), folder)
                started_at, usage = time.time(), watch(command, folder)
            finally:
                server.terminate()
        truth = pd.DataFrame(json.loads(log.read_text()))
        if truth.empty:
            raise RuntimeError(f"no load was made: see {folder / 'output.txt'}")
        load = truth[~truth["id"].str.startswith("preflight")]
        return Trial(folder, started_at, usage, load, truth["began"].min())
