"""The start form: what it offers, and what it refuses.

Whoever can open the page may send load. They may not name a file, or have a secret sent elsewhere.
"""

import contextlib
import functools
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from locust.env import Environment

from locust_llm.access.urls import has_secrets
from locust_llm.client.target import Target
from locust_llm.hooks.settings.locust_options import host_is_for_others
from locust_llm.hooks.user import LLMUser, described
from locust_llm.master.options import DEFAULT_USERS, RunOptions, parse_profiles
from locust_llm.master.plan import plan_curves
from locust_llm.server.connection import targets_of
from locust_llm_core.errors import InputError
from locust_llm_core.flags import flag, spell_flags
from locust_llm_core.options import whole_path
from locust_llm_core.workload.files.loading import builtin_purposes, load_workload
from locust_llm_core.workload.workload import Workload

_OFFERED = {name: each for name, each in RunOptions.declared().items() if each.form_label}
_FIELDS = {f"llm_{name}": name for name in _OFFERED}
_LOCUSTS_FIELDS = {"spawn_rate", "host", "run_time", "profile", "user_classes"}
_USER_SETTINGS = {"user_class_name", "host", "weight", "fixed_count", "tasks"}
_LONGEST_VALUE = 2000
_CONVERSATIONS = "Conversations per second"


def field_names() -> dict[str, str]:
    """Return what messages call each option that the form offers."""
    labels = {name: each.form_label for name, each in _OFFERED.items()} | {"host": "Host"}
    return {name: f"“{label}”" for name, label in labels.items()}


def has_turns(workload: Workload | None) -> bool:
    """Tell whether each arrival is a conversation, which is what a rate then counts."""
    parts = workload.parts if workload else []
    return any(part.has_turns for part in parts)


def _check_host(typed: str) -> None:
    if has_secrets(typed):
        raise InputError(
            f"{flag('host')}: a query may hold a secret, which this page would show to everyone. "
            "Start again with this URL after -H."
        )


class Form:
    def __init__(self, environment: Environment) -> None:
        """Made before the page is served, while every option is still the command line's."""
        assert environment.parsed_options and environment.web_ui
        self._environment, self._options = environment, environment.parsed_options
        self._web_ui = environment.web_ui
        self._host_is_for_others = host_is_for_others(environment)
        out = self._options.llm_out.strip()
        self.out = Path(out).expanduser() if out else None
        named = parse_profiles(self._options.llm_profile)
        self._profiles = dict.fromkeys(named, "Named on the command line.") | builtin_purposes()
        self._named_model, self._named_hosts = self._options.llm_model.strip(), set()
        hosts = [environment.host, *(c.host for c in environment.user_classes)]
        for host in filter(None, [self._options.llm_hosts] if self._host_is_for_others else hosts):
            with contextlib.suppress(InputError):
                self._named_hosts.update(RunOptions.parse({"host": host.strip()}).urls)

    def layout(self) -> dict[str, Any]:
        players = [each for each in map(described, self.classes([])) if each.plays_profile]
        profiles = list(self._profiles.items()) if players else []
        if players and all(player.profile is not None for player in players):
            profiles.insert(0, ("", "What the locustfile's users play."))
        return {
            "profiles": profiles,
            "chosen": parse_profiles(self._options.llm_profile),
            "has_others": len(self.classes([])) < len(self._environment.user_classes),
            "with_turns": self._with_turns,
            "rate_of_turns": _CONVERSATIONS,
            "default_users": ",".join(map(str, DEFAULT_USERS)),
            "fields": {
                name: {
                    "label": each.form_label,
                    "hint": each.hint,
                    "purpose": each.purpose,
                    "value": getattr(self._options, f"llm_{name}"),
                }
                for name, each in _OFFERED.items()
            },
        }

    @functools.cached_property
    def _with_turns(self) -> list[str]:
        """The profiles whose rate counts conversations. The locustfile's own has no name."""
        sources: list[tuple[str, Any]] = [(name, name) for name in self._profiles]
        sources += [("", each.profile) for each in self.classes([]) if each.profile]
        names = []
        for name, source in sources:
            with contextlib.suppress(InputError):  # starting it says what is wrong
                if has_turns(load_workload(source)):
                    names.append(name)
        return names

    def check_names(self, posted: Mapping[str, str]) -> None:
        """Refuse other options. Locust would set any that is posted, even the file of --html."""
        _check_host(posted.get("host", ""))
        extra = self._web_ui.template_args["extra_options"]
        for name, value in posted.items():
            if name in vars(self._options) and name not in {*_FIELDS, *_LOCUSTS_FIELDS, *extra}:
                raise InputError(f"{name} can only be set on the command line.")
            if name in _FIELDS and len(value) > _LONGEST_VALUE:
                raise InputError(f"{flag(_FIELDS[name])} takes up to {_LONGEST_VALUE} characters.")

    def check_start(self, posted: Mapping[str, str], class_names: list[str]) -> None:
        if not (classes := self.classes(class_names)):
            return
        given = RunOptions.given(self._options, "llm_")
        given |= {name: posted[field] for field, name in _FIELDS.items() if field in posted}
        if not self._host_is_for_others:
            of_class = next((each.host for each in classes if each.host), "")
            given["host"] = posted.get("host", self._environment.host or "") or of_class
        given = {name: text.strip() for name, text in given.items() if text.strip()}
        in_turns = set(parse_profiles(given.get("profile", "")) or [""]) <= set(self._with_turns)
        spell_flags({"rate": f"“{_CONVERSATIONS}”" if in_turns else field_names()["rate"]})
        options = RunOptions.parse(given)
        self.targets_of(options)
        plan_curves(options, list(map(described, classes)))

    def check_user_settings(self, names: set[str]) -> None:
        """Refuse others. Locust would set any attribute of a user class, even its profile."""
        if others := names - _USER_SETTINGS:
            raise InputError(f"{min(others):.80} can only be set in the locustfile.")

    def targets_of(self, options: RunOptions) -> list[Target]:
        """Return where the load goes, with secrets only for hosts that the command line named."""
        targets = targets_of(options)
        for source in options.profile:
            if whole_path(source) not in map(whole_path, self._profiles):
                raise InputError(
                    f"{flag('profile')}: {source!r:.80} is not on the list. To add a file to the "
                    "list, name it on the command line."
                )
        named = set(options.urls) <= self._named_hosts
        as_named = named and options.model in ("", self._named_model)
        if options.hardware and not options.model_config and not as_named:
            # The report would look for a config.json at the model's name, which may be a path.
            raise InputError(
                f"With {flag('hardware')}, another host or model needs {flag('model_config')} too."
            )
        return targets if named else [target.untrusted() for target in targets]

    def classes(self, names: list[str]) -> list[type[LLMUser]]:
        classes = self._environment.user_classes
        if self._web_ui.userclass_picker_is_active:
            available: dict[str, Any] = self._environment.available_user_classes or {}
            classes = [each for name, each in available.items() if name in names or not names]
        return [user_class for user_class in classes if issubclass(user_class, LLMUser)]
