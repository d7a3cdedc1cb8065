"""Turns drawn conversations into the requests that one worker sends during one cell."""

from collections.abc import Generator

from locust_llm_core.workload.arrivals import Arrival
from locust_llm_core.workload.conversations import Conversation, Conversations
from locust_llm_core.workload.prompts import (
    LEAD_WORD,
    Calibration,
    Filler,
    request_body,
    user_message,
)
from locust_llm_core.workload.request import Request
from locust_llm_core.workload.workload import TURN_TEMPLATE_TOKENS, Message, Workload


class RequestGenerator:
    def __init__(
        self,
        workload: Workload,
        calibration: Calibration,
        *,
        seed: int,
        run_key: str,
        cell: int,
        worker: int,
        workers: int,
        rows_used: int = 0,
    ) -> None:
        self._filler = Filler(calibration.words or ["a"], run_key)
        self._conversations = Conversations(
            workload,
            calibration.overheads,
            seed=seed,
            cell=cell,
            worker=worker,
            workers=workers,
            rows_used=rows_used,
        )

    @property
    def rows_used(self) -> int:
        return self._conversations.rows_used

    def conversation(self, arrival: Arrival | None = None) -> Generator[Request, str, None]:
        """Yield each turn, and be sent the text of its reply."""
        drawn = self._conversations.draw(arrival)
        part, cacheable = drawn.part, drawn.cacheable_tokens
        own_body, ignore_eos = {}, part.ignore_eos
        if drawn.row and drawn.row.body:
            own_body, ignore_eos = drawn.row.body, ignore_eos and not drawn.row.constrains_reply
        history: list[Message] = []
        known_tokens = 0
        for index, turn in enumerate(drawn.turns):
            history = [*history, *(turn.messages or [self._message(drawn, index)])]
            reply = yield Request(
                profile=part.name,
                endpoint=part.endpoint,
                body=own_body | request_body(part, history),
                max_tokens=turn.output_tokens,
                ignore_eos=ignore_eos and bool(turn.output_tokens),
                headers=part.headers,
                turn=index + 1,
                asked_input_tokens=None if index else turn.new_tokens,
                cacheable_tokens=cacheable,
                repeated=drawn.repeated,
                think_s=turn.think_s,
                needs_text=index + 1 < len(drawn.turns),
            )
            if not reply.strip():  # it was all reasoning, and templates refuse an empty turn
                words = turn.output_tokens if part.synthetic else None
                reply = LEAD_WORD + self._filler.unique((words or 1) - 1)
            history = [*history, {"role": "assistant", "content": reply}]
            if turn.new_tokens:
                known_tokens += turn.new_tokens + (turn.output_tokens or 0) + TURN_TEMPLATE_TOKENS
                cacheable = known_tokens

    def _message(self, drawn: Conversation, index: int) -> Message:
        part, tokens = drawn.part, drawn.turns[index].new_tokens or 0
        if index:
            return user_message(self._filler.unique(tokens - 1))
        text = self._filler.unique(tokens - (drawn.cacheable_tokens or 0))
        if part.prefix_tokens:
            text = self._filler.prefix(part.name, drawn.prefix, part.prefix_tokens) + text
        return user_message(text)
