"""server.csv: each replica's own metrics, about once a second."""

import csv
from collections.abc import Iterable
from pathlib import Path

import msgspec

from locust_llm_core.runfolder.writer import append_rows

SERVER_FILE = "server.csv"


class ServerSample(msgspec.Struct, kw_only=True):
    """A row of server.csv. What the server does not publish is None."""

    at: float  # Unix seconds, on the same clock as sent_at
    replica: str
    scrape_s: float = 0.0  # the page was made at some moment this long around `at`
    running: float | None = None
    waiting: float | None = None
    kv_usage: float | None = None  # 0 to 1
    waiting_for_capacity: float | None = None  # not for a LoRA slot or a transfer of KV cache
    # The rest count up from the server's start.
    input_tokens: float | None = None
    output_tokens: float | None = None
    cached_tokens: float | None = None
    preemptions: float | None = None
    finished: float | None = None  # requests, however they ended
    queue_s: float | None = None  # this and the next are summed over the finished requests
    prefill_s: float | None = None
    late_s: float | None = None  # a simulator's own delay
    dequeued: float | None = None  # the requests in queue_s, where they are not the finished ones
    steps: float | None = None  # of the engine
    step_tokens: float | None = None  # computed in them, input and output


COLUMNS = ServerSample.__struct_fields__
COUNTERS = COLUMNS[COLUMNS.index("input_tokens") :]


def first_server_row(folder: Path) -> dict[str, str]:
    try:
        with (folder / SERVER_FILE).open(encoding="utf-8-sig", newline="") as file:
            return next(csv.DictReader(file), {})
    except (OSError, UnicodeError, csv.Error):
        return {}


def append_server_samples(folder: Path, samples: Iterable[ServerSample]) -> None:
    if rows := [msgspec.structs.astuple(sample) for sample in samples]:
        append_rows(folder / SERVER_FILE, COLUMNS, rows)
