"""Plans that can be worked out by hand, for a replica that is safe up to 10 requests a second."""

import json
import re
from pathlib import Path

import pytest
import yaml
from processes import ROOT, locust_llm

from locust_llm_core.errors import InputError
from locust_llm_core.workload.timing.traffic import DAY_S, Traffic
from locust_llm_reports.advice.fleet import search
from locust_llm_reports.advice.fleet.options import FleetOptions
from locust_llm_reports.advice.fleet.plan import make_plan, one_for_each_workload
from locust_llm_reports.advice.fleet.trial import Demand
from locust_llm_reports.advice.results import analyze
from locust_llm_reports.content.first_screen import deciding
from locust_llm_reports.content.plan.answers import plan_answer
from locust_llm_reports.formats.plan_json import to_plan_json
from locust_llm_reports.options import ReportOptions
from locust_llm_reports.plan import write_plan
from locust_llm_reports.sources.loading import load_sources

STORED = ROOT / "tests/promises/plan-1"
ADVICE = {"slo": "ttft_p95<1s", "price_per_hour": "2"}
A_REPLICA = 2 * 730
HOUR = 3600
# It admits 52, between the 41 in flight at 10 requests a second and the 54 at 12.
WHEN_FULL = 10 + 2 * (52 - 41) / (54 - 41)


def planned(points, advice=ADVICE, daily=False, **flags):
    """Return the small model's entry in plan.json, and what the page says of it."""
    result = analyze(load_sources([STORED / "results.csv"], ReportOptions.parse(advice)))[0]
    times, rates = zip(*points, strict=True)
    traffic, options = Traffic(Path("day.csv"), times, rates, daily), FleetOptions.parse(flags)
    plan = make_plan(result, Demand(traffic, options), options)
    answer = plan_answer(plan, traffic, options)
    said = " ".join([answer.headline, *answer.sentences])
    return json.loads(to_plan_json([plan], traffic, options)), said


def steady(rate):
    return [(0, rate), (HOUR, rate)]


def test_steady_traffic_takes_the_rate_over_the_safe_rate_less_its_headroom():
    plan, said = planned(steady(40))
    assert (plan["safe_rate"], plan["replicas_at_peak"], plan["min_replicas"]) == (10, 5, 5)
    assert plan["monthly_cost_fixed"] == plan["monthly_cost_autoscaled"] == 5 * A_REPLICA
    assert plan["minutes_outside_slo"] == plan["spike_minutes_outside_slo"] == 0
    assert "It can lose 1 replica" in said


def test_a_slow_day_costs_about_the_mean_of_what_each_hour_needs():
    plan, said = planned([(0, 80), (DAY_S / 2, 400), (DAY_S, 80)], daily=True)
    assert "must stay" not in said
    assert (plan["replicas_at_peak"], plan["monthly_cost_fixed"]) == (50, 50 * A_REPLICA)
    assert plan["monthly_cost_autoscaled"] == pytest.approx(240 / 8 * A_REPLICA, rel=0.04)
    assert (plan["minutes_outside_slo"], plan["requests_shed"]) == (0, 0)
    assert plan["min_replicas"] in (10, 11)
    assert 46 <= plan["replicas_by_hour"][12] <= 50


def test_a_spike_that_is_over_its_ramp_before_a_replica_starts_needs_them_all_warm():
    plan, said = planned(steady(40), spike="3")
    assert (plan["replicas_at_peak"], plan["min_replicas"], plan["warm_replicas"]) == (5, 12, 7)
    assert plan["max_replicas"] == 120 / 8 + 1
    assert plan["monthly_cost_autoscaled"] == 12 * A_REPLICA
    assert plan["spike_minutes_outside_slo"] == 0
    assert "17,520 a month, 58% of it to be ready for a 3x spike." in said
    assert "7.00 more replicas on average, for 10,220 a month" in said
    # Five carry 50 a second, which the ramp passes after 37.5 s. More never come in time.
    fixed = plan["alternatives"]["fixed"]
    assert fixed["spike_minutes_outside_slo"] == pytest.approx(35 - 37.5 / 60, abs=0.25)
    assert fixed["spike_recovery_minutes"] is None
    enough = plan["alternatives"]["fixed_for_spike"]
    assert (enough["monthly_cost"], enough["spike_minutes_outside_slo"]) == (12 * A_REPLICA, 0)
    # The ramp, of 80 a second in 300 s, sheds a triangle, and the hold a rectangle.
    excess = 120 - 5 * WHEN_FULL
    shed = excess * (excess / 80 * 300 / 2 + 1800)
    assert fixed["spike_requests_shed"] == pytest.approx(shed, rel=0.001)


def test_without_warm_replicas_recovery_waits_for_the_metrics_two_doublings_and_a_start():
    plan, _ = planned(steady(40), spike="3", spike_ramp="0")
    cold = plan["alternatives"]["without_warm_replicas"]
    # 45 s until the metrics show it, 5 min until the second doubling, and 10 min to start.
    assert cold["spike_recovery_minutes"] == cold["spike_minutes_outside_slo"] == 15.75


def test_a_spike_slower_than_the_autoscaler_needs_no_warm_replica():
    plan, said = planned(steady(80), spike="2", spike_ramp="1h", startup="30s")
    assert (plan["warm_replicas"], plan["monthly_cost_autoscaled"]) == (0, 10 * A_REPLICA)
    assert "no extra replica" in said


def test_warm_replicas_follow_the_traffic_where_that_costs_less_than_a_floor():
    plan, _ = planned([(0, 20), (4 * HOUR, 20), (6 * HOUR, 200)], spike="2")
    assert plan["min_replicas"] < 10
    assert 2 * 50 / 10 <= plan["mean_replicas"] < 0.5 * 40


def test_the_plan_carries_the_spike_from_every_moment_and_not_only_from_those_that_it_tried():
    result = analyze(load_sources([STORED / "results.csv"], ReportOptions.parse(ADVICE)))[0]
    flags = {"spike": "1.5", "spike_ramp": "0", "spike_hold": "4m", "startup": "1m"}
    options = FleetOptions.parse(flags)
    demand = Demand(Traffic(Path("day.csv"), (0, HOUR, 2 * HOUR), (10, 45, 20)), options)
    fleet = make_plan(result, demand, options).sizing.chosen.fleet
    course = fleet.settled_at(demand.rates[0])
    for start, rate in enumerate(demand.rates[: -len(demand.spike)]):
        spiked = course.part(-fleet.memory)
        fleet.play(spiked, demand.rates[start : start + len(demand.spike)] * demand.spike)
        assert not fleet.outside_slo(spiked), start
        fleet.play(course, [rate])


def test_a_jump_in_the_traffic_itself_is_met_by_the_floor():
    plan, said = planned([(0, 10), (HOUR, 10), (HOUR, 70), (3 * HOUR, 70)])
    assert (plan["min_replicas"], plan["minutes_outside_slo"]) == (7, 0)
    assert "rise at 60 min comes before new replicas do, so 7 must stay" in said
    assert "the quietest time needs 2." in said


def test_the_quick_search_of_a_long_file_finds_a_safe_plan_at_about_the_least_cost(monkeypatch):
    points = [(0, 10), (HOUR, 10), (HOUR + 600, 90), (3 * HOUR, 200), (4 * HOUR, 30)]
    full, _ = planned(points, spike="2")
    monkeypatch.setattr(search, "_MOST_DAYS_IN_FULL", 0)
    quick, _ = planned(points, spike="2")
    assert quick["minutes_outside_slo"] == quick["spike_minutes_outside_slo"] == 0
    assert quick["mean_replicas"] == pytest.approx(full["mean_replicas"], rel=0.04)
    assert quick["alternatives"]["fixed"] == full["alternatives"]["fixed"]


@pytest.mark.usefixtures("undrawn")
@pytest.mark.parametrize(("logged", "warns"), [(7000, True), (1100, False)])
def test_a_log_of_other_lengths_than_those_measured_is_said(tmp_path, logged, warns):
    log = tmp_path / "log.csv"
    rows = "".join(f"{1750000000 + n / 2},{logged}\n" for n in range(99))
    log.write_text("timestamp,input_tokens\n" + rows)
    advice = ReportOptions.parse(ADVICE | {"input_tokens": "1000"})
    options = FleetOptions.parse({"traffic": log})
    report = write_plan([STORED / "results.csv"], tmp_path / "plan", advice, options)
    said = " ".join(report.document.cautions)
    assert ("does not hold for log.csv" in said) is warns
    assert ("7,000 tokens in (imported has 1,000)" in said) is warns


def test_a_spare_is_priced_and_is_kept_when_asked_for():
    plan, said = planned(steady(15))
    assert (plan["min_replicas"], plan["alternatives"]["with_spare"]["min_replicas"]) == (2, 3)
    assert "for 1,460 a month" in said
    assert planned(steady(15), spare="1")[0]["monthly_cost_autoscaled"] == 3 * A_REPLICA


def test_a_quota_that_is_too_small_says_what_it_takes_and_what_is_lost():
    plan, said = planned(steady(40), max_replicas="3")
    assert (plan["meets_slo"], plan["minutes_outside_slo"]) == (False, 1440)
    assert plan["requests_shed"] == pytest.approx((40 - 3 * WHEN_FULL) * DAY_S, rel=0.001)
    assert "takes 4 or more" in said


@pytest.mark.usefixtures("undrawn")
def test_the_table_gives_its_terms_and_no_price_for_a_fleet_that_misses_the_slo(tmp_path):
    (traffic := tmp_path / "hour.csv").write_text("time,rate\n0,40\n1h,40\n")
    options = FleetOptions.parse({"traffic": traffic, "max_replicas": "6"})
    report = write_plan([STORED / "results.csv"], tmp_path, ReportOptions.parse(ADVICE), options)
    table = report.document.first_screen.table
    costs = next(each.values for each in table.columns if each.heading == "Autoscaled, a month")
    assert sorted(costs) == ["7,300", "misses the SLO"]
    assert "start in 10 min and cost 2.00 an hour, within ttft_p95<1s." in table.note


def test_the_command_plans_each_model_as_it_did_when_plan_json_was_first_written(tmp_path):
    flags = ["--slo", ADVICE["slo"], "--price-per-hour", 2, "--startup", "10m", "--spike", 2]
    flags += ["--traffic", STORED / "traffic.csv", "--out", tmp_path]
    done = locust_llm("plan", STORED / "results.csv", *flags)
    assert done.returncode == 0, done.output
    assert re.search(r"small costs the least: (49|50)% less than large\.", done.stdout)
    plan, stored = (json.loads((each / "plan.json").read_text()) for each in (tmp_path, STORED))
    assert stored.keys() <= plan.keys()
    summary = json.loads((tmp_path / "summary.json").read_text())
    for new, old, curve in zip(plan["plans"], stored["plans"], summary["curves"], strict=True):
        assert old.keys() <= new.keys()
        assert new["replicas_at_peak"] == old["replicas_at_peak"] == curve["replicas_needed"]
        assert new["mean_replicas"] == pytest.approx(old["mean_replicas"], rel=0.1)
    keda = yaml.safe_load(next(tmp_path.glob("autoscaling/small*/keda.yaml")).read_text())["spec"]
    names = ("in_flight", "waiting", "latency_mean_s", "requests_per_s")
    written = [float(trigger["metadata"]["threshold"]) for trigger in keda["triggers"]]
    assert written == [plan["autoscaling"][name] for name in names]
    assert (keda["minReplicaCount"], keda["maxReplicaCount"]) == (plan["min_replicas"], 21)


def test_an_slo_on_a_figure_that_was_not_measured_says_so():
    plan, said = planned(steady(40), {"slo": "ttft_p99<1s"})
    assert not plan["meets_slo"]
    assert "a figure that the SLO limits was not measured" in said


def test_an_slo_that_no_level_meets_gives_no_plan_no_manifest_and_exit_code_1(tmp_path):
    advice = ReportOptions.parse({"slo": "ttft_p95<50ms"})
    options = FleetOptions.parse({"traffic": STORED / "traffic.csv"})
    assert write_plan([STORED / "results.csv"], tmp_path, advice, options).exit_code == 1
    plan = json.loads((tmp_path / "plan.json").read_text())
    assert (plan["meets_slo"], plan["replicas_at_peak"]) == (False, None)
    assert not (tmp_path / "autoscaling").exists()


def test_a_lone_user_beside_a_sweep_of_rates_does_not_size_the_fleet(tmp_path):
    rows = (STORED / "results.csv").read_text().splitlines()[:5]
    rows = [f"{rows[0]},users", *(f"{row}," for row in rows[1:]), "small,,0.25,25,100,110,4000,1"]
    (tmp_path / "results.csv").write_text("\n".join(rows))
    results = analyze(load_sources([tmp_path / "results.csv"], ReportOptions.parse(ADVICE)))
    assert len(results) == 2
    assert [result.safe_rate for result in one_for_each_workload(results)] == [10]
    assert [result.safe_rate for result in deciding(results)] == [10]


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        ({"traffic": ""}, "Give --traffic"),
        ({"spike": "0.5"}, "--spike.*write 1.5"),
        ({"startup": "7h"}, "--startup.*limit"),
        ({"profile": "chat"}, "--profile.*not measured"),
    ],
)
def test_bad_input_names_the_flag(tmp_path, flags, said):
    given = {"traffic": STORED / "traffic.csv"} | flags
    with pytest.raises(InputError, match=said):
        write_plan([STORED / "results.csv"], tmp_path, ReportOptions(), FleetOptions.parse(given))
