"""Finds what a server makes of a profile's images and tools, once it has answered its text."""

import math
from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace

from locust_llm.server.probes import REFUSED, Prober, was_answered
from locust_llm.server.refusals import plain_refusal
from locust_llm_core.errors import InputError
from locust_llm_core.runfolder.measurement import Measurement
from locust_llm_core.text import counted
from locust_llm_core.workload.content.images import ANY_SIZE, Size, image_part, size_name
from locust_llm_core.workload.content.tool_turns import call_and_results
from locust_llm_core.workload.prompts import CANDIDATE_WORDS, LEAD_WORD, request_body, user_message
from locust_llm_core.workload.workload import Message, Part

_USUAL_SIZE = (512, 512)  # for images that only the server will see
_RESULT_WORDS = 32


class ImagesRefusedError(InputError):
    """Smaller or fewer images may be answered."""


def measure_images(prober: Prober, part: Part) -> dict[str, int]:
    """Return what an image costs, by size. Raise InputError if the part's are refused."""
    assert part.images and part.tiles
    make = part.tiles.unique_url

    def send(size: Size, count: int) -> Measurement:
        images = [image_part(make(*size)) for _ in range(count)]
        content = [{"type": "text", "text": LEAD_WORD}, *images]
        row = _send(prober, part, [{"role": "user", "content": content}])
        if was_answered(row):
            return row
        fix = "Use a model that takes images, and smaller ones or a longer context."
        if count > 1:
            fix = "It takes one, so lower the count, or raise vLLM's --limit-mm-per-prompt."
        raise ImagesRefusedError(
            f"{part.name}: the server failed a request with {counted(count, 'image')} of "
            f"{size_name(size)} ({row.status}: {row.error}). {fix}"
        )

    sizes = _telling_sizes(part)
    text = _tokens(_send(prober, part, [user_message("")]))
    counts = {size_name(size): _tokens(send(size, 1)) for size in sizes}
    if part.images.count.largest > 1:
        send(sizes[0], part.images.count.largest)
    costs = {name: tokens - text for name, tokens in counts.items() if tokens and text}
    if not costs:
        prober.notes.append(f"{part.name}: the server does not say what an image costs in tokens.")
    elif max(costs.values()) <= 1:
        raise InputError(
            f"{part.name}: the server counts no tokens for an image, so it seems to drop them. "
            "Use a model that takes images, and any gateway that passes them on."
        )
    else:
        listed = ", ".join(f"{tokens:,} tokens at {name}" for name, tokens in costs.items())
        prober.notes.append(f"{part.name}: an image costs {listed}, on top of the text.")
    alike = len(costs) > 2 and len(set(costs.values())) == 1
    return costs | {ANY_SIZE: max(costs.values())} if alike else costs


def _telling_sizes(part: Part) -> list[Size]:
    """Return the smallest, middle and largest of the part's sizes, and the widest and tallest."""
    assert part.images
    if (width := part.images.width) and (height := part.images.height):
        shares = (0, 0), (0.5, 0.5), (1, 1), (1, 0), (0, 1)
        sizes = [(width.quantile(across), height.quantile(down)) for across, down in shares]
    elif known := sorted(((i.width, i.height) for i in part.image_files if i.width), key=math.prod):
        by_shape = sorted(known, key=lambda size: size[0] / size[1])
        sizes = [known[0], known[len(known) // 2], known[-1], by_shape[-1], by_shape[0]]
    else:
        sizes = [_USUAL_SIZE]
    return sorted(set(sizes), key=math.prod)


def check_tools(prober: Prober, part: Part) -> None:
    """Raise InputError if a tool's result is refused, and note what the template leaves out."""
    prober.notes += [f"{part.name}: {note}" for note in _tool_notes(prober, part)]


def _tool_notes(prober: Prober, part: Part) -> Iterator[str]:
    opening = [user_message("")]
    bare = replace(part, tools=None, tool_choice=None, tool_calls=None)
    without = _tokens(_send(prober, bare, opening))
    if without and without == _tokens(_send(prober, part, opening)):
        yield "the server's chat template leaves the tools out of the prompt, so they cost nothing."
    if not part.tool_calls:
        return
    counts = []
    for result in (LEAD_WORD, " ".join(CANDIDATE_WORDS[:_RESULT_WORDS])):
        call, answer = call_and_results(
            {"content": ""}, part.tools[0]["function"]["name"], 1, str, 1
        )
        row = _send(prober, part, [*opening, call, answer | {"content": result}], answers=True)
        if not was_answered(row):
            raise InputError(
                f"{part.name}: the server failed a request with a tool's result ({row.status}: "
                f"{row.error}). Give it a chat template that has the role `tool`, as with vLLM's "
                "--chat-template, or remove tool_calls."
            )
        counts.append(_tokens(row))
    if counts[0] and counts[0] == counts[1]:
        raise InputError(
            f"{part.name}: the server's chat template drops a tool's result, so the context would "
            "not grow. Give it one that has the role `tool`, as with vLLM's --chat-template."
        )


def _send(
    prober: Prober, part: Part, messages: list[Message], answers: bool = False
) -> Measurement:
    """Send the part's probe with these messages. Raise InputError if they cannot be at fault."""
    if (probe := prober.find_probe(part)) is None:
        return prober.refusals[0]
    fields: dict[str, Any] = part.request_fields(calls_tool=bool(part.tool_calls) and not answers)
    request = replace(probe, body=request_body(part, messages, fields))
    row = prober.insist(request, tries=2)
    if not was_answered(row) and row.http_status not in (None, 200, 413, 500, *REFUSED):
        raise plain_refusal(prober.target, request, row)
    return row


def _tokens(row: Measurement) -> int | None:
    return None if row.estimated else row.input_tokens
