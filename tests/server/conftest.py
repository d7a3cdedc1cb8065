import os

import pytest

from locust_llm.access.secrets import SECRETS
from locust_llm.client.target import proxy_for
from locust_llm.master.options import RunOptions
from locust_llm.master.plan import UserClass, plan_curves
from locust_llm.master.preflight import run_preflight
from locust_llm.server.connection import targets_of
from locust_llm.server.options import without_secrets


@pytest.fixture(autouse=True)
def no_secrets_yet(monkeypatch):
    for name in list(os.environ):
        if name.startswith("OPENAI_") or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    yield
    SECRETS.__init__()
    proxy_for.cache_clear()


@pytest.fixture
def preflight(tmp_path):
    """Runs preflight in this process, with options as in run.json and further `fields` of YAML."""

    def preflight(host, fields="", launched=None, **typed):
        profile = tmp_path / "small.yaml"
        lengths = "" if "dataset" in fields else "input_tokens: 60\n"
        profile.write_text(f"name: small\n{lengths}output_tokens: 40\n{fields}")
        options = RunOptions.parse(without_secrets({"host": host, "profile": str(profile)} | typed))
        curves = plan_curves(options, [UserClass("User")])
        return run_preflight(options, targets_of(options), curves, launched)

    return preflight
