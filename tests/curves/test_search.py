import itertools

import pytest
from made_up_cells import cell

from locust_llm_core.slo import parse_slo
from locust_llm_reports.curves.curve import group_curves
from locust_llm_reports.curves.search import next_level
from locust_llm_reports.curves.shape import curve_shape


def server(seats, slowdown):
    """Requests a second. A full batch makes each step `slowdown` longer; further users queue."""
    return lambda users: min(users, seats) / (1 + slowdown * min(users, seats) / seats)


def search(measure, slo=None):
    made, level = [], 1
    while level:
        made.append(measure(level))
        level = next_level(made, slo, 10 - len(made))
    levels = [each.users for each in made]
    assert len(set(levels)) == len(levels) <= 10
    return curve_shape(group_curves(made)[0], slo), levels


@pytest.mark.parametrize("slowdown", [0, 1, 5])
def test_ten_cells_find_any_knee_from_8_to_512_within_15_percent(slowdown):
    knees = set()
    for seats in [*range(8, 40), *range(40, 900, 3)]:
        rate = server(seats, slowdown)
        enough = 0.9 * rate(seats)
        knee = next(users for users in itertools.count(1) if rate(users) >= enough * (1 - 1e-9))
        if 8 <= knee <= 512:
            knees.add(knee)
            reading, levels = search(lambda users, rate=rate: cell(users, 100 * rate(users)))
            assert knee <= reading.knee <= max(1.15 * knee, knee + 1), levels
    assert min(knees) == 8
    assert max(knees) >= 510


@pytest.mark.parametrize("limit", [3, 8, 20, 77, 300, 512])
def test_it_finds_the_slos_limit_when_that_comes_before_the_knee(limit):
    rate = server(2000, 1)
    slo = parse_slo(f"e2e_p95<{limit + 0.5}ms")
    reading, _ = search(lambda users: cell(users, 100 * rate(users), e2e_p95_ms=users), slo)
    assert limit / 1.15 <= reading.cap <= limit


def test_it_goes_no_higher_once_requests_fail():
    reading, levels = search(lambda users: cell(users, 100 * users, failed=300 * (users > 40)))
    first_failing = next(level for level in levels if level > 40)
    assert max(levels) == first_failing
    assert 35 <= reading.cap <= 40


def test_it_goes_no_higher_than_the_generator_can_hold():
    _, levels = search(lambda users: cell(users, 100 * users, invalid=users > 100))
    assert max(levels) == next(level for level in levels if level > 100)


def test_a_curve_that_bends_slowly_is_followed_until_it_is_flat():
    reading, levels = search(lambda users: cell(users, 100 * users / (1 + users / 20)))
    assert max(levels) > 500
    assert 135 <= reading.knee <= 207  # 180 on the whole curve, whose peak is never reached


def test_it_stops_at_once_when_nothing_succeeds():
    assert search(lambda users: cell(users, 0, failed=1000))[1] == [1]
