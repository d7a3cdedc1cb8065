"""A cell's life, step by step, with no clock."""

import math

from locust_llm.master.cell.phases import AskIfEnough, CellPhases, Finish, Phase, Progress, Timing
from locust_llm_core.runfolder.keys import Burst, Rate, Users


def at(now, ended_before, **changes):
    usual = {"ramped": True, "users": 4, "rows": 1, "answered_before": now, "exhausted": False}
    return Progress(now=now, ended_before=ended_before, **usual | changes)


def test_a_window_begins_after_the_first_requests_and_closes_after_its_own():
    phases = CellPhases(Users(4), Timing(duration_s=5), 0)
    assert (phases.advance(at(1, 0, ramped=False)), phases.phase) == (None, Phase.STARTING)
    assert (phases.advance(at(2, 0.5)), phases.phase) == (None, Phase.WARMING_UP)
    assert (phases.advance(at(4, 2)), phases.phase, phases.start) == (None, Phase.MEASURING, 4)
    assert (phases.advance(at(10, 8)), phases.phase) == (None, Phase.FINISHING)
    assert phases.advance(at(11, 9)) == Finish((4, 9))


def test_a_short_warm_up_still_waits_for_the_first_tokens():
    phases = CellPhases(Users(4), Timing(duration_s=5, warmup_s=0), 0)
    phases.advance(at(2, 0, answered_before=1))
    assert phases.start is None
    phases.advance(at(3, 0))
    assert phases.start == 3


def test_a_long_warm_up_is_kept():
    phases = CellPhases(Users(4), Timing(duration_s=5, warmup_s=30), 0)
    phases.advance(at(3, 3))
    assert (phases.start, phases.phase) == (30, Phase.WARMING_UP)


def test_an_open_loop_is_not_loaded_until_a_request_has_ended():
    phases = CellPhases(Rate(4), Timing(duration_s=5), 0)
    phases.advance(at(9, 0, rows=0))
    assert phases.phase == Phase.STARTING


def test_with_no_duration_the_stopping_rule_is_asked_about_ended_requests_only():
    phases = CellPhases(Rate(4), Timing(), 0)
    phases.advance(at(4, 4))
    assert phases.advance(at(19, 8)) is None
    assert phases.advance(at(20, 12)) == AskIfEnough(4, 9)
    phases.go_on(10, 40)
    assert phases.advance(at(21, 12)) is None
    assert phases.advance(at(22, 15)) == AskIfEnough(4, 14)


def test_users_held_by_hand_never_finish_and_a_burst_ends_with_its_requests():
    held, burst = (
        CellPhases(Users(4), Timing(duration_s=math.inf), 0),
        CellPhases(Burst(4), Timing(), 0),
    )
    assert [held.advance(at(now, now)) for now in (1, 1e6)] == [None, None]
    assert [burst.advance(at(1, 0, exhausted=over)) for over in (False, True)] == [
        None,
        Finish(None),
    ]
