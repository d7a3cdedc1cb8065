"""run.json: what was asked for, and what became of each cell. Times are Unix seconds."""

from pathlib import Path
from typing import Any, Literal, Self

import msgspec

from locust_llm_core.errors import InputError
from locust_llm_core.runfolder.keys import Axis, CellKey, CurveKey, load_on
from locust_llm_core.runfolder.server_samples import first_server_row
from locust_llm_core.server_kinds import SERVER_KINDS, UNKNOWN, ServerKind, kind_started_by

FORMAT_VERSION = 1
STOPPED = "Stopped: "  # opens the note on why a run stopped
RUN_FILE = "run.json"


class CellRecord(msgspec.Struct, kw_only=True):
    """One attempt at one profile, load level and input length."""

    cell: int
    attempt: int = 1
    profile: str
    users: int | None = None
    rate: float | None = None
    input_tokens: int | None = None  # as asked for; the mean of a distribution
    output_tokens: int | None = None
    slo: str | None = None  # the profile's own
    finite: bool = False  # all at once or a trace: measured from first send to last finish
    # `repeated` ran to its end and was then replaced. A `drift_check` measures a level again.
    # `changing` is the time between the levels that a load shape held.
    state: Literal["running", "finished", "abandoned", "repeated", "drift_check", "changing"] = (
        "running"
    )
    drift_check: bool = False  # whatever its state; it has a cell number of its own
    started_at: float = 0.0
    window_start: float | None = None
    window_end: float | None = None
    workers: int = 1
    dataset_rows_used: int = 0  # by this profile so far, so that a resumed run repeats none
    rows: int = 0  # written to requests.csv
    # Of a load that changed: seconds from started_at, each with the rate or the users then.
    course: list[tuple[float, float]] = []
    overloaded: bool = False  # an open loop reached its limit of requests in flight
    users_alive: float = 1.0  # the mean share of the users that were running in the window
    loop_lag_max_ms: float = 0.0
    resent: int = 0
    faults: list[str] = []  # the generator's own: a lost worker, a task that raised
    self_timed: bool = False  # the stopping rule chose its window
    uniform: bool = False  # users sent like requests back to back, so a short window served
    rough: bool = False  # its level was not expected to decide the answer, so it got less time

    @classmethod
    def of(cls, key: CellKey, cell: int = 0) -> Self:
        shared = key.curve._asdict()
        del shared["axis"]
        return cls(cell=cell, users=key.users, rate=key.rate, finite=key.finite, **shared)

    @property
    def key(self) -> CellKey:
        axis: Axis = "rate" if self.users is None else "users"
        shared = {name: getattr(self, name) for name in CurveKey._fields if name != "axis"}
        load = load_on(axis, self.users or self.rate or 0.0, finite=self.finite)
        return CellKey(CurveKey(axis=axis, **shared), load)


class ServerRecord(msgspec.Struct, kw_only=True):
    host: str = ""  # several are joined by commas
    kind: str = UNKNOWN.name
    model: str = ""
    version: str | None = None
    context_tokens: int | None = None
    simulated: bool = False
    time_scale: float = 1.0  # a simulator's clock runs this many times faster than real time
    # Its limits, where it or its command tells them.
    max_num_seqs: int | None = None  # requests in a step
    max_num_active_seqs: int | None = None  # a lower bound on the same, where it has both
    max_num_batched_tokens: int | None = None  # tokens in a step
    max_num_queued: int | None = None  # requests past which it refuses more
    kv_cache_tokens: int | None = None
    block_size: int | None = None  # of the KV cache, in tokens
    padding_gap: int | None = None
    data_parallel_size: int | None = None  # engines, each of which has these limits in vLLM

    @property
    def known_kind(self) -> ServerKind:
        return SERVER_KINDS.get(self.kind, UNKNOWN)


_SERVER_KEYS = ServerRecord.__struct_fields__
SERVER_LIMITS = _SERVER_KEYS[_SERVER_KEYS.index("max_num_seqs") :]


class RunInfo(msgspec.Struct, kw_only=True):
    format_version: int = FORMAT_VERSION
    state: Literal["running", "finished", "interrupted", "failed"] = "running"
    label: str
    started_at: float = 0.0
    seed: int = 0
    command: list[str] = []  # the words that reproduce the run
    options: dict[str, Any] = {}  # by flag name with underscores, as typed: slo, replicas, ...
    added_loads: list[dict[str, str]] = []  # the flags of each resume that added levels
    profiles: list[dict[str, Any]] = []  # resolved, without the text of their datasets
    versions: dict[str, str] = {}
    server: ServerRecord = msgspec.field(default_factory=ServerRecord)
    clock_source: Literal["kernel", "monotonic"] = "kernel"
    notes: list[str] = []  # sentences for the reader: skipped lengths, dropped fields
    stop_note: str = ""  # the one of them that says why the run stopped
    resumable: bool = True  # not if a locustfile set the profile or the load, which are not saved
    cells: list[CellRecord] = []

    @property
    def finished_cells(self) -> list[CellRecord]:
        return [record for record in self.cells if record.state == "finished"]

    def parts_of(self, profile: str) -> list[str]:
        """Return the names of a mix's parts."""
        mixes = (each.get("mix", []) for each in self.profiles if each.get("name") == profile)
        return [entry["profile"]["name"] for entry in next(mixes, [])]


def read_run_info(folder: Path) -> RunInfo:
    path = folder / RUN_FILE
    try:
        fields = msgspec.json.decode(path.read_text("utf-8-sig"), type=dict[str, Any])
        if isinstance(version := fields.get("format_version"), int) and version > FORMAT_VERSION:
            raise InputError(
                f"{path} has format {version}, and this locust-llm reads up to {FORMAT_VERSION}. "
                "Upgrade locust-llm."
            )
        info = msgspec.convert(fields, RunInfo)
    except (FileNotFoundError, NotADirectoryError):
        raise InputError(
            f"{folder} is not a run folder: it has no {RUN_FILE}. "
            "Name a folder that `locust-llm run` wrote."
        ) from None
    except (OSError, UnicodeError, msgspec.DecodeError) as error:
        raise InputError(f"{path} cannot be read: {error}. Restore it from a copy.") from None
    if "resumable" not in fields:
        _fill_in_later_keys(info)
    if "kind" not in fields.get("server", {}):
        info.server.kind = _infer_kind(info, first_server_row(folder))
    return info


def _infer_kind(info: RunInfo, sample: dict[str, str]) -> str:
    """Name the server of the first release, which read only vLLM's and llama.cpp's metrics."""
    if info.server.simulated or sample.get("kv_usage"):
        return "vllm"
    if sample.get("running"):
        return "llama.cpp"
    launched = kind_started_by(str(info.options.get("launch", "")).split())
    # Of the known kinds, only vLLM has the /version that was asked.
    return "vllm" if launched is UNKNOWN and info.server.version else launched.name


def _fill_in_later_keys(info: RunInfo) -> None:
    """Work out the keys that the first release did not write."""
    info.stop_note = next((note for note in info.notes if note.startswith(STOPPED)), "")
    info.resumable = info.command[:1] != ["locust"] or names_its_plan(info.options)


def names_its_plan(options: dict[str, Any]) -> bool:
    """Tell whether the options alone say which cells a run has."""
    has_load = "users" in options or "rate" in options
    return "profile" in options and has_load and "hold" not in options


def write_run_info(folder: Path, info: RunInfo) -> None:
    """Replace the file in one step, so that a crash leaves the old one whole."""
    draft = folder / f".{RUN_FILE}.new"
    draft.write_bytes(msgspec.json.format(msgspec.json.encode(info)) + b"\n")
    draft.replace(folder / RUN_FILE)
