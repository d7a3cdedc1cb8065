"""The SDK's own client against `locust-llm mcp`, which measures the simulator."""

import contextlib
import subprocess
import sys
from pathlib import Path

import anyio
import psutil
import pytest
from mcp import Client, StdioServerParameters
from processes import BIN, ROOT, environment, read_csv, read_json, simulator, wait_until

pytestmark = pytest.mark.anyio

SHORT = "name: short\ninput_tokens: 100\noutput_tokens: 5\n"


@pytest.fixture(scope="module")
def anyio_backend():
    return "asyncio"


@pytest.fixture(scope="module")
def host():
    with simulator("--max-model-len", 300) as url:
        yield url


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mcp")
    (folder / "short.yaml").write_text(SHORT)
    return folder


@pytest.fixture(scope="module")
async def client(home):
    async with connected(home) as client:
        yield client


def connected(folder):
    arguments = ["mcp", "--out", str(folder / "out")]
    command = str(BIN / "locust-llm")
    return Client(StdioServerParameters(command=command, args=arguments, cwd=folder))


def server_process(folder):
    (process,) = (p for p in psutil.Process().children() if str(folder / "out") in p.cmdline())
    return process


def alive(processes):
    def runs(process):
        with contextlib.suppress(psutil.NoSuchProcess):
            return process.status() != psutil.STATUS_ZOMBIE

    return list(filter(runs, processes))


async def refusal(client, tool, **arguments):
    result = await client.call_tool(tool, arguments)
    assert result.is_error
    return result.content[0].text


async def test_a_context_benchmark_returns_findings_that_a_later_report_repeats(client, host, home):
    told = []

    async def on_progress(*state):
        told.append(state)

    grid = {"context_lengths": [64, 512], "concurrencies": [1, 2], "duration": 1}
    label = "--launch=touch launched"
    result = await client.call_tool(
        "run_context_benchmark",
        {"host": host, "label": label} | grid,
        progress_callback=on_progress,
    )
    assert not result.is_error, result.content
    found = result.structured_content
    cells = [(c["label"], c["input_tokens"], c["users"], c["simulated"]) for c in found["cells"]]
    assert cells == [(label, 64, 1, True), (label, 64, 2, True)]
    assert any("Skipped 512 tokens" in note for note in found["notes"])
    assert found["answers"] == read_json(found["paths"]["json"])["answers"] != []
    assert len(read_csv(found["paths"]["csv"])) == 2
    assert Path(found["paths"]["markdown"]).read_text().startswith("#")
    figures = [figure for figure, _, _ in told]
    assert figures == sorted(set(figures))
    assert any(message.endswith(", 64 tokens in") for _, _, message in told)

    run = Path(found["paths"]["folder"])
    before = {path: path.stat().st_mtime_ns for path in run.rglob("*")}
    again = await client.call_tool("report_runs", {"runs": [str(run)]})
    assert again.structured_content["cells"] == found["cells"]
    assert {path: path.stat().st_mtime_ns for path in run.rglob("*")} == before
    assert Path(again.structured_content["paths"]["folder"]).parent == run.parent == home / "out"
    assert {path.name for path in home.iterdir()} == {"out", "short.yaml"}


async def test_a_prediction_is_marked_and_has_ranges(client):
    twin = str(ROOT / "tests/promises/twin-1/twin.json")
    asked = {"sources": [twin], "profiles": ["short.yaml"], "users": [1]}
    found = (await client.call_tool("predict", asked)).structured_content
    (cell,) = found["cells"]
    assert found["status"] == "Predicted by a twin." and cell["predicted"]
    assert cell["ttft_mean_ms"] == pytest.approx(12)
    assert cell["ttft_mean_ms_low"] < 11.5 and cell["ttft_mean_ms_high"] > 12.5
    assert any("Predicted, not measured" in note for note in found["notes"])


async def test_profiles_are_listed_and_checked(client, tmp_path):
    assert "prefill" in (await client.call_tool("list_profiles")).structured_content["context"]
    checked = await client.call_tool("check_profile", {"profile": "short.yaml"})
    assert checked.content[0].text.startswith("short is valid.")
    (tmp_path / "p.yaml").write_text(SHORT + "turn: 2")
    message = await refusal(client, "check_profile", profile=str(tmp_path / "p.yaml"))
    assert "p.yaml, line 4: turn: unknown field. Did you mean turns?" in message


@pytest.mark.parametrize("name", ["launch", "out", "api_key_env", "duraton"])
async def test_an_argument_outside_the_list_is_refused(client, host, name):
    message = await refusal(client, "run_scaling_sweep", host=host, profiles=["rag"], **{name: "x"})
    assert f"has no argument '{name}'" in message


async def test_bad_input_comes_back_as_the_commands_own_message(client, host):
    sweep = {"host": host, "profiles": ["short.yaml"]}
    assert "gemma-3-12b" in await refusal(client, "run_scaling_sweep", **sweep, model="other")
    assert "cannot start" in await refusal(client, "run_scaling_sweep", **sweep, label="a\0b")
    assert "--out=x: there is no such" in await refusal(client, "report_runs", runs=["--out=x"])


async def sweep_until(client, host, folder, cells, **arguments):
    """Cancels the call in mid-cell, once `cells` are done, and waits for its processes to end."""
    processes = []
    with anyio.CancelScope() as call:

        async def on_progress(figure, total, message):
            if figure >= cells and "Measuring short" in message:
                processes.extend(server_process(folder).children(recursive=True))
                call.cancel()

        arguments = {"host": host, "profiles": ["short.yaml"], **arguments}
        await client.call_tool("run_scaling_sweep", arguments, progress_callback=on_progress)
    assert processes
    await anyio.to_thread.run_sync(wait_until, lambda: not alive(processes))


async def test_a_cancelled_sweep_leaves_no_process_and_no_empty_run(client, host, home):
    earlier = set(home.glob("out/*"))
    await sweep_until(client, host, home, 0, rates=[5], duration="10m")
    await anyio.to_thread.run_sync(wait_until, lambda: set(home.glob("out/*")) == earlier)
    assert not (await client.call_tool("list_profiles")).is_error


async def test_a_cancelled_sweep_keeps_its_finished_cells(client, host, home):
    earlier = set(home.glob("out/*"))
    await sweep_until(client, host, home, 1, users=list(range(1, 20)), duration=1)
    (run,) = set(home.glob("out/*")) - earlier
    assert read_json(run / "run.json")["state"] == "interrupted"
    assert read_csv(run / "summary.csv")[0]["users"] == "1"


async def test_the_load_stops_when_the_server_is_killed(host, tmp_path):
    (tmp_path / "short.yaml").write_text(SHORT)
    processes = []

    async def on_progress(figure, total, message):
        if "Measuring" in message and not processes:
            processes.extend(server_process(tmp_path).children(recursive=True))
            server_process(tmp_path).kill()

    arguments = {"host": host, "profiles": ["short.yaml"], "users": [1], "duration": "10m"}
    async with connected(tmp_path) as client:
        with pytest.raises(Exception, match="closed"):
            await client.call_tool("run_scaling_sweep", arguments, progress_callback=on_progress)
        assert processes
        await anyio.to_thread.run_sync(wait_until, lambda: not alive(processes))


def python(code):
    command = [sys.executable, "-c", f"import sys; from locust_llm.cli.main import main; {code}"]
    return subprocess.run(
        [*command, "mcp"], input="", capture_output=True, text=True, env=environment()
    )


def test_the_server_never_imports_locust_and_writes_only_the_protocol_to_stdout():
    done = python("main(); print({'locust', 'gevent', 'mcp'} & set(sys.modules), file=sys.stderr)")
    assert (done.stdout, done.stderr) == ("", "{'mcp'}\n")


def test_a_missing_extra_is_named():
    done = python("sys.modules['mcp'] = None; sys.exit(main())")
    assert (done.returncode, "pip install 'locust-llm[mcp]'" in done.stderr) == (2, True)
