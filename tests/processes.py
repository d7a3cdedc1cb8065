"""Runs the product as users do: real commands in processes of their own."""

import contextlib
import csv
import json
import os
import socket
import subprocess
import sys
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
BIN = Path(sys.executable).parent


def environment(**extra):
    inherited = {k: v for k, v in os.environ.items() if not k.startswith(("OPENAI_", "LOCUST_"))}
    return {**inherited, "COLUMNS": "200", "PYTHONUNBUFFERED": "1", **extra}


def run(program, *arguments, cwd=None, env=None, timeout=150):
    """The finished process, with both of its streams in `output`."""
    done = subprocess.run(
        [BIN / program, *map(str, arguments)],
        cwd=cwd,
        env=environment(**(env or {})),
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=timeout,
    )
    done.output = done.stdout + done.stderr
    assert "Traceback" not in done.output, done.output
    return done


def locust_llm(*arguments, **options):
    return run("locust-llm", *arguments, **options)


@contextlib.contextmanager
def started(program, *arguments, log, cwd=None, env=None):
    """A process that writes to the file `log`, and is gone when the block ends."""
    with open(log, "w") as file:
        process = subprocess.Popen(
            [BIN / program, *map(str, arguments)],
            cwd=cwd,
            env=environment(**(env or {})),
            stdin=subprocess.DEVNULL,
            stdout=file,
            stderr=file,
        )
    try:
        yield process
    finally:
        process.kill()
        process.wait()


@contextlib.contextmanager
def simulator(*arguments):
    """The URL of a simulator, which is the first line that it prints."""
    command = [BIN / "locust-llm", "simulate", "--port", "0", *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process.stdout.readline().strip()
        finally:
            process.kill()


def wait_until(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.05)
    return result


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def read_csv(path):
    with open(path, newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def read_json(path):
    return json.loads(Path(path).read_text("utf-8"))
