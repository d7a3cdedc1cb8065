"""`run --traffic`, in virtual time against a queue whose answer can be worked out by hand."""

import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st
from processes import read_csv, read_json
from virtual import VirtualRun, slots

from locust_llm_core.errors import InputError
from locust_llm_core.runfolder.records import read_run_info, write_run_info
from locust_llm_core.workload.timing.following import following
from locust_llm_reports.report import ReportOptions, write_report

pytestmark = pytest.mark.usefixtures("undrawn")

# The server completes 10 a second. From 30 s to 50 s its queue grows by 10 a second, so a request
# waits 0.9 s from 30.9 s on. The 200 then drain at 5 a second, and 9 are left at 88.2 s.
SPIKE = "time,rate\n0,5\n30,5\n30,20\n50,20\n50,5\n120,5\n"
SLO = "ttft_p95<1s"


def play(folder, table, **typed):
    (folder / "traffic.csv").write_text(table)
    (folder / "even.yaml").write_text(
        "name: even\ninput_tokens: 100\noutput_tokens: 10\narrivals: {process: constant}\n"
    )
    files = {"traffic": folder / "traffic.csv", "profile": folder / "even.yaml"}
    return VirtualRun(folder / "run", slots(10), **files | typed).folder


def report_on(folder, **options):
    report = write_report([folder], None, ReportOptions.parse(options))
    return report, read_json(folder / "summary.json")


@pytest.fixture(scope="module")
def spike(tmp_path_factory):
    return play(tmp_path_factory.mktemp("spike"), SPIKE)


def test_a_spike_gives_its_time_outside_the_slo_and_its_time_to_recover(spike):
    report, summary = report_on(spike, slo=SLO)
    (found,) = summary["changing_loads"]
    assert found["stretches"] == [pytest.approx([31, 88.2], abs=1)]
    assert found["seconds_outside_slo"] == found["recovery_s"] == pytest.approx(57.3, abs=1.5)
    assert found["recovery_after_peak_s"] == pytest.approx(38.2, abs=1)
    (answer,) = report.document.first_screen.decisions
    assert answer.headline.startswith("Outside the SLO for 5")
    assert report.exit_code == 1
    assert report_on(spike, slo="ttft_p95<30s")[0].exit_code == 0


def test_a_changing_load_gives_no_cap_replicas_or_manifests(spike):
    _, summary = report_on(spike, slo="ttft_p95<30s", target_rate="100", price_per_hour="1")
    assert summary["curves"] == []
    assert not (spike / "autoscaling").exists()
    (row,) = read_csv(spike / "summary.csv")
    assert (row["requests"], row["rate"], row["changing_load"]) == ("900", "", "True")
    assert float(row["itl_mean_ms"]) > 0
    assert not row.get("replicas_needed")


def test_the_plots_follow_the_load_and_the_queue(spike):
    charts = report_on(spike, slo=SLO)[0].document.charts
    panels = {panel.title: panel for chart in charts for panel in chart.panels}

    def near(title, at_s):
        line = panels[title].lines[0]
        pairs = zip(line.x, line.y, strict=True)
        return sum(values := [y for x, y in pairs if abs(x - at_s) < 4]) / len(values)

    assert [near("Load", at_s) for at_s in (15, 40, 100)] == pytest.approx([5, 20, 5], rel=0.06)
    assert near("Throughput", 15) == pytest.approx(550, rel=0.03)
    assert near("Throughput", 70) == pytest.approx(1100, rel=0.1)
    assert near("Time to first token", 45) == pytest.approx(15.1, abs=1)
    assert [period.is_trouble for period in panels["Failures"].periods] == [True]


def test_a_ramp_past_capacity_never_recovers_and_a_duration_compresses_it(tmp_path):
    folder = play(tmp_path, "time,rate\n00:00,0\n23:59:59,20\n", duration="60s")
    report, summary = report_on(folder, slo=SLO)
    (found,) = summary["changing_loads"]
    assert (found["seconds"], found["recovery_s"]) == (60, None)
    assert "not recovered" in report.document.first_screen.decisions[0].headline
    assert summary["cells"][0]["requests"] == pytest.approx(600, abs=2)


def test_a_run_that_was_killed_is_reported_as_far_as_it_got(tmp_path):
    folder = play(tmp_path, "time,rate\n0,5\n20,5\n")
    info = read_run_info(folder)
    (record,) = info.cells
    info.state = record.state = "running"
    record.window_start = record.window_end = None
    write_run_info(folder, info)
    report, summary = report_on(folder, slo=SLO)
    assert summary["cells"][0]["requests"] == 100
    assert "as far as it got" in report.document.cautions[0]


@pytest.mark.parametrize(
    ("table", "typed", "message"),
    [
        (SPIKE, {"users": 4}, "both set the load"),
        (SPIKE, {"rate": 4}, "both set the load"),
        ("time,rate\n0,0.01\n10,0.01\n", {}, "less than one request"),
    ],
)
def test_a_load_that_cannot_be_played_is_refused(tmp_path, table, typed, message):
    with pytest.raises(InputError, match=message):
        play(tmp_path, table, **typed)


@given(st.lists(st.tuples(st.integers(0, 9), st.integers(0, 9)), min_size=2, max_size=6))
def test_the_arrivals_by_each_point_are_the_area_under_the_line(steps):
    times = list(itertools.accumulate(gap for gap, _ in steps))
    points = [(at, rate) for at, (_, rate) in zip(times, steps, strict=True)]
    arrivals, area = list(following(points, itertools.count(0.25))), 0
    assert arrivals == sorted(arrivals)
    for (start, first), (end, last) in itertools.pairwise(points):
        area += (end - start) * (first + last) / 2
        assert abs(sum(at < end for at in arrivals) - area) < 1
