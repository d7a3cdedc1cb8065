"""One request's facts, and the figures that follow from them."""

from typing import Any, Literal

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
    """A row of requests.csv. A value that was not measured is None.

    A new column is a new field at the end. Older runs read as having its default.
    """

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
        if self.e2e_ms is None or self.ttft_ms is None or not self.output_tokens:
            return None
        facts = self.ttft_ms, self.e2e_ms, self.output_tokens
        return float(tpot_ms(*facts)) if has_tpot(*facts, self.frames) else None


COLUMNS = Measurement.__struct_fields__
FIRST_COLUMNS = COLUMNS[: COLUMNS.index("repeated") + 1]  # those that every run has


# These two take numbers or numpy arrays alike, so that a reply and a report cannot disagree.
def tpot_ms(ttft_ms: Any, e2e_ms: Any, output_tokens: Any) -> Any:
    return (e2e_ms - ttft_ms) / (output_tokens - 1)


def has_tpot(ttft_ms: Any, e2e_ms: Any, output_tokens: Any, frames: Any) -> Any:
    """Tell whether several tokens came in several frames, and no faster than a model decodes."""
    decode_ms, gaps = e2e_ms - ttft_ms, output_tokens - 1
    return (gaps > 0) & (frames > 1) & ((decode_ms >= 0.1 * gaps) | (decode_ms >= 0.05 * ttft_ms))
