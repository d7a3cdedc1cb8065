"""The page in a real browser, used as a person would."""

import contextlib
import csv
import io
import itertools
import re
import signal
import zipfile

import scripted
from playwright.sync_api import expect
from processes import ROOT, free_port, read_csv, read_json, simulator, started, wait_until
from recorded_runs import RecordedRun

MARKUP = "<img src=x onerror=alert(1)>"
LOGIN = """
from flask import redirect, request, url_for
from flask_login import UserMixin, login_user
from locust import events


class Visitor(UserMixin):
    id = "visitor"


@events.init.add_listener
def add_login(web_ui, **_):
    web_ui.app.config["SECRET_KEY"] = "for this test"
    web_ui.login_manager.user_loader(lambda _: Visitor())
    web_ui.auth_args = {"username_password_callback": "/load/enter"}

    @web_ui.app.post("/load/enter")
    def enter():
        if request.form["password"] == "open":
            login_user(Visitor())
        return redirect(url_for("locust.index"))
"""


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def fill(page, **texts):
    for label, text in texts.items():
        page.locator("form").get_by_label(re.compile("^" + label.replace("_", " "))).fill(text)


def chart(page, title):
    return page.locator("figure", has=page.locator("figcaption", has_text=title))


def reading(page, title, series):
    """The latest value in a chart's legend."""
    entry = chart(page, title).locator(".llm-legend span", has_text=series).locator("b")
    return float(entry.filter(has_text=re.compile(r"\d")).inner_text().replace(",", ""))


def measure_for_a_second(page, load):
    expect(page.get_by_role("status")).to_contain_text(re.compile(rf"{load}, [1-9]\d* s measured"))


def change_users(page, users):
    press(page, "Edit")
    fill(page, Number_of_users=str(users))
    press(page, "Update")


def levels_shown(page):
    rows = page.get_by_role("table", name="Finished levels").locator("tr:not(.llm-warning)")
    headings, *values = [row.split("\t") for row in rows.all_inner_texts()]
    return [dict(zip(headings, row, strict=True)) for row in values]


def in_force(page):
    return page.get_by_label("In force").get_by_role("listitem")


def test_exploring_by_hand_draws_the_curve_and_a_second_test_starts_clean(page, serve, tmp_path):
    with (
        simulator("--max-num-seqs", 4) as host,
        serve(tmp_path, "locust-llm", "web") as site,
    ):
        page.goto(site.url)
        page.get_by_label("generation").check()
        fill(page, Host=host, Number_of_users="2", Input_tokens="many", Output_tokens="40")
        press(page, "Start")
        expect(page.get_by_role("alert")).to_contain_text("“Input tokens”: 'many' is not")

        fill(page, Input_tokens="200", Model="absent")
        press(page, "Start")
        expect(page.get_by_role("alert")).to_contain_text("It serves: gemma-3-12b")

        press(page, "New")
        fill(page, Model="", Latency_limits="ttft_p50<150ms")
        press(page, "Start")
        measure_for_a_second(page, "generation, 2 users")
        expect(page.get_by_role("status")).to_contain_text("not yet enough")
        expect(in_force(page).first).to_have_text("SLO: ttft_p50<150ms")
        expect(page.get_by_role("alert")).to_have_count(0)
        expect(page.locator(".llm-badge")).to_have_text("Simulated")
        expect(page.get_by_role("status")).to_contain_text("This level has enough.")
        change_users(page, 12)
        expect(page.locator(".llm-curve summary")).to_contain_text("The answer so far")
        measure_for_a_second(page, "12 users")
        for figure in page.get_by_label("Live figures").locator("figure").all():
            expect(figure.locator("path").first).to_have_attribute("d", re.compile("L"))
        wait_until(lambda: reading(page, "Requests", "in flight") == 12)
        wait_until(lambda: reading(page, "Requests", "server running") == 4)
        wait_until(lambda: reading(page, "Requests", "waiting") == 8)

        change_users(page, 200)  # its warm-up takes many seconds
        expect(page.get_by_role("status")).to_contain_text(re.compile("200 users.*would drop"))
        press(page, "Stop")
        expect(page.locator(".llm-note", has_text="200 users was dropped")).to_be_visible()
        with page.expect_popup() as opened:
            page.get_by_role("link", name="Open report").click()
        expect(opened.value.get_by_role("heading", level=1)).to_contain_text("gemma-3-12b")
        opened.value.close()
        with page.expect_download() as download:
            page.get_by_role("link", name="Download run folder").click()
        (first,) = (tmp_path / "runs").iterdir()
        with zipfile.ZipFile(download.value.path()) as archive:
            packed = {name: archive.read(name) for name in archive.namelist()}
        files = [path for path in first.rglob("*") if path.is_file()]
        assert packed == {
            path.relative_to(first.parent).as_posix(): path.read_bytes() for path in files
        }
        cells = list(csv.DictReader(io.StringIO(packed[f"{first.name}/summary.csv"].decode())))
        assert {(cell["input_tokens"], cell["output_tokens"]) for cell in cells} == {("200", "40")}
        assert [(row["Users"], row["Requests"], row["Verdict"]) for row in levels_shown(page)] == [
            (cell["users"], cell["requests"], cell["verdict"]) for cell in cells
        ]
        assert [cell["users"] for cell in cells] == ["2", "12"]
        assert [row["SLO"] for row in levels_shown(page)] == ["met", "missed"]
        summary = read_json(first / "summary.json")
        expect(page.locator(".llm-headline")).to_have_text(summary["answers"][0]["headline"])
        expect(chart(page, "Throughput").locator("circle")).to_have_count(2)
        expect(chart(page, "Throughput").locator("circle.unsafe")).to_have_count(1)
        expect(page.locator(".llm-limit").first).to_contain_text("150 ms")
        assert any("200 users was dropped" in note for note in summary["notes"])
        command = read_json(first / "run.json")["command"]
        assert (command[:2], command[-2:]) == (["locust-llm", "run"], ["--users", "2,12"])

        press(page, "New")
        expect(page.get_by_label("Latency limits")).to_be_visible()
        page.get_by_label("Sweep users").check()
        fill(page, Levels_of_users="1,3", Time_per_level="0.5")
        press(page, "Start")
        expect(in_force(page).filter(has_text="Time per level")).to_have_text(
            "Time per level: 0.5 s"
        )
        expect(page.get_by_role("link", name="Open report")).to_be_visible()
        assert [row["Users"] for row in levels_shown(page)] == ["1", "3"]
        (second,) = set((tmp_path / "runs").iterdir()) - {first}
        rows = [row for row in read_csv(second / "requests.csv") if row["status"] == "ok"]
        expect(page.get_by_role("status")).to_contain_text(f"{len(rows)} requests, 0 failed.")


def test_every_tab_follows_a_sweep_that_is_stopped_and_carried_on(page, serve, tmp_path):
    RecordedRun(tmp_path / "runs" / "old #1", label=MARKUP).sweep(1, window_s=3)
    with scripted.Server() as server, serve(tmp_path, "locust-llm", "web") as site:
        idle = page.context.new_page()
        idle.goto(site.url + "?tab=stats")
        expect(idle.get_by_label("Saved runs")).to_contain_text(MARKUP)
        page.goto(site.url + "?tab=stats")
        page.get_by_label("Sweep rates").check()
        page.get_by_label("chat").check()
        page.get_by_label("classification").uncheck()
        fill(page, Host=f"http://127.0.0.1:{free_port()}", Conversations_per_second="many")
        press(page, "Start")
        expect(page.get_by_role("alert")).to_contain_text("“Conversations per second”: 'many'")
        page.get_by_label("classification").check()
        page.get_by_label("chat").uncheck()
        page.get_by_label("Sweep users").check()
        fill(page, Levels_of_users="1 2 3", Time_per_level="2", Input_tokens="50")
        press(page, "Start")
        expect(page.get_by_role("alert")).to_contain_text("like 1,2,3")
        fill(page, Levels_of_users="1,2")
        press(page, "Start")
        for each in (page, idle):
            expect(each.get_by_role("alert")).to_contain_text("127.0.0.1")

        press(page, "New")
        fill(page, Host=server.url)
        page.locator(".llm-form summary").click()
        fill(page, Warm="0.5")
        page.get_by_text("Advanced options").click()
        fill(page, Run_time="5m")
        press(page, "Start")
        change_users(page, 9)
        expect(page.get_by_role("alert")).to_contain_text("A sweep is running")
        expect(idle.get_by_role("button", name="Stop")).to_be_visible()
        idle.close()
        page.get_by_role("tab", name="LLM").click()
        expect(in_force(page).filter(has_text="Run time")).to_have_text("Run time: 300 s")
        wait_until(lambda: site.state()["finished"])
        site.ask("stop", b"")
        how_far = "Stopped after 1 of 2 levels. Not measured: 2 users."
        expect(page.locator(".llm-note").first).to_have_text(how_far)
        press(page, "New")
        expect(page.get_by_label("Run time")).to_be_visible()
        expect(page.get_by_label("Warm-up")).to_be_visible()
        page.keyboard.press("Escape")

        page.get_by_label("More users").fill("3")
        press(page, "Add levels")
        wait_until(lambda: site.state().get("finished") == 3)
        name = site.until_stopped()["run"]
        expect(page.get_by_role("link", name="Open report")).to_be_visible()
        assert [row["Users"] for row in levels_shown(page)] == ["1", "2", "3"]
        assert {path.name for path in (tmp_path / "runs").iterdir()} == {name, "old #1"}

        page.get_by_role("tab", name="Runs").click()
        for each in (name, "old #1"):
            page.get_by_label(f"Compare {each}").check()
        with page.expect_popup() as opened:
            page.get_by_role("link", name="Compare").click()
        expect(opened.value.get_by_role("heading", level=1)).to_contain_text(f"{MARKUP} and ")


def test_the_tab_is_behind_the_login_and_the_base_path_and_keeps_text_as_text(
    page, serve, tmp_path
):
    calls = itertools.count()

    def every_third_fails(call):
        if next(calls) % 3 == 2:
            return [scripted.response(500, {"error": {"message": MARKUP}})]
        return scripted.plain(call)

    (tmp_path / "login.py").write_text(LOGIN)
    files = f"{ROOT / 'locustfiles' / 'classification.py'},login.py"
    command = ["locust", "-f", files, "--web-host", "127.0.0.1", "--web-login"]
    with (
        scripted.Server(every_third_fails) as server,
        serve(tmp_path, *command, "-H", server.url, base_path="/load") as site,
    ):
        page.emulate_media(color_scheme="dark")
        page.goto(site.url)
        page.locator("[name=username]").fill("visitor")
        page.locator("[name=password]").fill("open")
        press(page, "Login")
        expect(page.get_by_label("the locustfile's")).to_be_checked()
        fill(page, Label=MARKUP)
        press(page, "Start")
        expect(page.get_by_role("heading", level=2)).to_have_text(MARKUP)
        failures = page.get_by_role("table", name="Failures")
        expect(failures).to_contain_text("http_error")
        expect(failures).to_contain_text(MARKUP)
        expect(page.locator(".llm img, .llm-badge")).to_have_count(0)
        expect(chart(page, "KV cache")).to_contain_text("Nothing yet from the server's /metrics")
        assert reading(page, "End to end", "p50") >= 95  # 50 ms, then nine gaps of 5

        title = page.locator("figcaption").first
        expect(title).to_have_css("color", "rgb(255, 255, 255)")
        page.locator("header button:visible").last.click()
        expect(title).to_have_css("color", "rgba(0, 0, 0, 0.87)")
        page.get_by_role("tab", name="Statistics").click()
        expect(page.locator(".llm-tab")).to_have_count(0)
        page.get_by_role("tab", name="LLM").click()

        measure_for_a_second(page, "classification, 1 user")
        press(page, "Stop")
        address = page.get_by_role("link", name="Open report").evaluate("link => link.href")
        assert "&lt;img src=x" in page.request.get(address).text()
        for path in (
            "llm/live",
            "llm/report",
            "llm/runs",
            "llm/compare",
            address.split("/load/")[1],
        ):
            assert b"authArgs" in site.ask(path)[1]
        assert b"authArgs" in site.ask("swarm", b"llm_profile=absent")[1]


def test_a_master_shows_its_workers_load_and_saves_it_at_ctrl_c(page, serve, tmp_path):
    port = free_port()
    master = ["--master", "--master-bind-host", "127.0.0.1", "--master-bind-port", port]
    worker = ["locust-llm", "worker", "--master-port", port]
    with (
        scripted.Server(models=["scripted"]) as server,
        serve(tmp_path, "locust-llm", "web", "-H", server.url, *master) as site,
        contextlib.ExitStack() as workers,
    ):
        assert "No worker is connected" in site.start()["message"]
        one, two = (workers.enter_context(started(*worker, log=tmp_path / n)) for n in "12")
        wait_until(lambda: b"2" in site.ask("worker-count")[1])
        page.goto(site.url)
        fill(page, Model="absent")
        press(page, "Start")
        expect(page.get_by_role("alert")).to_contain_text("It serves: scripted")
        press(page, "New")
        fill(page, Model="", Number_of_users="2")
        press(page, "Start")
        measure_for_a_second(page, "2 users on 2 workers")
        change_users(page, 6)
        measure_for_a_second(page, "6 users on 2 workers")
        wait_until(lambda: reading(page, "Requests", "in flight") == 6)
        assert reading(page, "Input tokens/s", "measured") > 0
        page.close()
        site.process.send_signal(signal.SIGINT)
        assert [process.wait(60) for process in (site.process, one, two)] == [0, 0, 0]
    (folder,) = (tmp_path / "runs").iterdir()
    assert [cell["users"] for cell in read_json(folder / "summary.json")["cells"]] == [2, 6]
    rows = read_csv(folder / "requests.csv")
    assert {row["worker"] for row in rows} == {"0", "1"}
    answered = {row["request_id"] for row in rows if row["status"] == "ok"}
    assert answered <= {call.id for call in server.calls} <= {row["request_id"] for row in rows}
