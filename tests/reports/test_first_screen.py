"""What a reader sees first, and the charts that set models side by side."""

import pytest
from recorded_runs import RecordedRun

from locust_llm_core.text import Screen
from locust_llm_reports.formats.terminal import to_terminal
from locust_llm_reports.report import ReportOptions, write_report

pytestmark = pytest.mark.usefixtures("undrawn")


def report_on(*sources, out, **options):
    return write_report(sources, out, ReportOptions.parse(options))


def chart(report, name):
    return next(each for each in report.document.charts if each.name == name)


def columns(report):
    return {column.heading: column.values for column in report.document.first_screen.table.columns}


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    """`slow` scales further from its own first level, yet `fast` gives more at every level."""
    folder = tmp_path_factory.mktemp("runs")
    for label, seats, service_s in (("fast", 4, 0.5), ("slow", 8, 2.0)):
        run = RecordedRun(folder / label, label, seats, service_s)
        for profile in ("chat", "rag"):
            run.sweep(1, 4, 8, 16, profile=profile, window_s=24)
    return folder / "fast", folder / "slow"


def test_the_first_screen_has_a_pick_and_a_row_for_each_model_and_workload(models, tmp_path):
    report = report_on(*models, out=tmp_path, target_rate="30", price_per_hour="2")
    picks = [answer.headline for answer in report.document.first_screen.decisions]
    assert [pick[:10] for pick in picks] == ["Pick fast:"] * 2
    table = columns(report)
    assert table["Workload"] == ["chat", "chat", "rag", "rag"]
    assert table["Safe load"] == ["4 users", "8 users"] * 2
    # A replica completes 8 or 4 requests/s, of which 80% is used. A month has 730 hours.
    assert table["Replicas"] == ["5", "10"] * 2
    assert table["Cost a month"] == ["7,300", "14,600"] * 2


def test_the_table_names_the_flags_that_it_lacks(models, tmp_path):
    table = report_on(models[0], out=tmp_path).document.first_screen.table
    assert "give --target-rate and --price-per-hour" in table.note


def test_the_table_says_why_it_has_no_replicas(tmp_path):
    (file := tmp_path / "sweep.csv").write_text("users,total_tokens_per_s\n1,100\n4,380\n16,390\n")
    report = report_on(file, out=tmp_path / "out", target_rate="30")
    assert "Replicas" not in columns(report)
    note = report.document.first_screen.table.note
    assert "To count replicas, give --input-tokens" in note and "Replicas carry" not in note


@pytest.mark.parametrize(("order", "first_points"), [(1, [1, 0.25]), (-1, [4, 1])])
def test_the_faster_model_is_drawn_on_top_whichever_comes_first(
    models, tmp_path, order, first_points
):
    panels = report_on(*models[::order], out=tmp_path).document.first_screen.chart.panels
    assert [panel.title for panel in panels] == ["chat", "rag"]
    for panel in panels:
        fast, slow = panel.lines[::order]
        assert all(high > low for high, low in zip(fast.y, slow.y, strict=True))
        assert [fast.y[0], slow.y[0]] == pytest.approx(first_points, rel=0.03)
    assert len({(line.name, line.style) for panel in panels for line in panel.lines}) == 2


def test_speed_for_each_user_stands_against_throughput_for_each_chip_and_cost(tmp_path):
    run = RecordedRun(tmp_path / "run", "gemma-3-12b", seats=4).sweep(1, 4, 8)
    report = report_on(run, out=run, hardware="v6e-4", replicas="2", price_per_hour="3.6")
    (panel,) = chart(report, "speed_against_throughput").panels
    assert panel.y_label == "Tokens/s for each chip"
    assert panel.lines[0].x == pytest.approx([99 / 0.4] * 3, rel=0.01)
    assert panel.lines[0].y == pytest.approx([1000 / 8, 4000 / 8, 4000 / 8], rel=0.02)
    assert chart(report, "cost").panels[0].lines[0].y == pytest.approx([2, 0.5, 0.5], rel=0.02)


def test_the_terminal_says_a_warning_once_or_not_again(tmp_path):
    run = RecordedRun(tmp_path / "run").sweep(1, 4, 16, error="overloaded")
    report = report_on(run, out=run)
    fix = "See the failures by cause"
    printed = to_terminal(report, Screen())
    assert printed.count(fix) == 1
    assert "3 cells, such as 16 users" in printed
    again = to_terminal(report, Screen(), said=["suspect failures", "invalid failures"])
    assert fix not in again and "3 cells, such as 16 users): explained above." in again
