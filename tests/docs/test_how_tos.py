"""Runs the `sh` blocks of the tutorial and of each how-to, as one script in an empty folder."""

import contextlib
import os
import re
import signal
import subprocess

import pytest
import yaml
from processes import BIN, ROOT, environment, free_port

HOW_TOS = sorted(page for page in ROOT.glob("docs/how-to/*.md") if page.stem != "README")
PAGES = [ROOT / "docs/tutorial.md", *HOW_TOS]
PORT = re.compile(r"(?:(?<=:)|(?<=port )|(?<=prometheus ))800\d\b")
IN_BACKGROUND = re.compile(r"^.*locust-llm simulate .*--port (\d+).*&$", re.M)
# A reader types the next command a moment later. A script must wait for the simulator.
AWAIT_PORT = r"\g<0>\n(until : </dev/tcp/127.0.0.1/\1; do kill -0 $!; sleep 0.1; done) 2>/dev/null"


def commands_of(page):
    return "".join(re.findall(r"(?ms)^```sh\n(.*?)^```", page.read_text()))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_every_command_succeeds(page, tmp_path):
    commands = commands_of(page)
    assert "locust" in commands
    ports = {port: str(free_port()) for port in PORT.findall(commands)}
    script = IN_BACKGROUND.sub(AWAIT_PORT, PORT.sub(lambda port: ports[port[0]], commands))
    (folder := tmp_path / "empty").mkdir()
    with open(tmp_path / "log", "w") as log:
        shell = subprocess.Popen(
            ["bash", "-euxo", "pipefail", "-c", script],
            cwd=folder,
            env=environment(PATH=f"{BIN}{os.pathsep}{os.environ['PATH']}"),
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
    try:
        shell.wait(170)
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(shell.pid, signal.SIGKILL)
        print(output := (tmp_path / "log").read_text())
    assert shell.returncode == 0
    assert "Traceback" not in output
    # A command that is shown to fail must fail, and not for a flag that has gone.
    failures = re.findall(r"^exit code (\d+)$", output, re.M)
    assert len(failures) == commands.count('|| echo "exit code $?"')
    assert "unrecognized arguments" not in output


def test_the_workflow_has_the_commands_that_its_page_runs():
    workflow = yaml.safe_load((ROOT / "docs/how-to/gate-ci.yml").read_text())
    scripts = [step.get("run", "") for step in workflow["jobs"]["load-test"]["steps"]]
    ours = [line for script in scripts for line in script.splitlines() if "locust-llm " in line]
    assert [line.split()[1] for line in ours] == ["run", "report"]
    assert all(line in commands_of(ROOT / "docs/how-to/gate-ci.md") for line in ours)
