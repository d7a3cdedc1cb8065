"""The fields that hold JSON Schemas: response_format and tools."""

import functools
import operator
import re
from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import unquote

from locust_llm_core.errors import did_you_mean
from locust_llm_core.workload import forms
from locust_llm_core.workload.fields import Field
from locust_llm_core.workload.request import json_value

MOST_TOOLS = 128

_FORMATS = ("json_schema", "json_object")
_SHAPES = ("type", "properties", "items", "enum", "const", "anyOf", "oneOf", "allOf", "$ref")
_OFTEN_MISSPELT = ("type", "properties", "required", "items", "enum", "additionalProperties")
_SCHEMA_LISTS = ("properties", "$defs", "definitions", "anyOf", "oneOf", "allOf", "prefixItems")
_TOOL_NAME = re.compile(r"[\w.-]{1,64}", re.ASCII)
_GRAMMAR_FIELDS = (  # of vLLM and llama.cpp
    *("structured_outputs", "guided_json", "guided_choice", "guided_regex", "guided_grammar"),
    *("json_schema", "grammar"),
)


def constrains_reply(body: Mapping[str, Any]) -> bool:
    """Tell whether a grammar ends the reply. ignore_eos would carry it on past that end."""
    wanted = body.get("response_format")
    return (
        body.get("tool_choice") not in (None, "auto", "none")
        or (isinstance(wanted, dict) and wanted.get("type", "text") != "text")
        or any(map(body.get, _GRAMMAR_FIELDS))
    )


def parse_response_format(field: Field) -> dict[str, Any]:
    """Return it in the API's form. A bare schema is put into that."""
    given = field.pairs()
    kind = given["type"].value if "type" in given else None
    if kind not in _FORMATS and "json_schema" not in given:
        wrapped = {"name": "reply", "schema": _parse_schema(field)}
        return {"type": "json_schema", "json_schema": wrapped}
    if kind == "json_object":
        field.fields(["type"])
        return {"type": kind}
    given = field.fields(["type", "json_schema"], required=["type", "json_schema"])
    inner = given["json_schema"].fields(["name", "description", "schema", "strict"], ["schema"])
    _parse_schema(inner["schema"])
    wrapped = {"name": "reply", **json_value(given["json_schema"])}
    return {"type": given["type"].choice(["json_schema"]), "json_schema": wrapped}


def parse_tools(field: Field) -> list[dict[str, Any]]:
    """Return them in the API's form, for which a function's own fields may stand."""
    if len(items := field.items()) > MOST_TOOLS:
        raise field.error(f"has more than the limit of {MOST_TOOLS} tools.")
    functions: dict[str, dict[str, Any]] = {}
    for item in items:
        if "function" in item.pairs():
            item = item.fields(["type", "function"])["function"]
        given = item.fields(["type", "name", "description", "parameters", "strict"], ["name"])
        if not _TOOL_NAME.fullmatch(name := given["name"].text()):
            raise given["name"].error("use up to 64 letters, digits, hyphens and underscores.")
        if name in functions:
            raise given["name"].error(f"two tools are named {name}. Rename one.")
        if "parameters" in given and given["parameters"].pairs():
            _parse_schema(given["parameters"])
        functions[name] = {key: json_value(each) for key, each in given.items() if key != "type"}
    return [{"type": "function", "function": function} for function in functions.values()]


def _parse_schema(field: Field) -> dict[str, Any]:
    import jsonschema  # slow to import

    if field.pairs().keys().isdisjoint(_SHAPES):
        raise field.error(
            "is not a JSON Schema. Write one like {type: object, properties: {label: {type: "
            "string}}}."
        )
    schema: dict[str, Any] = json_value(field)
    rules = jsonschema.Draft201909Validator  # which also takes the forms of the draft before it
    if error := jsonschema.exceptions.best_match(rules(rules.META_SCHEMA).iter_errors(schema)):
        for key in error.absolute_path:
            field = field.items()[key] if isinstance(key, int) else field.pairs()[key]
        problem = f"{error.message:.200}. Correct it"
        if list(error.absolute_path)[-1:] == ["type"] and not isinstance(field.value, Mapping):
            problem = "use object, array, string, number, integer, boolean or 'null'"
        raise field.error(f"is not valid JSON Schema: {problem}.")
    for inner in _schemas_in(field):
        for key, value in inner.pairs().items():
            if key == "$ref":
                _check_reference(value, schema)
            elif hint := _misspelling(key):
                raise value.error(f"is no keyword of JSON Schema, so it would be ignored.{hint}")
    return schema


def _misspelling(key: str) -> str:
    known = next((word for word in _OFTEN_MISSPELT if word.lower() == key.lower()), None)
    if known:
        return "" if known == key else f" Did you mean {known}?"
    alike = [word for word in _OFTEN_MISSPELT if abs(len(word) - len(key)) <= 1]
    return did_you_mean(key, [word for word in alike if word[0] == key[:1]])


def _schemas_in(field: Field) -> Iterator[Field]:
    if not isinstance(field.value, Mapping):
        return
    yield field
    for key, child in field.pairs().items():
        if key in _SCHEMA_LISTS and child.value and isinstance(child.value, Mapping | list):
            listed = child.items() if isinstance(child.value, list) else child.pairs().values()
            for each in listed:
                yield from _schemas_in(each)
        elif key in ("items", "additionalProperties"):
            yield from _schemas_in(child)


def _check_reference(field: Field, root: dict[str, Any]) -> None:
    if not field.text().startswith("#") or referred(field.text(), root) is None:
        raise field.error("names nothing in this schema. Put what it names under $defs.")


def referred(reference: str, root: Any) -> Any:
    """Return what a `$ref` like #/$defs/item names, or None."""
    keys = [key.replace("~1", "/").replace("~0", "~") for key in unquote(reference).split("/")[1:]]
    try:
        return functools.reduce(
            lambda inner, key: operator.getitem(inner, int(key) if type(inner) is list else key),
            keys,
            root,
        )
    except (LookupError, TypeError, ValueError):
        return None


def _or_file(form: forms.Form[Any]) -> forms.Form[Any]:
    """Return the form of a value for which its file's path may stand, until that is read."""

    def read(field: Field) -> Any:
        written_out = isinstance(field.value, Mapping | list | tuple)
        return form.read(field) if written_out else forms.PATH.read(field)

    return forms.Form(read, {"anyOf": [forms.PATH.schema, form.schema]})


RESPONSE_FORMAT = _or_file(forms.Form(parse_response_format, {"type": "object"}))
TOOLS = _or_file(
    forms.Form(parse_tools, {"type": "array", "minItems": 1, "items": {"type": "object"}})
)
