"""From the options to the targets of the requests, with secrets and certificates checked."""

import os
from pathlib import Path

from locust_llm.access.secrets import SECRETS
from locust_llm.access.urls import lacks_secrets, replica_names
from locust_llm.client.target import Target, tls_context
from locust_llm.server.options import ServerOptions
from locust_llm_core.errors import InputError
from locust_llm_core.flags import flag
from locust_llm_core.text_files import read_text

_PROXY_SCHEMES = ("http", "https", "socks5h")


def targets_of(options: ServerOptions) -> list[Target]:
    """Return a target for each host."""
    if not (urls := options.urls):
        raise InputError(
            f"{flag('host')} is missing. Give the server's URL, like http://localhost:8000."
        )
    if options.api_key_file:
        SECRETS.keep_key_file(options.api_key_file)
    variable = _key_variable(options)
    ca_pem = _read_authority(Path(options.ca_file)) if options.ca_file else None
    targets = [
        Target(
            host=url,
            replica=name,
            model=options.model,
            transport=options.transport,
            timeout_s=options.timeout,
            api_key_env=variable,
            api_key_in_file=bool(options.api_key_file),
            api_key_header=options.api_key_header,
            header_names=options.header,
            ca_pem=ca_pem,
        )
        for url, name in zip(urls, replica_names(urls), strict=True)
    ]
    _check_values_are_given(options, targets)
    for target in targets:
        if (proxy := target.proxy) and proxy.partition("://")[0] not in _PROXY_SCHEMES:
            raise InputError(
                "The proxy in https_proxy, http_proxy or all_proxy must begin with http://, "
                "https:// or socks5://. Change that variable, or add the host to no_proxy."
            )
    return targets


def _key_variable(options: ServerOptions) -> str:
    """Return the variable whose key is to be sent, or nothing if the key comes another way."""
    is_asked_for = options.typed.keys() & {"api_key_env", "api_key_file", "api_key_header"}
    key_header = options.api_key_header or "authorization"
    if key_header in options.header and is_asked_for:
        raise InputError(
            f"{flag('header')} sets {key_header}, which is where the key goes. Leave one of them "
            f"out, or name another header for the key with {flag('api_key_header')}."
        )
    if key_header in options.header or options.api_key_file:
        return ""
    if "api_key_env" in options.typed and not os.environ.get(options.api_key_env):
        # The value is not shown, in case it is the key itself.
        raise InputError(
            f"{flag('api_key_env')} names a variable that is not set. Give the name of the "
            "environment variable that holds the key, not the key."
        )
    if options.api_key_header and not os.environ.get(options.api_key_env):
        raise InputError(
            f"{flag('api_key_header')} needs a key. Put it in {options.api_key_env}, or give "
            f"{flag('api_key_env')} or {flag('api_key_file')}."
        )
    return options.api_key_env


def _check_values_are_given(options: ServerOptions, targets: list[Target]) -> None:
    """Refuse options that were copied from a saved run, which holds no secret's value."""
    needed = {name: how for target in targets for name, how in target.needs().items()}
    for url in filter(lacks_secrets, options.metrics_url or ()):
        needed[url] = f"{flag('metrics_url')} with the whole query of {url}"
    if lacking := [how for name, how in needed.items() if name not in SECRETS.names]:
        raise InputError(f"Secrets are never saved, so give again: {'; '.join(lacking)}.")


def _read_authority(path: Path) -> str:
    pem = read_text(path, 2**22).encode("ascii", "ignore").decode()
    try:
        tls_context(pem or "empty")
    except (OSError, ValueError):
        raise InputError(f"{flag('ca_file')}: {path} holds no certificate in PEM form.") from None
    return pem
