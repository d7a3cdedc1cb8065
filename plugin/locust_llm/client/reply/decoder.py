"""A reply's bytes and their arrival times in, its facts out. No I/O.

Invariants: any split of the same bytes gives the same result; the first failure stands; what is
kept is bounded, whatever the server sends.
"""

import math
from collections import Counter
from operator import sub
from typing import Any

from msgspec import UNSET

from locust_llm.client.reply.compression import Unpacker, UnpackError
from locust_llm.client.reply.counts import Shown, Stated
from locust_llm.client.reply.envelope import Envelope, envelope_of
from locust_llm.client.reply.events import EVENT_LIMIT_BYTES, EventSplitter, TooLargeError
from locust_llm.client.reply.frames import (
    NOT_A_FRAME,
    Choice,
    Delta,
    answer_and_reasoning,
    decode_frame,
    message_in,
)
from locust_llm.client.reply.tool_calls import ToolCalls
from locust_llm_core.runfolder.histogram import count_gaps
from locust_llm_core.runfolder.measurement import Status

_ERROR_BODY_LIMIT_BYTES = 65536
_TIMES_KEPT = 512
_RETURN, _CLOSING_BRACE = b"\r}"  # as numbers, which are found faster
_ENDING_CHUNKS = 3  # the last token, usage and [DONE], which are not worth an envelope
_TOGETHER_S = 1e-4  # no model decodes this fast
_NOT_COMPRESSED = ("", "identity", "none", "utf-8")  # the last two are common mistakes
_MALFORMED = "malformed frame"
_TOO_LARGE = f"a frame or a reply's text passed the limit of {EVENT_LIMIT_BYTES >> 20} MiB"


class ReplyDecoder:
    inputs = 0  # of a request for embeddings, which has a decoder of its own
    _calls: ToolCalls | None = None

    def __init__(self, keep_text: bool = False) -> None:
        self.http_status: int | None = None
        self.over = False  # the server has said all that matters, or has failed
        self.failure: tuple[Status, str] | None = None
        self.frames = self.untimed_frames = 0
        self.first_at: float | None = None
        self.last_at: float | None = None
        self.answer_at: float | None = None
        self.finished_at: float | None = None
        self.finish_reason = ""
        self.answering = False  # the answer is under way, so more of it only needs counting
        self._reasoning = False  # the same, for reasoning
        self.shown, self.stated = Shown(), Stated()
        self._times: list[float] = []  # of the token frames whose gaps are not counted yet
        self._gaps: Counter[int] = Counter()
        self._first_frame_at = 0.0
        self._opened = False
        self._ended_blank = False
        self._finished_early = False  # tokens came after a finish reason
        self._text: bytearray | None = bytearray() if keep_text else None
        self._events = EventSplitter()
        self._streaming = self._between_events = False
        self._unpacker: Unpacker | None = None
        self._envelope: Envelope | None = None
        self._sought_envelope = False
        self._whole: bytearray | None = None  # a body that is no stream
        self._stray = ""

    @property
    def text(self) -> str:
        return self._text.decode() if self._text else ""

    @property
    def tool_calls(self) -> list[dict[str, Any]]:
        return self._calls.whole() if self._calls else []

    @property
    def said(self) -> str | dict[str, Any]:
        """Return the text, or the whole message if it calls tools."""
        return {"content": self.text, "tool_calls": self.tool_calls} if self._calls else self.text

    @property
    def compressed(self) -> bool:
        return self._unpacker is not None

    @property
    def gaps(self) -> Counter[int]:
        self._fold_times()
        return self._gaps

    def begin(self, http_status: int, content_encoding: str = "") -> None:
        self.http_status = http_status
        if http_status >= 300:
            self._whole = bytearray()
        if (encoding := content_encoding.strip().lower()) not in _NOT_COMPRESSED:
            self._unpacker = Unpacker(encoding)

    def feed(self, chunk: bytes, at: float) -> None:
        """Take the next bytes of the body, which arrived at that time."""
        if self.over:
            return
        if self._between_events:  # the hot path: whole events, of one line each
            line, _, rest = chunk.partition(b"\n")
            if rest == b"\n" and _RETURN not in line and len(line) < EVENT_LIMIT_BYTES:
                if line[:7] == b"data: {" and line[-1] == _CLOSING_BRACE:
                    self._take_frame(line[6:], at)
                    return
                if line == b"data: [DONE]":
                    self.over = True
                    return
        if self._unpacker:
            self._unpack(self._unpacker, chunk, at)
        else:
            self._take_bytes(chunk, at)
            self._between_events = self._streaming and self._events.between_events

    def feed_all(self, chunks: list[bytes], at: float) -> None:
        """Do as `feed` would for each, but faster where they only go on with the answer."""
        plain = self.answering and self._between_events and not self.over
        if plain and not self._sought_envelope and len(chunks) > _ENDING_CHUNKS:
            self._envelope, self._sought_envelope = envelope_of(chunks[0]), True
        if plain and self._envelope and (texts := self._envelope.texts(chunks)):
            # The hot path, so `_take_token` and `_take_blank` are written out.
            text = "".join(texts)
            self.frames += len(texts)
            self.last_at = at
            self.shown.text_bytes += len(text.encode())
            if not all(texts):
                self.shown.blank_frames += texts.count("")
            self._times += [at] * len(texts)
            if len(self._times) > _TIMES_KEPT:
                self._fold_times()
            if self._text is not None:
                self._take_answer(text, at)
        else:
            for chunk in chunks:
                self.feed(chunk, at)

    def _unpack(self, unpacker: Unpacker, chunk: bytes, at: float) -> None:
        unpacked = 0
        try:
            for piece in unpacker.feed(chunk):
                self._take_bytes(piece, at)
                if (unpacked := unpacked + len(piece)) > EVENT_LIMIT_BYTES:
                    self.fail("stream_error", _TOO_LARGE)
                if self.over:
                    return
        except UnpackError as error:
            self.fail("stream_error", str(error))

    def _take_bytes(self, chunk: bytes, at: float) -> None:
        if not self._streaming and self._whole is None:
            chunk = chunk.lstrip()
            if chunk.startswith(b"{"):
                self._whole = bytearray()
            elif chunk:
                self._streaming = True
        if self._whole is None:
            self._take_events(chunk, at)
            return
        refused = (self.http_status or 0) >= 300
        self._whole += chunk
        if len(self._whole) > (_ERROR_BODY_LIMIT_BYTES if refused else EVENT_LIMIT_BYTES):
            self.fail("stream_error", _TOO_LARGE)

    def end(self, at: float, *, clean: bool) -> None:
        """Take the body's end: a clean one, as HTTP says it should be, or a broken connection."""
        if clean and not self.over and (self.http_status or 0) < 300:
            self._take_remainder(at)
        if self._finished_early:  # so only a clean end shows that the last token has come
            self.finished_at = (self.finished_at or self.last_at) if clean else None
        self._count_textless_tokens()
        if self.finished_at is None and self._stray:
            self.fail("stream_error", f"not a stream of events: {self._stray}")
        elif not self.frames and self.finish_reason == "content_filter":
            self.fail("empty", "the server's content filter withheld the reply")
        elif not self.frames and (clean or self.finished_at is not None):
            self.fail("empty", "the reply had no tokens")
        elif self.finished_at is None:
            how = "ended" if clean else "was broken off"
            self.fail("cut", f"the reply {how} with no finish reason")

    def fail(self, status: Status, message: str) -> None:
        """End the reply with this failure. A refusal stays one, however its body ends."""
        if (self.http_status or 0) >= 300:
            said = message_in(bytes(self._whole or b""))
            status, message = "http_error", f"HTTP {self.http_status}: {said}".removesuffix(": ")
        self.failure = self.failure or (status, message)
        self.over = True

    def forget_times(self, count: int) -> None:
        """Forget when that many frames before the last came, and the gaps on either side."""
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
        with_token = False
        if choices:
            choice = choices[0]
            delta = choice.delta
            answer = delta.content if delta else choice.text
            text = answer or (delta and (delta.reasoning or delta.reasoning_content))
            goes_on = self.answering if answer else self._reasoning
            if text and goes_on and type(text) is str and not choice.finish_reason:
                # The hot path again, so `_take_token` is written out.
                with_token = True
                self.frames += 1
                self.last_at = at
                self.shown.text_bytes += len(text.encode())
                self._times.append(at)
                if len(self._times) > _TIMES_KEPT:
                    self._fold_times()
                if not answer:
                    self.shown.reasoning_frames += 1
                elif self._text is not None:
                    self._take_answer(text, at)
            else:
                with_token = self._take_choice(choice, at)
        if frame.usage:
            with_first = with_token and self.frames == self.shown.first_frames
            self.stated.take(frame.usage, with_token, with_first)

    def _take_choice(self, choice: Choice, at: float) -> bool:
        """Return whether it held text or a tool call."""
        delta = choice.delta or choice.message or Delta(content=choice.text)
        answer, reasoning = answer_and_reasoning(delta.content)
        reasoning = reasoning or delta.reasoning or delta.reasoning_content or ""
        calls_tool = bool(delta.tool_calls or delta.function_call)
        has_token = bool(answer or reasoning or delta.refusal or calls_tool)
        if has_token:
            self._take_token(answer + reasoning + (delta.refusal or ""), at)
            if calls_tool:
                self.shown.tool_frames += 1
                self._take_calls(
                    delta.tool_calls or [{"index": 0, "function": delta.function_call}]
                )
            elif reasoning:
                self.shown.reasoning_frames += 1
                self._reasoning = self.frames > self.shown.first_frames
            if answer:
                self._take_answer(answer, at)
        elif delta.content == "" and self.finished_at is None:
            if choice.finish_reason:
                self._ended_blank = True
            elif self._opened or not delta.role:
                self._take_blank(at)
        self._opened = True
        if choice.finish_reason:
            self._finish(choice.finish_reason[:40], at)
        return has_token

    def _take_token(self, text: str, at: float) -> None:
        if self.finished_at is not None:
            self.finished_at, self._ended_blank, self._finished_early = None, False, True
        if self.first_at is None:
            self.first_at, self.shown = at, Shown(blanks_before=self.frames)
            self._times, self._gaps, self.frames = [], Counter(), 0
        self._count_frame(at)
        self.shown.text_bytes += len(text.encode())
        if self.frames == self.shown.first_frames:
            self.shown.first_bytes = self.shown.text_bytes

    def _take_answer(self, answer: str, at: float) -> None:
        if self.answer_at is None:
            self.answer_at = at
        self.answering = self.frames > self.shown.first_frames
        if self._text is not None:
            self._text += answer.encode()
            if len(self._text) > EVENT_LIMIT_BYTES:
                self.fail("stream_error", _TOO_LARGE)

    def _take_calls(self, pieces: list[Any]) -> None:
        if self._text is not None:
            self._calls = self._calls or ToolCalls()
            self._calls.take(pieces)
            if self._calls.size > EVENT_LIMIT_BYTES:
                self.fail("stream_error", _TOO_LARGE)

    def _take_blank(self, at: float) -> None:
        self.shown.blank_frames += 1
        self._count_frame(at)

    def _finish(self, reason: str, at: float) -> None:
        self.answering = self._reasoning = False
        if self.finished_at is None:
            self.finished_at, self.finish_reason = at, reason
        elif reason == "content_filter":  # a filter may judge the reply after its end
            self.finish_reason = reason
        if reason in ("abort", "error"):
            self.fail("stream_error", f"the server ended the reply: {reason}")

    def _count_frame(self, at: float) -> None:
        if not self.frames:
            self._first_frame_at, self.shown.first_frames = at, 1
        elif self.frames == self.shown.first_frames and at - self._times[-1] < _TOGETHER_S:
            self.shown.first_frames += 1
        self.frames += 1
        self.last_at = at
        self._times.append(at)
        if len(self._times) > _TIMES_KEPT:
            self._fold_times()

    def _fold_times(self) -> None:
        gaps_s = map(sub, self._times[1:], self._times)
        count_gaps(self._gaps, filter(math.isfinite, gaps_s) if self.untimed_frames else gaps_s)
        del self._times[:-1]

    def _count_textless_tokens(self) -> None:
        """Keep the frames with no text as tokens only if usage says that they were."""
        counted = self.stated.completion or 0
        finished_on_token = self._ended_blank and counted == self.frames + 1
        if self.finished_at is not None and counted and (finished_on_token or not self.frames):
            self._take_blank(self.finished_at)
        if self.first_at is None and counted and self.frames:
            self.first_at = self._first_frame_at
        elif self.first_at is None:
            self.frames = 0
