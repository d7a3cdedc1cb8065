"""How many tokens a reply held, from what its frames showed and what its usage says.

Usage is believed unless the frames prove it wrong. A frame with text holds at least one token,
and a token with text at least one byte.
"""

from dataclasses import dataclass

from locust_llm.client.reply.frames import Usage

_BYTES_PER_TOKEN = 4  # in ordinary text
_MOST_BYTES_PER_TOKEN = 12  # on average over a reply
_SLACK = 1.1  # a parser may split a token's text, and a special token has none


@dataclass(slots=True)
class Shown:
    """What the frames that carried tokens held."""

    text_bytes: int = 0
    reasoning_frames: int = 0
    tool_frames: int = 0
    blank_frames: int = 0
    blanks_before: int = 0  # frames with no text, before the first with some
    first_frames: int = 0  # those that came together, at the time of the first
    first_bytes: int = 0


@dataclass(slots=True)
class Stated:
    """A reply's usage. Each count may come in a frame of its own, and the last one stands."""

    prompt: int | None = None
    completion: int | None = None
    cached: int | None = None
    total: int = 0
    reasoning: int = 0
    completion_sum: int = 0  # over all frames, since some servers count each frame alone
    always_grew: bool = True  # from one token's frame to the next, as a running count does
    completion_at_first: int = 0  # as of the first token's frame

    def take(self, usage: Usage, with_token: bool, with_first_token: bool) -> None:
        if with_token and 0 < (usage.completion_tokens or 0) <= (self.completion or 0):
            self.always_grew = False
        self.prompt = _later(self.prompt, usage.prompt_tokens)
        self.completion = _later(self.completion, usage.completion_tokens)
        self.total = usage.total_tokens or self.total
        self.completion_sum += usage.completion_tokens or 0
        if usage.prompt_tokens_details:
            self.cached = _later(self.cached, usage.prompt_tokens_details.cached_tokens)
        if usage.completion_tokens_details:
            self.reasoning = usage.completion_tokens_details.reasoning_tokens or self.reasoning
        if with_first_token:
            self.completion_at_first = usage.completion_tokens or 0


def _later(old: int | None, new: int | None) -> int | None:
    """Return the new count, unless it only fills the field of one that was given before."""
    return new if old is None else new or old


@dataclass(slots=True)
class OutputCounts:
    """The fields of a Measurement that have these names."""

    output_tokens: int
    first_tokens: int = 1
    unseen_tokens: int = 0
    miscounted: bool = False


def count_output(
    frames: int, shown: Shown, stated: Stated, reached_limit: int | None
) -> OutputCounts:
    """Count a whole reply's tokens. `reached_limit` is max_tokens, if that is what ended it."""
    if not stated.completion:
        guess = frames if frames > 1 else max(1, shown.text_bytes // _BYTES_PER_TOKEN)
        counts = OutputCounts(reached_limit or guess)
    else:
        counts = _reconcile(frames, shown, stated, reached_limit)
        counts.unseen_tokens = _unseen(counts.output_tokens, frames, shown, stated)
        room = shown.text_bytes + shown.blank_frames + shown.blanks_before + 1
        if counts.output_tokens - counts.unseen_tokens > _SLACK * room and not shown.tool_frames:
            counts.miscounted = True
    counts.first_tokens = _first_tokens(counts, frames, shown, stated)
    return counts


def _reconcile(frames: int, shown: Shown, stated: Stated, limit: int | None) -> OutputCounts:
    counted = stated.completion or 0
    with_text = frames - shown.blank_frames - shown.tool_frames
    each_frame_alone = not stated.always_grew and counted < with_text <= stated.completion_sum
    if each_frame_alone or stated.completion_sum == limit:
        counted = stated.completion_sum
    if uncounted := _uncounted_reasoning(counted, with_text, shown, stated, limit):
        return OutputCounts(counted + uncounted)
    if frames == limit and not stated.reasoning:
        return OutputCounts(frames)
    if counted != limit and with_text > _SLACK * counted + 1:
        return OutputCounts(max(with_text, counted + shown.reasoning_frames), miscounted=True)
    return OutputCounts(counted)


def _uncounted_reasoning(
    counted: int, with_text: int, shown: Shown, stated: Stated, limit: int | None
) -> int:
    """Return the tokens of reasoning that `completion_tokens` leaves out, where that shows."""
    in_total_only = stated.total - (stated.prompt or stated.total) - counted
    if reasoning := stated.reasoning:
        too_few = counted < reasoning or _SLACK * counted + 1 < with_text <= counted + reasoning
        return reasoning if too_few or in_total_only == reasoning else 0
    if in_total_only > 0 and not stated.cached:
        fits_limit = limit is not None and counted + in_total_only <= limit
        if fits_limit or shown.reasoning_frames:
            return in_total_only
    # One frame for each token of the answer, so one for each of the reasoning too.
    return shown.reasoning_frames if with_text - shown.reasoning_frames == counted else 0


def _unseen(tokens: int, frames: int, shown: Shown, stated: Stated) -> int:
    """Return the tokens of reasoning that were generated but never streamed."""
    if shown.reasoning_frames or not stated.reasoning:
        return 0
    answer = tokens - stated.reasoning
    inside_answer = (
        frames - shown.blank_frames - shown.tool_frames > _SLACK * answer + 1
        or shown.text_bytes > _MOST_BYTES_PER_TOKEN * answer
    )
    return 0 if inside_answer else stated.reasoning


def _first_tokens(counts: OutputCounts, frames: int, shown: Shown, stated: Stated) -> int:
    """Return the tokens that had been generated when the first frame came."""
    tokens, before = counts.output_tokens, counts.unseen_tokens
    if shown.first_frames >= frames:
        return tokens
    if before < stated.completion_at_first < tokens:
        return stated.completion_at_first
    if tokens == before + shown.blanks_before + frames:
        before += shown.blanks_before
    streamed, fewest = tokens - before, shown.first_frames
    if streamed <= frames:
        return before + max(1, fewest * streamed // frames)
    # Some frames held several tokens, and the first frame's share of the text tells its part. A
    # long first word must not pass for a bunch where nearly every frame held one token.
    by_text = round(streamed * shown.first_bytes / max(1, shown.text_bytes))
    if streamed < 1.2 * frames and by_text < fewest + 3:
        return before + fewest
    return before + min(max(fewest, by_text), fewest + streamed - frames)
