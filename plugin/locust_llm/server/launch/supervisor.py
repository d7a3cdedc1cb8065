"""Runs a launched server, copies its output to the log, and ends its whole process group.

It is a process of its own, so that copying costs the measuring loop nothing, and so that the
server is stopped even after `kill -9`: the end of standard input is the order to stop.
The first line of that input says what to run. The server's exit code is printed.
"""

import contextlib
import json
import os
import signal
import subprocess
import sys
import threading
import time
from typing import IO

from locust_llm.access.hiding import HIDDEN, hide, pattern_of

_LONGEST_LINE = 2**20


def _copy(output: IO[str], log: int, secrets: list[str]) -> None:
    pattern = pattern_of(secrets)
    while line := output.readline(_LONGEST_LINE):
        with contextlib.suppress(OSError):  # a full disk must not block the server
            os.write(log, pattern.sub(HIDDEN, line).encode())


def _end_group(server: "subprocess.Popen[str]", grace_s: float) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(server.pid, signal.SIGTERM)
        deadline = time.monotonic() + grace_s
        while time.monotonic() < deadline:
            time.sleep(0.05)
            if server.poll() is not None:  # what it left behind has had its notice
                deadline = min(deadline, time.monotonic() + grace_s / 10)
            os.killpg(server.pid, 0)
        os.killpg(server.pid, signal.SIGKILL)
    server.wait()


def main() -> None:
    order = json.loads(sys.stdin.readline())
    stop = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: stop.set())
    log = os.open(order["log"], os.O_WRONLY | os.O_APPEND)
    try:
        server = subprocess.Popen(
            order["argv"],
            env=os.environ | {"PYTHONUNBUFFERED": "1"} | order["env"],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            errors="replace",
            start_new_session=True,
        )
    except (OSError, ValueError) as error:
        os.write(log, hide(f"{error}\n", order["secrets"]).encode())
        print(127)
        return

    def wait_for_order() -> None:
        os.read(0, 1)
        stop.set()

    copier = threading.Thread(
        target=_copy, args=(server.stdout, log, order["secrets"]), daemon=True
    )
    copier.start()
    threading.Thread(target=wait_for_order, daemon=True).start()
    while server.poll() is None and not stop.wait(0.05):
        pass
    _end_group(server, order["grace_s"])
    copier.join(1)
    with contextlib.suppress(OSError):
        os.write(1, b"%d" % server.returncode)


if __name__ == "__main__":
    main()
