from pathlib import Path

import pytest
from made_up_cells import cells

from locust_llm_reports.advice.comparison import compare
from locust_llm_reports.advice.regressions import check_gate
from locust_llm_reports.advice.results import Source, analyze
from locust_llm_reports.cells.warnings import CellWarning
from locust_llm_reports.content.comparison import pick
from locust_llm_reports.options import AdviceOptions

CURVE = {1: 100, 8: 700, 32: 1000, 128: 1000}


def source(label, factor=1.0, curve=CURVE, price=None, replicas=1, **shared):
    made = cells({users: rate * factor for users, rate in curve.items()}, label=label, **shared)
    return Source(Path(label), made, AdviceOptions(replicas=replicas, price_per_hour=price))


def compared(*sources):
    return compare(analyze(sources))


def test_a_multipliers_interval_combines_both_errors():
    (comparison,) = compared(source("a", error=0.03), source("b", 2, error=0.04))
    change = comparison.differences[0].ratios["total_tokens_per_s"]
    assert change == pytest.approx((2, 1.9, 2.1))


@pytest.mark.parametrize(
    ("sources", "headline"),
    [
        ((source("a"), source("b", 2)), "Pick b: 2.00x the throughput of a per replica."),
        ((source("a"), source("b", 0.5), source("c", 0.8)), "Pick a: 1.25x the throughput of c"),
        ((source("a"), source("b", 1.02)), "perform alike"),
        ((source("a", error=0.1), source("b", 1.1, error=0.1)), "perform alike"),
        ((source("a", price=1), source("b", 2, price=4)), "Pick a: 2.00x the throughput of b for"),
        ((source("a"), source("b", 2, failed=100)), "Pick a: no other has a safe level."),
        ((source("a"), source("b", 2, replicas=2)), "not comparable"),
        ((source("a"), source("b", curve={1: 100, 8: 700})), "perform alike"),
    ],
)
def test_the_pick_follows_safe_throughput_beyond_the_error_bars(sources, headline):
    assert headline in pick(compared(*sources)).headline


@pytest.mark.parametrize(
    ("curve", "words"),
    [
        ({1: 200, 8: 1450, 32: 2000, 128: 2000}, "They scale alike"),
        ({1: 100, 8: 300, 32: 600, 128: 1000}, "They scale differently"),
        ({1: 100, 8: 300, 32: 600, 128: 1000}, "about 19 users, and b is still scaling at 128"),
    ],
)
def test_curves_scale_alike_only_if_they_do_at_every_level(curve, words):
    assert words in " ".join(pick(compared(source("a"), source("b", curve=curve))).sentences)


@pytest.mark.parametrize(
    ("candidate", "figures"),
    [
        ({"factor": 0.8}, {"total_tokens_per_s"}),
        ({"factor": 0.95}, set()),
        ({"factor": 0.8, "error": 0.3}, set()),
        ({"factor": 1.5, "ttft_p95_ms": 50}, set()),
        ({"ttft_p95_ms": 120}, {"ttft_p95_ms"}),
        ({"failed": 50}, {"failed"}),
    ],
)
def test_a_regression_is_worse_than_the_limit_and_than_chance(candidate, figures):
    after = source("after", **{"ttft_p95_ms": 100} | candidate)
    sources = [source("before", ttft_p95_ms=100), after]
    gate = check_gate(sources, findings := analyze(sources), compare(findings), 0.10)
    assert {found.figure for found in gate.regressions} == figures


def test_a_curve_that_falls_behind_is_not_said_to_be_still_scaling():
    behind = source("b", curve={1: 100, 8: 800, 32: 2000, 128: 4000})
    behind.cells[-1].warnings.append(CellWarning("overloaded", "The queue grew."))
    said = pick(compared(source("a"), behind)).sentences
    assert "a stops scaling at about 19 users, and b falls behind at 128 users." in said
