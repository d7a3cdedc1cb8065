"""What the page's visitors can and cannot do."""

import io
import json
import socket
import zipfile
from urllib.parse import quote

import pytest
import scripted
from processes import free_port, locust_llm, run, wait_until
from recorded_runs import RecordedRun

from locust_llm_core.runfolder.records import read_run_info, write_run_info

KEY = "sk-only-for-the-named-host"


@pytest.fixture(scope="module")
def server():
    with scripted.Server(key=KEY) as server:
        yield server


@pytest.fixture(scope="module")
def site(serve, server, tmp_path_factory):
    folder = tmp_path_factory.mktemp("web")
    (folder / "mine.yaml").write_text("name: mine\ninput_tokens: 100\noutput_tokens: 20\n")
    (folder / "private.yaml").write_text("name: private\ninput_tokens: 100\noutput_tokens: 5\n")
    flags = ["-H", f"{server.url}/v1", "--profile", "mine.yaml", "--out", "."]
    with serve(folder, "locust-llm", "web", *flags, env={"OPENAI_API_KEY": KEY}) as site:
        yield site


def test_the_form_names_no_file_and_no_variable(site):
    for fields, refusal in [
        ({"llm_profile": "private.yaml"}, "“Profile”: 'private.yaml' is not on the list"),
        ({"llm_profile": "chat,./private.yaml"}, "'./private.yaml' is not on the list"),
        ({"llm_out": "elsewhere"}, "llm_out can only be set on the command line"),
        ({"llm_api_key_env": "HOME"}, "llm_api_key_env can only be set"),
        ({"llm_ca_file": "private.yaml"}, "llm_ca_file can only be set"),
        ({"html_file": "private.yaml"}, "html_file can only be set"),
        ({"llm_label": "x" * 2001}, "“Label” takes up to 2000 characters"),
        ({"llm_users": "1", "llm_rate": "1"}, "“Levels of users” and “Requests per second”"),
        ({"host": ""}, "“Host” is missing"),
    ]:
        answer = site.start(**fields)
        assert not answer["success"]
        assert refusal in answer["message"]
    settings = {"user_class_name": "ProfileUser", "weight": 1}
    for posted, status in ((settings, 201), (settings | {"profile": "private.yaml"}, 400)):
        body = json.dumps(posted).encode()
        assert site.ask("user", body, {"Content-Type": "application/json"})[0] == status
    assert site.ask("llm/static/..%2Fpage.py")[0] == 404


def test_a_typed_model_is_never_read_as_a_config_file(serve, server, tmp_path):
    with serve(tmp_path, "locust-llm", "web", "-H", server.url, "--hardware", "v6e-2x2") as site:
        assert "needs --model-config" in site.start(llm_model="private.json")["message"]


def test_another_site_can_neither_start_a_test_nor_read_one(site):
    own = {"Origin": site.url.rstrip("/")}
    assert site.ask("llm/live", headers=own)[0] == 200
    for other in ({"Origin": "http://other.example"}, own | {"Sec-Fetch-Site": "same-site"}):
        assert site.ask("llm/live", headers=other)[0] == 403
        assert site.ask("swarm", b"user_count=1&spawn_rate=1", other)[0] == 403


def test_a_host_typed_into_the_page_is_not_sent_the_key(site):
    with scripted.Server(key=KEY) as typed:
        assert site.start(host=typed.url)["success"]
        assert "typed into the page is never sent one" in site.until_stopped()["error"]
        assert typed.calls == []


def test_a_sweep_keeps_its_users_and_its_download_holds_only_the_run(site, server):
    def three_tokens_a_frame(call):
        return scripted.plain(call, tokens=10, completion_tokens=30)

    server.script = three_tokens_a_frame
    (site.folder / "plots").mkdir()
    (site.folder / "plots" / "link.png").symlink_to(site.folder / "private.yaml")
    assert site.start(host=server.url, llm_users="2", llm_duration="3")["success"]
    wait_until(lambda: site.state().get("now"))
    assert "sets the users itself" in site.start(user_count=9)["message"]
    assert site.ask("llm/run.zip")[0] == 404
    state = site.until_stopped()
    assert [(cell["profile"], cell["users"]) for cell in state["cells"]] == [("mine", 2)]
    last = [sample for sample in state["samples"] if "output_tokens_per_s" in sample][-1]
    assert last["output_tokens_per_s"] / last["input_tokens_per_s"] == pytest.approx(0.3, rel=0.3)

    with zipfile.ZipFile(io.BytesIO(site.ask("llm/run.zip")[1])) as archive:
        contents = {name.partition("/")[2]: archive.read(name) for name in archive.namelist()}
    assert {"run.json", "requests.csv", "report.html"} <= contents.keys()
    assert contents["run.json"] == (site.folder / "run.json").read_bytes()  # as --out said
    assert not {"private.yaml", "web.log", "plots/link.png"} & contents.keys()
    pages = [site.ask(path)[1] for path in ("", "llm/live", "logs")]
    assert not any(KEY.encode() in content for content in [*pages, *contents.values()])

    assert site.start(host=server.url, llm_users="1", llm_duration="0.25")["success"]
    assert (site.folder / site.until_stopped()["folder"]).parent == site.folder
    assert contents["run.json"] == (site.folder / "run.json").read_bytes()
    first, second = f"llm/runs/{site.folder.name}/report", site.ask("llm/report")[1]
    assert site.start(host=f"http://127.0.0.1:{free_port()}")["success"]
    assert site.until_stopped()["error"]
    assert site.ask(first)[1] == contents["report.html"] != second == site.ask("llm/report")[1]


def test_only_runs_in_the_output_folder_have_an_address(site):
    outside = RecordedRun(site.folder.parent / "outside").folder
    (site.folder / "broken").mkdir()
    (site.folder / "broken" / "run.json").write_text("{")
    listed = {run["name"]: run for run in json.loads(site.ask("llm/runs")[1])["runs"]}
    assert "cannot be read" in listed[f"{site.folder.name}/broken"]["error"]
    for name in ("outside", f"{site.folder.name}/../outside", str(outside)):
        assert site.ask(f"llm/runs/{quote(name, safe='')}/run.zip")[0] == 404
        assert site.ask(f"llm/compare?run={quote(name)}&run=other")[0] == 404
        assert "There is no run" in site.start(resume_run=name)["message"]


def test_more_levels_are_held_to_the_limits_of_a_new_test(site):
    def add_to(name, **options):
        RecordedRun(site.folder / name, users="1", **options).sweep(1, profile="mine", window_s=1)
        return site.start(resume_run=f"{site.folder.name}/{name}", resume_levels="2")

    with scripted.Server(key=KEY) as typed:
        unlisted = add_to("unlisted", host=typed.url, profile=str(site.folder / "private.yaml"))
        assert "is not on the list" in unlisted["message"]
        assert add_to("typed", host=typed.url, profile=str(site.folder / "mine.yaml"))["success"]
        assert "typed into the page is never sent one" in site.until_stopped()["error"]
        assert typed.calls == []


def test_a_level_that_is_added_is_no_longer_called_dropped(site, server):
    assert site.start(host=server.url, llm_users="1", llm_duration="0.25")["success"]
    name = site.until_stopped()["run"]
    info = read_run_info(folder := site.folder.parent / name)
    info.notes = [
        f"The level of {users} users was dropped: it ended too soon to be measured. "
        "Hold it until the LLM tab says that it has enough."
        for users in (2, 4)
    ]
    info.started_at -= 3600
    write_run_info(folder, info)
    assert site.start(resume_run=name, resume_levels="2")["success"]
    assert site.until_stopped()["samples"][0]["at_s"] < 60  # the charts start with this test
    assert [note for note in read_run_info(folder).notes if "dropped" in note] == info.notes[1:]


def test_the_page_is_served_to_this_machine_only_by_default(site):
    assert f"web interface at {site.url.rstrip('/')}," in (site.folder / "web.log").read_text()


def test_a_port_in_use_is_named():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        done = locust_llm("web", "--web-port", taken.getsockname()[1])
    assert done.returncode == 2
    assert "Change --web-port" in done.stderr


def test_a_login_with_no_locustfile_to_set_it_up_is_refused():
    done = locust_llm("web", "--web-login")
    assert (done.returncode, "locust -f" in done.stderr) == (2, True)


def test_help_does_not_import_locust():
    done = run("python", "-X", "importtime", "-m", "locust_llm", "web", "--help")
    assert "--web-port" in done.stdout
    assert "locust_llm.master.options" in done.stderr
    assert "gevent" not in done.stderr
