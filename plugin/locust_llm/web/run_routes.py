"""The addresses of saved runs: their list, and each one's report, download and comparisons."""

import contextlib
import tempfile
from collections.abc import Callable
from pathlib import Path
from urllib.parse import quote

import msgspec
from flask import Blueprint, Response, request, send_file
from gevent.lock import Semaphore

from locust_llm.analysis.process import AnalysisProcess
from locust_llm.analysis.questions import WriteReport, WrittenReport
from locust_llm.hooks.events import LocustHooks
from locust_llm.master.recorder import folder_name
from locust_llm.web.archive import zipped
from locust_llm.web.saved_runs import SavedRuns
from locust_llm_core.errors import InputError, RunError
from locust_llm_core.runfolder.records import read_run_info
from locust_llm_core.text import Screen

Guard = Callable[[Callable[..., Response]], Callable[..., Response]]

_MOST_COMPARED = 12
# A folder may have come from anywhere, so its report gets none of this page's rights.
_REPORT_HEADERS = {"Content-Security-Policy": "sandbox allow-scripts allow-popups"}


class RunRoutes:
    def __init__(self, runs: SavedRuns, hooks: LocustHooks) -> None:
        self._runs, self._hooks = runs, hooks
        self._one_report_at_a_time = Semaphore()
        self.latest: Path | None = None  # the folder of the last test that has one

    def add_to(self, blueprint: Blueprint, guarded: Guard) -> None:
        blueprint.get("/runs")(guarded(self._list))
        blueprint.get("/runs/<path:name>/report")(guarded(self._report))
        blueprint.get("/runs/<path:name>/run.zip")(guarded(self._archive))
        blueprint.get("/compare")(guarded(self._comparison))
        blueprint.get("/report")(guarded(self._latest_report))
        blueprint.get("/run.zip")(guarded(self._latest_archive))

    def in_progress(self) -> str | None:
        """Return the name of the run that this process is writing."""
        run = self._hooks.run
        writing = run.recorder if run and run.stage != "over" else None
        return self._runs.name_of(writing.folder) if writing else None

    def _list(self) -> Response:
        listing = {"place": str(self._runs.place), "runs": self._runs.listed()}
        return as_json(listing | {"in_progress": self.in_progress()})

    def _report(self, name: str) -> Response:
        try:
            folder = self._runs.folder_of(name)
            is_whole = read_run_info(folder).state != "running" and name != self.in_progress()
        except InputError as error:
            return plain(str(error), 404)
        saved = folder / "report.html"
        if not (is_whole and saved.is_file() and not saved.is_symlink()):
            return self._fresh_report([folder])
        response = send_file(saved)
        response.headers.update(_REPORT_HEADERS)
        return response

    def _archive(self, name: str) -> Response:
        try:
            folder = self._runs.folder_of(name)
        except InputError as error:
            return plain(str(error), 404)
        if name == self.in_progress():
            return plain("This run is still being measured. Download it when it has ended.", 409)
        file_name = folder_name(folder.name.encode("ascii", "replace").decode())
        headers = {"Content-Disposition": f'attachment; filename="{file_name}.zip"'}
        return Response(zipped(folder), mimetype="application/zip", headers=headers)

    def _comparison(self) -> Response:
        names = list(dict.fromkeys(request.args.getlist("run")))
        if not 2 <= len(names) <= _MOST_COMPARED:
            return plain(f"Choose 2 to {_MOST_COMPARED} runs to compare.", 400)
        try:
            folders = list(map(self._runs.folder_of, names))
        except InputError as error:
            return plain(str(error), 404)
        return self._fresh_report(folders)

    def _fresh_report(self, folders: list[Path]) -> Response:
        """Return what `locust-llm report` would write, and leave the folders as they are."""
        with (
            self._one_report_at_a_time,
            tempfile.TemporaryDirectory() as out,
            contextlib.closing(AnalysisProcess()) as analysis,
        ):
            try:
                analysis.ask(WriteReport(list(map(str, folders)), out, Screen()), WrittenReport)
            except RunError as error:
                return plain(f"No report could be made. {error}", 422)
            return Response(Path(out, "report.html").read_bytes(), headers=_REPORT_HEADERS)

    def _latest_report(self) -> Response:
        return self._to_latest("report", "There is no report yet. It is written when a test ends.")

    def _latest_archive(self) -> Response:
        why_not = "There is no run folder yet. It is complete when a test ends."
        return self._to_latest("run.zip", why_not)

    def _to_latest(self, file: str, why_not: str) -> Response:
        """Redirect to the last test's own address. Scripts poll this one until a test has ended."""
        run, name = self._hooks.run, self.latest and self._runs.name_of(self.latest)
        if not name or (run and run.stage != "over"):
            return plain(why_not, 404)
        return Response(status=302, headers={"Location": f"runs/{quote(name)}/{file}"})


def as_json(content: object) -> Response:
    response = Response(msgspec.json.encode(content), mimetype="application/json")
    response.cache_control.no_store = True
    return response


def plain(text: str, status: int) -> Response:
    return Response(text, status, mimetype="text/plain")
