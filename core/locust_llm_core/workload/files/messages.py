"""Conversations and tools as datasets write them, turned into those of the chat API."""

import ast
import contextlib
import itertools
import json
import re
import warnings
from collections.abc import Iterator
from typing import Any

from locust_llm_core.errors import InputError
from locust_llm_core.workload.workload import Message

UNRECORDED_REPLY: Message = {"role": "assistant", "content": None}  # between a list's user turns

_CALL = "call"  # a turn that is only a call of a tool
_ROLES = {
    **dict.fromkeys(("user", "human", "prompter"), "user"),
    **dict.fromkeys(("assistant", "gpt", "chatgpt", "bing", "bard", "model", "ai"), "assistant"),
    **dict.fromkeys(("tool", "function", "observation", "ipython"), "tool"),
    **dict.fromkeys(("function_response", "tool_response", "tool_result"), "tool"),
    **dict.fromkeys(("function_call", "tool_call"), _CALL),
    "system": "system",
    "developer": "developer",
}
_EXCHANGES = (("human", "assistant"), ("user", "assistant"), ("input", "output"))
_TEXT_PARTS = ("input_text", "output_text")  # as the Responses API calls them
_PART_TYPES = ("text", "image_url", "input_audio", "audio_url", "video_url", "file", *_TEXT_PARTS)
_SPEAKER = re.compile(r"(?:^|\s)(SYSTEM|USER|Human|ASSISTANT|Assistant|FUNCTION RESPONSE): ")
_QUOTED_ARGUMENTS = re.compile(r'\{\s*"name":\s*"([^"]+)",\s*"arguments":\s*\'(.*)\'\s*\}', re.S)
_LOOKS_STRUCTURED = re.compile(r"\s*(\[\s*[\[\]{\"']|\{\s*[}\"'])")
# NumPy prints an array with no commas, and Python would join its texts into one.
_PRINTED_ITEM = re.compile(r"""('(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|\})(\s+(?=['"{]))?""")


def looks_structured(value: object) -> bool:
    return isinstance(value, str) and bool(_LOOKS_STRUCTURED.match(value))


def unpacked(value: Any) -> Any:
    """Return the list or mapping that a text holds, as JSON or as Python prints it, if any."""
    if not looks_structured(value):
        return value
    with contextlib.suppress(ValueError, RecursionError):
        return json.loads(value)
    printed = _PRINTED_ITEM.sub(lambda item: f"{item[1]}, " if item[2] else item[1], value)
    faults = ValueError, SyntaxError, TypeError, RecursionError, MemoryError
    with contextlib.suppress(*faults), warnings.catch_warnings(action="ignore"):
        return json.loads(json.dumps(ast.literal_eval(printed.strip())))
    return value


def texts_in(value: Any) -> Iterator[str]:
    """Yield the texts of a passage or of a message's content, however they are nested."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict):
        yield from texts_in([item for key, item in value.items() if key not in ("type", "role")])
    elif isinstance(value, list):
        for item in value:
            yield from texts_in(item)


def user(content: Any) -> Message:
    return {"role": "user", "content": content}


def is_transcript(text: str) -> bool:
    return bool(_SPEAKER.match(text.lstrip()))


def read_transcript(text: str) -> list[Message]:
    """Read a conversation that is written out, as in `USER: Hello ASSISTANT: Hi`."""
    _, *pieces = _SPEAKER.split(text)
    turns = []
    for speaker, said in zip(pieces[::2], pieces[1::2], strict=True):
        said = said.strip().removesuffix("<|endoftext|>").strip()
        call = said.removeprefix("<functioncall>")
        turns.append({"from": speaker if call == said else "function_call", "value": call.strip()})
    return read_conversation(turns)


def read_conversation(items: list[Any], *, alternating: bool = False) -> list[Message]:
    """Read a list of messages, exchanges, content parts or texts.

    Bare texts are the user's turns, unless they are `alternating` with the replies.
    """
    if all(_is_content_part(item) for item in items):
        return [user(_content(items))] if items else []
    if all(isinstance(item, str) for item in items) and alternating:
        roles = itertools.cycle(("user", "assistant"))
        return [{"role": next(roles), "content": item} for item in items]
    messages: list[Message] = []
    for item in items:
        text = item["content"] if isinstance(item, dict) and set(item) == {"content"} else item
        if not isinstance(text, str):
            messages += _messages(item)
        elif messages and messages[-1]["role"] == "user":
            messages += [UNRECORDED_REPLY, user(text)]
        else:
            messages.append(user(text))
    if isinstance(items[0], dict) and "role" not in map(str.lower, items[0]):
        # ShareGPT's long conversations are cut in pieces. Templates refuse one that opens mid-way.
        messages = list(itertools.dropwhile(lambda m: m["role"] == "assistant", messages))
    _link_calls(messages)
    return messages


def _is_content_part(item: Any) -> bool:
    return isinstance(item, dict) and "type" in item and item["type"] in _PART_TYPES


def _messages(item: Any) -> list[Message]:
    if isinstance(item, list) and len(item) == 2 and all(isinstance(text, str) for text in item):
        item = dict(zip(_EXCHANGES[0], item, strict=True))
    fields = {key.lower(): value for key, value in item.items()} if isinstance(item, dict) else {}
    for asked, answered in _EXCHANGES:
        texts = fields.get(asked), fields.get(answered)
        if "role" not in fields and all(isinstance(text, str) for text in texts):
            return [user(fields[asked]), {"role": "assistant", "content": fields[answered]}]
    return [_message(fields)]


def _message(message: Message) -> Message:
    if "from" in message:  # ShareGPT
        links = {key: message[key] for key in ("tool_calls", "tool_call_id") if message.get(key)}
        message = {"role": message["from"], "content": message.get("value"), **links}
    elif "content" not in message and "parts" in message:  # Gemini
        message = {"role": message.get("role", "user"), "content": _gemini_text(message["parts"])}
    elif "content" not in message:
        message = {"content" if key in ("text", "value") else key: v for key, v in message.items()}
    role = _ROLES.get(re.sub(r"[- ]", "_", str(message.get("role")).strip().lower()))
    if role == _CALL:
        return _call_message(message.get("content"))
    if role == "tool" and not isinstance(message.get("content"), str):
        message["content"] = _tool_result(message.get("content"))
    if calls := message.pop("function_call", None) or message.get("tool_calls"):
        message["tool_calls"] = _calls(calls)
    if role and isinstance(message.get("content"), str | list):
        return message | {"role": role, "content": _content(message["content"])}
    if role and "tool_calls" in message:
        return message | {"role": role}
    raise InputError(
        "each message needs role and content, or from and value, with a role of system, user, "
        "assistant or tool."
    )


def _content(content: str | list[Any]) -> str | list[Any]:
    if isinstance(content, str):
        return content
    return [
        {"type": "text", "text": part.get("text")}
        if isinstance(part, dict) and part.get("type") in _TEXT_PARTS
        else part
        for part in content
    ]


def _gemini_text(parts: Any) -> str:
    if not isinstance(parts, list) or not all(isinstance(p, dict) and "text" in p for p in parts):
        raise InputError("only parts that are text can be sent.")
    return "".join(str(part["text"]) for part in parts)


def _tool_result(content: Any) -> Any:
    is_parts = isinstance(content, list) and all(map(_is_content_part, content))
    return content if is_parts or content is None else json.dumps(content, ensure_ascii=False)


def _call_message(content: Any) -> Message:
    if isinstance(content, str) and (quoted := _QUOTED_ARGUMENTS.fullmatch(content.strip())):
        content = {"name": quoted[1], "arguments": quoted[2]}
    return {"role": "assistant", "content": "", "tool_calls": _calls(content)}


def _calls(calls: Any) -> list[dict[str, Any]]:
    calls = unpacked(calls)
    return [_call(call) for call in (calls if isinstance(calls, list) else [calls])]


def _call(call: Any) -> dict[str, Any]:
    function = call.get("function", call) if isinstance(call, dict) else None
    if not isinstance(function, dict) or "name" not in function:
        raise InputError("a tool's call must be JSON with its name and arguments.")
    arguments = function.get("arguments", {})
    if not isinstance(arguments, str):
        arguments = json.dumps(arguments, ensure_ascii=False)
    whole = call if "function" in call else {}
    return whole | {"type": "function", "function": function | {"arguments": arguments}}


def _link_calls(messages: list[Message]) -> None:
    """Give an id to each call that has none, and to the result that answers it."""
    numbers, unanswered = itertools.count(1), []
    for message in messages:
        if message["role"] == "assistant":
            # Mistral's templates take only ids of nine letters and digits.
            calls = message.get("tool_calls") or []
            unanswered = [call.setdefault("id", f"call{next(numbers):05}") for call in calls]
        elif message["role"] == "tool" and unanswered:
            message.setdefault("tool_call_id", unanswered.pop(0))


def read_tools(tools: Any) -> list[dict[str, Any]]:
    return [
        _tool(tool)
        for entry in (tools if isinstance(tools, list) else [tools])
        for tool in _declarations(unpacked(entry))
    ]


def _declarations(entry: Any) -> list[Any]:
    """Return the tools of one entry: Gemini puts several in each."""
    names = ("functionDeclarations", "function_declarations")
    listed = [entry.get(name) for name in names] if isinstance(entry, dict) else []
    return next((tools for tools in listed if isinstance(tools, list)), [entry])


def _tool(tool: Any) -> dict[str, Any]:
    function = tool.get("function", tool) if isinstance(tool, dict) else None
    if not isinstance(function, dict) or not isinstance(function.get("name"), str):
        raise InputError("tools must be a list of functions, each with its name.")
    function = {key: value for key, value in function.items() if key != "type"}
    parameters = unpacked(function.pop("input_schema", None) or function.get("parameters"))
    if isinstance(parameters, dict):
        is_schema = isinstance(parameters.get("type"), str) or "properties" in parameters
        schema = parameters if is_schema else {"type": "object", "properties": parameters}
        function["parameters"] = schema
    return {"type": "function", "function": function}
