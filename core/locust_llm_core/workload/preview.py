"""What a workload will send, as plain text, worked out with no server."""

import json
import math
from collections import Counter
from typing import Any

from locust_llm_core.text import counted
from locust_llm_core.workload.content.images import size_name
from locust_llm_core.workload.distributions import Distribution, bin_name, observed
from locust_llm_core.workload.generator import RequestGenerator
from locust_llm_core.workload.kinds import KINDS
from locust_llm_core.workload.prompts import CANDIDATE_WORDS, Calibration, check_fits
from locust_llm_core.workload.request import Request
from locust_llm_core.workload.timing.arrivals import arrivals
from locust_llm_core.workload.workload import DatasetRow, Part, Workload

_BARS = 10
_BAR_WIDTH = 40
_SHOWN_CHARACTERS = 160
_SHOWN_ITEMS = 8


def preview(workload: Workload) -> str:
    # No template is shorter than none: what does not fit here fits no server.
    overheads = {p.name: 1 + len((p.system_prompt or "").split()) for p in workload.parts}
    calibration = Calibration(list(CANDIDATE_WORDS), overheads)
    check_fits(workload, calibration)
    lines = [f"{workload.name} is valid.", f"Arrivals under --rate: {_arrivals(workload)}"]
    if workload.prefixes and workload.trace:
        share = sum(workload.prefixes.shared_tokens) / sum(
            filter(None, workload.trace.input_tokens)
        )
        lines.append(f"Prefixes: the trace allows a cache to serve {share:.1%} of its input tokens")
    if workload.slo:
        lines.append(f"SLO: {workload.slo}")
    lines += [f"Note: {note}" for note in workload.notes]
    for part in workload.parts:
        if len(workload.parts) > 1:
            lines += ["", f"== {part.name}: {part.share:.1%} of conversations"]
        lines += ["", *_lengths(part), *_sample(part, workload, calibration)]
    return "\n".join(lines)


def _arrivals(workload: Workload) -> str:
    if trace := workload.trace:
        return (
            f"a trace of {len(trace.at_s):,} requests over {trace.at_s[-1]:,.1f} s; "
            f"--rate {workload.trace_rate:.4g} is its own speed"
        )
    return f"gamma, cv {workload.cv:g}" if workload.process == "gamma" else workload.process


def _lengths(part: Part) -> list[str]:
    if part.input_tokens:
        title = "Input tokens of each text" if part.embeds else "Input tokens"
        lines = _distribution(title, part.input_tokens)
    else:
        sizes = list(map(_characters, part.rows))
        distinct = len({hash(repr((row.messages, row.body))) for row in part.rows})
        lines = [f"Dataset: {counted(len(sizes), 'row')}, {distinct:,} of them different."]
        lines += _distribution("Prompt characters", observed(sizes))
    if part.prefix_tokens:
        lines.append(f"Shared prefixes: {part.prefix_count:,} of {part.prefix_tokens:,} tokens")
    elif prefix := part.shared_prefix:
        lines.append(f"Shared prefixes: {prefix.count:,}, for {prefix.share:.1%} of each prompt")
    lines += _images(part)
    if part.embeds:
        lines += _distribution("Texts in a request", part.batch)
    elif part.output_tokens:
        title = "Output tokens" if part.holds_length(calls_tool=False) else "Output tokens, at most"
        lines += _distribution(title, part.output_tokens)
    elif own := [row.output_tokens for row in part.rows if row.output_tokens]:
        lines += _distribution(f"Output tokens of {counted(len(own), 'row')}", observed(own))
    else:
        lines.append("Output tokens: until the model stops")
    if part.turns:
        lines += _distribution("Turns", part.turns)
    if part.length_tie:
        lines.append(f"Output goes with input, in {len(part.length_tie)} bands of each")
    if part.tools:
        lines.append(f"Tools: {', '.join(tool['function']['name'] for tool in part.tools)}")
    if part.tool_calls:
        lines += _distribution("Tool calls before an answer", part.tool_calls)
        lines += _distribution("Tokens of a call, at most", part.tool_call_tokens)
        lines += _distribution("Tokens of a result", part.tool_result_tokens)
    for title, (low, high) in (("Tool", part.tool_range_s), ("Think", part.think_range_s)):
        if high:
            lines.append(f"{title} time: {low:g} s" + (f" to {high:g} s" if high > low else ""))
    if part.synthetic:
        more = ", and the images', which a run asks the server for" if part.images else ""
        lines.append(f"Context needed: {part.longest_request:,} tokens{more}")
    return lines


def _images(part: Part) -> list[str]:
    if not (images := part.images):
        return []
    lines = [] if images.column else _distribution("Images in a request", images.count)
    if images.width and images.height:
        lines += _distribution("Image width", images.width)
        return lines + _distribution("Image height", images.height)
    lines.append(f"Images found: {len(part.image_files):,}")
    if sizes := [(image.width, image.height) for image in part.image_files if image.width]:
        sizes.sort(key=math.prod)
        lines[-1] += f", from {size_name(sizes[0])} to {size_name(sizes[-1])} pixels"
    return lines


def _characters(row: DatasetRow) -> int:
    """Return the size of a row's texts, with that of its tools and their calls as JSON."""
    pieces = [message.get(key) for message in row.messages for key in ("content", "tool_calls")]
    pieces += [(row.body or {}).get(key) for key in ("tools", "documents")]
    return sum(len(p if isinstance(p, str) else json.dumps(p)) for p in filter(None, pieces))


def _distribution(title: str, distribution: Distribution) -> list[str]:
    low, median, p95, high = map(distribution.quantile, (0, 0.5, 0.95, 1))
    values = distribution.spread()
    if low == high:
        return [f"{title}: {low:,}"]
    lines = [
        f"{title}: min {low:,}, median {median:,}, mean {sum(values) / len(values):,.0f}, "
        f"p95 {p95:,}, max {high:,}"
    ]
    step = math.ceil((high - low + 1) / _BARS)
    counts = Counter((value - low) // step for value in values)
    for index, first in enumerate(range(low, high + 1, step)):
        bar = "#" * math.ceil(_BAR_WIDTH * counts[index] / max(counts.values()))
        name = bin_name(first, min(high, first + step - 1))
        lines.append(f"  {name:>13} {counts[index] / len(values):6.1%} {bar}".rstrip())
    return lines


def _sample(part: Part, workload: Workload, calibration: Calibration) -> list[str]:
    alone = Workload(name=part.name, parts=[part], prefixes=workload.prefixes)
    generator = RequestGenerator(
        alone, calibration, seed=0, run_key="", cell=0, worker=0, workers=1
    )
    traced = arrivals(workload, 1, seed=0, worker=0, workers=1) if workload.prefixes else iter(())
    conversation = generator.conversation(next(traced, None))
    lines = _request_lines(next(conversation))
    if part.tool_calls:
        added = conversation.send("(the model's own call takes this one's place)").body["messages"]
        lines += ["\nThe next request adds:", _as_json(added[-2:])]
    return lines


def _request_lines(request: Request) -> list[str]:
    body = dict(request.body)
    if request.max_tokens:
        body["max_tokens"] = request.max_tokens
    if request.ignore_eos:
        body["ignore_eos"] = True
    return [
        f"\nSample request: POST /v1{KINDS[request.endpoint].path}",
        *(f"{name}: (not shown)" for name in request.headers),
        _as_json(body),
    ]


def _as_json(value: Any) -> str:
    return _printable(json.dumps(_shortened(value), indent=2, ensure_ascii=False))


def _shortened(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _shortened(item) for key, item in value.items()}
    if isinstance(value, list):
        rest = [f"... ({len(value):,} items)"] if len(value) > _SHOWN_ITEMS else []
        return [*map(_shortened, value[:_SHOWN_ITEMS]), *rest]
    if isinstance(value, str) and len(value) > _SHOWN_CHARACTERS:
        return f"{value[:_SHOWN_CHARACTERS]}... ({len(value):,} characters)"
    return value


def _printable(text: str) -> str:
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)
