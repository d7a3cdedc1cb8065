"""Turns drawn conversations into the requests that one worker sends during one cell."""

import itertools
import zlib
from collections.abc import Generator

from locust_llm_core.workload.content.images import image_part
from locust_llm_core.workload.content.tool_turns import call_and_results
from locust_llm_core.workload.conversations import Conversation, Conversations
from locust_llm_core.workload.prompts import (
    LEAD_WORD,
    Calibration,
    Filler,
    request_body,
    user_message,
)
from locust_llm_core.workload.request import Request
from locust_llm_core.workload.timing.arrivals import Arrival
from locust_llm_core.workload.workload import (
    CALL_TEMPLATE_TOKENS,
    TURN_TEMPLATE_TOKENS,
    Message,
    Workload,
)

Said = str | Message  # a reply's text, or the whole message if it calls tools

_NUMBERS = itertools.count(1)  # shared, since a user's conversation may outlast its cell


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
        attempt: int = 1,
    ) -> None:
        self._filler = Filler(calibration.words or ["a"], run_key)
        self._overheads = calibration.overheads
        self._conversations = Conversations(
            workload,
            calibration.overheads,
            seed=seed,
            cell=cell,
            worker=worker,
            workers=workers,
            rows_used=rows_used,
        )
        self._settings = {
            (part.name, calls): (part.request_fields(calls), part.holds_length(calls))
            for part in workload.parts
            for calls in (False, True)
        }
        self._block_tokens = workload.prefixes.block_tokens if workload.prefixes else 0
        # Each replay of a trace must find the server's cache as cold as the first did.
        self._salt = zlib.crc32(f"{run_key}/{cell}/{attempt}".encode())

    @property
    def rows_used(self) -> int:
        return self._conversations.rows_used

    def conversation(self, arrival: Arrival | None = None) -> Generator[Request, Said, None]:
        """Yield each turn, and be sent its reply."""
        drawn = self._conversations.draw(arrival)
        part, turns, row = drawn.part, drawn.turns, drawn.row
        own_body = (row.body if row else None) or {}
        may_hold = not (own_body and row and row.constrains_reply)
        history = turns[0].messages or self._opening(drawn)
        asked, cacheable, known_tokens, images = turns[0].new_tokens, drawn.cacheable_tokens, 0, 0
        if part.images:
            history, images = self._with_images(history, drawn)
            costs = list(map(part.tokens_of, drawn.images))
            dearest = max(part.image_tokens.values(), default=0)
            known_tokens = sum(cost or dearest for cost in costs)
            asked = asked + known_tokens if asked and None not in costs else None
        number = next(_NUMBERS) if len(turns) > 1 else 0
        for index, turn in enumerate(turns, 1):
            fields, holds_length = self._settings[part.name, turn.calls_tool]
            said = yield Request(
                profile=part.name,
                endpoint=part.endpoint,
                body=own_body | request_body(part, history, fields),
                max_tokens=turn.output_tokens,
                ignore_eos=holds_length and may_hold and bool(turn.output_tokens),
                headers=part.headers,
                turn=index,
                asked_input_tokens=asked,
                cacheable_tokens=cacheable,
                repeated=drawn.repeated,
                think_s=turn.think_s,
                needs_text=index < len(turns),
                images=images,
                conversation=number,
                turns=len(turns),
            )
            if index == len(turns):
                return
            history, asked = [*history, *self._going_on(drawn, index, said)], None
            if part.synthetic:
                template = CALL_TEMPLATE_TOKENS if turn.calls_tool else TURN_TEMPLATE_TOKENS
                known_tokens += (turn.new_tokens or 0) + (turn.output_tokens or 0) + template
                cacheable = known_tokens

    def _opening(self, drawn: Conversation) -> list[Message]:
        """Return the first message of a synthetic conversation, or each text of a batch."""
        part, filler = drawn.part, self._filler
        overhead = self._overheads[part.name]
        if drawn.batch:
            return [user_message(filler.unique(tokens - overhead)) for tokens in drawn.batch]
        words = (drawn.turns[0].new_tokens or 0) - overhead
        if drawn.block_ids:
            text = filler.blocks(drawn.block_ids, self._block_tokens, self._salt, words)
        elif shared := (drawn.cacheable_tokens or 0) - overhead:
            text = filler.prefix(part.name, drawn.prefix, shared) + filler.unique(words - shared)
        else:
            text = filler.unique(words)
        return [user_message(text)]

    def _with_images(
        self, history: list[Message], drawn: Conversation
    ) -> tuple[list[Message], int]:
        """Return the messages with the drawn images after their text, and how many they hold."""
        if drawn.images:
            assert drawn.part.tiles
            make = drawn.part.tiles.unique_url
            urls = [image.url or make(image.width, image.height) for image in drawn.images]
            content = history[-1]["content"]
            parts = [{"type": "text", "text": content}] if isinstance(content, str) else content
            history = [*history[:-1], history[-1] | {"content": [*parts, *map(image_part, urls)]}]
        lists = (each["content"] for each in history if isinstance(each.get("content"), list))
        return history, sum("image_url" in piece for content in lists for piece in content)

    def _going_on(self, drawn: Conversation, done: int, said: Said) -> list[Message]:
        """Return the reply to turn `done`, and what the user or the tools say to it."""
        part, turn, following = drawn.part, drawn.turns[done - 1], drawn.turns[done]
        message = {"content": said} if isinstance(said, str) else said
        if turn.calls_tool:
            name = part.tools[0]["function"]["name"]
            return call_and_results(message, name, done, self._text, following.new_tokens or 1)
        text = message["content"]
        if not text.strip():  # it was all reasoning, and templates refuse an empty turn
            text = self._text((turn.output_tokens if part.synthetic else None) or 1)
        asked = following.messages or [
            {"role": "user", "content": self._text(following.new_tokens or 1)}
        ]
        return [{"role": "assistant", "content": text}, *asked]

    def _text(self, tokens: int) -> str:
        return LEAD_WORD + self._filler.unique(tokens - 1)
