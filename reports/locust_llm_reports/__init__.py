"""Reads and interprets locust-llm's run folders. It never imports Locust."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pandas as pd

__all__ = ["load_run"]


def load_run(folder: str | os.PathLike[str]) -> "dict[str, pd.DataFrame]":
    """Return a run's tables by name: `requests`, `itl`, `server` and a fresh `summary`."""
    # Here, because the measuring process imports this package and must never load pandas.
    import pandas as pd

    from locust_llm_core.runfolder.reader import read_run
    from locust_llm_reports.advice.results import analyze
    from locust_llm_reports.formats.summaries import summary_table
    from locust_llm_reports.options import AdviceOptions
    from locust_llm_reports.sources.run_folder import summarize_run

    run = read_run(Path(folder))
    source = summarize_run(run, AdviceOptions())
    columns, rows = summary_table(analyze([source]), source.courses)
    summary = pd.DataFrame(rows, columns=columns)
    summary["warnings"] = summary["warnings"].where(summary["warnings"] != "")
    names = dict.fromkeys(("label", "profile", "verdict", "warnings"), "str")
    unmeasured = {name: "float64" for name in columns if summary[name].isna().all()}
    summary = summary.astype(unmeasured | names)
    return {"requests": run.requests, "itl": run.itl, "server": run.server, "summary": summary}
