"""Finds a restart of the server: a stretch in which it answered nothing, and had done before.

A server that sheds load refuses some requests while it serves others. One that is down serves none.
"""

from collections.abc import Iterator

import numpy as np

from locust_llm_reports.cells.rows import Flags, Rows
from locust_llm_reports.cells.warnings import CellWarning
from locust_llm_reports.cells.window import Window

_GATEWAY_ERRORS = (502, 503, 504)
_BY_CHANCE = 0.001  # that a server which fails at random would fail so often in a row


def check_restarts(rows: Rows, window: Window, counter_resets: int) -> Iterator[CellWarning]:
    """`rows` are in the order sent. `counter_resets` are those of /metrics in the same time."""
    if not _says_gone(rows).any():
        return
    for replica in dict.fromkeys(name if isinstance(name, str) else "" for name in rows["replica"]):
        own = rows.where(rows["replica"] == replica) if replica else rows
        if evidence := _outage(own, window):
            yield CellWarning("server_restarted", f"{replica or 'The server'} {evidence}")
            return
    if counter_resets == 1:  # several replicas behind one metrics URL give many
        evidence = "Requests failed, and the server's counters began again from zero."
        yield CellWarning("server_restarted", evidence)


def _says_gone(rows: Rows) -> Flags:
    broken = (rows["status"] == "connect_error") | (rows["status"] == "cut")
    return np.asarray(broken | np.isin(rows["http_status"], _GATEWAY_ERRORS))


def _outage(rows: Rows, window: Window) -> str:
    served = rows.where(~rows.failed)
    refused_for_itself = (rows["http_status"] >= 400) & (rows["http_status"] < 500)
    failed = rows.where(rows.failed & ~refused_for_itself)
    if not rows.ok.any():
        return ""
    # A failure counts only if no request that was open at that moment went on to succeed.
    sent_before = np.searchsorted(served["sent_at"], failed.ended_at)
    open_until = np.concatenate([[-np.inf], np.maximum.accumulate(served.ended_at)])
    alone = open_until[sent_before] <= failed.ended_at
    for stretch in np.unique(sent_before[alone]):
        down = failed.where(alone & (sent_before == stretch))
        began, ended = down.ended_at.min(), down.ended_at.max()
        # At a cell's start, a server may refuse while it still holds the cell before.
        if not _says_gone(down).any() or (not stretch and ended < window.start):
            continue
        others = len(failed) - len(down)
        usual_share = (others + 1) / (len(rows) - len(down) + 2)
        unreachable = not others and (down["status"] == "connect_error").any()
        if unreachable or len(rows) * usual_share ** len(down) < _BY_CHANCE:
            return (
                f"failed {len(down):,} request(s) in a row over {ended - began:.1f} s and served "
                "none, as when it restarts."
            )
    return ""
