from time import monotonic
from types import SimpleNamespace

import gevent

from locust_llm.worker.stagger import Stagger


def test_users_are_spread_out_even_when_the_pilot_stops_long_before_its_limit():
    began_at, stagger = monotonic(), Stagger(users=10, phase=0.0)
    reply = SimpleNamespace(failure=None, first_at=began_at, last_at=began_at + 0.4, frames=5)
    request = SimpleNamespace(max_tokens=1000)
    pilot = SimpleNamespace(reply=reply, request=request, began_at=began_at, ended_at=None)
    stagger.wait_for_turn()
    stagger.watch(pilot, pause_s=0.0)
    gevent.spawn_later(0.5, lambda: setattr(pilot, "ended_at", monotonic()))
    users = [gevent.spawn(lambda: stagger.wait_for_turn() or monotonic()) for _ in range(9)]
    stagger.run()
    starts = sorted(user.get() for user in users)
    assert starts[-1] - starts[0] > 0.15
