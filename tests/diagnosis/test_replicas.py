"""Replicas are shown one by one, with a warning only when they truly differ."""

import numpy as np
import pandas as pd
import pytest

from locust_llm_reports.cells.rows import Rows
from locust_llm_reports.cells.window import Window
from locust_llm_reports.diagnosis.replicas import compare_replicas


def sent(replica, tpot_ms, count=30, **fields):
    facts = {"profile": "p", "status": "ok", "ttft_ms": 100.0, "output_tokens": 11, "turns": 1}
    facts |= {"replica": replica, "e2e_ms": 100.0 + 10 * tpot_ms, "first_tokens": 1, "frames": 11}
    return pd.DataFrame(facts | fields, index=range(count))


def compare(*rows, **finished):
    scrapes = pd.DataFrame(
        {"at": at, "replica": name, "finished": 50 + at * count}
        for name, count in finished.items()
        for at in (0, 1)
    )
    requests = Rows.of(pd.concat(rows).assign(sent_at=0.5))
    figures, warnings = compare_replicas(requests, scrapes, Window(0, 1))
    return figures, " ".join(f"{each.code}: {each.evidence}" for each in warnings if each.fix)


def test_a_slow_host_is_shown_and_named():
    figures, said = compare(sent("a", 20), sent("b", 50, count=12), a=29)
    assert [(f.replica, f.requests, f.tpot_p50_ms, f.server_finished) for f in figures] == [
        ("a", 30, 20, 29),
        ("b", 12, 50, None),
    ]
    assert said == "replicas_differ: The median TPOT is 50.0 ms on b, and 20.0 ms on a."


def test_a_failing_host_is_named():
    said = compare(sent("a", 20), sent("b", 20), sent("b", 20, status="http_error"))[1]
    assert "50% of requests failed on b, and 0% on a" in said


def test_like_hosts_and_hosts_with_their_own_profiles_get_no_warning():
    draw = np.random.default_rng(0)
    for _ in range(20):
        assert not compare(*(sent(name, draw.lognormal(3, 0.7, 12), 12) for name in "abc"))[1]
    assert not compare(sent("a", 20), sent("b", 50, profile="q"))[1]


@pytest.mark.parametrize(
    ("a", "b", "start"),
    [
        (100, 1, "replica_idle: b stood idle"),
        (300, 100, "replicas_differ: a finished 300"),
        (3, 0, ""),
        (13, 7, ""),
    ],
)
def test_behind_a_gateway_the_replicas_own_counts_tell(a, b, start):
    figures, said = compare(sent("", 20), a=a, b=b)
    assert [each.server_finished for each in figures] == [a, b]
    assert said.startswith(start) and bool(said) == bool(start)


def test_one_server_has_no_table():
    assert compare(sent("", 20), a=30) == ([], "")
