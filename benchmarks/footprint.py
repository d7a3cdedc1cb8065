"""The benchmarks of everything but the tokens: start-up, memory, reports, the page, the master."""

import os
import random
import resource
import shutil
import socket
import statistics
import subprocess
import time
import timeit
from concurrent.futures import ThreadPoolExecutor

import msgspec
from load import held, verdict
from playwright.sync_api import sync_playwright
from tables import Table, figure
from trial import AS_INSTALLED, SECONDS, watch

from locust_llm.client.target import Target
from locust_llm_core.runfolder.measurement import Measurement
from locust_llm_core.runfolder.records import CellRecord, RunInfo, write_run_info
from locust_llm_core.runfolder.writer import append_requests
from locust_llm_core.workload.files.loading import load_workload
from locust_llm_core.workload.generator import RequestGenerator
from locust_llm_core.workload.prompts import CANDIDATE_WORDS, Calibration

_HEADINGS = ["", "Target", "Measured"]


def start_up(bench):
    runs = [bench.ours(1, seconds=0.5, tokens=(500, 2)) for _ in range(5)]
    first_s = statistics.median(run.first_request_at - run.started_at for run in runs)
    load_s = statistics.median(run.to_load_s for run in runs)
    helping = [bench.options.command, "run", "--help"]
    helps_s = timeit.repeat(
        lambda: subprocess.run(helping, capture_output=True, env=os.environ | AS_INSTALLED),
        number=1,
    )
    rows = [
        ["To the first request, which is preflight's", "under 1 s", figure(first_s, "s", 1)],
        ["To the first request of the load", "", figure(load_s, "s")],
        ["`run --help`", "under 0.3 s", figure(statistics.median(helps_s), "s", 0.3)],
    ]
    yield Table("start-up", [_HEADINGS, *rows])


def size(bench):
    rows = [_HEADINGS, _prompt_cost(), *_slow_streams(bench), _memory_growth(bench)]
    for requests in (250_000, 1_000_000):
        _invent_run(folder := bench.new_folder("report"), requests)
        began, usage = time.time(), watch([bench.options.command, "report", folder], folder)
        took = figure(time.time() - began, "s", below=20)
        assert (folder / "report.html").exists(), f"see {folder / 'output.txt'}"
        memory = figure(usage["memory_mb"].max(), "MB", below=1500)
        rows += [[f"A report on {requests:,} requests", "under 20 s", took]]
        rows += [["Its memory", "under 1.5 GB", memory]]
    yield Table("size", rows)


def _prompt_cost():
    workload = load_workload("generation").with_lengths(16384, None)
    calibration = Calibration(list(CANDIDATE_WORDS), {"generation": 9})
    generator = RequestGenerator(
        workload, calibration, seed=0, run_key="k", cell=1, worker=0, workers=1
    )
    target = Target(host="", timeout_s=1, api_key_env="")
    took_ms = timeit.timeit(
        lambda: msgspec.json.encode(target.body(next(generator.conversation()))), number=1000
    )
    return ["Building a 16,384-token request", "under 0.3 ms", figure(took_ms, "ms", below=0.3)]


def _slow_streams(bench):
    limit = ("prlimit", f"--nofile=1024:{resource.getrlimit(resource.RLIMIT_NOFILE)[1]}")
    run = bench.ours(4096, before=limit, gap_ms=200)
    name = "4,096 streams at 200 ms a token, from a soft limit of 1,024 open files"
    return [[name, "99% held", held(run)], ["Its verdict", "`valid`", verdict(run)]]


def _memory_growth(bench):
    run = bench.ours(1024, seconds=120)
    usage, (start, end) = run.usage.set_index("at")["root_mb"], run.window
    early, late = usage[start + 10 : start + 20].median(), usage[end - 10 : end].median()
    name = f"Growth from {early:.0f} MB, over 100 s at 1,024 users"
    return [name, "under 3 MB", figure(late - early, "MB", below=3)]


def _invent_run(folder, requests, cells=8):
    info, chance = RunInfo(label="invented", state="finished"), random.Random(0)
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


def master(bench):
    """Yield the master's own CPU, for many rows from few workers and for few rows from many."""
    flood = bench.ours(64, "--processes", 2, tokens=(50, 3), first_ms=10, gap_ms=1)
    count = flood.truth["began"].between(*flood.window).sum()
    per_cpu_s = count / flood.cpu_s_between(*flood.window, "root_cpu_s")
    crowd = bench.ours(256, "--processes", 16)
    share = crowd.cpu_s_between(*crowd.window, "root_cpu_s") / SECONDS / 16
    pace = f"at {count / SECONDS:,.0f} rows a second from two workers"
    rows = [
        [f"Rows for each second of the master's CPU, {pace}", figure(round(per_cpu_s, -3), "")],
        ["A core's share for each of 16 lightly loaded workers", figure(share * 100, "%")],
    ]
    yield Table("master", [["", "Measured"], *rows])


def web_page(bench):
    if not (chromium := shutil.which("chromium")):
        print("The web page is skipped: install chromium.\n")
        return
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    flags = ("--web-port", port, "--autostart", "--autoquit", 0)
    rows = [["The LLM tab", "Streams held", "TTFT error, p50", "p99", "CPU a token under load"]]
    with sync_playwright() as playwright, ThreadPoolExecutor() as threads:
        page = playwright.chromium.launch(executable_path=chromium).new_page()
        for state in ("Closed", "Open"):
            earlier = set(bench.folder.glob("*/run"))
            running = threads.submit(bench.ours, 256, *flags, subcommand="web")
            while not running.done() and set(bench.folder.glob("*/run")) == earlier:
                time.sleep(0.1)
            if state == "Open":
                page.goto(f"http://127.0.0.1:{port}/")
                page.locator(".llm-plot path").first.wait_for(state="attached")
            run = running.result()
            errors = (figure(run.error_ms("ttft", p), "ms", ms) for p, ms in ((50, 0.1), (99, 1)))
            rows.append([state, held(run), *errors, figure(run.loaded_us_per_token, "µs")])
    yield Table("web page", rows)
