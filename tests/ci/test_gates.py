from xml.etree import ElementTree

import pandas as pd
import pytest
from markdown_it import MarkdownIt
from processes import read_json
from recorded_runs import RecordedRun

from locust_llm_core.errors import InputError
from locust_llm_reports.report import ReportOptions, write_report

HOSTILE = "<b>x</b> | [y](http://e.test) @team ]]> \x1b[31m\ufffe\n# z"


@pytest.fixture
def judge(tmp_path, undrawn):
    """Report, and return the exit code, the gates that did not pass, and summary.md."""

    def judge(*sources, **options):
        out, junit = tmp_path / "out", tmp_path / "results/gates.xml"
        report = write_report(sources, out, ReportOptions.parse({"junit": junit} | options))
        gates, suite = read_json(out / "summary.json")["gates"], ElementTree.parse(junit).find("*")
        kinds = {"failure": "failed", "error": "error", "skipped": "incomplete"}
        results = [kinds.get(case[0].tag, "passed") for case in suite]
        assert results == [gate["result"] for gate in gates]
        assert [int(suite.get(name)) for name in ("failures", "errors", "skipped", "tests")] == [
            *map(results.count, kinds.values()),
            len(gates),
        ]
        unmet = [(gate["gate"], gate["result"]) for gate in gates if gate["result"] != "passed"]
        return report.exit_code, unmet, (out / "summary.md").read_text()

    return judge


def fail_every_request(folder, profile):
    rows = pd.read_csv(folder / "requests.csv", dtype=str)
    own = rows["profile"] == profile
    rows.loc[own, ["ttft_ms", "e2e_ms", "input_tokens", "output_tokens"]] = None
    rows.loc[own, ["status", "error"]] = "http_error", HOSTILE.replace("\n", " ")
    rows.to_csv(folder / "requests.csv", index=False)


def test_gates_pass_and_fail_alike_in_every_file(tmp_path, judge):
    main = RecordedRun(tmp_path / "a", "main").sweep(4)
    slower = RecordedRun(tmp_path / "b", "branch", service_s=0.7).sweep(4)
    code, unmet, summary = judge(slower, main, slo="e2e_p50<1s", fail_on_regression="10")
    assert (code, unmet, summary.splitlines()[0]) == (0, [], "### locust-llm: Passed 7 of 7 gates")
    code, unmet, summary = judge(main, slower, slo="e2e_p50<0.6s", fail_on_regression="10")
    assert (code, unmet) == (1, [("slo", "failed"), ("regression", "failed")])
    assert summary.startswith("### locust-llm: Failed 2 of 7 gates")
    assert "Passed" not in judge(main)[2]  # nothing was asked of it


@pytest.mark.parametrize("in_a_mix", [False, True])
def test_a_profile_whose_every_request_fails_is_no_pass(tmp_path, judge, in_a_mix):
    run = RecordedRun(tmp_path / "run", HOSTILE)
    if in_a_mix:
        run.sweep(4, profile="mix", parts=("chat", "rag"))
    else:
        run.sweep(4, profile="chat"), run.sweep(4, profile="rag")
    assert judge(run.folder)[:2] == (0, [])
    fail_every_request(run.folder, "rag")
    code, unmet, summary = judge(run.folder)
    assert (code, unmet) == (3, [("requests", "error")])
    page = MarkdownIt("commonmark").enable("table").render(summary)
    assert (page.count("<td>"), page.count("<h")) == (4, 2)
    assert "http_error" in page and not any(each in page for each in ("<b>", "<a ", "@team"))


def test_a_run_that_ended_early_is_not_called_a_pass(tmp_path, judge):
    run = RecordedRun(tmp_path / "run")
    run.add(4)
    code, unmet, summary = judge(run.end("interrupted"), slo="e2e_p50<1s")
    assert (code, unmet) == (0, [("measurement", "incomplete")])
    assert summary.startswith("### locust-llm: Incomplete")


def test_the_summary_stays_short(tmp_path, judge):
    run = RecordedRun(tmp_path / "run", "long " * 200)
    for number in range(14):
        run.add(1, profile=f"p{number}", window_s=5)
    code, unmet, summary = judge(run.folder, slo="e2e_p50<1ms")
    assert (code, len(unmet)) == (1, 14)
    assert len(summary) < 10_000 and "And 4 more" in summary


def test_junit_never_replaces_another_kind_of_file(tmp_path, judge):
    run = RecordedRun(tmp_path / "run").sweep(4)
    with pytest.raises(InputError, match=r"--junit: .* \.xml"):
        judge(run, junit=run / "requests.csv")


def test_an_earlier_result_does_not_outlive_a_report_that_was_refused(tmp_path, judge):
    run = RecordedRun(tmp_path / "run").sweep(4)
    judge(run)
    with pytest.raises(InputError, match="nothing to compare"):
        judge(run, fail_on_regression="10")
    assert not (tmp_path / "results/gates.xml").exists()
    with pytest.raises(InputError, match="--junit: cannot write"):
        judge(run, junit=run / "requests.csv/gates.xml")


def test_a_comparison_that_lacks_a_level_is_not_called_a_pass(tmp_path, judge):
    main = RecordedRun(tmp_path / "a", "main").sweep(2, 4)
    branch = RecordedRun(tmp_path / "b", "branch").sweep(2)
    assert judge(main, branch, fail_on_regression="10")[:2] == (0, [("regression", "incomplete")])
