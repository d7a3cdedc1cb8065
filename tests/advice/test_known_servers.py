"""Whole sweeps, with the real stopping rule and the real advice, judged against the truth.

`pytest -s` on this file prints the figures that docs/advice.md gives.
"""

import math
import multiprocessing
import os
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor

import pytest
from known_servers import FAMILIES, KnownServer
from virtual import VirtualRun

from locust_llm_reports.advice.comparison import compare
from locust_llm_reports.advice.regressions import check_gate
from locust_llm_reports.advice.results import analyze
from locust_llm_reports.curves.safety import obstacle

SERVERS_A_FAMILY = 34
# Other servers than the usual, to check that the rules were not fitted to those.
FIRST_SERVER = int(os.environ.get("LOCUST_LLM_FIRST_SERVER", 0))
LEAST_SHARES = {
    "the cap is within 15% of the slots": 0.90,
    "the stated range holds the knee": 0.95,
    "the advised replicas meet the SLO": 0.95,
    "they would with no headroom too": 0.85,
    "they are at most one or 15% too many": 0.90,
    "a rate 3% or more over capacity is not called safe": 1.0,
    "a rate 20% or more under capacity is called safe": 0.90,
    "a server beside itself gets no pick and no regression": 0.98,
    "the 95% interval holds the throughput": 0.93,
    "a clean run has no warning": 0.95,
}
_FINDINGS = {"failures", "overloaded"}  # these are the server's doing


def sweep(server, name, **options):
    return VirtualRun(server.folder / name, server.start(), profile=server.profile, **options)


def typed(levels):
    return ",".join(f"{level:g}" for level in levels)


def judge(server):
    levels = server.levels()
    sizes = server.number % 3 == 0
    slo = {"slo": server.slo()} if sizes else {}
    run = sweep(server, "first", users=typed(levels), seed=server.number, label="first", **slo)
    result = run.result()
    if result.shape.kind == "still_scaling":  # so do as the report says
        levels += result.shape.next_levels
        run = sweep(server, "first", resume=True, users=typed(result.shape.next_levels))
        result = run.result()
    truth = {level: server.closed_loop(level) for level in levels}
    yield from judge_cells(server, result, truth)
    yield from judge_knee(server, result, {level: each[0] for level, each in truth.items()})
    capacity = max(requests for _, requests in truth.values())
    if sizes:
        target = capacity * server.chance.uniform(3, 30)
        yield from judge_replicas(server, run.result(target_rate=f"{target:.4g}"))
    if server.number % 6 == 1 and server.family != "smooth":  # which has no plain capacity
        yield from judge_rates(server, capacity)
    if server.number % 6 in (2, 3):
        other = levels if server.chance.random() < 0.5 else server.levels()
        again = sweep(server, "again", users=typed(other), seed=1000, label="again", **slo)
        yield from judge_beside_itself([run.source(), again.source()])


def judge_cells(server, result, truth):
    for cell in result.curve.cells:
        low, high = cell.intervals["total_tokens_per_s"]
        tokens, _ = truth[cell.level]
        yield "the 95% interval holds the throughput", low * 0.997 <= tokens <= high * 1.003
    codes = {warning.code for cell in result.curve.cells for warning in cell.warnings}
    yield (
        "a clean run has no warning",
        codes <= (_FINDINGS if server.family == "shedding" else set()),
    )


def judge_knee(server, result, tokens):
    shape = result.shape
    if server.slots and not result.slo:
        close = shape.cap is not None and abs(shape.cap / server.slots - 1) <= 0.15
        yield "the cap is within 15% of the slots", close
    # These curves never fall, so the knee is in the range if its ends are on either side of 90%.
    enough, (low, high) = 0.9 * max(tokens.values()), shape.knee_between or (None, None)
    held = low is not None and tokens[low] <= enough * 1.003 and enough <= tokens[high] * 1.003
    yield "the stated range holds the knee", held


def judge_replicas(server, result):
    options, advised, (limit,) = result.source.options, result.replicas_needed, result.slo.limits
    target, usable = options.target_rate, 1 - options.headroom
    if not advised:
        yield "the advised replicas meet the SLO", False
        return
    bare = math.ceil(target / result.safe_rate)
    bare_is_enough = server.meets(limit, target / bare)
    yield "they would with no headroom too", bare_is_enough
    enough = bare_is_enough or server.meets(limit, target / advised)
    yield "the advised replicas meet the SLO", enough
    too_few = math.ceil(min(advised - 1, advised / 1.15)) - 1
    lean = too_few < 1 or not server.meets(limit, target / too_few / usable)
    yield "they are at most one or 15% too many", lean


def judge_rates(server, capacity):
    shares = (server.chance.uniform(0.5, 0.8), server.chance.uniform(1.03, 1.1))
    rates = [float(f"{share * capacity:.4g}") for share in shares]
    under, over = sweep(server, "rates", rate=typed(rates), seed=server.number).result().curve.cells
    yield "a rate 3% or more over capacity is not called safe", obstacle(over, None) is not None
    if server.family != "shedding":  # which refuses bunches long before its capacity
        yield "a rate 20% or more under capacity is called safe", obstacle(under, None) is None


def judge_beside_itself(sources):
    results = analyze(sources)
    (comparison,) = comparisons = compare(results)
    ranking, gate = comparison.ranking, check_gate(sources, results, comparisons, 0.10)
    alike = len(ranking.standings) == 2 and not ranking.is_decided and not gate.regressions
    yield "a server beside itself gets no pick and no regression", alike


def claims_on(server):
    return list(judge(server))


@pytest.mark.timeout(560)
def test_advice_holds_on_two_hundred_servers_whose_capacity_is_known(tmp_path):
    tried, missed = defaultdict(int), defaultdict(list)
    servers = [
        KnownServer(family, number, tmp_path / f"{family}-{number}")
        for number in range(FIRST_SERVER, FIRST_SERVER + SERVERS_A_FAMILY)
        for family in FAMILIES
    ]
    # At a low priority, so that tests in real time are not kept waiting.
    with ProcessPoolExecutor(2, multiprocessing.get_context("fork"), os.nice, (15,)) as pool:
        for server, claims in zip(servers, pool.map(claims_on, servers), strict=True):
            for claim, held in claims:
                tried[claim] += 1
                if not held:
                    missed[claim].append(str(server))
    shares = {claim: 1 - len(missed[claim]) / tried[claim] for claim in LEAST_SHARES}
    for claim, share in shares.items():
        print(
            f"{claim}: {share:.1%} of {tried[claim]}; not on {', '.join(missed[claim]) or 'none'}"
        )
    assert {claim: share for claim, share in shares.items() if share < LEAST_SHARES[claim]} == {}
