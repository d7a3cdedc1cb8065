"""Chooses the replica for each new conversation."""

from collections.abc import Sequence


class Balancer:
    """Takes the replicas in turn, but prefers one with fewer of this process's requests.

    A replica that fails at once always has the fewest, so one whose last request failed gets no
    more than its turn.
    """

    def __init__(self, replicas: Sequence[str]) -> None:
        self.turn = 0
        self._replicas = list(replicas)
        self._in_flight = dict.fromkeys(replicas, 0)
        self._failing: set[str] = set()

    def begin(self, replica: str = "") -> str:
        """Count a request on `replica`, or on one that is chosen now, and return which."""
        replica = replica or self._choose()
        self._in_flight[replica] += 1
        return replica

    def end(self, replica: str, *, failed: bool) -> None:
        self._in_flight[replica] -= 1
        if failed:
            self._failing.add(replica)
        else:
            self._failing.discard(replica)

    def _choose(self) -> str:
        chosen = self._replicas[self.turn % len(self._replicas)]
        self.turn += 1
        fewest = self._in_flight[chosen]
        for replica, count in self._in_flight.items():
            if count < fewest and replica not in self._failing:
                chosen, fewest = replica, count
        return chosen
