"""Reads and interprets locust-llm's run folders. It never imports Locust."""

import io
import os
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pandas as pd

__all__ = ["load_run"]


def load_run(folder: str | os.PathLike[str]) -> "dict[str, pd.DataFrame]":
    """A run's tables by name: `requests`, `itl`, `server`, and a `summary` computed afresh."""
    # Here, because the measuring process imports this package and must never load pandas.
    import pandas as pd

    from locust_llm_core.runfolder.reader import read_run
    from locust_llm_reports.advice.results import analyze
    from locust_llm_reports.formats.summaries import to_csv
    from locust_llm_reports.options import ReportOptions
    from locust_llm_reports.sources.loading import load_sources

    run = read_run(Path(folder))
    text = to_csv(analyze(load_sources([run.folder], ReportOptions())))
    names = {"label": "str", "profile": "str", "warnings": "str"}
    summary = pd.read_csv(io.StringIO(text), dtype=names, keep_default_na=False, na_values=[""])
    for name in names:
        summary[name] = summary[name].str.removeprefix("'")
    return {"requests": run.requests, "itl": run.itl, "server": run.server, "summary": summary}
