"""The forms that a profile's values take. Each joins a way of reading with its JSON Schema."""

import os
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any, Generic, TypeVar, get_type_hints

from locust_llm_core.workload.fields import Field

Schema = dict[str, Any]
Value = TypeVar("Value", covariant=True)

_SPELT_OUT = {"type": "string", "pattern": r"^\d[\d,_ .]*[kK]?$"}


@dataclass(frozen=True)
class Form(Generic[Value]):
    read: Callable[[Field], Value]  # raises InputError, with the field's file and line
    schema: Schema


@dataclass(frozen=True)
class ProfileField:
    """Makes an attribute a field of the profile, as in `Annotated[int, ProfileField(...)]`."""

    purpose: str
    form: Form[Any]
    name: str | None = None  # in the profile, if not the attribute's
    # What run.json says of it, given its owner. By default the value, unless that is the default.
    saved: Callable[[Any], object] | None = None


def declared_fields(owner: type) -> dict[str, tuple[str, ProfileField]]:
    """Return each attribute that is a field, with its declaration, by its name in the profile."""
    return {
        declared.name or attribute: (attribute, declared)
        for attribute, hint in get_type_hints(owner, include_extras=True).items()
        for declared in getattr(hint, "__metadata__", ())
        if isinstance(declared, ProfileField)
    }


def _read_path(field: Field) -> str:
    return os.fsdecode(field.value) if isinstance(field.value, os.PathLike) else field.text()


def _read_texts(field: Field) -> tuple[str, ...]:
    return tuple(
        map(Field.text, field.items() if isinstance(field.value, list | tuple) else [field])
    )


TEXT = Form(Field.text, {"type": "string", "minLength": 1})
TEXTS = Form(_read_texts, {"anyOf": [TEXT.schema, {"type": "array", "items": TEXT.schema}]})
PATH = Form(_read_path, TEXT.schema)
FLAG = Form(Field.flag, {"type": "boolean"})
POSITIVE = Form(Field.positive, {"anyOf": [{"type": "number", "exclusiveMinimum": 0}, _SPELT_OUT]})
DURATION = Form(
    Field.seconds, {"type": ["number", "string"], "minimum": 0, "examples": ["500ms", "5s"]}
)


def count(high: int, low: int = 1) -> Form[int]:
    whole = {"type": "integer", "minimum": low, "maximum": high}
    return Form(lambda field: field.count(high, low), {"anyOf": [whole, _SPELT_OUT]})


def number(low: float, high: float) -> Form[float]:
    schema = {"type": "number", "minimum": low, "maximum": high}
    return Form(lambda field: field.number(low, high), schema)


def choice(options: Collection[str]) -> Form[str]:
    return Form(lambda field: field.choice(options), {"enum": list(options)})


def mapping(values: Form[Value]) -> Form[dict[str, Value]]:
    """Return the form of values under names of the user's own."""
    return Form(
        lambda field: {name: values.read(value) for name, value in field.pairs().items()},
        {"type": "object", "additionalProperties": values.schema},
    )


def group(
    build: Callable[..., Value], forms: Mapping[str, Form[Any]], required: Collection[str] = ()
) -> Form[Value]:
    """Return the form of named values, which `build` takes as keywords."""

    def read(field: Field) -> Value:
        given = field.fields(forms, required)
        return build(**{name: forms[name].read(value) for name, value in given.items()})

    return Form(read, object_schema({name: form.schema for name, form in forms.items()}, required))


def either(plain: Form[Any], grouped: Form[Value], widen: Callable[[Any], Value]) -> Form[Value]:
    """Return the form of a group for which one value may stand. `widen` makes it the group."""

    def read(field: Field) -> Value:
        if isinstance(field.value, Mapping):
            return grouped.read(field)
        return widen(plain.read(field))

    return Form(read, {"anyOf": [plain.schema, grouped.schema]})


def checked(form: Form[Value], check: Callable[[Value, Field], None]) -> Form[Value]:
    """Return the form with a further rule, which a schema cannot state."""

    def read(field: Field) -> Value:
        value = form.read(field)
        check(value, field)
        return value

    return Form(read, form.schema)


def object_schema(properties: Schema, required: Collection[str] = ()) -> Schema:
    return {
        "type": "object",
        "properties": properties,
        "required": list(required),
        "additionalProperties": False,
    }
