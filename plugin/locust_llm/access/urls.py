"""A server's URL, from how people type it to where its API may be."""

import re
from collections.abc import Sequence
from urllib.parse import quote, urlsplit

from locust_llm.access.hiding import HIDDEN
from locust_llm_core.errors import InputError
from locust_llm_core.flags import flag
from locust_llm_core.workload.kinds import KINDS

_ENDPOINT = "|".join(sorted((kind.path for kind in KINDS.values()), key=len, reverse=True))
# Any other value in a query may be a key.
_HARMLESS = re.compile(r"(?i)(api[-_]?)?version|deployment|format|model|region|replica")
_MOST_URLS = 256


def split_urls(text: str) -> list[str]:
    """Split at commas, except at those inside a path or a query."""
    urls: list[str] = []
    for piece in text.split(","):
        may_go_on = urls and re.search(r"[^/:]/[^/]|\?", urls[-1])
        if (
            may_go_on
            and re.fullmatch(r"[^\s:]+", piece)
            and not re.match(r"[\w-]+\.[\w.-]+/", piece)
        ):
            urls[-1] += f",{piece}"
        elif piece.strip():
            urls.append(piece.strip())
    return urls


def parse_hosts(text: str, what: str) -> list[str]:
    """Return each URL without the /v1 that most servers have, which is tried first anyway."""
    hosts = []
    for url in _parse_urls(text, what):
        place, mark, query = url.partition("?")
        hosts.append(re.sub(rf"(?<!/)/v1({_ENDPOINT})?$", "", place) + mark + query)
    return hosts


def parse_metrics_urls(text: str, what: str) -> list[str]:
    named = [url for url in split_urls(text) if url.lower() != "none"]
    urls = _parse_urls(", ".join(named), what) if named else []
    return [url if urlsplit(url).path else below(url, "/metrics") for url in urls]


def _parse_urls(text: str, what: str) -> list[str]:
    urls = split_urls(text)
    if not 0 < len(urls) <= _MOST_URLS:
        raise InputError(f"{what}: give 1 to {_MOST_URLS} URLs, separated by commas.")
    return [_parse_url(url, what) for url in urls]


def _parse_url(text: str, what: str) -> str:
    place, _, query = text.partition("?")
    place = (place if "://" in place else f"http://{place}").rstrip("/")
    try:
        parts = urlsplit(place)
        _ = parts.port, parts.netloc.encode("idna")  # each raises if it is malformed
        valid = parts.scheme in ("http", "https") and bool(parts.hostname)
    except ValueError:
        valid = False
    if "@" in (parts.netloc if valid else text):
        raise InputError(
            f"{what}: give the URL with no user or password. They go in {flag('header')} "
            "'Authorization: Basic ...', and a key in OPENAI_API_KEY."
        )
    if "#" in text:
        raise InputError(f"{what}: no server is sent what follows a #. Remove it, or write %23.")
    if not valid or not text.isprintable() or " " in text:
        raise InputError(f"{what}: {shown(text)!r:.200} is not a URL like http://localhost:8000.")
    return f"{place}?{quote(query, safe='%&=/:@+,;$*!?~')}" if query else place


def shown(url: str) -> str:
    """Return the URL as it may be saved and shown."""
    place, mark, query = url.partition("?")
    return place + mark + "&".join(map(_shown_item, query.split("&")))


def _shown_item(item: str) -> str:
    name, _, value = item.partition("=")
    if not item or _HARMLESS.fullmatch(name):
        return item
    return f"{name}={HIDDEN}" if value.strip("=") else HIDDEN


def secrets_in_query(url: str) -> list[str]:
    """Return the values that `shown` takes out."""
    items = [item for item in url.partition("?")[2].split("&") if _shown_item(item) != item]
    return [item.partition("=")[2].strip("=") or item for item in items]


def has_secrets(text: str) -> bool:
    return any(shown(url) != url for url in split_urls(text))


def lacks_secrets(url: str) -> bool:
    """Tell whether this is a URL as it is shown, with values taken out."""
    return HIDDEN in url.partition("?")[2]


def below(host: str, path: str) -> str:
    """Return the URL of a path under the host, with the host's query."""
    place, mark, query = host.partition("?")
    return re.sub(rf"(?<!/)({_ENDPOINT})$", "", place) + path + mark + query


def api_paths(host: str) -> tuple[str, ...]:
    """Return where under the host its API may be, the likeliest first."""
    is_endpoint = below(host, "") != host
    return ("",) if is_endpoint else ("/v1", "")


def replica_names(urls: Sequence[str]) -> list[str]:
    """Name each host or metrics page. A host and its own page get the same name."""
    names: list[str] = []
    for number, url in enumerate(urls, 1):
        parts = urlsplit(below(url, ""))
        name = parts.netloc + parts.path.removesuffix("/metrics")
        names.append(f"{name} ({number})" if name in names else name)
    return names
