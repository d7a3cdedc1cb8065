"""report.html: one file with no scripts, which fetches nothing."""

import base64
from pathlib import Path

import jinja2

from locust_llm_core.version import VERSION
from locust_llm_reports.content.document import Chart, Document


def to_html(document: Document, folder: Path) -> str:
    """The charts must have been drawn into `folder`."""

    def embedded(chart: Chart) -> str:
        return base64.b64encode((folder / chart.path).read_bytes()).decode()

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return environment.get_template("report.html.j2").render(
        document=document,
        embedded=embedded,
        kind=lambda block: type(block).__name__,
        version=VERSION,
    )
