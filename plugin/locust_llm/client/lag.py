"""How late the event loop runs."""

from time import process_time

import gevent

from locust_llm.client import clock

_BEAT_S = 0.01
_BUSY_SHARE = 0.9


class LagMonitor:
    def __init__(self) -> None:
        self._beat_at, self._cpu_s = clock.now(), process_time()
        self._last_lag_s = self._worst_s = 0.0
        self._timer = gevent.get_hub().loop.timer(_BEAT_S, _BEAT_S, ref=False)
        self._timer.start(self._beat, update=True)

    def _beat(self) -> None:
        now, cpu_s = clock.now(), process_time()
        interval_s = now - self._beat_at
        self._worst_s = max(self._worst_s, interval_s - _BEAT_S)
        # A loop that never rests keeps readers waiting for whole rounds, even if it beats on time.
        busy = cpu_s - self._cpu_s > _BUSY_SHARE * interval_s
        self._last_lag_s = interval_s if busy else max(0.0, interval_s - _BEAT_S)
        self._beat_at, self._cpu_s = now, cpu_s

    def lag_s(self) -> float:
        """Return the lag. After a stall, a read may run before or after the overdue beat."""
        return max(clock.now() - self._beat_at - _BEAT_S, self._last_lag_s)

    def take_worst_s(self) -> float:
        worst, self._worst_s = self._worst_s, 0.0
        return worst

    def close(self) -> None:
        self._timer.stop()
        self._timer.close()
