"""The time for a whole task, and each turn's figures, from rows whose truth is known."""

import msgspec
import numpy as np
import pandas as pd
import pytest

from locust_llm_core.runfolder.measurement import Measurement
from locust_llm_reports.cells.rows import Rows
from locust_llm_reports.cells.turns import task_figures, turn_figures
from locust_llm_reports.cells.window import Window


def tasks_until(stop_s, turns_of):
    """A task begins every 20 ms. Each turn takes 0.9 s, and then its tool takes 0.1 s."""
    rows = [
        Measurement(
            conversation=number // 2 + 1,
            worker=number % 2,
            turn=turn + 1,
            turns=turns,
            sent_at=at,
            ttft_ms=10.0 * (turn + 1),
            e2e_ms=900.0,
            open_ms=min(0.9, stop_s - at) * 1e3,
            status="ok" if at + 0.9 <= stop_s else "cancelled",
            input_tokens=100 * (turn + 1),
            cached_tokens=100 * turn or None,
        )
        for number in range(int(stop_s * 50))
        for turns in [turns_of(number)]
        for turn in range(turns)
        if (at := number / 50 + turn) < stop_s
    ]
    return Rows.of(pd.DataFrame(map(msgspec.structs.asdict, rows))).in_order_sent()


def test_a_window_that_ends_more_short_tasks_than_long_ones_still_gives_their_true_median():
    rows = tasks_until(13, lambda number: 2 if number % 5 < 2 else 10)
    finished = rows.where(rows.ok & (rows["turn"] == rows["turns"]))
    assert np.median(finished["turns"]) == 2
    figures = task_figures(rows, Window(2, 12))
    assert (figures["task_p50_ms"], figures["task_p95_ms"]) == pytest.approx((9900, 9900))


def test_no_time_is_given_while_most_tasks_outlast_the_cell():
    figures = task_figures(tasks_until(6, lambda n: 2 if n % 5 < 2 else 10), Window(1, 5))
    assert list(figures) == ["tasks"]


def test_turns_are_apart_and_late_ones_share_a_row():
    turns = turn_figures(tasks_until(14, lambda _: 12).succeeded)
    assert [(each.first_turn, each.last_turn) for each in turns[-2:]] == [(8, 8), (9, 12)]
    assert [(each.ttft_p50_ms, each.cache_hit_share) for each in turns[:2]] == [(10, 0), (20, 0.5)]
