"""Options as typed fields of a dataclass, from which flags, form fields and tools all derive.

A value arrives as text from every front end, and is parsed in one place: `Options.parse`.
"""

import argparse
import dataclasses
import functools
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

from locust_llm_core.flags import command_line_flag, flag

Parser = Callable[[str, str], Any]  # takes the text, and the flag to name in errors


@dataclass(frozen=True)
class Option:
    parse: Parser
    metavar: str
    purpose: str
    default: str = ""  # as it would be typed
    unset_means: str = ""  # what happens with neither a value nor a default
    group: str = ""  # its heading in --help
    short_flag: str = ""
    joined_by: str = ""  # makes it repeatable; repeats become one text
    several: str = ""  # how to give several values, for one who repeats a flag that is not
    form_label: str = ""  # puts it in the web form, where no file or secret may be
    is_path: bool = False  # saved whole, so that a run can be resumed from any folder
    may_change_on_resume: bool = False

    @property
    def hint(self) -> str:
        return self.default or self.unset_means

    @property
    def help(self) -> str:
        parts = [self.purpose]
        if self.joined_by:
            parts.append("repeatable")
        if self.hint:
            parts.append(f"default: {self.hint}")
        return "; ".join(parts)


def option(parse: Parser, metavar: str, purpose: str, *, unset: Any = None, **details: Any) -> Any:
    """Declare a field of an Options class. `details` are the further fields of Option."""
    declared = Option(parse, metavar, purpose, **details)
    value = parse(declared.default, "") if declared.default else unset
    return field(default_factory=lambda: value, metadata={"option": declared})


def as_text(text: str, _: str) -> str:
    return text


def as_lines(text: str, _: str) -> tuple[str, ...]:
    return tuple(text.split("\n"))


def whole_path(name_or_file: str) -> str:
    return os.path.abspath(name_or_file) if os.path.isfile(name_or_file) else name_or_file


@dataclass(frozen=True, kw_only=True)
class Options:
    typed: dict[str, str] = field(default_factory=dict, compare=False)  # by name, as given

    @classmethod
    def declared(cls) -> dict[str, Option]:
        return {f.name: f.metadata["option"] for f in dataclasses.fields(cls) if f.metadata}

    @classmethod
    def parse(cls, texts: Mapping[str, object]) -> Self:
        """Return the typed values of those texts that name one of this class's options."""
        declared = cls.declared()
        typed = {name: str(text) for name, text in texts.items() if name in declared and text}
        values = {name: declared[name].parse(text, flag(name)) for name, text in typed.items()}
        options = cls(typed=typed, **values)
        options.check()
        return options

    def check(self) -> None:
        """Raise InputError for values that contradict each other."""

    @classmethod
    def add_flags(cls, parser: argparse.ArgumentParser) -> None:
        groups: dict[str, Any] = {"": parser}
        for name, declared in cls.declared().items():
            if declared.group not in groups:
                groups[declared.group] = parser.add_argument_group(declared.group)
            flags = [command_line_flag(name), *filter(None, [declared.short_flag])]
            add_flag(groups[declared.group], flags, declared)

    @classmethod
    def given(cls, namespace: object, prefix: str = "") -> dict[str, str]:
        """Return the texts that argparse collected, without the empty ones."""
        values = {name: getattr(namespace, prefix + name, None) for name in cls.declared()}
        return {name: text for name, value in values.items() if (text := str(value or "").strip())}

    @classmethod
    def as_flags(cls, texts: Mapping[str, str], prefix: str = "") -> list[str]:
        """Return the words that give these texts on a command line."""
        words = []
        for name, text in texts.items():
            one_flag_each = cls.declared()[name].joined_by == "\n"
            for value in text.split("\n") if one_flag_each else [text]:
                word = command_line_flag(name, prefix)
                words += [f"{word}={value}"] if value.startswith("-") else [word, value]
        return words


def add_flag(parser: Any, flags: Sequence[str], declared: Option, **more: Any) -> None:
    parser.add_argument(
        *flags,
        action=_Collect,
        declared=declared,
        metavar=declared.metavar,
        help=declared.help.replace("%", "%%"),
        **more,
    )


class KeepLast(argparse.Action):
    """Keeps the last value of a flag, as argparse does, but says so when that drops another."""

    several = ""

    def __call__(
        self,
        parser: argparse.ArgumentParser,
        namespace: argparse.Namespace,
        values: str | Sequence[Any] | None,
        option_string: str | None = None,
    ) -> None:
        earlier = getattr(namespace, self.dest, self.default)
        if self.option_strings and earlier not in (self.default, values):
            name, several = self.option_strings[0], self.several
            if not several and str(self.metavar).endswith(",..."):  # numbers, and so no secret
                several = f"For several, join them with commas: {name} {earlier},{values}"
            several = several or "It takes one value: for another, run the command again."
            _warn_once(f"{name} is given more than once, and only the last counts. {several}")
        setattr(namespace, self.dest, values)


@functools.cache
def _warn_once(sentence: str) -> None:
    """Locust parses its command line more than once."""
    print(f"warning: {sentence}", file=sys.stderr)


class _Collect(KeepLast):
    """Keeps a flag's text. Repeats join into one, the only form that Locust's web form carries."""

    def __init__(self, declared: Option, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._joined_by, self.several = declared.joined_by, declared.several

    def __call__(
        self,
        parser: argparse.ArgumentParser,
        namespace: argparse.Namespace,
        values: str | Sequence[Any] | None,
        option_string: str | None = None,
    ) -> None:
        if self._joined_by and (earlier := getattr(namespace, self.dest, "")):
            setattr(namespace, self.dest, f"{earlier}{self._joined_by}{values}")
        else:
            super().__call__(parser, namespace, values, option_string)
