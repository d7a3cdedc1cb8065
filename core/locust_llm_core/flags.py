"""How messages name an option: `--users`, `--llm-users` under Locust, or a field of the web form.

A process has one front end, which sets the spelling once, before any message is made.
"""

from collections.abc import Mapping

_spelling: dict[str, str] = {}


def flag(name: str) -> str:
    """Return what the user of this process's front end calls the option."""
    return _spelling.get(name) or command_line_flag(name)


def command_line_flag(name: str, prefix: str = "") -> str:
    return f"--{prefix}{name}".replace("_", "-")


def spell_flags(spelling: Mapping[str, str]) -> None:
    _spelling.update(spelling)


def current_spelling() -> dict[str, str]:
    return dict(_spelling)


def with_flags(template: str) -> str:
    """Fill each `{name}` of a fixed sentence with that option's flag."""
    return template.format_map(_Flags())


class _Flags(dict[str, str]):
    def __missing__(self, name: str) -> str:
        return flag(name)
