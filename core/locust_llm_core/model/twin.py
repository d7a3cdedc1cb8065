"""twin.json: a model of one real server, with what it was fitted to and how well it predicts."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec

from locust_llm_core.errors import InputError
from locust_llm_core.flags import flag
from locust_llm_core.model.batching_server import BatchingServer
from locust_llm_core.model.buckets import token_buckets
from locust_llm_core.model.intake import Intake
from locust_llm_core.model.scheduler import Limits, Step
from locust_llm_core.model.step_times import StepTimes, Terms
from locust_llm_core.text_files import read_text

TWIN_FILE = "twin.json"
CHECK_PROFILE = "calibration-check"  # the cell that `calibrate` keeps out of the fit
FORMAT_VERSION = 1
MOST_STEP_TOKENS = 2**20
_UNLIMITED_TOKENS = 2**40
# With none at all, a user's next request would make a step that no real one can.
_LEAST_DELAY_MS = 0.01
_LARGEST_BYTES = 2**20

Count = Annotated[int, msgspec.Meta(ge=1)]
Share = Annotated[float, msgspec.Meta(ge=0, le=1e6)]
Origin = Literal["stated", "fitted", "assumed", "asked"]


class Settings(msgspec.Struct, frozen=True, kw_only=True):
    """How the server schedules. The defaults are what is assumed where nothing tells."""

    max_num_seqs: Count = 1024
    max_num_batched_tokens: Annotated[int, msgspec.Meta(ge=1, le=MOST_STEP_TOKENS)] = 8192
    kv_cache_tokens: Count | None = None  # None: it was never seen to fill
    block_size: Count = 16
    padding_gap: Annotated[int, msgspec.Meta(ge=0)] | None = None  # None: not a TPU
    plans_ahead: bool = True
    prefix_caching: bool = True

    @property
    def limits(self) -> Limits:
        kv_tokens = self.kv_cache_tokens or _UNLIMITED_TOKENS
        return Limits(
            self.max_num_seqs,
            self.max_num_batched_tokens,
            max(self.block_size, kv_tokens - kv_tokens % self.block_size),
            self.block_size,
            self.prefix_caching,
        )

    @property
    def buckets(self) -> list[int]:
        if self.padding_gap is None:
            return []
        return token_buckets(self.max_num_batched_tokens, self.padding_gap)


class Extent(msgspec.Struct, frozen=True, kw_only=True):
    """How far a cell, or the furthest of several, went in each direction."""

    prompt_tokens: Count = 1  # a request's mean
    context_tokens: Count = 1  # the same, with its output
    step_requests: Count = 1
    step_tokens: Count = 1
    kv_tokens: Count = 1  # in use at once
    request_buckets: tuple[int, ...] = ()  # the padded sizes that a fair share of the steps had


class Error(msgspec.Struct, frozen=True):
    """Relative errors of one figure, on cells that were left out of the fit."""

    median: Share
    p90: Share
    cells: int
    # The p90 less what a full server adds to a small error in step times. Ranges add that anew.
    margin: Share


class Twin(msgspec.Struct, frozen=True, kw_only=True):
    format_version: int = FORMAT_VERSION
    label: str
    model: str = ""
    server_kind: str = "unknown"
    simulated: bool = False  # it was fitted to a simulator
    context_tokens: Count | None = None
    terms: Terms
    settings: Settings
    origins: dict[str, Origin] = {}  # of each setting
    cells: int = 0
    measured: Extent
    errors: dict[str, Error] = {}  # by summary.csv's column names
    step_error: Share = 0.0  # nine in ten left-out cells had their step times within this
    length_spread: Annotated[float, msgspec.Meta(ge=0, lt=1)] = 0.0  # around a table's means
    # The least output at which requests were seen to wait before the engine.
    held_from_tokens_per_s: Annotated[float, msgspec.Meta(ge=0)] | None = None
    misfit: str = ""  # why it must predict nothing
    notes: list[str] = []

    def step_times(self, slowdown: float = 1.0) -> StepTimes:
        return StepTimes(self.terms, self.settings.buckets, slowdown)

    def intake(self, slowdown: float = 1.0) -> Intake:
        terms, s_per_ms = self.terms, slowdown / 1e3
        delays_s = (
            max(_LEAST_DELAY_MS, terms.request_ms) * s_per_ms,
            terms.prompt_token_ms * s_per_ms,
        )
        return Intake(*delays_s, self.settings.plans_ahead)

    def server(
        self, slowdown: float = 1.0, on_steps: Callable[[Step, int], None] | None = None
    ) -> BatchingServer:
        step_seconds = self.step_times(slowdown).step_seconds
        return BatchingServer(self.settings.limits, step_seconds, on_steps, self.intake(slowdown))

    def check_is_tpu(self, what: str) -> None:
        if self.settings.padding_gap is None:
            raise InputError(
                f"{what} is for TPUs, and the step times of {self.label} show no padding. If it is "
                f"a TPU, fit the twin again from its runs with {flag('hardware')}, like v6e-2x2."
            )

    def with_settings(self, origin: Origin = "asked", /, **changes: Any) -> "Twin":
        changed = {n: value for n, value in changes.items() if getattr(self.settings, n) != value}
        return msgspec.structs.replace(
            self,
            settings=msgspec.structs.replace(self.settings, **changed),
            origins=self.origins | dict.fromkeys(changed, origin),
        )

    def with_room_for(self, tokens: int) -> "Twin":
        """Return the twin with a KV cache that holds at least one request of this length."""
        limits = self.settings.limits
        if (room := limits.room_for(tokens)) <= limits.kv_cache_tokens:
            return self
        return self.with_settings(kv_cache_tokens=room)


class MisfitError(InputError):
    """The twin does not behave as the server does, so it predicts nothing."""

    exit_code = 3


def read_twin(path: Path) -> Twin:
    """Read a twin.json, or the one in a folder. Raise MisfitError for one that does not fit."""
    path = path / TWIN_FILE if path.is_dir() else path
    try:
        fields = msgspec.json.decode(read_text(path, _LARGEST_BYTES), type=dict[str, Any])
        if isinstance(version := fields.get("format_version"), int) and version > FORMAT_VERSION:
            raise InputError(
                f"{path} has format {version}, and this locust-llm reads up to {FORMAT_VERSION}. "
                "Upgrade locust-llm."
            )
        twin = msgspec.convert(fields, Twin, str_keys=True)
    except msgspec.DecodeError as error:
        raise InputError(
            f"{path} is not a twin: {error}. Name a {TWIN_FILE} that `locust-llm calibrate` or "
            "`locust-llm predict` wrote."
        ) from None
    if twin.misfit:
        raise MisfitError(twin.misfit)
    return twin


def encoded(twin: Twin) -> str:
    return msgspec.json.format(msgspec.json.encode(twin)).decode() + "\n"
