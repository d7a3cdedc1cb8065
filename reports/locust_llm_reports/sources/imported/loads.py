"""Works out the load that a row was really under, which is not always the one that it names."""

from collections.abc import Iterable, Sequence

from locust_llm_core.text import counted
from locust_llm_reports.sources.imported.rows import (
    LENGTHS,
    ResultRow,
    grouped,
    grouped_by_length,
    has_failures,
    in_flight,
    requests_per_s,
    some_of,
    typical_e2e_s,
)
from locust_llm_reports.sources.imported.settings import hidden_settings

_FULL = 0.8  # of the users, in flight
_FEWEST_TURNS = 3  # requests for each user, below which a run is mostly its start and its end
_SAME_PAUSE = 1.5


def curves_of(rows: Iterable[ResultRow]) -> list[list[ResultRow]]:
    """Return the rows that are likely to share a curve, each by rising load."""
    rows = list(rows)
    settings = hidden_settings(rows)

    def sweep(row: ResultRow) -> tuple[object, ...]:
        named = (row.others.get(name) for name in settings)
        return row.own_label, row.texts.get("profile"), "rate" in row.figures, *named

    curves = grouped(rows, sweep)
    for length in LENGTHS:
        curves = [part for curve in curves for part in grouped_by_length(curve, length)]
    return [sorted(curve, key=lambda row: [each or 0 for each in row.level]) for curve in curves]


def closed_loops(rows: Iterable[ResultRow]) -> list[list[ResultRow]]:
    """Return the curves whose only load is users."""
    return curves_of(row for row in rows if "users" in row.figures and "rate" not in row.figures)


def busy_users(figures: dict[str, float]) -> float:
    """Return the users that can have had a request to send."""
    return min(figures["users"], figures.get("requests") or figures["users"])


def pause_s(row: ResultRow) -> float:
    """Return how long each user was idle between requests, or 0 if the row does not show."""
    rate, seconds = requests_per_s(row.figures), typical_e2e_s(row.figures)
    return max(0.0, busy_users(row.figures) / rate - seconds) if rate and seconds else 0.0


def note_idle_users(rows: Sequence[ResultRow], name: str) -> list[str]:
    """Return cautions on users who were often idle. With think time, add the requests in flight."""
    pauses, unexplained = [], []
    for curve in closed_loops(row for row in rows if "mean_in_flight" not in row.figures):
        sound = [row for row in curve if not has_failures(row.figures)]
        shares = {r: busy / busy_users(r.figures) for r in sound if (busy := in_flight(r.figures))}
        if not shares:
            continue
        first = next(iter(shares))
        is_stated = all({"requests_per_s", "e2e_mean_ms"} <= row.figures.keys() for row in shares)
        is_steady = all(_pauses_alike(row, pause_s(first)) for row in shares)
        if is_stated and is_steady and len(shares) > 1 and shares[first] < _FULL:
            pauses.append(pause_s(first))
            for row, share in shares.items():
                row.figures["mean_in_flight"] = min(1.0, share) * busy_users(row.figures)
        else:
            unexplained += [row.line for row, share in shares.items() if share < 0.5]
    cautions = []
    if pauses:
        cautions.append(
            f"In {name}, users seem to pause for about {pauses[0]:.2g} s between requests. Levels "
            "count such users, and the server's limits count the requests in flight."
        )
    if unexplained:
        cautions.append(
            f"In {name}, throughput and latency keep under half of the users busy on line "
            f"{some_of(sorted(unexplained))}. Unless the runs were short or the users paused, the "
            "load was not held or a figure is not what it seems."
        )
    return cautions


def _pauses_alike(row: ResultRow, pause: float) -> bool:
    """Tell whether the row's pause is that one, allowing for a tenth of error in its latency."""
    error = 0.1 * (typical_e2e_s(row.figures) or 0)
    return pause / _SAME_PAUSE - error <= pause_s(row) <= pause * _SAME_PAUSE + error


def choose_axis(rows: Sequence[ResultRow]) -> list[str]:
    """Keep one load where rows have both users and a rate, and return any cautions."""
    both = [row for row in rows if None not in row.level]
    users, rates = ({row.figures[name] for row in both} for name in ("users", "rate"))
    # A table's rate may be the one that was achieved, unless several loads share it.
    is_offered = len(rates) < len({row.level for row in both})
    held_back = []
    for row in both:
        if len(users) == 1 and len(rates) > 1:
            if (in_flight(row.figures) or 0) > _FULL * row.figures["users"]:
                held_back.append(f"{row.figures['rate']:g}")
            del row.figures["users"]
        elif (row.from_benchmark or is_offered) and _rate_was_the_limit(row.figures):
            del row.figures["users"]
        else:
            rate = row.figures.pop("rate")
            if len(rates) > 1:
                row.others["rate"] = f"{rate:g}"
    if not held_back:
        return []
    return [
        f"At the rate {some_of(held_back)}, the benchmark reached its own limit of "
        f"{counted(round(users.pop()), 'request')} in flight. That may have held back the "
        "throughput, and it hides waiting from TTFT."
    ]


def _rate_was_the_limit(figures: dict[str, float]) -> bool:
    busy, done = in_flight(figures), requests_per_s(figures) or 0
    if busy is None:
        return done > 0.9 * figures["rate"]
    return busy < _FULL * busy_users(figures) and done > 0.5 * figures["rate"]


def bound_users(rows: Sequence[ResultRow]) -> list[str]:
    """Count no more users than a finite run had requests, and return any cautions."""
    lowered, doubted, short = set(), set(), set()
    for row in rows:
        users, requests = row.figures.get("users"), row.figures.get("requests")
        if not users or not requests or row.finite is False:
            continue
        if users <= requests:
            if users > 1 and requests < _FEWEST_TURNS * users:
                short.add(round(users))
        elif row.finite or 0.4 < (in_flight(row.figures) or 0) / requests < 1.15:
            row.figures["users"] = max(1, round(requests))
            lowered.add((round(users), round(requests)))
        else:
            doubted.add(round(users))
    cautions = []
    if lowered:
        changes = some_of([f"{users} as {requests}" for users, requests in sorted(lowered)])
        cautions.append(
            f"A run cannot have more users than requests, so these levels were read lower: "
            f"{changes}. To measure them, send several requests for each user."
        )
    if doubted:
        cautions.append(
            f"At {some_of(sorted(doubted))} users there are fewer requests than users. If those "
            "are all that were sent, the load was lower than it says."
        )
    if short:
        cautions.append(
            f"At {some_of(sorted(short))} users, each sent under {_FEWEST_TURNS} requests. So "
            "short a run is mostly its start and its end, and may not show what a steady load does."
        )
    return cautions
