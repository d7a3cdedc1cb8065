"""A Locust load shape, under the real `locust` command."""

from processes import read_json, run
from runs import assert_rows_match_the_servers_log, cells
from scripted import Server, plain

from locust_llm.master.levels.shaped import UserCourse

SPIKE = """
from locust import LoadTestShape
from locust_llm import LLMUser

class User(LLMUser):
    profile = "generation"

class Spike(LoadTestShape):
    def tick(self):
        for until_s, users in ((8, 2), (10, 12), (13, 2)):
            if self.get_run_time() < until_s:
                return users, 100
"""


def test_a_spike_of_users_is_reported_whole_and_gives_no_cap(tmp_path):
    (file := tmp_path / "locustfile.py").write_text(SPIKE)
    out = tmp_path / "out"
    with Server(lambda call: plain(call, ttft=0.2)) as server:
        flags = ("--llm-input-tokens", "60", "--llm-output-tokens", "6", "--llm-out", out)
        done = run("locust", "-f", file, "--headless", "-H", server.url, *flags)
    summary = read_json(out / "summary.json")
    assert summary["curves"] == [], done.output
    assert [(each["kind"], each["peak"]) for each in summary["changing_loads"]] == [("shape", 12)]
    *held, whole = cells(out)
    assert {cell["users"] for cell in held} <= {"2"}
    assert 0 <= len(server.calls) - int(whole["requests"]) <= 12  # those cancelled at the end
    assert "plots/over_time.png" in summary["files"]
    assert_rows_match_the_servers_log(out, server)


def test_hours_of_changes_take_bounded_memory_and_keep_their_peak():
    course = UserCourse()
    for second in range(1, 36_000):
        course.add(second, 500 if second == 777 else 10 + second % 7)
    assert len(course.points) <= 2000
    assert (777, 500) in course.points
    assert course.points == sorted(course.points)
