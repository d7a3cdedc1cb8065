"""One request's facts: all that crosses from measuring to interpreting."""

from typing import Literal

import msgspec

Status = Literal[
    "ok",
    "http_error",
    "stream_error",
    "cut",
    "empty",
    "timeout",
    "connect_error",
    "rejected",
    "cancelled",
]
NOT_FAILURES = ("ok", "cancelled")


class Measurement(msgspec.Struct, kw_only=True, array_like=True, gc=False):
    """A row of requests.csv. A value that was not measured is None."""

    request_id: str = ""
    profile: str = ""
    cell: int = 0
    attempt: int = 1
    turn: int = 1
    worker: int = 0
    sent_at: float = 0.0
    wait_ms: float | None = None
    ttft_ms: float | None = None
    e2e_ms: float | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    cached_tokens: int | None = None
    status: Status = "ok"
    error: str = ""
    http_status: int | None = None
    finish_reason: str = ""
    connect_ms: float | None = None  # the part of wait_ms that the network or server took
    answer_ms: float | None = None  # to the first text that is not reasoning
    open_ms: float = 0.0  # from sent_at until the request was over, whatever its status
    frames: int = 0  # frames that carried tokens
    untimed_frames: int = 0  # of those, the ones whose time was lost to client lag
    asked_input_tokens: int | None = None
    asked_output_tokens: int | None = None
    cacheable_tokens: int | None = None  # the template and prefixes repeated on purpose
    estimated: bool = False  # the server sent no usage
    mistimed: bool = False  # the first token's time was lost to client lag
    resent: bool = False  # met a kept-alive connection that was closing
    repeated: bool = False  # its dataset had wrapped around

    @property
    def failed(self) -> bool:
        return self.status not in NOT_FAILURES

    @property
    def tpot_ms(self) -> float | None:
        tokens = self.output_tokens or 0
        if self.e2e_ms is None or self.ttft_ms is None or tokens < 2 or self.frames < 2:
            return None
        return (self.e2e_ms - self.ttft_ms) / (tokens - 1)


COLUMNS = Measurement.__struct_fields__
