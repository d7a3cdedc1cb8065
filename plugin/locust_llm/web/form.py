"""The start form: what it offers, and what it refuses.

Whoever can open the page may send load. They may not name a file, or have the key sent elsewhere.
"""

import contextlib
import dataclasses
import re
from collections.abc import Mapping
from typing import Any

from locust.env import Environment
from msgspec.structs import replace

from locust_llm.hooks.user import LLMUser, plays_profile
from locust_llm.master.options import OPTIONS, given_options
from locust_llm.master.plan import plan_curves
from locust_llm.master.settings import Settings, parse_settings, profile_sources
from locust_llm_core.errors import InputError
from locust_llm_core.workload.files.loading import builtin_purposes

_FIELDS = {f"llm_{option.name}": option for option in OPTIONS if option.form_label}
_LABELS = {option.flag[2:]: option.form_label for option in _FIELDS.values()} | {"host": "Host"}
_LOCUSTS_FIELDS = {"spawn_rate", "host", "run_time", "profile", "user_classes"}
_USER_SETTINGS = {"user_class_name", "host", "weight", "fixed_count", "tasks"}
_LONGEST_VALUE = 2000


def in_form_words(message: str) -> str:
    """The message, naming fields where it named their flags."""
    flags = rf"(?<![\w-])--(?:llm-)?({'|'.join(_LABELS)})(?![\w-])"
    return re.sub(flags, lambda flag: f"“{_LABELS[flag[1]]}”", message)


class Form:
    def __init__(self, environment: Environment) -> None:
        """Made before the page is served, while every option is still the command line's."""
        assert environment.parsed_options and environment.web_ui
        self._environment, self._options = environment, environment.parsed_options
        self._web_ui = environment.web_ui
        named = profile_sources(self._options.llm_profile)
        self._profiles = dict.fromkeys(named, "Named on the command line.") | builtin_purposes()
        self._named_model, self._named_hosts = self._options.llm_model.strip(), set()
        for host in filter(None, [environment.host, *(c.host for c in environment.user_classes)]):
            with contextlib.suppress(InputError):
                self._named_hosts.add(parse_settings({"host": host.strip()}).target.host)

    def layout(self) -> dict[str, Any]:
        players = [user_class for user_class in self._classes([]) if plays_profile(user_class)]
        profiles = list(self._profiles.items()) if players else []
        if players and all(player.profile is not None for player in players):
            profiles.insert(0, ("", "What the locustfile's users play."))
        return {
            "profiles": profiles,
            "chosen": profile_sources(self._options.llm_profile),
            "fields": {
                option.name: {"label": option.form_label, "value": getattr(self._options, name)}
                for name, option in _FIELDS.items()
            },
        }

    def check_names(self, posted: Mapping[str, str]) -> None:
        """Locust would set any option that is posted, even the file that --html writes."""
        extra = self._web_ui.template_args["extra_options"]
        for name, value in posted.items():
            if name in vars(self._options) and name not in {*_FIELDS, *_LOCUSTS_FIELDS, *extra}:
                raise InputError(f"{name} can only be set on the command line.")
            if name in _FIELDS and len(value) > _LONGEST_VALUE:
                raise InputError(f"{_FIELDS[name].flag} takes up to {_LONGEST_VALUE} characters.")

    def check_start(self, posted: Mapping[str, str], class_names: list[str]) -> None:
        if not (classes := self._classes(class_names)):
            return
        given = given_options(self._options, "llm_")
        given |= {option.name: posted[name] for name, option in _FIELDS.items() if name in posted}
        given["host"] = posted.get("host", self._environment.host or "") or classes[0].host or ""
        given = {name: text.strip() for name, text in given.items() if text.strip()}
        plan_curves(self.confined(parse_settings(given)), classes)

    def check_user_settings(self, names: set[str]) -> None:
        """Locust would set any attribute of a user class, even its profile."""
        if others := names - _USER_SETTINGS:
            raise InputError(f"{min(others):.80} can only be set in the locustfile.")

    def confined(self, settings: Settings) -> Settings:
        for source in settings.profiles:
            if source not in self._profiles:
                raise InputError(
                    f"--profile: {source!r:.80} is not on the list. To add a file to the list, "
                    "name it on the command line."
                )
        named, options = settings.target.host in self._named_hosts, settings.options
        as_named = named and settings.target.model in ("", self._named_model)
        if "hardware" in options and "model_config" not in options and not as_named:
            # The report would look for a config.json at the model's name, which may be a path.
            raise InputError("With --hardware, another host or model needs --model-config too.")
        if named:
            return settings
        return dataclasses.replace(settings, target=replace(settings.target, api_key_env=""))

    def _classes(self, names: list[str]) -> list[type[LLMUser]]:
        classes = self._environment.user_classes
        if self._web_ui.userclass_picker_is_active:
            available: dict[str, Any] = self._environment.available_user_classes or {}
            classes = [each for name, each in available.items() if name in names or not names]
        return [user_class for user_class in classes if issubclass(user_class, LLMUser)]
