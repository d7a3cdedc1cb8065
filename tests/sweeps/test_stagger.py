from locust_llm_core.workload.timing.pacing import Pilot, Ramp


def starts(users, pilot_at, shift=0.0):
    """When the users after the pilot start, looking each millisecond."""
    ramp, found = Ramp(users, 0.0, shift), []
    for now in (step / 1000 for step in range(1, 30_000)):
        found += [now] * ramp.advance(now, pilot_at(now))
    assert ramp.done
    return found


def streaming(now, tokens=100, ends_at=10.0):
    """A reply whose first token comes at 0.1 s, and one more each 0.1 s."""
    frames = int(min(now, ends_at) * 10 + 1e-9)
    ended_at = ends_at if now >= ends_at else None
    return Pilot(0.0, 0.0, tokens, 0.1 if frames else None, frames / 10, frames, ended_at)


def test_users_start_evenly_over_the_pilots_request():
    assert [round(at, 1) for at in starts(5, streaming)] == [2, 4, 6, 8]


def test_another_workers_users_start_in_between():
    assert [round(at, 1) for at in starts(5, streaming, shift=0.5)] == [3, 5, 7, 9]


def test_users_are_spread_out_even_when_the_pilot_stops_long_before_its_limit():
    found = starts(10, lambda now: streaming(now, tokens=1000, ends_at=0.5))
    assert len(found) == 9
    assert found[-1] - found[0] > 0.15
