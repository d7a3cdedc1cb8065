import csv
import html.parser
import re
import shutil

import numpy as np
import pytest
from markdown_it import MarkdownIt
from processes import locust_llm, read_csv, read_json
from recorded_runs import RecordedRun

from locust_llm_core.errors import InputError
from locust_llm_core.runfolder.server_samples import ServerSample, append_server_samples
from locust_llm_reports.content.document import Answer
from locust_llm_reports.formats.charts.drawing import legend_of
from locust_llm_reports.formats.terminal import print_report
from locust_llm_reports.report import ReportOptions, write_report

HOSTILE = '=1+1 <script>alert(1)</script> | [x](http://e.test) *b* $x_$ \x1b[31m"\nkind: Pod'


def report_on(*sources, out=None, **options):
    return write_report(sources, out, ReportOptions.parse(options))


def chart(report, name):
    return next(each for each in report.document.charts if each.name == name)


def headlines(report):
    return [b.headline for b in report.document.sections[0].blocks if isinstance(b, Answer)]


class Page(html.parser.HTMLParser):
    def __init__(self, markup):
        super().__init__()
        self.tags, self.links, self.text = [], [], ""
        self.feed(markup)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def test_a_narrow_terminal_cuts_no_column_off(tmp_path, undrawn, monkeypatch, capsys):
    run = RecordedRun(tmp_path / "run", "a-model-with-a-rather-long-name", slo="e2e_p50<9s")
    report = report_on(run.sweep(1, 4, 16, 32), target_rate="9", price_per_hour="2")
    monkeypatch.setenv("COLUMNS", "40")
    print_report(report)
    printed = capsys.readouterr().out
    assert re.search(
        r"^a-model-with-a-rather-long-name +chat +16 users .* 0\.03\d+$", printed, re.M
    )


@pytest.fixture(scope="module")
def two_runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    for label, seats in (("small", 16), ("large", 4)):
        RecordedRun(folder / label, label, seats, simulated=True).sweep(1, 4, 16, 32)
    return folder / "small", folder / "large"


@pytest.fixture(scope="module")
def compared(two_runs, tmp_path_factory):
    """The finished command, in a narrow ASCII pipe, and the folder that it wrote."""
    cwd = tmp_path_factory.mktemp("cwd")
    flags = ["--slo", "ttft_p95<1.2s", "--target-rate", "100", "--price-per-hour", "10"]
    env = {"COLUMNS": "80", "PYTHONIOENCODING": "ascii"}
    done = locust_llm("report", *two_runs, *flags, cwd=cwd, env=env)
    (folder,) = (cwd / "runs").iterdir()
    return done, folder


def test_every_rendering_gives_the_same_answer_and_says_that_it_is_simulated(compared):
    done, folder = compared
    assert done.returncode == 0
    markdown = MarkdownIt().enable("table").render((folder / "report.md").read_text())
    answers = read_json(folder / "summary.json")["answers"]
    assert answers[0]["headline"].startswith("Pick small: ")
    assert answers[1]["headline"] == "Stops scaling at 16 users. Cap each replica there."
    assert any("run 5 replicas for 50.00 an hour" in each for each in answers[1]["sentences"])
    assert "Simulated: the figures for small and large" in done.stdout
    assert answers[0]["headline"] in done.stdout
    for text in (Page(markdown).text, Page((folder / "report.html").read_text()).text):
        assert "Simulated: the figures for small and large" in text
        for answer in answers:
            assert all(sentence in text for sentence in [answer["headline"], *answer["sentences"]])


def test_the_summaries_follow_the_documented_format(compared):
    _, folder = compared
    rows, summary = read_csv(folder / "summary.csv"), read_json(folder / "summary.json")
    assert ",".join(rows[0]).startswith(
        "label,profile,users,rate,input_tokens,output_tokens,mean_in_flight,requests,failed,"
        "requests_per_s,input_tokens_per_s,output_tokens_per_s,total_tokens_per_s,"
        "normalized_throughput,ttft_mean_ms,ttft_p50_ms,ttft_p90_ms,ttft_p95_ms,ttft_p99_ms,tpot_"
    )
    assert [float(row["normalized_throughput"]) for row in rows] == pytest.approx(
        [1, 4, 16, 16, 1, 4, 4, 4], rel=0.02
    )
    assert (rows[0]["ttft_p99_ms"], rows[0]["rate"], rows[0]["verdict"]) == ("", "", "valid")
    assert summary["cells"][0]["ttft_p99_ms"] is None
    assert [cell["goodput_per_s"] for cell in summary["cells"][4:]] == pytest.approx(
        [2, 8, 0, 0], rel=0.02
    )
    expected = {"label": "large", "axis": "users", "baseline": 1, "knee": 4, "cap": 4}
    expected |= {"interactive": [1, 4], "throughput": [4, 4], "avoid_from": 16, "inversion": None}
    assert expected.items() <= summary["curves"][1].items()
    written = {str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file()}
    assert written == set(summary["files"])


def test_the_page_holds_its_plots_and_fetches_nothing(compared):
    _, folder = compared
    page = Page(markup := (folder / "report.html").read_text())
    assert all(link.startswith(("data:", "#")) for link in page.links)
    pictures = [path.read_bytes()[1:4] for path in (folder / "plots").iterdir()]
    assert pictures == [b"PNG"] * markup.count("<figure>")
    assert markup.count("<svg ") >= len(pictures) >= 8
    assert "locust-llm run --host http://server:8000" in page.text


def test_a_narrow_ascii_pipe_gets_whole_figures_and_a_lettered_plot(compared):
    output = compared[0].stdout
    assert "\x1b" not in output
    assert "?" not in output
    rows = [line for line in output.splitlines() if re.match(r"(small|large) +chat", line)]
    assert [row.split()[2] for row in rows] == ["16", "4"]
    assert max(map(len, rows)) <= 80
    assert re.search(r"\|.*A.*\|\n(.*\n)+A small   B large", output)
    assert len(output.splitlines()) < 36


def test_the_curves_carry_their_intervals_knee_and_slo(two_runs, tmp_path, undrawn):
    report = report_on(two_runs[0], out=tmp_path, slo="ttft_p95<1.2s")
    rates, waits = chart(report, "throughput").panels
    (line,) = rates.lines
    assert all(low < y < high for y, (low, high) in zip(line.y, line.bounds, strict=True))
    assert rates.marks == {"knee and cap: 16": 16}
    assert waits.limits == {"SLO: TTFT p95 1.20 s": 1.2}


@pytest.mark.parametrize(
    ("order", "options", "exit_code"),
    [
        ([0], {"slo": "ttft_p95<50ms"}, 1),
        ([0, 1], {"fail_on_regression": "10"}, 1),
        ([1, 0], {"fail_on_regression": "10%"}, 0),
        ([1, 0], {"fail_on_regression": "10", "baseline": "small"}, 1),
    ],
)
def test_gates_set_the_exit_code(two_runs, tmp_path, undrawn, order, options, exit_code):
    sources = [two_runs[index] for index in order]
    assert report_on(*sources, out=tmp_path, **options).exit_code == exit_code


def test_a_runs_own_options_hold_until_a_flag_replaces_them(tmp_path):
    run = RecordedRun(tmp_path / "run", slo="ttft_p95<50ms", target_rate="20").sweep(4)
    assert report_on(run).exit_code == 1
    assert report_on(run, slo="ttft_p95<1s", headroom="50").exit_code == 0
    assert read_json(run / "summary.json")["curves"][0]["replicas_needed"] == 7


def test_a_profiles_own_slo_is_reported_but_is_no_gate(tmp_path):
    report = report_on(RecordedRun(tmp_path / "run").sweep(4, slo="ttft_p95<50ms"))
    assert report.exit_code == 0
    assert "No level meets the SLO" in headlines(report)[0]


def test_a_killed_run_gives_its_finished_cells_and_the_way_to_resume(tmp_path):
    run = RecordedRun(tmp_path / "run")
    run.add(4)
    run.add(8, state="running")
    requests = run.end("running") / "requests.csv"
    requests.write_bytes(requests.read_bytes()[:-40])
    report = report_on(run.folder)
    assert report.exit_code == 0
    assert [row["users"] for row in read_csv(run.folder / "summary.csv")] == ["4"]
    assert f"--resume --out {run.folder}" in report.document.cautions[0]


def test_no_finished_cell_or_an_invalid_one_exits_3(tmp_path, capsys):
    empty = report_on(RecordedRun(tmp_path / "empty").end("interrupted"))
    print_report(empty)
    assert "no finished cell" in capsys.readouterr().out
    assert read_json(empty.folder / "summary.json")["cells"] == []
    invalid = report_on(RecordedRun(tmp_path / "run").sweep(4, faults=["Worker 1 died."]))
    assert (empty.exit_code, invalid.exit_code) == (3, 3)
    assert "Worker 1 died." in (invalid.folder / "report.md").read_text()


def test_a_mix_is_reported_in_total_and_by_part(tmp_path, undrawn):
    run = RecordedRun(tmp_path / "run").sweep(2, 8, profile="mix", parts=("long", "short"))
    lines = chart(report_on(run), "parts-model-mix").panels[0].lines
    assert [line.name for line in lines] == ["long", "short"]
    for cell in read_json(run / "summary.json")["cells"]:
        assert sum(part["requests"] for part in cell["parts"]) == cell["requests"]


def test_a_context_sweep_adds_a_line_for_each_load_and_a_heat_map(tmp_path):
    run = RecordedRun(tmp_path / "run")
    for length in (1000, 4000):
        run.sweep(1, 4, tokens=(length, 100))
    report = report_on(run.folder)
    prefill = chart(report, "context").panels[1]
    assert [(line.name, line.x) for line in prefill.lines] == [
        ("1 user", [1000, 4000]),
        ("4 users", [1000, 4000]),
    ]
    assert chart(report, "heat_map").panels[1].values[4000, 4] == pytest.approx(32000, rel=0.03)
    assert (run.folder / "plots/heat_map.png").stat().st_size > 10_000


def test_the_servers_own_metrics_stand_beside_ours(tmp_path, undrawn):
    run = RecordedRun(tmp_path / "run", seats=4)
    run.sweep(4, 16)
    for record in run.info.cells:
        for replica in "ab":
            gauges = {"running": 2, "waiting": record.users / 2 - 2, "kv_usage": 0.25}
            moments = [record.window_start + second for second in range(15)]
            append_server_samples(
                run.folder,
                [
                    ServerSample(
                        at=at,
                        replica=replica,
                        input_tokens=3200 * at,
                        output_tokens=800 * at,
                        **gauges,
                    )
                    for at in moments
                ],
            )
    *_, requests, cache = chart(report_on(run.folder), "over_time").panels
    assert [np.nanmax(line.y) for line in [*requests.lines, *cache.lines]] == [4, 12, 25]
    assert re.search(r"\| 2\.0\dx \| sequence limit \|", (run.folder / "report.md").read_text())


def test_text_from_users_and_servers_stays_text(tmp_path, capsys):
    run = RecordedRun(tmp_path / "run", HOSTILE)
    run.info.command.append(HOSTILE)
    run.sweep(1, 16, profile=HOSTILE)
    print_report(report_on(run.sweep(32, profile=HOSTILE, error=HOSTILE)))
    assert "\x1b" not in capsys.readouterr().out
    markdown = MarkdownIt().enable("table").render((run.folder / "report.md").read_text())
    for page in (Page(markdown), Page((run.folder / "report.html").read_text())):
        assert page.tags.count("script") == page.tags.count("footer")  # the page's own
        assert not any("e.test" in link for link in page.links)
        assert "<script>alert(1)</script> | [x](http://e.test) *b* $x_$" in page.text
    with open(run.folder / "summary.csv", newline="") as file:
        assert not any(value.startswith("=") for row in csv.reader(file) for value in row)
    assert all(
        re.fullmatch(r"[-\w./]+", name) for name in read_json(run.folder / "summary.json")["files"]
    )


def test_runs_with_one_label_stay_apart(tmp_path):
    runs = [RecordedRun(tmp_path / name).sweep(4) for name in ("before", "after")]
    report = report_on(*runs, out=tmp_path / "out")
    assert headlines(report)[0].endswith("perform alike.")
    labels = [row["label"] for row in read_csv(report.folder / "summary.csv")]
    assert labels == ["model (before)", "model (after)"]


def test_a_new_report_removes_its_stale_advice_and_nothing_else(two_runs, tmp_path, undrawn):
    report_on(two_runs[0], out=tmp_path)
    (tmp_path / "autoscaling/mine.yaml").write_text("mine")
    assert (tmp_path / "autoscaling/small-chat/hpa.yaml").exists()
    report_on(two_runs[0], out=tmp_path, slo="ttft_p95<50ms")
    assert [path.name for path in (tmp_path / "autoscaling").iterdir()] == ["mine.yaml"]


def test_our_own_summary_imports_with_the_same_reading(compared, tmp_path, undrawn):
    source = shutil.copy(compared[1] / "summary.csv", tmp_path)
    with pytest.raises(InputError, match="would replace"):
        report_on(tmp_path / "summary.csv", out=tmp_path)
    report = report_on(tmp_path / source, out=tmp_path / "out")
    assert [c["knee"] for c in read_json(report.folder / "summary.json")["curves"]] == [16, 4]
    assert report.document.cautions[0].startswith("Simulated")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"baseline": "smal"}, "Did you mean small"),
        ({"fail_on_regression": "5"}, "nothing to compare"),
        ({"headroom": "100"}, "--headroom"),
        ({"target_rate": "0"}, "--target-rate"),
        ({"price_per_hour": "nan"}, "--price-per-hour"),
        ({"hardware": "v6e-2x2"}, "--model-config"),
        ({"label": "x"}, "imported results"),
    ],
)
def test_a_bad_flag_is_named_before_anything_is_written(two_runs, tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        report_on(two_runs[0], out=tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()


def test_a_bad_source_or_destination_is_refused(two_runs, tmp_path):
    (tmp_path / "file").touch()
    for sources, out, message in (
        ([tmp_path], None, "not a run folder"),
        (two_runs, two_runs[0], "holds a run"),
        (two_runs, tmp_path / "file", "cannot be written"),
    ):
        with pytest.raises(InputError, match=message):
            report_on(*sources, out=out)
    done = locust_llm("report", tmp_path / "missing")
    assert (done.returncode, "no such file" in done.stderr) == (2, True)


def test_a_level_where_a_run_broke_off_counts_for_its_own_profile(tmp_path, undrawn):
    run = RecordedRun(tmp_path / "run")
    run.sweep(1, 2, profile="rag")
    run.sweep(1, 2)
    run.add(4, state="abandoned")
    curves = read_json(report_on(run.end("failed")).folder / "summary.json")["curves"]
    assert {c["profile"]: c["next_levels"] for c in curves} == {"rag": [4, 8], "chat": []}


def test_a_workload_that_broke_off_at_its_first_level_fails_the_gate(tmp_path, undrawn):
    before, after = RecordedRun(tmp_path / "a", "before"), RecordedRun(tmp_path / "b", "after")
    before.sweep(1, 2)
    after.sweep(1, 2)
    before.sweep(1, 2, profile="rag")
    after.add(1, profile="rag", state="abandoned")

    def gate(*folders):
        report = report_on(*folders, out=tmp_path / "out", fail_on_regression="10")
        return report.exit_code, report.document.sections[0].blocks[0].sentences[0]

    code, said = gate(before.folder, after.end("failed"))
    assert code == 1
    assert re.fullmatch(r"after on rag.* at 1 user: failures rose .* 100%, against before.", said)
    assert gate(after.folder, before.folder)[0] == 0
    code, said = gate(before.folder, after.end("interrupted"))
    assert (code, said.endswith("for lack of a valid cell: 2 levels.")) == (0, True)


@pytest.mark.parametrize("error", ["", "overloaded"])
def test_a_plot_explains_its_hollow_points(tmp_path, undrawn, error):
    run = RecordedRun(tmp_path / "run")
    run.sweep(4, 16)
    legend = legend_of(chart(report_on(run.sweep(32, error=error)), "throughput"))
    names = [key.name for key in legend]
    assert ("hollow: a suspect cell" in names) == bool(error)
