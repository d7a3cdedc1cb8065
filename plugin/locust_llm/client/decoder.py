"""A reply's bytes and their arrival times in, its facts out. No I/O.

Invariants: any split of the same bytes gives the same result; the first failure stands; what is
kept is bounded, whatever the server sends.
"""

import math
from array import array
from collections import Counter
from operator import sub

from msgspec import UNSET

from locust_llm.client.events import EVENT_LIMIT_BYTES, EventSplitter, TooLargeError
from locust_llm.client.frames import NOT_A_FRAME, Choice, Delta, Usage, decode_frame, message_in
from locust_llm_core.runfolder.histogram import count_gaps
from locust_llm_core.runfolder.measurement import Status

_ERROR_BODY_LIMIT_BYTES = 65536
_TIMES_KEPT = 4096
_RETURN, _CLOSING_BRACE = b"\r}"  # as numbers, which are found faster
_MALFORMED = "malformed frame"
_TOO_LARGE = f"a frame or a reply's text passed the limit of {EVENT_LIMIT_BYTES >> 20} MiB"


class ReplyDecoder:
    def __init__(self, keep_text: bool = False) -> None:
        self.http_status: int | None = None
        self.over = False  # the server has said all that matters, or has failed
        self.failure: tuple[Status, str] | None = None
        self.frames = self.untimed_frames = 0
        self.first_at: float | None = None
        self.answer_at: float | None = None
        self.finished_at: float | None = None
        self.finish_reason = ""
        self.usage: Usage | None = None
        self.first_text_length = 0
        self._times = array("d")  # of the token frames whose gaps are not counted yet
        self._gaps: Counter[int] = Counter()
        self._textless = True  # all token frames so far may yet prove to be mere preamble
        self._first_frame_at = 0.0
        self._opened = False
        self._ended_blank = False
        self._text: bytearray | None = bytearray() if keep_text else None
        self._events = EventSplitter()
        self._streaming = False
        self._between_events = False
        self._answering = False  # a further piece of the answer only needs counting
        self._whole: bytearray | None = None  # a body that is no stream
        self._stray = ""

    @property
    def text(self) -> str:
        return self._text.decode() if self._text else ""

    @property
    def last_at(self) -> float | None:
        return self._times[-1] if self._times else None

    @property
    def gaps(self) -> Counter[int]:
        self._fold_times()
        return self._gaps

    def begin(self, http_status: int) -> None:
        self.http_status = http_status
        if http_status >= 300:
            self._whole = bytearray()

    def feed(self, chunk: bytes, at: float) -> None:
        if self.over:
            return
        if self._between_events:  # the hot path: one whole event of one line
            line, _, rest = chunk.partition(b"\n")
            if rest == b"\n" and _RETURN not in line and len(line) < EVENT_LIMIT_BYTES:
                if line[:7] == b"data: {" and line[-1] == _CLOSING_BRACE:
                    self._take_frame(line[6:], at)
                    return
                if line == b"data: [DONE]":
                    self.over = True
                    return
        if not self._streaming and self._whole is None:
            chunk = chunk.lstrip()
            if chunk.startswith(b"{"):
                self._whole = bytearray()
            elif chunk:
                self._streaming = True
        if self._whole is None:
            self._take_events(chunk, at)
            self._between_events = self._streaming and self._events.between_events
            return
        refused = (self.http_status or 0) >= 300
        self._whole += chunk
        if len(self._whole) > (_ERROR_BODY_LIMIT_BYTES if refused else EVENT_LIMIT_BYTES):
            self.fail("stream_error", _TOO_LARGE)

    def end(self, at: float, *, clean: bool) -> None:
        """The body is over: as HTTP says it should end, or because the connection broke."""
        if clean and not self.over and (self.http_status or 0) < 300:
            self._take_remainder(at)
        self._count_textless_tokens()
        if self.finished_at is None and self._stray:
            self.fail("stream_error", f"not a stream of events: {self._stray}")
        elif not self.frames and (clean or self.finished_at is not None):
            self.fail("empty", "the reply had no tokens")
        elif self.finished_at is None:
            how = "ended" if clean else "was broken off"
            self.fail("cut", f"the reply {how} with no finish reason")

    def fail(self, status: Status, message: str) -> None:
        """A refusal stays one, however its body ends."""
        if (self.http_status or 0) >= 300:
            said = message_in(bytes(self._whole or b""))
            status, message = "http_error", f"HTTP {self.http_status}: {said}".removesuffix(": ")
        self.failure = self.failure or (status, message)
        self.over = True

    def forget_times(self, count: int) -> None:
        """Of that many frames before the last. The gaps on either side of them are left out."""
        self.untimed_frames += count
        for back in range(2, min(count + 1, len(self._times)) + 1):
            self._times[-back] = math.nan

    def _take_remainder(self, at: float) -> None:
        if self._whole is not None:
            self._take_frame(bytes(self._whole), at)
            return
        # A last event may lack its blank line; one that the end tore is no malformed frame.
        stray = self._stray
        self._take_events(b"\n\n", at)
        if self.failure and self.failure[1].startswith(_MALFORMED):
            self.failure = None
        if self.frames:
            self._stray = stray

    def _take_events(self, chunk: bytes, at: float) -> None:
        try:
            for name, data in self._events.feed(chunk):
                if name == b"error":
                    self.fail("stream_error", message_in(data))
                elif name == b"stray":
                    self._stray = self._stray or message_in(data) or "markup"
                elif data == b"[DONE]":
                    self.over = True
                elif name != b"ping":
                    self._take_frame(data, at)
                if self.over:
                    return
        except TooLargeError:
            self.fail("stream_error", _TOO_LARGE)

    def _take_frame(self, data: bytes, at: float) -> None:
        try:
            frame = decode_frame(data)
        except NOT_A_FRAME:
            self.fail("stream_error", f"{_MALFORMED}: {message_in(data)}")
            return
        choices = frame.choices
        if frame.error or (choices is UNSET and frame.usage is UNSET):
            self.fail("stream_error", message_in(data))
            return
        if frame.usage:
            self.usage = frame.usage
        if not choices or self.finished_at is not None:
            return
        choice = choices[0]
        delta = choice.delta or choice.message
        answer = delta.content if delta else choice.text
        if answer and self._answering and not choice.finish_reason and self.frames % _TIMES_KEPT:
            self.frames += 1
            self._times.append(at)
        else:
            self._take_choice(choice, delta, answer, at)

    def _take_choice(
        self, choice: Choice, delta: Delta | None, answer: str | None, at: float
    ) -> None:
        text = answer or (delta and (delta.reasoning or delta.reasoning_content or delta.refusal))
        if text or (delta and delta.tool_calls):
            if self._textless:
                self._textless, self.first_at = False, at
                self.first_text_length = len(text or "")
                self._times, self._gaps, self.frames = array("d"), Counter(), 0
            self._count_frame(at)
            if answer:
                if self.answer_at is None:
                    self.answer_at, self._answering = at, self._text is None
                if self._text is not None:
                    self._keep(self._text, answer)
        elif answer == "":
            if choice.finish_reason:
                self._ended_blank = True
            elif self._opened or not (delta and delta.role):
                self._count_frame(at)
        self._opened = True
        if choice.finish_reason:
            self.finished_at, self.finish_reason = at, choice.finish_reason[:40]
            if self.finish_reason in ("abort", "error"):
                self.fail("stream_error", f"the server ended the reply: {self.finish_reason}")

    def _count_frame(self, at: float) -> None:
        if not self.frames:
            self._first_frame_at = at
        elif not self.frames % _TIMES_KEPT:
            self._fold_times()
        self.frames += 1
        self._times.append(at)

    def _fold_times(self) -> None:
        gaps_s = map(sub, self._times[1:], self._times)
        count_gaps(self._gaps, filter(math.isfinite, gaps_s) if self.untimed_frames else gaps_s)
        del self._times[:-1]

    def _keep(self, kept: bytearray, text: str) -> None:
        kept += text.encode()
        if len(kept) > EVENT_LIMIT_BYTES:
            self.fail("stream_error", _TOO_LARGE)

    def _count_textless_tokens(self) -> None:
        """Only usage can tell whether frames with no text stood for tokens."""
        counted = (self.usage and self.usage.completion_tokens) or 0
        finished_on_token = self._ended_blank and counted == self.frames + 1
        if self.finished_at is not None and counted and (finished_on_token or not self.frames):
            self._count_frame(self.finished_at)
        if self._textless and counted and self.frames:
            self.first_at = self._first_frame_at
        elif self._textless:
            self.frames = 0
