"""`make bench`: the figures of docs/benchmarks.md. It needs Linux, and two idle cores."""

import argparse
import json
import os
import random
import resource
import shutil
import socket
import statistics
import subprocess
import sys
import tempfile
import time
import timeit
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import msgspec
import numpy as np
import pandas as pd
from peers import PEERS, SECONDS
from playwright.sync_api import sync_playwright
from trial import HERE, LOCUST_LLM, SERVER_CORE, trial, watch

from locust_llm.client.target import Target
from locust_llm_core.runfolder.measurement import Measurement
from locust_llm_core.runfolder.records import CellRecord, RunInfo, write_run_info
from locust_llm_core.runfolder.writer import append_requests
from locust_llm_core.workload.files.loading import load_workload
from locust_llm_core.workload.generator import RequestGenerator
from locust_llm_core.workload.prompts import CANDIDATE_WORDS, Calibration

missed = []


def show(name, value, unit, below=None, least=None):
    good = (below is None or value < below) and (least is None or value >= least)
    target = f"under {below:,}" if below else f"at least {least:,}" if least else ""
    verdict = f"  ({target}: {'met' if good else 'MISSED'})" if target else ""
    print(f"  {name:<52}{value:>10,.{3 if value < 10 else 1}f} {unit}{verdict}", flush=True)
    missed.extend([] if good else [name])


def ours(folder, users, *flags, seconds=SECONDS, tokens=(500, 100), **pace):
    def command(url):
        lengths = ("--input-tokens", tokens[0], "--output-tokens", tokens[1])
        load = ("--profile", "generation", "--users", users, "--duration", seconds, *lengths)
        return [LOCUST_LLM, "run", "--host", url, "--out", "run", *load, *flags]

    return trial(folder, command, **pace)


def window(result):
    (record,) = json.loads((result.folder / "run/run.json").read_text())["cells"]
    return record["window_start"], record["window_end"]


def show_held(result, users):
    (cell,) = pd.read_csv(result.folder / "run/summary.csv", keep_default_na=False).itertuples()
    show(f"{users:,} users: streams held", result.held(window(result)) / users * 100, "%", least=99)
    show(f"{users:,} users: valid cells {cell.warnings}", cell.verdict == "valid", "", least=1)


def show_error(result, name):
    rows = pd.read_csv(result.folder / "run/requests.csv").set_index("request_id")
    true_ms = result.true_ttft_ms.set_axis(result.truth["id"])
    error_ms = (rows["ttft_ms"] - true_ms).dropna().abs()
    show(f"{name}: TTFT error, p50", error_ms.quantile(0.5), "ms", below=0.1)
    show(f"{name}: TTFT error, p99", error_ms.quantile(0.99), "ms", below=1)


def exactness(folder, options):
    for users in options.users:
        result = ours(folder / f"ours-{users}", users)
        show_held(result, users)
        show_error(result, f"{users:,} users")
        itl_ms = pd.read_csv(result.folder / "run/summary.csv")["itl_p99_ms"][0]
        show(f"{users:,} users: ITL p99, of gaps meant to be 20", itl_ms, "ms", below=25)
        floor = trial(
            folder / f"floor-{users}",
            lambda url, n=users: [sys.executable, HERE / "floor.py", url.split(":")[2], n, SECONDS],
        )
        own_us, floor_us = result.loaded_us_per_token, floor.loaded_us_per_token
        name = f"{users:,} users: CPU a token, {own_us:.1f} us over {floor_us:.1f}"
        show(name, own_us / floor_us, "x the floor", below=1.5)


def peers(folder, options):
    """A tool's error here is the percentile that it reports, less the true one."""
    if not (options.peers and options.tokenizer):
        print("  skipped: give --peers and --tokenizer")
        return
    print("  tool, users, held, TTFT error p50 and p99 (ms), CPU a token (us), memory (MB)")
    for users in options.users:
        own = ours(folder / f"ours-{users}", users)
        summary = pd.read_csv(own.folder / "run/summary.csv").iloc[0]
        _show_tool("locust-llm", users, own, summary[["ttft_p50_ms", "ttft_p99_ms"]], window(own))
        costs = []
        for peer in PEERS:
            home, program = folder / f"{peer.name}-{users}", f"v-{peer.name}/bin/{peer.name}"

            def command(url, peer=peer, users=users, home=home, program=program):
                flags = peer.flags(url, users, str(options.tokenizer.resolve()), home)
                return [options.peers.resolve() / program, *flags]

            try:
                result = trial(home, command)
                _show_tool(peer.name, users, result, peer.ttft_ms(home), (0, np.inf))
                costs.append(result.whole_us_per_token)
            except (RuntimeError, StopIteration, KeyError) as error:
                print(f"  {peer.name} failed at {users} users ({error!r}): see {home}")
        if users == 256 and costs:
            share = own.whole_us_per_token / min(costs)
            show("256 users: CPU a token, whole run", share, "x the best peer", below=0.25)


def _show_tool(name, users, result, reported_ms, measured):
    counted = result.truth["whole"] & result.truth["began"].between(*measured)
    p50, p99 = np.array(reported_ms, float) - result.true_ttft_ms[counted].quantile([0.5, 0.99])
    print(
        f"  {name:<15}{users:>6}{result.held():>8.0f}{p50:>10.2f}{p99:>10.2f}"
        f"{result.whole_us_per_token:>8.1f}{result.usage['memory_mb'].max():>8.0f}",
        flush=True,
    )


def long_prompts(folder, _):
    result = ours(folder / "ours", 1024, tokens=(16384, 100))
    show_held(result, 1024)
    show("memory, all processes", result.usage["memory_mb"].max(), "MB", below=400)
    workload = load_workload("generation").with_lengths(16384, None)
    calibration = Calibration(list(CANDIDATE_WORDS), {"generation": 9})
    script = RequestGenerator(
        workload, calibration, seed=0, run_key="k", cell=1, worker=0, workers=1
    )
    target = Target(host="", timeout_s=1, api_key_env="")
    seconds = timeit.timeit(
        lambda: msgspec.json.encode(target.body(next(script.conversation()))), number=1000
    )
    show("building and encoding a prompt", seconds, "ms", below=0.3)


def slow_streams(folder, _):
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]

    def command(url):
        load = ("--profile", "generation", "--output-tokens", 100, "--users", 4096)
        limit = ("prlimit", f"--nofile=1024:{hard}")
        return [*limit, LOCUST_LLM, "run", "--host", url, "--out", "run", *load, "--duration", 20]

    show_held(trial(folder / "ours", command, gap_ms=200), 4096)


def start_up(folder, _):
    results = [ours(folder / str(n), 1, seconds=0.5, tokens=(500, 2)) for n in range(5)]
    logs = [pd.read_json(result.folder / "truth.json") for result in results]
    firsts = [log["began"].min() - r.started_at for log, r in zip(logs, results, strict=True)]
    loads = [result.truth["began"].min() - result.started_at for result in results]
    show("first request (preflight's)", statistics.median(firsts), "s", below=1.5)
    show("first request of the load", statistics.median(loads), "s", below=1.5)
    helps = timeit.repeat(
        lambda: subprocess.run([LOCUST_LLM, "run", "--help"], capture_output=True), number=1
    )
    show("run --help", statistics.median(helps), "s", below=0.3)


def memory(folder, _):
    result = ours(folder / "ours", 1024, seconds=180)
    usage, (start, end) = result.usage.set_index("at")["root_mb"], window(result)
    early, late = usage[start + 20 : start + 30].median(), usage[end - 10 : end].median()
    show(f"growth from {early:.0f} MB, over 150 s at 1,024 users", late - early, "MB", below=3)


def report(folder, _):
    for requests in (250_000, 500_000, 1_000_000):
        _invent_run(run := folder / str(requests), requests)
        began, usage = time.time(), watch([LOCUST_LLM, "report", run], run)
        assert (run / "report.html").exists(), f"see {run / 'output.txt'}"
        show(f"{requests:,} requests: time", time.time() - began, "s", below=20)
        show(f"{requests:,} requests: memory", usage["memory_mb"].max(), "MB", below=1500)


def _invent_run(folder, requests, cells=8):
    folder.mkdir()
    info, chance, each = RunInfo(label="invented", state="finished"), random.Random(0), 0
    for cell in range(1, cells + 1):
        start, each = cell * 1e4, requests // cells
        record = CellRecord(cell=cell, profile="p", users=2**cell, rows=each, state="finished")
        record.window_start, record.window_end = start + 10, start + 990
        info.cells.append(record)
        rows = []
        for number in range(each):
            row = Measurement(request_id=f"0123abcd-{cell}.1-0-{number}", profile="p", cell=cell)
            row.sent_at, row.wait_ms = round(start + 1e3 * number / each, 6), 0.1
            row.ttft_ms = round(chance.uniform(100, 300), 3)
            row.e2e_ms = row.open_ms = round(chance.uniform(2000, 3000), 3)
            row.input_tokens, row.output_tokens, row.frames = 500, 100, 100
            rows.append(row)
        append_requests(folder, rows)
    write_run_info(folder, info)


def master(folder, _):
    """The master's own CPU, for many rows from few workers and for few rows from many."""
    flood = ours(folder / "rows", 64, "--processes", 2, tokens=(50, 3), first_ms=10, gap_ms=1)
    rows = flood.truth["began"].between(*window(flood)).sum()
    cpu_s = flood.cpu_s_between(*window(flood), "root_cpu_s")
    show(f"rows a CPU second, at {rows / SECONDS:,.0f} rows a second", rows / cpu_s, "")
    crowd = ours(folder / "workers", 256, "--processes", 16)
    cpu_s = crowd.cpu_s_between(*window(crowd), "root_cpu_s")
    show("a core's share for each of 16 workers", cpu_s / SECONDS / 16 * 100, "%")


def web_page(folder, _):
    """The browser shares the server's core."""
    if not (chromium := shutil.which("chromium")):
        print("  skipped: install chromium")
        return
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]

    def command(url):
        load = ("--profile", "generation", "--output-tokens", 100, "--users", 256)
        page = ("--web-port", port, "--autostart", "--autoquit", 0)
        return [LOCUST_LLM, "web", "-H", url, "--out", "run", *load, "--duration", SECONDS, *page]

    with sync_playwright() as playwright, ThreadPoolExecutor() as threads:
        page = playwright.chromium.launch(executable_path=chromium).new_page()
        for state in ("closed", "open"):
            running = threads.submit(trial, folder / state, command)
            while not (running.done() or (folder / state / "run").exists()):
                time.sleep(0.1)
            if state == "open":
                page.goto(f"http://127.0.0.1:{port}/")
                page.locator(".llm-plot path").first.wait_for(state="attached")
            result = running.result()
            show_held(result, 256)
            show_error(result, f"page {state}")
            show(f"page {state}: CPU a token", result.loaded_us_per_token, "us")


PARTS = [exactness, long_prompts, slow_streams, start_up, memory, report, master, web_page, peers]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    names = [part.__name__ for part in PARTS]
    parser.add_argument("--only", nargs="+", choices=names, default=names)
    parser.add_argument("--users", nargs="+", type=int, default=[64, 256, 1024])
    parser.add_argument("--peers", type=Path, help="holds an environment v-TOOL for each peer")
    parser.add_argument("--tokenizer", type=Path, help="any model's folder; the peers need one")
    options = parser.parse_args()
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    os.sched_setaffinity(0, {SERVER_CORE})
    root = Path(tempfile.mkdtemp(prefix="locust-llm-bench-"))
    for part in PARTS:
        if part.__name__ in options.only:
            print(part.__name__.replace("_", " "), flush=True)
            (root / part.__name__).mkdir()
            part(root / part.__name__, options)
    print(f"Targets missed: {len(missed)}. The runs are in {root}")
    return bool(missed)


if __name__ == "__main__":
    sys.exit(main())
