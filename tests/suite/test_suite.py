"""Our users beside those of a team's own Locust suite."""

import itertools
import re
import statistics

import pytest
from processes import read_json, run
from runs import cells, rows
from scripted import Server, plain

SUITE = """
from locust import HttpUser, constant, constant_pacing, tag, task
from locust_llm import LLMUser, Profile

class Shopper(HttpUser):
    host = "{shop}"
    weight = 2
    wait_time = constant(0.3)

    def on_start(self):
        self.client.get("/login")

    @tag("web")
    @task
    def browse(self):
        self.client.get("/browse")

class Chat(LLMUser):
    host = "{chat}"
    profile = Profile(name="talk", input_tokens=60, output_tokens=3)
{more}
"""

TRIAGE = """
@tag("tickets")
class Triage(LLMUser):
    host = "{host}"
    weight = 3

    @task
    def classify(self):
        self.chat([{{"role": "user", "content": "a ticket"}}], max_tokens=2)
"""

LAST_BROWSE = """
from locust import events

@events.quitting.add_listener
def _(environment, **_):
    print("last browse at", environment.stats.get("/browse", "GET").last_request_timestamp)
"""


@pytest.fixture
def servers():
    with (
        Server(routes=dict.fromkeys(["/login", "/browse"], b"HTTP/1.1 204 OK\r\n\r\n")) as shop,
        Server(lambda call: plain(call, ttft=0.2), models=["large"]) as large,
        Server(lambda call: plain(call, ttft=0.2), models=["small"]) as small,
    ):
        yield shop, large, small


def locust(folder, servers, *flags, more=""):
    shop, large, _ = servers
    (folder / "locustfile.py").write_text(SUITE.format(shop=shop.url, chat=large.url, more=more))
    return run("locust", "--headless", "-r", 50, "--llm-out", "out", *flags, cwd=folder)


def logins(shop):
    return sum(call.path == "/login" for call in shop.requests)


@pytest.mark.parametrize("tags", [("--tags", "web"), ("--exclude-tags", "llm")], ids=" ".join)
def test_tags_that_leave_our_users_out_send_no_llm_request(tmp_path, servers, tags):
    shop, large, small = servers
    more = TRIAGE.format(host=small.url)
    done = locust(tmp_path, servers, *tags, "--llm-users", "1,2", "-u", 4, "-t", 2, more=more)
    assert (done.returncode, logins(shop)) == (0, 4), done.output
    assert large.requests == small.requests == []
    assert not (tmp_path / "out").exists()


def test_a_sweep_counts_our_users_alone_and_each_class_keeps_its_host(tmp_path, servers):
    shop, large, small = servers
    (tmp_path / "pyproject.toml").write_text(
        "[tool.locust]\nusers = 3\nllm-users = [8, 16]\nllm-duration = 1\n"
        "llm-fail-on-regression = 10\n"
    )
    done = locust(tmp_path, servers, "--llm-users", "4", more=TRIAGE.format(host=small.url))
    (cell,) = cells(tmp_path / "out")
    assert (cell["users"], cell["failed"]) == ("4", "0"), done.output
    parts = read_json(tmp_path / "out/summary.json")["cells"][0]["parts"]
    assert {p["profile"]: round(p["mean_in_flight"]) for p in parts} == {"talk": 1, "Triage": 3}
    assert logins(shop) == 3  # they were started once, and left alone
    assert {(call.body["model"], call.tokens) for call in large.calls} == {("large", 60)}
    assert {(call.body["model"], call.text) for call in small.calls} == {("small", "a ticket")}
    assert "Only the locust-llm command uses llm-fail-on-regression" in done.stderr


def test_held_users_are_shared_by_weight_and_keep_their_pace(tmp_path, servers):
    shop, large, small = servers
    flags = ("-u", 6, "-t", 6, "-H", shop.url, "--llm-hosts", small.url)
    more = "    wait_time = constant_pacing(1)\n" + LAST_BROWSE
    done = locust(tmp_path, servers, *flags, more=more)
    assert ([cell["users"] for cell in cells(tmp_path / "out")], logins(shop)) == (["2"], 4)
    assert large.requests == [], done.output
    sent = sorted(float(row["sent_at"]) for row in rows(tmp_path / "out"))
    gaps = [later - earlier for earlier, later in itertools.pairwise(sent)]
    assert statistics.mean(gaps) == pytest.approx(0.5, rel=0.15)
    assert statistics.median(map(min, itertools.pairwise(gaps))) > 0.15  # they are not in step
    # Writing the report takes seconds, in which the site must get no more load.
    assert float(re.search(r"last browse at (\S+)", done.stdout)[1]) < sent[-1] + 1.5


def test_a_sweep_past_a_fixed_count_is_refused(tmp_path, servers):
    done = locust(tmp_path, servers, "--llm-users", "2,4", more="    fixed_count = 2")
    assert (done.returncode, servers[1].requests) == (2, [])
    assert "--llm-users goes beyond the fixed_count of Chat" in done.stderr


def test_llm_help_lists_our_options(tmp_path, servers):
    done = locust(tmp_path, servers, "--llm-help")
    assert done.returncode == 0
    assert all(words in done.stdout for words in ("--llm-users N,...", "--llm-slo", "example:"))
