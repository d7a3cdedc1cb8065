"""Finds the text of frames that differ in nothing else, at a fraction of the cost of decoding."""

import re

import msgspec

from locust_llm.client.reply.frames import NOT_A_FRAME, Choice, Delta, decode_frame

_AROUND_TEXT = re.compile(rb'(data: [^\r\n]*?"(?:content|text)": ?")(?:[^"\\]|\\.)*("[^\r\n]*\n\n)')
_MARK, _MARK_IN_JSON = "\0", rb"\u0000"
_ONLY_ANSWERS = (
    [Choice(delta=Delta(content=_MARK))],
    [Choice(delta=Delta(content=_MARK, role="assistant"))],
    [Choice(text=_MARK)],
)
_decode_strings = msgspec.json.Decoder(str).decode_lines


class Envelope:
    """The bytes before and after the text, in an event that holds an answer and nothing more."""

    def __init__(self, before: bytes, after: bytes) -> None:
        self._before, self._after = before, after

    def texts(self, chunks: list[bytes]) -> list[str] | None:
        """Return each chunk's text, if every one is such an event. This is the hot path."""
        before, after = self._before, self._after
        start, end = len(before) - 1, 1 - len(after)  # with the quotes
        quoted = [c[start:end] for c in chunks if c.startswith(before) and c.endswith(after)]
        if len(quoted) != len(chunks):
            return None
        try:
            texts: list[str] = _decode_strings(b"\n".join(quoted))
        except NOT_A_FRAME:
            return None
        return texts if len(texts) == len(chunks) else None


def envelope_of(chunk: bytes) -> Envelope | None:
    """Return the chunk's envelope, if decoding it with another text shows it to be one."""
    if not (match := _AROUND_TEXT.fullmatch(chunk)):
        return None
    before, after = match.groups()
    try:
        frame = decode_frame(before.removeprefix(b"data: ") + _MARK_IN_JSON + after)
    except NOT_A_FRAME:
        return None
    if frame.choices in _ONLY_ANSWERS and not (frame.usage or frame.error):
        return Envelope(before, after)
    return None
