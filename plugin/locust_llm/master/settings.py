"""A run's options as typed values. All that can be refused without a server is refused here."""

import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, TypeVar
from urllib.parse import urlsplit

from locust_llm.client.target import Target, address_of, tls_context
from locust_llm_core.errors import InputError
from locust_llm_core.model.roofline import parse_hardware
from locust_llm_core.model.transformer import find_model
from locust_llm_core.slo import Slo, parse_slo
from locust_llm_core.tables import read_text
from locust_llm_core.units import parse_count, parse_positive, parse_seconds

Value = TypeVar("Value")

MOST_USERS = 1_000_000
_MOST_LEVELS = 100
_TIMEOUT_S = 1800.0  # above the queue wait of a thousand users on one replica
_MAX_IN_FLIGHT = 2048


@dataclass(frozen=True)
class Settings:
    options: dict[str, str]  # as typed, for run.json
    target: Target
    profiles: list[str]
    users: list[int] | Literal["auto"]
    rates: list[float]
    input_tokens: list[int]
    output_tokens: int | None
    duration_s: float | None
    warmup_s: float | None
    slo: Slo | None
    label: str
    seed: int
    out: Path | None
    max_in_flight: int
    metrics_urls: list[str]

    @property
    def saved_options(self) -> dict[str, Any]:
        """With whole paths, so that the run can be resumed or reported from any folder."""
        saved = {name: text for name, text in self.options.items() if name != "out"}
        if self.profiles:
            saved["profile"] = ",".join(map(whole_path, self.profiles))
        return saved | {n: whole_path(saved[n]) for n in ("ca_file", "model_config") if n in saved}


def whole_path(name_or_file: str) -> str:
    return os.path.abspath(name_or_file) if os.path.isfile(name_or_file) else name_or_file


def parse_settings(options: Mapping[str, str]) -> Settings:
    def one(name: str, parse: Callable[[str, str], Value]) -> Value | None:
        return parse(options[name], "--" + name.replace("_", "-")) if name in options else None

    def several(name: str, parse: Callable[[str, str], Value]) -> list[Value]:
        flag = "--" + name.replace("_", "-")
        return (
            [parse(item, flag) for item in _items(options[name], flag)] if name in options else []
        )

    if "users" in options and "rate" in options:
        raise InputError("--users and --rate are two kinds of load. Give one of them.")
    one("replicas", parse_count)
    one("target_rate", parse_positive)
    one("price_per_hour", parse_positive)
    one("hardware", lambda text, _: parse_hardware(text))
    one("model_config", find_model)
    if "model_config" in options and "hardware" not in options:
        raise InputError("--model-config needs --hardware, like v6e-2x2.")
    target = _target(options, one("timeout", parse_seconds) or _TIMEOUT_S)
    auto = options.get("users", "").lower() == "auto"
    metrics_urls = several("metrics_url", _metrics_url) or [f"{target.host}/metrics"]
    return Settings(
        options={**options, "host": target.host},
        target=target,
        profiles=profile_sources(options.get("profile", "")),
        users="auto" if auto else sorted(set(several("users", _users))),
        rates=sorted(set(several("rate", lambda text, flag: parse_positive(text, flag, high=1e6)))),
        input_tokens=sorted(set(several("input_tokens", parse_count))),
        output_tokens=one("output_tokens", parse_count),
        duration_s=one("duration", parse_seconds),
        warmup_s=one("warmup", lambda text, flag: parse_seconds(text, flag, zero=True)),
        slo=one("slo", parse_slo),
        label=options.get("label", ""),
        seed=one("seed", lambda text, flag: parse_count(text, flag, low=0, high=2**53)) or 0,
        out=one("out", lambda text, _: Path(text).expanduser()),
        max_in_flight=one("max_in_flight", _users) or _MAX_IN_FLIGHT,
        metrics_urls=[url for url in metrics_urls if url],
    )


def _users(text: str, flag: str) -> int:
    return parse_count(text, flag, high=MOST_USERS)


def _items(text: str, flag: str) -> list[str]:
    items = [item.strip() for item in text.split(",") if item.strip()]
    if not 0 < len(items) <= _MOST_LEVELS:
        raise InputError(f"{flag}: give 1 to {_MOST_LEVELS} values, separated by commas.")
    # No level has a leading zero, and no prompt is under ten tokens: such commas group thousands.
    grouped = flag == "--input-tokens" and re.fullmatch(r"(\d{1,3}),(\d{3})", text)
    if grouped and (len(grouped[1]) == 1 or grouped[2][0] == "0"):
        return [text]
    if grouped and (int(grouped[1]) < 20 or int("".join(items)).bit_count() == 1):
        raise InputError(
            f"{flag}: {text} could be one length or two. Write {''.join(items)} or "
            f"'{', '.join(items)}'."
        )
    if any(re.fullmatch(r"0\d\d", item) for item in items):
        raise InputError(f"{flag}: commas separate the values in {text}. Write 4000 or 4k.")
    return items


def profile_sources(text: str) -> list[str]:
    """Splits at commas, except at those inside the name of a file that exists."""
    pieces, sources = text.split(","), []
    while pieces:
        runs = range(len(pieces), 1, -1)
        size = next((n for n in runs if os.path.isfile(",".join(pieces[:n]))), 1)
        sources.append(",".join(pieces[:size]).strip())
        del pieces[:size]
    return list(dict.fromkeys(source for source in sources if source))


def _target(options: Mapping[str, str], timeout_s: float) -> Target:
    if "host" not in options:
        raise InputError("--host is missing. Give the server's URL, like http://localhost:8000.")
    transport = options.get("transport", "fast").lower()
    if transport not in ("fast", "openai"):
        raise InputError(f"--transport: {transport!r} is unknown. Use fast or openai.")
    key_variable = options.get("api_key_env", "OPENAI_API_KEY")
    if "api_key_env" in options and not os.environ.get(key_variable):
        # The value is not shown, in case it is the key itself.
        raise InputError(
            "--api-key-env names a variable that is not set. Give the name of the environment "
            "variable that holds the key, not the key."
        )
    return Target(
        host=re.sub(r"/v1(/(chat/)?completions)?$", "", _url(options["host"], "--host")),
        model=options.get("model", ""),
        transport="openai" if transport == "openai" else "fast",
        timeout_s=timeout_s,
        api_key_env=key_variable,
        ca_pem=_authority(Path(options["ca_file"])) if "ca_file" in options else None,
    )


def _url(text: str, flag: str) -> str:
    if "@" in text or "?" in text or "#" in text:
        raise InputError(
            f"{flag}: give the URL with no user, password or query. A key goes in OPENAI_API_KEY."
        )
    url = (text if "://" in text else f"http://{text}").rstrip("/")
    try:
        valid = urlsplit(url).scheme in ("http", "https") and bool(address_of(url).hostname)
    except ValueError:
        valid = False
    if not valid or not url.isprintable() or " " in url:
        raise InputError(f"{flag}: {text!r:.200} is not a URL like http://localhost:8000.")
    return url


def _metrics_url(text: str, flag: str) -> str:
    if text.lower() == "none":
        return ""
    url = _url(text, flag)
    return url if urlsplit(url).path else f"{url}/metrics"


def _authority(path: Path) -> str:
    pem = read_text(path, 2**22).encode("ascii", "ignore").decode()
    try:
        tls_context(pem or "empty")
    except (OSError, ValueError):
        raise InputError(f"--ca-file: {path} holds no certificate in PEM form.") from None
    return pem
