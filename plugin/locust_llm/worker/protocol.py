"""What the master and its workers tell each other. A single process is its own only worker.

Messages are encoded even within one process, so that what works there works in a cluster.
"""

from typing import Literal

import msgspec

from locust_llm.client.target import Target
from locust_llm_core.runfolder.keys import Load
from locust_llm_core.runfolder.measurement import Measurement
from locust_llm_core.workload.prompts import Calibration
from locust_llm_core.workload.workload import Workload

# Plain dictionaries, whose shape never changes: any two versions must be able to tell so.
HELLO, HELLO_REPLY, REFUSAL = "llm_hello", "llm_hello_reply", "llm_refusal"
ORDER, REPORT = "llm_order", "llm_report"

REPORT_EVERY_S = 0.125
SLOT_S = 0.25  # windows begin and end on this grid, so that gaps can be kept by slot


class SetWorkload(msgspec.Struct, tag=True):
    """What the next cells play. It can be large, so a worker gets it once."""

    targets: list[Target]
    workloads: dict[str, Workload]  # by user class
    calibrations: dict[str, Calibration]
    seed: int
    run_key: str
    class_hosts: dict[str, str] = {}  # the replica of each user class, where their hosts differ


class StartCell(msgspec.Struct, tag=True, kw_only=True):
    cell: int
    attempt: int
    worker: int = 0  # Locust's index, for the rows
    rank: int = 0  # among the workers of this cell
    workers: int = 1
    clock_offset_s: float = 0.0  # from the worker's clock to the run's
    starts_at: float = 0.0
    load: Load  # of all workers together
    max_in_flight: int
    rows_used: int
    window_s: float | None = None  # where that is known beforehand
    steady_start: bool = False


class StopLoad(msgspec.Struct, tag=True):
    """Send no more, cancel what is open after `grace_s`, and answer with a last report."""

    number: int
    grace_s: float = 0.0
    last: bool = False


class WorkerReport(msgspec.Struct, kw_only=True):
    """A worker's news. Times are on the run's clock."""

    cell: int
    attempt: int
    rows: list[Measurement]
    rows_so_far: int
    gaps: list[tuple[int, str, dict[int, int]]]  # slot, profile and histogram
    ramped_at: float | None  # when the last of its users had started
    ended_before: float  # every request begun before this has its row
    answered_before: float  # and before this, its first token
    last_token_at: float
    state: Literal["running", "exhausted", "halted"]
    halt_number: int
    users: int
    llm_users: int
    in_flight: int
    input_tokens_so_far: int  # as asked for, at each first token
    frames_so_far: int
    lag_ms: float
    cpu_share: float
    overloaded: bool
    rows_used: int
    fault: str


decode_order = msgspec.msgpack.Decoder(SetWorkload | StartCell | StopLoad).decode
decode_report = msgspec.msgpack.Decoder(WorkerReport).decode


def encoded(message: SetWorkload | StartCell | StopLoad | WorkerReport) -> dict[str, bytes]:
    return {"body": msgspec.msgpack.encode(message)}
