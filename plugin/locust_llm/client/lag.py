"""How late the event loop runs. All times in the client are on the monotonic clock."""

from time import monotonic

import gevent

_BEAT_S = 0.01


class LagMonitor:
    def __init__(self) -> None:
        self._beat_at = monotonic()
        self._last_lag_s = self._worst_s = 0.0
        self._timer = gevent.get_hub().loop.timer(_BEAT_S, _BEAT_S, ref=False)
        self._timer.start(self._beat, update=True)

    def _beat(self) -> None:
        now = monotonic()
        self._last_lag_s = max(0.0, now - self._beat_at - _BEAT_S)
        self._worst_s = max(self._worst_s, self._last_lag_s)
        self._beat_at = now

    def lag_s(self) -> float:
        """After a stall, a read may run before or after the overdue beat: this covers both."""
        return max(monotonic() - self._beat_at - _BEAT_S, self._last_lag_s)

    def take_worst_s(self) -> float:
        worst, self._worst_s = self._worst_s, 0.0
        return worst

    def close(self) -> None:
        self._timer.stop()
        self._timer.close()
