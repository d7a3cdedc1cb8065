"""The benchmarks under load: how exact the generator is, what a token costs, and its peers."""

import statistics
import sys

import numpy as np
import pandas as pd
from peers import PEERS, RUST_CLIENT
from tables import Figure, Table, figure, number
from trial import HERE, SECONDS

_MOST = 1024
_TURNS = 3  # of each tool, in turn, since the machine's speed drifts


def exactness(bench):
    runs = {f"{users:,} users": bench.ours(users) for users in bench.options.users}
    runs[f"{_MOST:,}, uneven"] = bench.ours(_MOST, pace="uneven")

    def row(name, target, measure):
        return [name, target, *map(measure, runs.values())]

    rows = [["", "Target", *runs], row("Streams held", "99%", held), row("Verdict", "", verdict)]
    for metric in ("ttft", "e2e"):
        for percent, limit in ((50, 0.1), (99, 1)):
            name = f"{metric.upper()} error for each request, p{percent}"
            errors = (run.error_ms(metric, percent) for run in runs.values())
            rows.append([name, f"under {limit} ms", *(figure(e, "ms", limit) for e in errors)])
    for percent in (50, 99):
        errors = (abs(run.itl_error(percent)) * 100 for run in runs.values())
        rows.append(
            [f"Error of ITL's p{percent}", "under 2%", *(figure(e, "%", 2) for e in errors)]
        )
    shares = (run.cell.get("itl_sample_share", 1) * 100 for run in runs.values())
    rows.append(["Gaps in ITL's sample", "", *(figure(share, "%") for share in shares)])
    yield Table("exactness", rows)


def held(run):
    return figure(run.held_percent, "%", least=99)


def verdict(run):
    cell = run.cell
    return Figure(f"`{cell['verdict']}` {cell['warnings']}".strip(), cell["verdict"] != "valid")


def cost(bench):
    def floor(users):
        program = [sys.executable, HERE / "floor.py"]
        return bench.trial("floor", lambda url, _: [*program, url.split(":")[2], users, SECONDS])

    tools = {"locust-llm": bench.ours, "The floor": floor}
    if bench.options.peers:
        tools[RUST_CLIENT.label] = lambda users: bench.peer(RUST_CLIENT, users)
    levels, costs = bench.options.users, {name: [] for name in tools}
    for users in levels:
        turns = [
            [run(users).loaded_us_per_token for run in tools.values()]
            for _ in range(_TURNS if users >= 512 else 1)
        ]
        for name, values in zip(tools, zip(*turns, strict=True), strict=True):
            costs[name].append(statistics.median(values))
    rows = [["CPU a token under load", *(f"{users:,} users" for users in levels)]]
    rows += [[name, *(figure(us, "µs") for us in values)] for name, values in costs.items()]
    if rust := costs.get(RUST_CLIENT.label):
        shares = zip(levels, np.divide(costs["locust-llm"], rust), strict=True)
        cells = (figure(share, "", 2 / 3 if users >= 512 else None) for users, share in shares)
        rows.append(["Ours over the Rust client's", *cells])
    yield Table("cost", rows)


def repeats(bench):
    rows = [["Prompt", "Runs that held 99% and were `valid`", "Least held", "Most memory"]]
    for tokens in (500, 16384):
        runs = [bench.ours(_MOST, seconds=10, tokens=(tokens, 100)) for _ in range(10)]
        good = sum(not (held(run).missed or verdict(run).missed) for run in runs)
        least = figure(min(run.held_percent for run in runs), "%")
        memory = figure(max(run.memory_mb for run in runs), "MB", below=400)
        rows.append([f"{tokens:,} tokens", Figure(f"{good} of 10", good < 9), least, memory])
    yield Table("repeats", rows)


# Each heading's unit, and how the best of several figures is picked.
_COMPARED = {
    "Streams held": ("", max),
    "TTFT error, p50": ("ms", min),
    "TTFT error, p99": ("ms", min),
    "CPU a token under load": ("µs", min),
    "CPU a token, whole run": ("µs", min),
    "Memory": ("MB", min),
    "Start to first request of the load": ("s", min),
}


def peers(bench):
    if not bench.options.peers:
        print("The peers are skipped: give --peers and --tokenizer.\n")
        return
    rows = [["Tool", "Streams", *_COMPARED]]
    for users in (256, _MOST):
        own = bench.ours(users)
        reported_ms = own.cell[["ttft_p50_ms", "ttft_p99_ms"]]
        tools = {"locust-llm": _compared(own, reported_ms, own.window)}
        for peer in PEERS:
            try:
                run = bench.peer(peer, users)
                tools[peer.label] = _compared(run, peer.ttft_ms(run.folder), (0, np.inf))
            except (RuntimeError, StopIteration, KeyError) as error:
                print(f"{peer.name} failed at {users} users: {error!r}", flush=True)
                rows.append([peer.label, f"{users:,}", *("failed" for _ in _COMPARED)])
        for name, figures in tools.items():
            rows.append([name, f"{users:,}", *(_cell(*each) for each in figures.items())])
    yield Table("peers", rows)
    yield _beside_the_best(pd.DataFrame(tools).T)


def _compared(run, reported_ms, measured):
    """Return a tool's figures. Its error is the percentile that it reports, less the true one."""
    counted = run.truth["whole"] & run.truth["began"].between(*measured)
    errors = np.array(reported_ms, float) - run.true_ms("ttft")[counted].quantile([0.5, 0.99])
    costs = run.loaded_us_per_token, run.whole_us_per_token, run.memory_mb
    return dict(zip(_COMPARED, (run.held(), *errors.abs(), *costs, run.to_load_s), strict=True))


def _cell(heading, value):
    return f"{number(value)} {_COMPARED[heading][0]}".strip()


def _beside_the_best(tools):
    rows = [[f"At {_MOST:,} streams", "locust-llm", "The best other tool", "Which"]]
    others = tools.drop("locust-llm")
    for heading, (_, pick) in _COMPARED.items():
        best = pick(others.index, key=others[heading].get)
        cells = (_cell(heading, tools.loc[name, heading]) for name in ("locust-llm", best))
        rows.append([heading, *cells, best])
    return Table("best peer", rows)
