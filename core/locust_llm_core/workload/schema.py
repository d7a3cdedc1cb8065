"""A profile's JSON Schema, for editors. The rules that tie fields together are not in it."""

from typing import Any, get_args

from locust_llm_core.workload.distributions import PARAMETERS
from locust_llm_core.workload.files.loading import builtin_names
from locust_llm_core.workload.profile import FIELDS, LARGEST_CV
from locust_llm_core.workload.request import (
    OWNED_BODY_FIELDS,
    SAMPLING_COUNTS,
    SAMPLING_RANGES,
    Endpoint,
)
from locust_llm_core.workload.workload import Process

Schema = dict[str, Any]

_TEXT = {"type": "string", "minLength": 1}
_SPELT_OUT = {"type": "string", "pattern": r"^\d[\d,_ .]*[kK]?$"}
_COUNT = {"anyOf": [{"type": "integer", "minimum": 1}, _SPELT_OUT]}
_POSITIVE = {"anyOf": [{"type": "number", "exclusiveMinimum": 0}, _SPELT_OUT]}
_DURATION = {"type": ["number", "string"], "minimum": 0, "examples": ["500ms", "5s"]}
_LENGTH = {"$ref": "#/definitions/length"}


def _object(properties: Schema, *required: str) -> Schema:
    return {
        "type": "object",
        "properties": properties,
        "required": list(required),
        "additionalProperties": False,
    }


def _either(*schemas: Schema) -> Schema:
    return {"anyOf": list(schemas)}


def _distribution(kind: str) -> Schema:
    bins = {"type": "object", "minProperties": 1, "additionalProperties": _POSITIVE}
    properties: Schema = {n: bins if n == "bins" else _POSITIVE for n in PARAMETERS[kind]}
    properties |= {"distribution": {"const": kind}, "min": _COUNT, "max": _COUNT}
    return _object(properties, "distribution", *PARAMETERS[kind])


def profile_schema() -> Schema:
    process = {"enum": list(get_args(Process))}
    cv = {"type": "number", "exclusiveMinimum": 0, "maximum": LARGEST_CV}
    part = _either(_TEXT | {"examples": builtin_names()}, {"$ref": "#"})
    sampling = {
        name: {"type": kind, "minimum": low, "maximum": high}
        for kind, ranges in (("number", SAMPLING_RANGES), ("integer", SAMPLING_COUNTS))
        for name, (low, high) in ranges.items()
    }
    types: dict[str, Schema] = {
        "name": _TEXT,
        "input_tokens": _either(_LENGTH),
        "output_tokens": _either(_LENGTH),
        "dataset": _either(_TEXT, _object({"path": _TEXT, "column": _TEXT}, "path")),
        "system_prompt": _TEXT,
        "shared_prefix": _object({"tokens": _COUNT, "count": _COUNT}, "tokens"),
        "turns": _either(_LENGTH),
        "followup_tokens": _either(_LENGTH),
        "think_time": _either(
            _DURATION, _object({"min": _DURATION, "max": _DURATION}, "min", "max")
        ),
        "endpoint": {"enum": list(get_args(Endpoint))},
        "ignore_eos": {"type": "boolean"},
        "sampling": _object(sampling),
        "extra_body": {"type": "object", "properties": dict.fromkeys(OWNED_BODY_FIELDS, False)},
        "headers": {"type": "object", "additionalProperties": {"type": ["string", "number"]}},
        "mix": {
            "type": "array",
            "minItems": 1,
            "items": _object({"profile": part, "weight": _POSITIVE}, "profile"),
        },
        "arrivals": _either(
            process, _object({"process": process, "cv": cv, "path": _TEXT}, "process")
        ),
        "slo": _either(_TEXT, {"type": "array", "items": _TEXT}),
    }
    properties = {name: {"description": text, **types[name]} for name, text in FIELDS.items()}
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "A locust-llm profile",
        **_object(properties, "name"),
        "definitions": {"length": _either(_COUNT, *map(_distribution, PARAMETERS))},
    }
