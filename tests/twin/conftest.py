import sys

import pytest

from locust_llm.cli.main import main


@pytest.fixture
def command(monkeypatch, capsys, tmp_path, undrawn):
    """Runs `locust-llm` in this process and a new folder. Returns its exit code and its words."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "200")

    def run(*words):
        monkeypatch.setattr(sys, "argv", ["locust-llm", *map(str, words)])
        return main(), " ".join("".join(capsys.readouterr()).split())

    return run
