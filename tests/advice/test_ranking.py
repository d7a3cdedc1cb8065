import pytest
from virtual import VirtualRun, slots

from locust_llm_core.runfolder.tried import Tried
from locust_llm_reports.options import ReportOptions
from locust_llm_reports.ranking_report import write_ranking


@pytest.mark.parametrize(
    ("stopped", "headline"), [(False, "first is best"), (True, "No best yet: 1 of 2 did not")]
)
def test_a_grid_that_was_stopped_names_no_best(tmp_path, undrawn, stopped, headline):
    tried = []
    for name, users in (("first", 4), ("second", 2)):
        VirtualRun(tmp_path / name, slots(8), users=users, label=name, duration=10)
        tried.append(Tried(name, "serve", str(tmp_path / name), stopped=stopped and users == 2))
    report = write_ranking(tried, tmp_path, ReportOptions())
    (decision,) = report.document.first_screen.decisions
    assert decision.headline.startswith(headline)
    assert ("Serve with: serve" in decision.sentences) != stopped
