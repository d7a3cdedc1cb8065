import shlex
import socket
import subprocess
import sys

import psutil
import pytest
import requests
from processes import BIN, free_port, wait_until

from locust_llm.client.target import Target
from locust_llm.server.launch.launcher import launched
from locust_llm.server.launch.variants import variants
from locust_llm_core.errors import InputError

# Echoes its arguments, ignores TERM, leaves a child that does too, and serves if given a port.
STUBBORN = """
import http.server, os, signal, sys, time
signal.signal(signal.SIGTERM, signal.SIG_IGN)
if not (child := os.fork()):
    time.sleep(150)
    os._exit(0)
print("pids", os.getpid(), child)
print("\\x1b[32margs", sys.argv[1:], os.environ.get("HF_TOKEN"))
if "--die" in sys.argv:
    sys.exit(3)
if "--port" not in sys.argv:
    time.sleep(150)
address = "127.0.0.1", int(sys.argv[-1])
http.server.HTTPServer(address, http.server.SimpleHTTPRequestHandler).serve_forever()
"""


def stubborn(*words):
    return shlex.join([sys.executable, "-c", STUBBORN, *map(str, words)])


def launch(command, log, **options):
    (variant,) = variants(command, None)
    url = variant.url if "--port" in variant.argv else f"http://127.0.0.1:{free_port()}"
    options = {"timeout_s": 90, "on_wait": lambda *_: None, "grace_s": 0.2, **options}
    return launched(variant, [Target(host=url, timeout_s=1, api_key_env="OWN")], log, **options)


def pids(log):
    return [int(word) for word in log.read_text().splitlines()[0].split()[1:]]


def all_gone(log):
    def gone(pid):
        try:
            return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    return wait_until(lambda: all(map(gone, pids(log))), seconds=20)


def test_a_value_fills_its_placeholder_as_one_word_or_else_sets_a_variable():
    command = "A=1 serve --seqs={N} \\\n --config '{\"n\": {N}}' $(date)"
    _, filled = variants(command, "N=1, 2; rm x")
    assert filled.argv == ["serve", "--seqs=2; rm x", "--config", '{"n": 2; rm x}', "$(date)"]
    assert (filled.name, filled.env) == ("N=2; rm x", {"A": "1"})
    assert [v.env for v in variants("GAP=9 serve", "GAP=0,256")] == [{"GAP": "0"}, {"GAP": "256"}]


@pytest.mark.parametrize(
    ("command", "url"),
    [
        ("vllm serve model", "http://127.0.0.1:8000"),
        ("vllm serve model --port 81 --host 0.0.0.0", "http://127.0.0.1:81"),
        ("vllm serve model --host=::1 --port=82", "http://[::1]:82"),
        ("python -m sglang.launch_server --model-path m", "http://127.0.0.1:30000"),
        ("docker run -p 8000:30000 lmsysorg/sglang:v1.0.1", "http://127.0.0.1:8000"),
        ("/bin/llama-server -m m.gguf", "http://127.0.0.1:8080"),
        ("OLLAMA_HOST=127.0.0.1:83 ollama serve", "http://127.0.0.1:83"),
        ("./sglang-start.sh", "http://127.0.0.1:8000"),
    ],
)
def test_the_url_comes_from_the_command(command, url):
    assert variants(command, None)[0].url == url


@pytest.mark.parametrize(
    ("command", "vary", "message"),
    [
        ("serve 'open", None, "No closing quotation"),
        ("A=1", None, "names no program"),
        ("serve --seqs {SEQS}", "SEQ=1,2", "nothing fills {SEQS}"),
        ("serve", "1,2", "--vary"),
        ("serve", "N=1,,2", "--vary"),
        ("serve", "N=1,1", "twice"),
        ("serve", "API_KEY=a,b", "secret"),
        ("serve", "STORE=redis://:a@x,redis://:b@x", "secret"),
    ],
)
def test_a_bad_command_or_variation_is_named(command, vary, message):
    with pytest.raises(InputError, match=message):
        variants(command, vary)


def test_the_simulator_is_started_awaited_and_stopped(tmp_path):
    port, waits = free_port(), []
    command = shlex.join([str(BIN / "locust-llm"), "simulate", "--port", str(port)])
    with launch(command, tmp_path / "log", on_wait=lambda *wait: waits.append(wait)) as server:
        assert requests.get(f"http://127.0.0.1:{port}/health").ok
        assert server.exit_message() is None and waits
    assert "Simulating" in (tmp_path / "log").read_text()
    with pytest.raises(requests.ConnectionError):
        requests.get(f"http://127.0.0.1:{port}/health")


def test_an_interrupt_ends_the_whole_group_and_the_log_holds_no_key(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "sesame-hub")
    monkeypatch.setenv("OWN", "sesame-own")
    words = "sesame-own", "sesame-pass", "db://me:sesame-url@x", "--api-key", "sesame/flag"
    command = "DB=sesame-pass " + stubborn(*words, "--port", free_port())
    log = tmp_path / "log"
    with pytest.raises(KeyboardInterrupt), launch(command, log):
        raise KeyboardInterrupt
    assert all_gone(log)
    assert "--api-key" in log.read_text() and "sesame" not in log.read_text()


def test_a_server_that_dies_shows_the_end_of_its_log(tmp_path):
    log = tmp_path / "log"
    with pytest.raises(InputError, match=r"(?s)exit code 3.*\n  args \['--die'\]"):
        launch(stubborn("--die"), log).__enter__()
    assert all_gone(log)


def test_a_later_death_has_an_exit_message(tmp_path):
    with launch(stubborn("--port", free_port()), log := tmp_path / "log") as server:
        wait_until(log.read_text)
        psutil.Process(pids(log)[0]).kill()
        assert "signal 9" in wait_until(server.exit_message) == server.exit_message()


def test_a_server_that_never_gets_healthy_is_given_up(tmp_path):
    log = tmp_path / "log"
    with pytest.raises(InputError, match="not healthy"):
        launch(
            stubborn(), log, timeout_s=1, on_wait=lambda *_: wait_until(log.read_text)
        ).__enter__()
    assert all_gone(log)


def test_the_server_ends_even_if_its_gevent_launcher_is_killed(tmp_path):
    script = (
        "from gevent import monkey; monkey.patch_all()\n"
        "import os, pathlib, sys\n"
        "from locust_llm.client.target import Target\n"
        "from locust_llm.server.launch.launcher import launched\n"
        "from locust_llm.server.launch.variants import variants\n"
        "(variant,), log = variants(sys.argv[1], None), pathlib.Path('log')\n"
        "target = Target(host=variant.url, timeout_s=1, api_key_env='')\n"
        "with launched(variant, [target], log, timeout_s=90, on_wait=print, grace_s=0.2):\n"
        "    os.kill(os.getpid(), 9)\n"
    )
    command = [sys.executable, "-c", script, stubborn("--port", free_port())]
    assert subprocess.run(command, cwd=tmp_path).returncode == -9
    assert all_gone(tmp_path / "log")


def test_a_taken_port_or_a_missing_program_is_refused(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        command = stubborn("--port", taken.getsockname()[1])
        with pytest.raises(InputError, match="already answers"):
            launch(command, tmp_path / "log").__enter__()
    with pytest.raises(InputError, match="not a program"):
        launch("no-such-program serve", tmp_path / "log").__enter__()


def test_several_variations_make_a_grid():
    grid = variants("serve --max-num-seqs {SEQS}", "SEQS=8,16\nGAP=0,128")
    assert [(each.argv[-1], each.env["GAP"]) for each in grid] == [
        ("8", "0"),
        ("8", "128"),
        ("16", "0"),
        ("16", "128"),
    ]
    assert grid[1].name == "SEQS=8 GAP=128" and grid[1].command == "GAP=128 serve --max-num-seqs 8"


@pytest.mark.parametrize(
    ("command", "changed"),
    [
        ("serve", "GAP=128 serve --max-num-seqs 8"),
        ("GAP=0 serve --max_num_seqs 64 -x", "GAP=128 serve --max_num_seqs 8 -x"),
        ("docker run img --max-num-seqs=64", "docker run --env=GAP=128 img --max-num-seqs=8"),
        ("sh -c 'env GAP=0 x --max-num-seqs 64'", "sh -c 'env GAP=128 x --max-num-seqs 8'"),
    ],
)
def test_a_tuned_setting_replaces_the_one_in_the_command(command, changed):
    (present,) = variants(command, None)
    assert present.changed("", {"--max-num-seqs": 8, "GAP": 128}).command == changed


def test_a_tuned_flag_is_not_added_where_a_shell_would_ignore_it():
    (present,) = variants("bash -lc 'serve --port 1'", None)
    with pytest.raises(InputError, match="Write --max-num-seqs, with its present value"):
        present.changed("", {"--max-num-seqs": 8})
