"""Writes a document into a folder, as a page and as Markdown with its plots."""

import contextlib
import json
import re
from collections.abc import Mapping
from pathlib import Path

from locust_llm_core.errors import InputError
from locust_llm_reports.content.document import Document
from locust_llm_reports.formats.html import to_html
from locust_llm_reports.formats.markdown import to_markdown

_FURTHER_FILE = re.compile(r"plots/[-\w]+\.png|autoscaling/[-\w]+/\w+\.yaml")


def write_document(folder: Path, document: Document, texts: Mapping[str, str]) -> None:
    """Write report.html, report.md and plots/, and `texts` under their names."""
    try:
        _remove_earlier_files(folder)
        for name, text in {**texts, "report.md": to_markdown(document)}.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(text, "utf-8", "replace")
        drawings = {}
        for chart in document.charts:
            from locust_llm_reports.formats.charts import plots

            (folder / chart.path).parent.mkdir(exist_ok=True)
            drawings[chart.name] = plots.draw(chart, folder / chart.path)
        (folder / "report.html").write_text(to_html(document, drawings), "utf-8", "replace")
    except OSError as error:
        raise InputError(
            f"The report cannot be written to {folder}: {error.strerror or error}. "
            "Name another folder with --out."
        ) from None


def _remove_earlier_files(folder: Path) -> None:
    """A stale manifest would look like today's advice. Only what a report listed is removed."""
    try:
        names = list(map(str, json.loads((folder / "summary.json").read_bytes())["files"]))
    except (OSError, ValueError, KeyError, TypeError):
        return
    for name in filter(_FURTHER_FILE.fullmatch, names):
        (folder / name).unlink(missing_ok=True)
        for parent in Path(name).parents[:-1]:
            with contextlib.suppress(OSError):  # it still holds something
                (folder / parent).rmdir()
