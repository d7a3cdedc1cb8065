"""Servers of known capacity on which the first release gave wrong advice."""

import itertools
import json
import shlex

import pytest
from made_up_cells import cell, cells
from virtual import VirtualRun, slots

from locust_llm_reports.advice.comparison import compare
from locust_llm_reports.advice.results import Source, analyze
from locust_llm_reports.content.answer import curve_answer
from locust_llm_reports.content.comparison import pick
from locust_llm_reports.content.first_screen import decision_table
from locust_llm_reports.options import ReportOptions
from locust_llm_reports.report import write_report


def said(result):
    answer = curve_answer(result)
    return " ".join([answer.headline, *answer.sentences])


def reported(folder, *runs, **options):
    report = write_report([run.folder for run in runs], folder, ReportOptions.parse(options))
    return json.loads((folder / "summary.json").read_text()), report.exit_code


def headlines(summary):
    return [answer["headline"] for answer in summary["answers"]]


def test_a_server_that_refuses_past_its_slots_is_capped_at_them(tmp_path):
    result = VirtualRun(tmp_path, slots(8, longest_queue=0), users="8,32,64").result()
    assert (result.shape.cap, result.shape.cap_measured) == (8, True)
    assert "are refused at 32 users. Cap each replica at 8 users." in said(result)


def test_no_cap_is_set_at_a_rate_that_the_server_does_not_complete(tmp_path):
    run = VirtualRun(tmp_path, slots(64, 10), rate="3.5,6.9,12", slo="ttft_p95<10s")
    shape = run.result().shape
    assert (shape.cap, shape.highest_within_slo) == (3.5, 3.5)
    assert shape.next_levels
    assert all(3.5 < rate < 6.4 for rate in shape.next_levels)


@pytest.mark.parametrize("users", ["1,4,16,64,128", "1,20,40", "8,32,64", "10,100,200", "19,40"])
def test_the_cap_does_not_depend_on_the_levels_that_were_typed(tmp_path, users):
    assert 18 <= VirtualRun(tmp_path, slots(20), users=users).result().shape.cap <= 20


def test_an_estimated_cap_comes_with_its_range_and_a_command_that_measures_it(tmp_path):
    run = VirtualRun(tmp_path / "run", slots(20), users="1,4,16,64,128")
    summary, _ = reported(tmp_path / "report", run)
    (curve,), (answer,) = summary["curves"], summary["answers"]
    assert (curve["knee"], curve["knee_between"], curve["cap_measured"]) == (64, [16, 64], False)
    assert "between 16 and 64 users" in answer["headline"]
    assert "(estimated)" in answer["headline"]
    (limit,) = (tmp_path / "report").glob("autoscaling/*/limit.yaml")
    assert "estimated" in limit.read_text().lower()

    command = shlex.split(answer["sentences"][0].partition("run: ")[2])
    assert command[:6] == ["locust-llm", "run", "--resume", "--out", str(run.folder), "--users"]
    result = VirtualRun(run.folder, slots(20), resume=True, users=command[6]).result()
    assert result.shape.cap_measured
    assert 18 <= result.shape.cap <= 20
    assert result.next_levels == ()


def test_coarse_levels_give_a_range_of_replicas_and_not_its_worst_end(tmp_path):
    run = VirtualRun(tmp_path, slots(50), users="1,4,16,64,256", slo="ttft_p95<0.3s")
    result = run.result(target_rate="200")
    assert result.replicas_needed in (5, 6)
    assert result.replicas_between[0] <= 6
    assert result.replicas_between[1] == 16
    assert "--resume" in said(result)


def test_replicas_allow_for_requests_that_arrive_at_random(tmp_path):
    run = VirtualRun(tmp_path, slots(8), users="1,2,4,8,16,32", slo="ttft_p95<0.3s")
    assert run.result(target_rate="50", headroom="0").replicas_needed == 11
    result = run.result(target_rate="50")
    assert result.replicas_needed in (13, 14)
    assert "It takes 11 replicas with no headroom." in said(result)
    assert "an estimate" in said(result)
    assert f"--rate {result.safe_rate:.3g}" in said(result)


def test_an_slo_given_afterwards_binds_the_replay_though_low_levels_have_no_p95(tmp_path):
    # A long replay of this server keeps the limit up to about 2.5 of its 3.2 requests/s.
    run = VirtualRun(tmp_path, slots(32, 10), users="1,2,32,64", output_tokens=16)
    assert 2.2 < run.result(slo="ttft_p95<2s").safe_rate < 2.6


def test_a_bound_that_stands_in_for_a_percentile_is_not_shown_as_one(tmp_path):
    run = VirtualRun(tmp_path, slots(2, 10), users="1,2,4", output_tokens=16)
    result = run.result(slo="ttft_p95<2s,user_tps_p5>1")
    columns = {each.heading: each.values for each in decision_table([result]).columns}
    assert columns["TTFT p95"] == ["under 1.10 s"]
    assert columns["User speed p5"][0].startswith("over 1.")


def test_the_rate_that_confirms_the_replicas_says_so_and_asks_for_no_more(tmp_path):
    VirtualRun(tmp_path, slots(8), users="4,8,16", slo="ttft_p95<0.5s", target_rate="50")
    run = VirtualRun(tmp_path, slots(8), resume=True, rate="5.4")
    by_users, by_rate = analyze([run.source()])
    assert "are measured: each is safe at 5.40 requests/s" in said(by_users)
    assert "--resume" not in said(by_users) + said(by_rate)


def test_a_run_resumed_on_a_slower_server_is_not_to_be_resumed_again(tmp_path):
    VirtualRun(tmp_path, slots(12), users="2,8,32")
    result = VirtualRun(tmp_path, slots(12, 1.3), resume=True, users="12,16").result()
    assert "start a new one" in curve_answer(result).headline
    assert "--resume" not in said(result)


def test_the_first_screen_and_each_cells_line_show_the_figure_that_the_slo_limits(tmp_path):
    server = slots(64, decode_slowdown=lambda served: 1 + served / 20)
    run = VirtualRun(tmp_path, server, users="4,16,64", output_tokens=16, slo="user_tps_p5>8")
    assert any("16 users" in line and "User speed p5 9.26 tokens/s" in line for line in run.said)
    result = run.result()
    columns = {each.heading: each.values for each in decision_table([result]).columns}
    assert 8 < float(columns["User speed p5"][0].split()[0]) < 9.26
    assert curve_answer(result).headline.endswith("to meet the SLO.")


def test_bursts_need_more_replicas_and_a_measured_rate_overrules_the_estimate(tmp_path):
    load = {"users": "1,4,8,16", "slo": "ttft_p95<0.3s", "target_rate": "10"}
    profile = tmp_path / "bursts.yaml"
    lengths = "name: bursts\ninput_tokens: 100\noutput_tokens: 50\n"
    profile.write_text(lengths + "arrivals: {process: gamma, cv: 3}\n")
    steady = VirtualRun(tmp_path / "steady", slots(8), **load).result()
    bursts = VirtualRun(tmp_path / "bursts", slots(8), profile=profile, **load).result()
    assert bursts.safe_rate < 0.8 * steady.safe_rate

    # The server turns out to be slower than the first levels made it seem.
    run = VirtualRun(tmp_path / "steady", slots(6), resume=True, rate="2,4.7")
    by_users, by_rate = analyze([run.source()])
    assert by_users.safe_rate == by_rate.safe_rate == 2


@pytest.mark.parametrize("seed", range(3))
def test_chance_in_the_arrivals_sets_no_count_of_replicas(tmp_path, seed):
    run = VirtualRun(tmp_path, slots(16), rate="10,30", seed=seed, target_rate=40)
    assert run.result().replicas_needed == 5


def test_on_a_curve_that_still_rises_the_replicas_are_at_most(tmp_path):
    result = VirtualRun(tmp_path, slots(100), users="1,4,16", target_rate=100).result()
    assert "run at most 8 replicas" in said(result)


@pytest.mark.parametrize(
    "loads",
    [
        ({"users": "1,4,16,64"}, {"users": "2,28,64"}),
        ({"users": "1,8,16,32"}, {"users": "3,6,12,24,48"}),
        ({"rate": "8,16,40"}, {"rate": "8,24,60"}),
    ],
)
def test_a_server_is_like_itself_at_other_levels(tmp_path, loads):
    runs = [
        VirtualRun(tmp_path / label, slots(30), label=label, slo="ttft_p95<0.4s", **load)
        for label, load in zip("ab", loads, strict=True)
    ]
    summary, _ = reported(tmp_path / "report", *runs)
    assert headlines(summary)[0].startswith("a and b perform alike")
    assert summary["comparisons"][0]["pick"] is None


def test_models_with_no_level_in_common_get_a_pick(tmp_path):
    slow = VirtualRun(tmp_path / "slow", slots(8), label="slow", users="1,4,16,64")
    fast = VirtualRun(tmp_path / "fast", slots(28), label="fast", users="2,10,50,100")
    summary, _ = reported(tmp_path / "report", slow, fast)
    assert headlines(summary)[0].startswith("Pick fast: 3.5")


def test_the_order_of_the_runs_does_not_change_the_pick():
    def source(label, factor, error):
        curve = {1: 100 * factor, 8: 700 * factor, 32: 1000 * factor, 128: 1000 * factor}
        return Source(label, cells(curve, label=label, error=error))

    made = [("a", 0.5, 0.15), ("b", 1.0, 0.02), ("c", 1.2, 0.02)]
    picks = {
        pick(compare(analyze([source(*each) for each in order]))).headline
        for order in itertools.permutations(made)
    }
    assert picks == {"Pick c: 1.20x the throughput of b per replica."}


def test_a_failed_gate_is_not_followed_by_a_claim_that_the_runs_are_alike(tmp_path):
    before = VirtualRun(tmp_path / "a", slots(8), label="old", users="1,4,16")
    later_start = slots(8, idle_seconds=lambda job: (0.13, 0.87 * job.max_tokens / 1000))
    after = VirtualRun(tmp_path / "b", later_start, label="new", users="1,4,16")
    summary, exit_code = reported(tmp_path / "report", before, after, fail_on_regression="10")
    assert exit_code == 1
    assert "new is worse than old: see the regression gate." in headlines(summary)
    assert not any("alike" in headline for headline in headlines(summary))


def test_runs_of_one_server_are_joined_where_they_add_levels_and_agree(tmp_path):
    first = VirtualRun(tmp_path / "first", slots(20), users="1,4,16,64")
    more = VirtualRun(tmp_path / "more", slots(20), users="16,17,19")
    for order in ((first, more), (more, first)):
        summary, _ = reported(tmp_path / "report", *order)
        assert [row["users"] for row in summary["cells"]] == [1, 4, 16, 17, 19, 64]
        assert (summary["curves"][0]["cap"], summary["curves"][0]["cap_measured"]) == (19, True)
        assert any("were joined into one curve" in note for note in summary["notes"])

    gated, _ = reported(tmp_path / "report", first, more, fail_on_regression="10")
    slower = VirtualRun(tmp_path / "slower", slots(20, 1.3), users="16,17,19")
    apart, _ = reported(tmp_path / "report", first, slower)
    assert len(gated["curves"]) == len(apart["curves"]) == 2
    assert any("were not joined" in note and "-23%" in note for note in apart["notes"])


def result_of(made):
    return analyze([Source("run", made)])[0]


def test_failures_at_every_level_lead_the_answer_and_nothing_is_recommended():
    result = result_of(cells({1: 100, 4: 400, 16: 1600}, failed=250))
    assert curve_answer(result).headline.startswith("25% of the requests fail at 1 user.")
    assert (result.next_levels, result.shape.batch, result.shape.cap) == ((), None, None)
    flat = result_of(cells({1: 100, 4: 400, 16: 1600, 64: 1600}, failed=250))
    assert "batch" not in said(flat)


def test_sixteen_times_the_users_for_a_fifth_more_throughput_is_saturated():
    shape = result_of(cells({1: 1000, 16: 1200})).shape
    assert (shape.kind, shape.knee_between, shape.cap) == ("knee", (1, 16), 2)


def test_a_full_cache_with_a_queue_is_saturated():
    full = cell(32, 2400, server_kv_usage_max=0.99, server_waiting_mean=6)
    assert result_of([*cells({1: 100, 16: 1500}), full]).shape.kind == "knee"
    assert result_of([*cells({1: 100, 16: 1500}), cell(32, 2400)]).shape.kind == "still_scaling"


@pytest.mark.parametrize(("wait_ms", "kind"), [(9, "still_scaling"), (30, "knee")])
def test_a_gauge_of_waiting_requests_ends_a_rising_curve_only_if_they_wait_long(wait_ms, kind):
    busy = {"server_waiting_mean": 2.8, "queue_wait_mean_ms": wait_ms, "requests_per_s": 118}
    made = [*cells({1: 1000, 4: 2500}), cell(8, 3700, **busy)]
    assert result_of(made).shape.kind == kind


def test_a_little_more_throughput_is_not_worth_preemptions():
    made = [*cells({1: 100, 16: 1200, 32: 1900}), cell(64, 2033, server_preemptions=170)]
    shape = result_of(made).shape
    assert (shape.batch, shape.avoid_from) == ((32, 32), 64)


def test_curves_that_differ_by_two_points_get_the_same_cap():
    caps = [
        result_of(cells({1: 400, 4: at_4, 16: 1000, 64: 1000})).shape.cap for at_4 in (890, 910)
    ]
    assert caps == [4, 4]
