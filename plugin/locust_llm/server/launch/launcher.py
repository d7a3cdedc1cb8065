"""Starts the server under test, waits until it is healthy, and always stops it."""

import contextlib
import json
import os
import re
import shutil
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from locust_llm.access.hiding import hide
from locust_llm.access.secrets import SECRETS
from locust_llm.client.target import Target, address_of
from locust_llm.server.http import HttpClient, UnreachableError
from locust_llm.server.launch.redaction import secrets_in_command, secrets_in_environment
from locust_llm.server.launch.variants import Variant
from locust_llm_core.errors import InputError
from locust_llm_core.flags import flag
from locust_llm_core.text import one_line

_POLL_S = 0.25
_PROBE_TIMEOUT_S = 2.0
_LINES_SHOWN = 20
_TAIL_BYTES = 16_384
_COLOUR = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")


class LaunchedServer:
    def __init__(self, supervisor: "subprocess.Popen[bytes]", log: Path, from_byte: int) -> None:
        self._supervisor, self._log, self._from_byte = supervisor, log, from_byte
        self._exit_code = ""

    def last_lines(self) -> list[str]:
        with contextlib.suppress(OSError), self._log.open("rb") as file:
            file.seek(max(self._from_byte, file.seek(0, os.SEEK_END) - _TAIL_BYTES))
            lines = _COLOUR.sub("", file.read().decode(errors="replace")).splitlines()
            return [one_line(line)[:400] for line in lines if line.strip()][-_LINES_SHOWN:]
        return []

    def exit_message(self) -> str | None:
        """Say what became of the server, if it has ended."""
        if self._supervisor.poll() is None:
            return None
        if self._supervisor.stdout:
            self._exit_code += self._supervisor.stdout.read().decode().strip()
        code = self._exit_code
        how = f"signal {code[1:]}" if code.startswith("-") else f"exit code {code or 'unknown'}"
        return f"The launched server ended with {how}. {self.log_ending()}"

    def log_ending(self) -> str:
        lines = self.last_lines()
        return "\n  ".join([f"The end of {self._log}:", *lines]) if lines else "It printed nothing."


@contextlib.contextmanager
def launched(
    variant: Variant,
    targets: Sequence[Target],
    log: Path,
    *,
    timeout_s: float,
    on_wait: Callable[[float, str], None],
    grace_s: float = 30.0,
) -> Iterator[LaunchedServer]:
    """Run the server for as long as the block lasts, with secrets kept out of its log.

    `on_wait` gets the seconds so far and the log's last line. KILL follows TERM by `grace_s`.
    """
    environment = dict(os.environ) | variant.env
    secrets = _secrets_of(variant, targets[0])
    _check_can_start(variant, targets, environment, secrets)
    try:
        log.parent.mkdir(parents=True, exist_ok=True)
        with log.open("ab") as file:
            from_byte = file.tell()
    except OSError as error:
        raise InputError(
            f"{log} cannot be written: {error.strerror}. Change {flag('out')}."
        ) from None
    order = {
        "argv": variant.argv,
        "env": variant.env,
        "log": str(log),
        "secrets": secrets,
        "grace_s": grace_s,
    }
    # In a session of its own, so that Ctrl-C reaches only us, and finished work is saved first.
    with subprocess.Popen(
        [sys.executable, "-P", "-m", "locust_llm.server.launch.supervisor"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        start_new_session=True,
    ) as supervisor:
        assert supervisor.stdin
        try:
            supervisor.stdin.write(json.dumps(order).encode() + b"\n")
            supervisor.stdin.flush()
            server = LaunchedServer(supervisor, log, from_byte)
            _wait_for_health(server, targets, timeout_s, on_wait)
            yield server
        finally:
            supervisor.terminate()
            supervisor.wait()


def _secrets_of(variant: Variant, target: Target) -> list[str]:
    words = [f"{name}={value}" for name, value in variant.env.items()] + variant.argv
    # A varied value names the run, and so is no secret.
    own = [each for each in secrets_in_command(words) if f"={each} " not in f"{variant.name} "]
    SECRETS.hide_from_now_on(own)  # the server's errors may echo them too
    return [target.api_key, *SECRETS.values, *secrets_in_environment(os.environ)]


def _check_can_start(
    variant: Variant, targets: Sequence[Target], environment: dict[str, str], secrets: list[str]
) -> None:
    if os.name != "posix":
        raise InputError(
            f"{flag('launch')} needs Linux or macOS. Start the server, and give {flag('host')}."
        )
    if not shutil.which(variant.argv[0], path=environment.get("PATH")):
        fix = "Give its full path."
        if variant.argv[0] == "vllm":
            fix += " For vLLM on a TPU host, install locust-llm[tpu]."
        program = hide(variant.argv[0], secrets)
        raise InputError(f"{flag('launch')}: {program!r:.100} is not a program on the PATH. {fix}")
    if taken := [target.host for target in targets if _is_listening(target.host)]:
        raise InputError(
            f"Something already answers at {taken[0]}, and would be measured in place of the "
            "launched server. Stop it, or give the command another --port."
        )


def _wait_for_health(
    server: LaunchedServer,
    targets: Sequence[Target],
    timeout_s: float,
    on_wait: Callable[[float, str], None],
) -> None:
    began = time.monotonic()
    while target := next((each for each in targets if not _is_healthy(each)), None):
        if exit_message := server.exit_message():
            raise InputError(exit_message)
        if (waited_s := time.monotonic() - began) > timeout_s:
            raise InputError(
                f"The launched server was not healthy at {target.host} after {timeout_s:g} s. "
                f"Check its port, or raise {flag('launch_timeout')}. {server.log_ending()}"
            )
        on_wait(waited_s, "".join(server.last_lines()[-1:]))
        time.sleep(_POLL_S)


def _is_listening(url: str) -> bool:
    address = address_of(url)
    with contextlib.suppress(OSError):
        socket.create_connection((address.hostname, address.port), _PROBE_TIMEOUT_S).close()
        return True
    return False


def _is_healthy(target: Target) -> bool:
    with contextlib.closing(HttpClient([target])) as http:
        try:
            response = http.ask(target.url("/health"), patience_s=_PROBE_TIMEOUT_S)
        except UnreachableError:
            # It may be the certificate, which preflight explains.
            return address_of(target.host).tls and _is_listening(target.host)
    return response.status < 500  # a server with no /health is as ready as we can tell
