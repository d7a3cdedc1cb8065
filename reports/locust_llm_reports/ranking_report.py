"""The joint report of a server's variants."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from locust_llm_core.runfolder.tried import Tried
from locust_llm_reports.advice.ranking import rank
from locust_llm_reports.content.document import Report
from locust_llm_reports.content.ranking import with_ranking
from locust_llm_reports.options import ReportOptions
from locust_llm_reports.report import draft_report, write_draft
from locust_llm_reports.sources.loading import load_sources


def write_ranking(tried: Sequence[Tried], folder: Path, options: ReportOptions) -> Report:
    """Its exit code is that of the best variant: one that fails is a result, not an error."""
    measured = [Path(each.folder) for each in tried if each.has_cells()]
    draft = draft_report(load_sources(measured, options), options)
    ranked = rank(tried, draft.results)
    draft = replace(draft, document=with_ranking(draft.document, ranked))
    if (best := ranked[0]).score:
        alone = draft_report([best.results[0].source], options)
        code = 3 if best.tried.failure else alone.exit_code
        draft = replace(draft, exit_code=code, gates=alone.gates)
    return write_draft(draft, folder)
