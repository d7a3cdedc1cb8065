"""report.html: one file that fetches nothing. Its script only adds tooltips and copy buttons."""

import base64
import hashlib
from collections.abc import Mapping, Sequence
from importlib.resources import files

import jinja2

from locust_llm_core.version import VERSION
from locust_llm_reports.content.document import COLOURS, Document
from locust_llm_reports.formats.charts.drawing import PanelDrawing, legend_of


def to_html(document: Document, drawings: Mapping[str, Sequence[PanelDrawing]]) -> str:
    """`drawings` holds each chart's panels, by the chart's name."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "ensure_ascii": False}
    script = files(__package__).joinpath("templates/report.js").read_text("utf-8")
    return environment.get_template("report.html.j2").render(
        document=document,
        drawings=drawings,
        legend_of=legend_of,
        kind=lambda block: type(block).__name__,
        colours=COLOURS,
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        version=VERSION,
    )
