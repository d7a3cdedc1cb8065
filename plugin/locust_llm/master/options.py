"""The options of a run, declared once for `locust-llm run`, `--llm-` flags and the web form."""

import argparse
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Option:
    name: str
    metavar: str
    help: str
    repeatable: bool = False
    # Without one, it is not in the web form: files and the key's variable must never be.
    form_label: str = ""
    may_change_on_resume: bool = False

    @property
    def flag(self) -> str:
        return "--" + self.name.replace("_", "-")


def _advice(name: str, metavar: str, text: str) -> Option:
    return Option(name, metavar, text, may_change_on_resume=True)


OPTIONS = (
    Option(
        "profile",
        "NAME_OR_FILE",
        "a built-in or a YAML file; repeatable",
        repeatable=True,
        form_label="Profile",
    ),
    Option("model", "NAME", "default: the server's only model", form_label="Model"),
    Option(
        "users",
        "N,...",
        "levels of users to sweep, like 1,4,16, or auto to find the knee",
        form_label="Levels of users",
    ),
    Option(
        "rate",
        "R,...",
        "levels of requests (or conversations) per second to sweep, as an open loop",
        form_label="Requests per second",
    ),
    Option(
        "input_tokens",
        "N,...",
        "input lengths to sweep, in place of the profile's",
        form_label="Input tokens",
    ),
    Option(
        "output_tokens", "N", "output length, in place of the profile's", form_label="Output tokens"
    ),
    Option(
        "duration",
        "TIME",
        "each cell's window; default: until its interval is tight",
        form_label="Time per level",
    ),
    Option(
        "warmup",
        "TIME",
        "least time before each window; default: until steady",
        form_label="Warm-up",
    ),
    Option(
        "timeout",
        "TIME",
        "deadline for a whole request; default: 30m",
        form_label="Request timeout",
    ),
    Option(
        "slo",
        "LIMITS",
        "latency limits, like 'ttft_p95<1.2s,e2e_p99<30s'",
        form_label="Latency limits",
    ),
    Option("label", "TEXT", "the run's name in reports; default: the model's", form_label="Label"),
    Option("seed", "N", "fixes lengths and arrivals; default: 0"),
    Option("out", "DIR", "the run folder; default: a new one under runs/"),
    Option("transport", "NAME", "fast (default), or openai to go through a proxy"),
    Option(
        "max_in_flight",
        "N",
        "where an open loop stops adding load; default: 2048",
    ),
    _advice("api_key_env", "NAME", "the variable that holds the key; default: OPENAI_API_KEY"),
    _advice("ca_file", "FILE", "a PEM file with the server's certificate authority"),
    Option(
        "metrics_url",
        "URL",
        "a replica's metrics; repeatable; default: the host's /metrics; none turns it off",
        repeatable=True,
        may_change_on_resume=True,
    ),
    _advice("replicas", "N", "replicas behind the host; default: 1"),
    _advice("target_rate", "R", "requests per second to size the fleet for"),
    _advice("price_per_hour", "PRICE", "what one replica costs"),
    _advice("hardware", "CHIPS", "one replica's chips, like v6e-2x2, for the roofline check"),
    _advice("model_config", "NAME_OR_FILE", "the model's config.json, for the roofline check"),
)


class Joined(argparse.Action):
    """Repeats join into one text, which is the only form that Locust's web form can carry."""

    def __call__(
        self,
        parser: argparse.ArgumentParser,
        namespace: argparse.Namespace,
        values: str | Sequence[Any] | None,
        option_string: str | None = None,
    ) -> None:
        earlier = getattr(namespace, self.dest, "")
        setattr(namespace, self.dest, f"{earlier},{values}" if earlier else values)


def add_options(parser: Any, *, to_locust: bool = False) -> None:
    """Every value stays text until `parse_settings`, as values from the form skip argparse."""
    for option in OPTIONS:
        parser.add_argument(
            option.flag.replace("--", "--llm-") if to_locust else option.flag,
            action=Joined if option.repeatable else "store",
            default="" if to_locust else None,
            metavar=option.metavar,
            help=option.help,
            **({"include_in_web_ui": False} if to_locust else {}),  # we draw our own fields
        )


def given_options(namespace: object, prefix: str = "") -> dict[str, str]:
    values = {option.name: getattr(namespace, prefix + option.name, None) for option in OPTIONS}
    values["host"] = getattr(namespace, "host", None)
    return {name: text for name, value in values.items() if (text := str(value or "").strip())}


def as_flags(options: Mapping[str, str], prefix: str = "") -> list[str]:
    """The words that would repeat a run, in a new folder."""
    words = []
    for name, text in sorted(options.items(), key=lambda pair: pair[0] != "host"):
        flag = f"--{'' if name == 'host' else prefix}{name.replace('_', '-')}"
        if name != "out":
            words += [f"{flag}={text}"] if text.startswith("-") else [flag, text]
    return words


def with_prefix(message: str) -> str:
    """The message, with our flags spelled as the `locust` command knows them."""
    names = "|".join(option.flag[2:] for option in OPTIONS)
    return re.sub(rf"(?<![\w-])--({names})(?![\w-])", r"--llm-\1", message)
