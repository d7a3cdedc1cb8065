"""A value from a profile that knows where it came from, so that every error can say so."""

import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass

from locust_llm_core.errors import InputError, did_you_mean
from locust_llm_core.units import parse_count, parse_positive, parse_seconds

FieldPath = tuple[str, ...]

_FLAGS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


@dataclass(frozen=True)
class Field:
    """A value and its place. YAML gives text and Python gives numbers: each reading takes both."""

    value: object
    locate: Callable[[FieldPath], str]  # gives "chat.yaml, line 3"
    path: FieldPath = ()

    @property
    def where(self) -> str:
        name = ".".join(key if key.isprintable() else repr(key) for key in self.path)
        return self.locate(self.path) + (f": {name:.120}" if name else "")

    def error(self, problem: str) -> InputError:
        return InputError(f"{self.where}: {problem}")

    def child(self, key: object, value: object) -> "Field":
        return Field(value, self.locate, (*self.path, str(key)))

    def pairs(self) -> dict[str, "Field"]:
        if not isinstance(self.value, Mapping):
            raise self.error("expected fields, written like `field: value`.")
        return {str(key): self.child(key, value) for key, value in self.value.items()}

    def fields(self, known: Collection[str], required: Collection[str] = ()) -> dict[str, "Field"]:
        fields = self.pairs()
        for key, field in fields.items():
            if key not in known:
                hint = did_you_mean(key, known) or f" Use {', '.join(known)}."
                raise field.error(f"unknown field.{hint}")
            if field.value is None:
                raise field.error("has no value. Give it one, or remove it.")
        if missing := [key for key in required if key not in fields]:
            raise self.error(f"{missing[0]} is missing. Add it.")
        return fields

    def items(self) -> list["Field"]:
        if not isinstance(self.value, list | tuple) or not self.value:
            raise self.error("expected a list of one item or more.")
        return [self.child(number, item) for number, item in enumerate(self.value, 1)]

    def text(self) -> str:
        if not isinstance(self.value, str):
            raise self.error("expected text. Put it in quotes.")
        if not self.value:
            raise self.error("is empty. Give it a value, or remove it.")
        try:
            self.value.encode()
        except UnicodeEncodeError:
            raise self.error("holds half of a surrogate pair. Write the character.") from None
        return self.value

    def choice(self, known: Collection[str]) -> str:
        word = self.text().strip().lower().replace("-", "_").replace(" ", "_")
        for option in known:
            if word.replace("_", "") == option.replace("_", ""):
                return option
        raise self.error(
            f"{self.value!r:.60} is not one of {', '.join(known)}.{did_you_mean(word, known)}"
        )

    def flag(self) -> bool:
        if (flag := _FLAGS.get(str(self.value).lower())) is None:
            raise self.error(f"{self.value!r:.60} is neither true nor false.")
        return flag

    def count(self, high: int, low: int = 1) -> int:
        return parse_count(self.value, self.where, low=low, high=high)

    def positive(self, high: float = 1e9) -> float:
        try:
            return parse_positive(self.value, self.where, high=high)
        except InputError as error:
            try:  # 4k and 4,000
                return self.count(int(high))
            except InputError:
                raise error from None

    def number(self, low: float, high: float) -> float:
        try:
            number = float(str(self.value))
        except ValueError:
            number = math.nan
        if not low <= number <= high:
            raise self.error(f"{self.value!r:.60} is not a number from {low:g} to {high:g}.")
        return number

    def seconds(self) -> float:
        return parse_seconds(self.value, self.where, zero=True)
