"""One record of a dataset, made into a request. Each of its fields is sent, or is named."""

import contextlib
import functools
import json
import re
import string
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from locust_llm_core.errors import InputError, did_you_mean
from locust_llm_core.tables import column_key
from locust_llm_core.units import parse_count
from locust_llm_core.workload.content.images import Image, image_part
from locust_llm_core.workload.distributions import MOST_TOKENS
from locust_llm_core.workload.files.messages import (
    is_transcript,
    looks_structured,
    read_conversation,
    read_tools,
    read_transcript,
    texts_in,
    unpacked,
    user,
)
from locust_llm_core.workload.workload import DatasetRow, Message


@functools.lru_cache(maxsize=4096)
def key_of(name: str) -> str:
    """Return a field's key. A table made of Batch API rows has headings like body.messages."""
    return re.sub(r"^body(?=messages|prompt|max|tool)", "", column_key(name))


def _keys(names: str) -> tuple[str, ...]:
    return tuple(map(column_key, names.split()))


# Each in order of preference.
_CONVERSATIONS = _keys("messages conversations conversation")
_TEXTS = _keys("prompt instruction question text input query content")
_RARER_PROMPTS = _keys("turns contents chat dialog dialogue problem inputs chosen")
_WRAPPERS = _keys("body request params payload request_body model_input proxy_server_request")
USUAL_KEYS = (*_CONVERSATIONS, *_TEXTS)
PROMPT_KEYS = (*_CONVERSATIONS, *_WRAPPERS, *_TEXTS, *_RARER_PROMPTS)
OUTPUT_KEYS = _keys(
    "output_tokens output_length max_tokens max_completion_tokens max_output_tokens"
)
SETTING_KEYS = _keys(
    "temperature top_p top_k min_p seed stop stop_sequences n presence_penalty frequency_penalty "
    "repetition_penalty logprobs"
)

_GEMINI_SETTINGS = column_key("generation_config")
_ALTERNATING = _keys("conversations conversation dialog dialogue data")
_TRANSCRIPTS = _keys("chat chosen")
_SYSTEM = _keys("system system_prompt system_message system_instruction instructions")
_PASSAGES = _keys("context contexts passage passages document documents article paragraph story")
_ASKS = _keys("instruction question input")
_CHOICES = _keys("choices options")
_TOOLS = _keys("tools functions")
_TOOL_OPTIONS = ("tool_choice", "parallel_tool_calls")
_BODY_FIELDS = ("response_format", "chat_template_kwargs", "reasoning_effort", "documents")
# Recorded answers and bookkeeping, which no reader expects in a prompt.
_NO_PART_OF_A_PROMPT = _keys(
    "response output answer answers completion reference solution label labels target chosen "
    "rejected id idx index uuid custom_id prompt_id question_id conversation_id category source "
    "split language model method url stream stream_options timestamp created_at record_id "
    "ground_truth"
)
_DEEPEST_WRAPPING = 4


def is_empty(value: Any) -> bool:
    if isinstance(value, str):
        return value.strip() in ("", "[]", "{}")
    return value is None or value in ([], {}) or value != value  # NaN is pandas' empty cell


@dataclass
class ReadRow:
    row: DatasetRow  # with no messages if the record has no prompt
    added: list[str] = field(default_factory=list)  # fields sent beside the prompt's own
    unsent: list[str] = field(default_factory=list)


class _Fields:
    """A record's fields that hold something and have not been used yet."""

    def __init__(self, record: dict[str, Any], ignored: Collection[str]) -> None:
        self._ignored = ignored
        self.left: dict[str, tuple[str, Any]] = {}  # by key: the name as written, and the value
        self.empty: set[str] = set()
        self.added: list[str] = []
        self.unwrap(record)

    def unwrap(self, record: dict[str, Any]) -> None:
        for name, value in record.items():
            if is_empty(value):
                self.empty.add(key_of(name))
            elif key_of(name) not in self._ignored:
                self.left[key_of(name)] = name, value

    def first(self, keys: Iterable[str]) -> str | None:
        return next((key for key in keys if key in self.left), None)

    def value(self, key: str) -> Any:
        return self.left[key][1]

    def take(self, key: str) -> Any:
        return self.left.pop(key)[1]

    def add(self, key: str) -> Any:
        """Take a field that goes with the prompt."""
        self.added.append(self.left[key][0])
        return self.take(key)


@dataclass(frozen=True)
class RowReader:
    columns: Sequence[str] = ()  # those that the profile names as the prompt
    ignored: Collection[str] = ()  # keys to leave out, with no note
    overridden: Collection[str] = ()  # keys that the profile sets itself
    conversations: bool = True  # the endpoint takes more than one text
    image_column: str | None = None
    read_images: Callable[[Any], list[Image]] | None = None  # those in a field of that column

    def read(self, record: Any) -> ReadRow:
        """Raise InputError, which says no place, if the record is bad."""
        if not isinstance(record, dict):
            return ReadRow(DatasetRow(_awaiting_a_reply(_messages_of(record, ""))))
        fields = _Fields(record, self.ignored)
        images = self._images(fields)
        key, prompt = self._named_prompt(fields) if self.columns else _usual_prompt(fields)
        if isinstance(prompt, str) and not self.columns and key in _TEXTS:
            prompt = _with_its_material(prompt, key, fields)
        messages = _awaiting_a_reply(_messages_of(prompt, key))
        if not messages:
            return ReadRow(DatasetRow([]))
        row = DatasetRow(messages, _output_tokens(fields))
        if self.conversations:
            row.messages = self._opening(fields, messages) + messages
            row.body = self._body(fields, row.messages)
        unsent = _unsent(fields, row.messages)
        if images:
            _attach(images, row.messages)
        return ReadRow(row, fields.added, unsent)

    def _images(self, fields: _Fields) -> list[Image]:
        key = key_of(self.image_column or "")
        if self.read_images and key in fields.left:
            return self.read_images(unpacked(fields.add(key)))
        return []

    def _named_prompt(self, fields: _Fields) -> tuple[str, Any]:
        values = [_named_value(fields, name) for name in self.columns]
        if len(values) > 1:
            return "", "\n\n".join(text for value in values for text in _material(value))
        key = key_of(self.columns[0].rpartition(".")[2])
        prompt = _structured(values[0], key)
        if isinstance(prompt, dict):  # a whole request
            fields.left = {k: v for k, v in fields.left.items() if k not in PROMPT_KEYS}
            fields.unwrap(prompt)
            return _usual_prompt(fields)
        return key, prompt

    def _opening(self, fields: _Fields, messages: list[Message]) -> list[Message]:
        """Return the system message and the earlier turns that the record keeps apart."""
        opening: list[Message] = []
        has_system = messages[0]["role"] in ("system", "developer") or "system" in self.overridden
        key = fields.first(_SYSTEM)
        if key and not has_system and (text := _system_text(fields.value(key))):
            fields.add(key)
            opening.append({"role": "system", "content": text})
        if len(messages) == 1 and (earlier := _read_if_it_is(fields, "history", _history)):
            fields.add("history")
            opening += earlier
        return opening

    def _body(self, fields: _Fields, messages: list[Message]) -> dict[str, Any]:
        body: dict[str, Any] = {}
        key = fields.first(_TOOLS) or ""
        if "tools" not in self.overridden and (tools := _read_if_it_is(fields, key, read_tools)):
            if _described_in(messages[0], tools):
                fields.take(key)
            else:
                fields.add(key)
                body["tools"] = tools
        for name in (*_TOOL_OPTIONS, *_BODY_FIELDS) if body else _BODY_FIELDS:
            key = key_of(name)
            if key in fields.left and key not in self.overridden:
                value = unpacked(fields.value(key))
                if _fits_the_api(name, value):
                    fields.add(key)
                    body[name] = value
        return body


def _attach(images: list[Image], messages: list[Message]) -> None:
    """Put the images in the user's first message, in place of LLaVA's marks for them."""
    first = next((message for message in messages if message["role"] == "user"), messages[-1])
    if isinstance(content := first["content"], str):
        content = [{"type": "text", "text": content.replace("<image>", "").strip()}]
    first["content"] = [*(image_part(image.url) for image in images), *content]


def _read_if_it_is(fields: _Fields, key: str, read: Callable[[Any], list[Any]]) -> list[Any]:
    """Read a field that may hold something else than its name suggests, and then stays unsent."""
    if key in fields.left:
        with contextlib.suppress(InputError):
            return read(unpacked(fields.value(key)))
    return []


def _history(value: Any) -> list[Message]:
    return read_conversation(value, alternating=True) if isinstance(value, list) else []


def _system_text(system: Any) -> str:
    if isinstance(system, list):  # Anthropic's blocks, which have settings beside their text
        system = [block.get("text") if isinstance(block, dict) else block for block in system]
    return "\n".join(texts_in(system)).strip().removeprefix("SYSTEM: ")


def _fits_the_api(name: str, value: Any) -> bool:
    """Tell a request's field from a dataset's column of the same name."""
    match name:
        case "documents":
            return isinstance(value, list) and all(isinstance(each, dict) for each in value)
        case "response_format" | "chat_template_kwargs":
            return isinstance(value, dict)
        case "tool_choice":
            return isinstance(value, str) or (isinstance(value, dict) and "function" in value)
        case "parallel_tool_calls":
            return isinstance(value, bool)
    return isinstance(value, str)


def _described_in(first: Message, tools: list[dict[str, Any]]) -> bool:
    """Tell whether the system message already lists the tools, as in Hermes' datasets."""
    text = str(first.get("content")) if first["role"] == "system" else ""
    names = [tool["function"]["name"] for tool in tools]
    listed = all(f'"{name}"' in text or f"'{name}'" in text for name in names)
    return listed and "parameters" in text


def _usual_prompt(fields: _Fields) -> tuple[str, Any]:
    for _ in range(_DEEPEST_WRAPPING):
        if not (key := _unwrap_or_find(fields)):
            continue
        # A row that leaves its question empty has none: its text may be the answer.
        if key in _TEXTS and key != "input" and fields.empty & set(_TEXTS[: _TEXTS.index(key)]):
            return "", ""
        return key, fields.take(key)
    # LongBench leaves the input empty where the task is to sum up the context.
    if fields.empty & set(PROMPT_KEYS) == {"input"} and (key := fields.first(_PASSAGES)):
        return key, "\n\n".join(_material(fields.take(key)))
    if "data" in fields.left and isinstance(unpacked(fields.value("data")), list):  # UltraChat
        return "data", unpacked(fields.take("data"))
    if not fields.empty.isdisjoint(PROMPT_KEYS):
        return "", ""
    raise _no_field("prompt", fields)


def _unwrap_or_find(fields: _Fields) -> str | None:
    """Return the key of the best prompt, unless it is a wrapped request: then lay that open."""
    for key in [key for key in PROMPT_KEYS if key in fields.left]:
        value = _structured(fields.value(key), key)
        fields.left[key] = fields.left[key][0], value
        if isinstance(value, dict) and any(key_of(name) in PROMPT_KEYS for name in value):
            fields.unwrap(fields.take(key))
            return None
        if key not in _WRAPPERS:
            return key
    return None


def _structured(value: Any, key: str) -> Any:
    """Return what a text holds if that is messages or a request. Other JSON is a prompt's text."""
    inner = unpacked(value)
    if key in (*_CONVERSATIONS, *_WRAPPERS, "turns"):
        if key not in _WRAPPERS and looks_structured(inner):
            raise InputError("its list of messages is not JSON. Correct or remove the row.")
        return inner
    first = inner[0] if isinstance(inner, list) and inner and isinstance(inner[0], dict) else {}
    is_messages = first.keys() & {"role", "from"} and first.keys() & {"content", "value", "parts"}
    is_request = isinstance(inner, dict) and "messages" in inner
    return inner if is_messages or is_request else value


def _named_value(fields: _Fields, name: str) -> Any:
    """Take the field of that name, which may be a path like request.messages."""
    outer, _, inner = name.partition(".")
    is_path = inner and key_of(outer) in fields.left
    if is_path and isinstance(unpacked(fields.value(key_of(outer))), dict):
        fields.unwrap(unpacked(fields.take(key_of(outer))))
        return _named_value(fields, inner)
    if key_of(name) in fields.left:
        return fields.take(key_of(name))
    if key_of(name) in fields.empty:
        return ""
    raise _no_field(name, fields)


def _no_field(name: str, fields: _Fields) -> InputError:
    names = [written for written, _ in fields.left.values()]
    return InputError(
        f"no field is named {name}.{did_you_mean(name, names)} Name the one that holds the "
        "prompts, with dataset: {path: ..., column: ...}."
    )


def _with_its_material(prompt: str, key: str, fields: _Fields) -> str:
    """Return a question after its passages, and before its input and its choices."""
    passages: list[str] = []
    asks = [prompt]

    def is_new(texts: list[str]) -> bool:
        # A field called prompt or text is often made of the others already.
        return bool(texts) and not (key in ("prompt", "text") and all(t in prompt for t in texts))

    for other in [other for other in _PASSAGES if other in fields.left]:
        if is_new(texts := _material(fields.value(other))):
            fields.add(other)
            passages += texts
    for other in [other for other in _ASKS if other in fields.left]:
        if is_new([text := _as_text(fields.value(other))]):
            fields.add(other)
            asks.append(text)
    if (listed := fields.first(_CHOICES)) and is_new(choices := _choices(fields.value(listed))):
        fields.add(listed)
        lettered = zip(string.ascii_uppercase, choices, strict=False)
        asks.append("\n".join(f"{letter}. {choice}" for letter, choice in lettered))
    return "\n\n".join([*passages, *asks])


def _material(value: Any) -> list[str]:
    """Return a passage, or each of a list of them, whose titles may be listed apart."""
    inner = unpacked(value)
    lists = inner.values() if isinstance(inner, dict) else [inner]
    if all(isinstance(each, list) for each in lists):
        return [text.strip() for text in texts_in(inner) if text.strip()]
    return [_as_text(value).strip()] if not is_empty(value) else []


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _choices(value: Any) -> list[str]:
    value = unpacked(value)
    if isinstance(value, dict):
        value = value.get("text", list(value.values()))
    is_texts = isinstance(value, list) and all(isinstance(choice, str) for choice in value)
    return list(value) if is_texts and len(value) <= len(string.ascii_uppercase) else []


def _messages_of(prompt: Any, key: str) -> list[Message]:
    if isinstance(prompt, list):
        return read_conversation(prompt, alternating=key in _ALTERNATING)
    if not isinstance(prompt, str):
        raise InputError("a prompt must be text or a list of messages.")
    if key in _TRANSCRIPTS and is_transcript(prompt):
        return read_transcript(prompt)
    return [user(prompt.strip())] if prompt.strip() else []


def _awaiting_a_reply(messages: list[Message]) -> list[Message]:
    while messages and messages[-1]["role"] not in ("user", "tool"):
        messages.pop()  # the recorded answer: the server is to write its own
    return messages


def _output_tokens(fields: _Fields) -> int | None:
    if _GEMINI_SETTINGS in fields.left and isinstance(fields.value(_GEMINI_SETTINGS), dict):
        fields.unwrap(fields.take(_GEMINI_SETTINGS))
    if not (key := fields.first(OUTPUT_KEYS)):
        return None
    return parse_count(fields.take(key), "output length", high=MOST_TOKENS)


def _unsent(fields: _Fields, messages: list[Message]) -> list[str]:
    """Return the names of the fields that are left, but for those that repeat the prompt."""
    left = [pair for key, pair in fields.left.items() if key not in _NO_PART_OF_A_PROMPT]
    sent = "\n".join(texts_in(messages)) if left else ""
    return [name for name, value in left if not (isinstance(value, str) and value.strip() in sent)]
