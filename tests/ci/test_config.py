import pytest

from locust_llm.hooks.settings.config_file import for_report, for_run
from locust_llm_core.errors import InputError

CONF = """\
# for the nightly job
host = http://localhost:8000
headless = true
llm-profile = [chat, rag]
llm-users = 1,4,16
llm-header = ["X-A: 1", "X-B: 2"]
llm-label: nightly
llm-slo = 'ttft_p95<1.2s'  ; as agreed
llm-fail-on-regression = 10
processes 2
"""
TOML = """\
[project]
name = "shop"

[tool.locust]
host = "http://localhost:8000"
headless = true
llm-profile = ["chat", "rag"]
llm-users = [1, 4, 16]
llm-header = ["X-A: 1", "X-B: 2"]
llm-label = "nightly"
llm-slo = "ttft_p95<1.2s"
llm-fail-on-regression = 10
processes = 2
"""


@pytest.fixture
def saved(tmp_path):
    def save(text, name="locust.conf", encoding="utf-8"):
        (tmp_path / name).write_bytes(text.encode(encoding))
        return tmp_path / name

    return save


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    ("name", "text"), [("a.conf", CONF), ("a.toml", TOML)], ids=["conf", "toml"]
)
def test_each_command_takes_its_own_keys(saved, name, text, encoding, capsys):
    path = saved(text.replace("\n", "\r\n"), name, encoding)
    assert for_run(path, {}) == {
        "host": "http://localhost:8000",
        "profile": "chat,rag",
        "users": "1,4,16",
        "header": "X-A: 1\nX-B: 2",
        "label": "nightly",
        "slo": "ttft_p95<1.2s",
        "processes": "2",
    }
    assert "does not use headless, llm-fail-on-regression." in capsys.readouterr().err
    assert for_report(path, {}) == {"slo": "ttft_p95<1.2s", "fail_on_regression": "10"}


def test_a_flag_replaces_the_files_value_and_its_alternatives(saved):
    given = for_run(saved(CONF), {"profile": "generation", "rate": "2", "hosts": "a,b"})
    assert (given["profile"], given["rate"], given["hosts"]) == ("generation", "2", "a,b")
    assert not given.keys() & {"users", "host"}
    assert for_report(saved(CONF), {"slo": "e2e_p50<1s"})["slo"] == "e2e_p50<1s"


def test_locusts_users_and_time_are_one_level_unless_a_sweep_is_set(saved):
    held = "users = 8\nrun-time = 1m\n"
    assert for_run(saved(held), {}) == {"users": "8", "duration": "1m"}
    assert for_run(saved(held + "llm-rate = 2"), {}) == {"rate": "2"}


@pytest.mark.parametrize(
    ("name", "text", "words"),
    [
        ("a.conf", "llm-sol = ttft_p95<1s", "'llm-sol' is not a setting. Did you mean llm-slo?"),
        ("a.conf", "slo = ttft_p95<1s", "Did you mean llm-slo?"),
        ("a.conf", "LLM_SLO = ttft_p95<1s", "Did you mean llm-slo?"),
        ("a.conf", "llm-slo =", "a.conf: llm-slo has no value"),
        ("a.conf", "llm-slo = fast", "a.conf: llm-slo: 'fast' is not a limit"),
        ("a.conf", "host = x\n= sesame", "a.conf: Unexpected line 2. Write"),
        ("a.toml", "[tool.locust]\nllm-slo = ttft", "a.toml is not valid TOML"),
        ("a.toml", "llm-slo = 'ttft_p95<1s'", "under [tool.locust]"),
    ],
)
def test_a_gate_is_never_dropped_without_a_word(saved, name, text, words):
    for read in (for_run, for_report):
        with pytest.raises(InputError) as raised:
            read(saved(text, name), {})
        assert words in str(raised.value)
