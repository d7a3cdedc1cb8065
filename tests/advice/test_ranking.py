import pytest
from virtual import VirtualRun, slots

from locust_llm_core.runfolder.tried import Tried
from locust_llm_reports.options import ReportOptions
from locust_llm_reports.ranking_report import write_ranking

SLO = "ttft_p95<120ms"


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


def test_a_variant_whose_slo_could_not_be_checked_has_not_lost(tmp_path, undrawn):
    for name, seconds in (("long", 20), ("short", 3)):
        VirtualRun(tmp_path / name, slots(8), users=2, label=name, duration=seconds, slo=SLO)
    tried = [Tried(name, "serve", str(tmp_path / name)) for name in ("long", "short")]
    (decision,) = write_ranking(tried, tmp_path, ReportOptions()).document.first_screen.decisions
    assert decision.headline == "No best yet: the SLO could not be checked for short."
