"""From the options to the target of the requests, with the key and the certificates checked."""

import os
from pathlib import Path

from locust_llm.client.target import Target, tls_context
from locust_llm.server.options import ServerOptions
from locust_llm_core.errors import InputError
from locust_llm_core.flags import flag
from locust_llm_core.text_files import read_text


def target_of(options: ServerOptions) -> Target:
    if not options.host:
        raise InputError(
            f"{flag('host')} is missing. Give the server's URL, like http://localhost:8000."
        )
    if "api_key_env" in options.typed and not os.environ.get(options.api_key_env):
        # The value is not shown, in case it is the key itself.
        raise InputError(
            f"{flag('api_key_env')} names a variable that is not set. Give the name of the "
            "environment variable that holds the key, not the key."
        )
    return Target(
        host=options.host,
        model=options.model,
        transport=options.transport,
        timeout_s=options.timeout,
        api_key_env=options.api_key_env,
        ca_pem=_read_authority(Path(options.ca_file)) if options.ca_file else None,
    )


def _read_authority(path: Path) -> str:
    pem = read_text(path, 2**22).encode("ascii", "ignore").decode()
    try:
        tls_context(pem or "empty")
    except (OSError, ValueError):
        raise InputError(f"{flag('ca_file')}: {path} holds no certificate in PEM form.") from None
    return pem
