"""The options of a run. The command line, `--llm-` flags, the web form and MCP derive from them."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Literal

from locust_llm.server.options import ServerOptions
from locust_llm_core.errors import InputError
from locust_llm_core.flags import flag
from locust_llm_core.model.transformer import find_model
from locust_llm_core.options import Options, as_text, option, whole_path
from locust_llm_core.units import (
    parse_count,
    parse_lengths,
    parse_positive,
    parse_seconds,
    split_values,
)
from locust_llm_core.workload.content.images import Size, parse_sizes
from locust_llm_reports.options import AdviceOptions, JunitOptions

MOST_USERS = 1_000_000
DEFAULT_PROFILES = "classification,generation"
DEFAULT_USERS = (1, 2, 4, 8, 16, 32, 64, 128)
LEVELS_AFTER_DEFAULT = 4  # the most that a run with no load adds to those
LEVELS_OF_AUTO = 10

_NOT_SAVED = ("out", "junit", "prometheus")  # each is for one command, and not of the run

_load = partial(option, group="the load")
_workers = partial(option, group="more cores", may_change_on_resume=True)
_launch = partial(option, group="launching", may_change_on_resume=True)


def parse_profiles(text: str, _: str = "") -> tuple[str, ...]:
    """Split at commas, except at those inside the name of a file that exists."""
    pieces, sources = text.split(","), []
    while pieces:
        runs = range(len(pieces), 1, -1)
        size = next((n for n in runs if os.path.isfile(",".join(pieces[:n]))), 1)
        sources.append(",".join(pieces[:size]).strip())
        del pieces[:size]
    return tuple(dict.fromkeys(source for source in sources if source))


def _parse_users(text: str, what: str) -> tuple[int, ...] | Literal["auto"]:
    if text.lower() == "auto":
        return "auto"
    return tuple(sorted({parse_count(n, what, high=MOST_USERS) for n in split_values(text, what)}))


def _parse_rates(text: str, what: str) -> tuple[float, ...] | Literal["auto"]:
    if text.lower() == "auto":
        return "auto"
    return tuple(sorted({parse_positive(n, what, high=1e6) for n in split_values(text, what)}))


def parse_address(text: str, what: str) -> tuple[str, int]:
    host, _, port = text.rpartition(":")
    if not port.strip().isdecimal():
        raise InputError(f"{what}: {text!r:.60} has no port. Write it like 9646 or 0.0.0.0:9646.")
    return host.strip("[]") or "127.0.0.1", parse_count(port, what, high=65535)


@dataclass(frozen=True, kw_only=True)
class LoadOptions(Options):
    """Which cells there are."""

    profile: tuple[str, ...] = _load(
        parse_profiles,
        "NAME_OR_FILE",
        "a built-in or a YAML file",
        unset=(),
        joined_by=",",
        form_label="Profile",
    )
    users: tuple[int, ...] | Literal["auto"] = _load(
        _parse_users,
        "N,...",
        "levels of users to sweep, like 1,4,16, or auto to find the knee",
        unset=(),
        form_label="Levels of users",
    )
    rate: tuple[float, ...] | Literal["auto"] = _load(
        _parse_rates,
        "R,...",
        "levels of requests (or conversations) per second to sweep, as an open loop, or auto to "
        "find the highest safe rate",
        unset=(),
        form_label="Requests per second",
    )
    input_tokens: tuple[int, ...] = _load(
        parse_lengths,
        "N,...",
        "input lengths to sweep",
        unset=(),
        unset_means="the profile's",
        form_label="Input tokens",
    )
    output_tokens: int | None = _load(
        parse_count, "N", "output length", unset_means="the profile's", form_label="Output tokens"
    )
    image_size: tuple[Size, ...] = _load(
        parse_sizes,
        "N,...",
        "sizes of synthetic images to sweep, like 448,896,1280x720",
        unset=(),
        unset_means="the profile's",
        form_label="Image size",
    )
    seed: int = _load(
        partial(parse_count, low=0, high=2**53), "N", "seeds the lengths and arrivals", default="0"
    )
    label: str = option(
        as_text,
        "TEXT",
        "the run's name in reports",
        unset="",
        unset_means="the model's name",
        form_label="Label",
    )
    out: Path | None = option(
        lambda text, _: Path(text).expanduser(),
        "DIR",
        "the run folder",
        unset_means="a new one under runs/",
        may_change_on_resume=True,
    )

    def check(self) -> None:
        if self.users and self.rate:
            raise InputError(
                f"{flag('users')} and {flag('rate')} are two kinds of load. Give one of them."
            )


@dataclass(frozen=True, kw_only=True)
class RunOptions(JunitOptions, AdviceOptions, LoadOptions, ServerOptions):
    """What every front end can ask of a run."""

    duration: float | None = _load(
        parse_seconds,
        "TIME",
        "how long to measure each level",
        unset_means="until the error bars are narrow",
        form_label="Time per level",
    )
    warmup: float | None = _load(
        partial(parse_seconds, zero=True),
        "TIME",
        "the least time that a level runs before it is measured",
        unset_means="until steady",
        form_label="Warm-up",
    )
    traffic: Path | None = _load(
        lambda text, _: Path(text).expanduser(),
        "FILE",
        "play a rate that changes, from a table of time and rate or a log of requests; "
        "--duration fits it into that time",
        is_path=True,
    )
    max_in_flight: int = _load(
        partial(parse_count, high=MOST_USERS),
        "N",
        "the most requests that a rate may keep open",
        default="2048",
    )
    prometheus: tuple[str, int] | None = option(
        parse_address,
        "[HOST:]PORT",
        "serve the live figures for Prometheus there; HOST is 127.0.0.1 unless given",
        may_change_on_resume=True,
    )

    def check(self) -> None:
        super().check()
        if self.traffic and (self.users or self.rate):
            other = flag("users" if self.users else "rate")
            raise InputError(f"{flag('traffic')} and {other} both set the load. Give one of them.")
        self.check_server()
        if self.model_config:
            find_model(self.model_config, flag("model_config"))
        self.check_hardware()

    @property
    def saved(self) -> dict[str, str]:
        """The texts for run.json, with whole paths, so that any folder can resume or report it."""
        saved = {name: text for name, text in self.typed.items() if name not in _NOT_SAVED}
        saved["hosts" if self.hosts else "host"] = ",".join(self.urls)
        if len(self.urls) > 1:
            saved.setdefault("replicas", str(len(self.urls)))
        if self.profile:
            saved["profile"] = ",".join(map(whole_path, self.profile))
        paths = [name for name in saved if self.declared()[name].is_path]
        return saved | {name: whole_path(saved[name]) for name in paths}

    @classmethod
    def repeating_flags(cls, texts: Mapping[str, str], prefix: str = "") -> list[str]:
        """Return the words that repeat a run in a new folder. Locust has a --host of its own."""
        host = {name: text for name, text in texts.items() if name == "host"}
        rest = {name: text for name, text in texts.items() if name not in ("host", "out")}
        return [*cls.as_flags(host), *cls.as_flags(rest, prefix)]


@dataclass(frozen=True, kw_only=True)
class RunCommandOptions(RunOptions):
    """What `locust-llm run` adds. The `locust` command has its own flags for workers."""

    # The flags of a resume that adds levels. `users` and `rate` stay as the run began.
    added_load: dict[str, str] = field(default_factory=dict)
    processes: int = _workers(
        partial(parse_count, high=256), "N", "worker processes to start on this machine", unset=0
    )
    expect_workers: int = _workers(
        partial(parse_count, high=10_000),
        "N",
        "workers that are started elsewhere, with `locust-llm worker`",
        unset=0,
    )
    expect_workers_max_wait: float = _workers(
        parse_seconds, "TIME", "how long they may take to arrive", default="2m"
    )
    master_bind_host: str = _workers(
        as_text, "ADDRESS", "where to listen for them", unset="*", unset_means="every address"
    )
    master_bind_port: int = _workers(
        partial(parse_count, high=65535), "PORT", "the port to listen on", default="5557"
    )
    launch: str | None = _launch(
        as_text, "COMMAND", "start this server first and stop it afterwards; no shell is used"
    )
    vary: str | None = _launch(
        as_text,
        "NAME=A,B",
        "launch for each value of {NAME} in the command, or of that variable; several make a grid",
        joined_by="\n",
    )
    launch_timeout: float = _launch(
        parse_seconds, "TIME", "how long it may take to become healthy", default="1h"
    )
