"""One request and its reply, from when it is due until it is a Measurement."""

import re

from locust_llm.access.secrets import SECRETS
from locust_llm.client import clock
from locust_llm.client.reply.counts import count_output
from locust_llm.client.reply.decoder import ReplyDecoder
from locust_llm.client.reply.embeddings import EmbeddingsDecoder
from locust_llm_core.runfolder.measurement import Measurement
from locust_llm_core.text import one_line
from locust_llm_core.workload.kinds import KINDS
from locust_llm_core.workload.request import Request

_MESSAGE_LIMIT = 300
_DATA_URL = re.compile(r"data:image/[^']*")
_CHARACTERS_PER_TOKEN = 4
_LAG_THAT_MATTERS_S = 0.005
_LAG_THAT_MATTERS_SHARE = 0.02
_SOCKET_BYTES = 65536  # that the kernel is sure to take in while we do not read


class Exchange:
    def __init__(self, request: Request, request_id: str, due_at: float | None = None) -> None:
        self.request, self.request_id = request, request_id
        if request.endpoint == "embeddings":
            self.reply: ReplyDecoder = EmbeddingsDecoder(len(request.body["input"]))
        else:
            self.reply = ReplyDecoder(keep_text=request.needs_text)
        self.began_at = clock.now()
        self.due_at = self.began_at if due_at is None else min(due_at, self.began_at)
        self.sent_at: float | None = None
        self.ended_at: float | None = None
        self.connect_s = 0.0
        self.replica = ""  # where it must go, or went, if there are several hosts
        self.errno: int | None = None  # of a connection that failed
        self.resent = self.mistimed = self.kernel_stamped = False
        self.watched = False  # someone follows its progress, so each frame is read as it comes
        self.itl_weight = 1

    def judge_first_token(self, lag_s: float) -> None:
        """Say whether the last read lost its time. A kernel stamp is that of the last packet."""
        if self.reply.frames > 1 or not self.kernel_stamped:
            ttft_s = (self.reply.first_at or 0.0) - (self.sent_at or 0.0)
            self.mistimed = lag_s > max(_LAG_THAT_MATTERS_S, _LAG_THAT_MATTERS_SHARE * ttft_s)

    def judge_whole_reply(self, at: float, lag_s: float) -> None:
        """The same for embeddings, whose sender must wait for us once the socket is full."""
        assert isinstance(self.reply, EmbeddingsDecoder)
        if self.reply.size_bytes > _SOCKET_BYTES or not self.kernel_stamped:
            e2e_s = at - (self.sent_at or 0.0)
            self.mistimed = lag_s > max(_LAG_THAT_MATTERS_S, _LAG_THAT_MATTERS_SHARE * e2e_s)

    def judge_bunch(self, frames: int, lag_s: float) -> None:
        """Forget the times of frames that came in one read, if that was because we were late."""
        if lag_s > _LAG_THAT_MATTERS_S:
            self.reply.forget_times(frames - 1)

    def measurement(self, clock_offset_s: float = 0.0) -> Measurement:
        request, reply = self.request, self.reply
        ended_at = self.ended_at or clock.now()
        sent_at = self.sent_at or ended_at

        def since_sent_ms(at: float | None) -> float | None:
            return None if at is None else round((at - sent_at) * 1e3, 3)

        status, error = reply.failure or ("ok", "")
        row = Measurement(
            request_id=self.request_id,
            profile=request.profile,
            turn=request.turn,
            replica=self.replica,
            sent_at=round(sent_at + clock_offset_s, 6),
            wait_ms=round((sent_at - self.due_at) * 1e3, 3),
            connect_ms=round(self.connect_s * 1e3, 3),
            ttft_ms=since_sent_ms(reply.first_at),
            answer_ms=since_sent_ms(reply.answer_at),
            e2e_ms=None if reply.failure else since_sent_ms(reply.finished_at),
            open_ms=since_sent_ms(ended_at) or 0.0,
            status=status,
            error=safe_message(error),
            http_status=reply.http_status,
            finish_reason=safe_message(reply.finish_reason),
            frames=reply.frames,
            untimed_frames=reply.untimed_frames,
            asked_input_tokens=request.asked_input_tokens,
            asked_output_tokens=request.max_tokens if request.ignore_eos else None,
            cacheable_tokens=request.cacheable_tokens,
            mistimed=self.mistimed,
            itl_weight=self.itl_weight,
            resent=self.resent,
            repeated=request.repeated,
            inputs=reply.inputs,
            images=request.images,
            conversation=request.conversation,
            turns=request.turns,
        )
        stated = reply.stated
        row.input_tokens, row.output_tokens = stated.prompt, stated.completion
        row.cached_tokens = stated.cached
        if status == "ok" and reply.inputs:
            row.input_tokens, row.output_tokens = stated.prompt or self._estimate_input(), 0
            row.estimated = not stated.prompt
        elif status == "ok":
            limit = request.max_tokens if reply.finish_reason == "length" else None
            counts = count_output(reply.frames, reply.shown, stated, limit)
            row.output_tokens, row.miscounted = counts.output_tokens, counts.miscounted
            row.first_tokens, row.unseen_tokens = counts.first_tokens, counts.unseen_tokens
            row.input_tokens = stated.prompt or self._estimate_input()
            row.estimated = not (stated.prompt and stated.completion)
        return row

    def _estimate_input(self) -> int:
        prompt = self.request.body.get(KINDS[self.request.endpoint].prompt_field)
        if self.request.asked_input_tokens:
            return self.request.asked_input_tokens
        text = _DATA_URL.sub("", str(prompt)) if self.request.images else str(prompt)
        return len(text) // _CHARACTERS_PER_TOKEN


def safe_message(text: str) -> str:
    """Return it short, on one line, and without the secrets, which some servers echo."""
    return one_line(SECRETS.hide(text)[:_MESSAGE_LIMIT]) if text else ""
