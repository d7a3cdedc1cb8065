"""Adds our fields and tab to Locust's page, and serves what they ask for."""

import functools
import secrets
from collections.abc import Callable
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import msgspec
from flask import Blueprint, Response, jsonify, make_response, request, send_file
from locust import argument_parser
from locust.runners import STATE_INIT, STATE_STOPPED

from locust_llm.hooks.events import LocustHooks
from locust_llm.master.options import MOST_USERS
from locust_llm.master.recorder import folder_name
from locust_llm.web.archive import zipped
from locust_llm.web.form import Form
from locust_llm.web.live_figures import LiveFigures
from locust_llm.web.page_state import page_state
from locust_llm_core.errors import InputError
from locust_llm_core.units import parse_count

View = Callable[[], Any]

_STATIC = {path.name: path for path in (Path(__file__).parent / "static").iterdir()}
_TAB = {"title": "LLM", "key": "llm"}
# Ahead of Locust's own script, which reads the tab to open from the address as it loads.
_HEAD = (
    '<link rel="stylesheet" href="./llm/static/style.css">'
    '<script type="module" src="./llm/static/main.js"></script>'
)


class Page:
    def __init__(self, hooks: LocustHooks, form: Form) -> None:
        environment = hooks.environment
        assert environment.web_ui and environment.web_ui.app
        assert environment.parsed_options and environment.runner
        self._hooks, self._web_ui, self._runner = hooks, environment.web_ui, environment.runner
        self._options, self._form = environment.parsed_options, form
        self._live: LiveFigures | None = None
        self._test = ""  # tells the page that its samples are of an earlier test
        environment.events.test_start.add_listener(self._on_test_start)

        # Locust parses the command line anew at each page load, stalling the loop for 20 ms.
        argument_parser.ui_extra_args_dict = functools.cache(argument_parser.ui_extra_args_dict)
        self._web_ui.update_template_args()

        app = environment.web_ui.app
        guarded: Callable[[Callable[..., Response]], View] = self._web_ui.auth_required_if_enabled
        blueprint = Blueprint("llm", __name__, url_prefix=f"{self._options.web_base_path}/llm")
        blueprint.get("/static/<name>")(guarded(self._static))
        blueprint.get("/live")(guarded(self._news))
        blueprint.get("/report")(guarded(self._report))
        blueprint.get("/run.zip")(guarded(self._archive))
        app.register_blueprint(blueprint)
        app.before_request(_refuse_other_sites)

        def wrap(endpoint: str, wrapper: Callable[[View], Response]) -> None:
            locusts_own: View = app.view_functions[endpoint]
            app.view_functions[endpoint] = guarded(lambda: wrapper(locusts_own))

        wrap("locust.index", self._index)
        wrap("locust.swarm", self._swarm)
        wrap("locust.update_user", self._update_user)

    def _on_test_start(self, **_: Any) -> None:
        run = self._hooks.run
        if not (self._live and self._live.run is run):
            self._live, self._test = (
                LiveFigures(run, self._hooks.workers) if run else None,
                secrets.token_hex(4),
            )

    def _index(self, locusts_own: View) -> Response:
        arguments = self._web_ui.template_args
        if _TAB not in (tabs := arguments.get("extended_tabs", [])):
            arguments["extended_tabs"] = [_TAB, *tabs]
        arguments["llm_form"] = self._form.layout()
        response = make_response(locusts_own())
        response.set_data(response.get_data(as_text=True).replace("<title>", f"{_HEAD}<title>", 1))
        return response

    def _swarm(self, locusts_own: View) -> Response:
        try:
            self._form.check_names(request.form)
            if self._runner.state in (STATE_INIT, STATE_STOPPED):
                self._form.check_start(request.form, request.form.getlist("user_classes"))
                self._options.run_time = None  # Locust keeps the last test's if the field is empty
            elif self._live:
                self._check_edit(self._live)
                if self._live.run.cells and not self._hooks.environment.shape_class:
                    return self._change_users()
        except InputError as error:
            return jsonify(success=False, message=str(error))
        return make_response(locusts_own())

    def _check_edit(self, live: LiveFigures) -> None:
        if live.run.stage in ("report", "over"):
            raise InputError("The last test is still being saved. Try again in a moment.")
        if not live.run.spec.manual:
            raise InputError("A sweep is running, and sets the users itself. Stop it first.")
        if any(name.startswith("llm_") for name in request.form):
            raise InputError("A test is running. Reload this page to see it.")

    def _change_users(self) -> Response:
        text = request.form.get("user_count", "")
        self._options.num_users = users = parse_count(text, "Users", low=0, high=MOST_USERS)
        self._hooks.change_users(users)
        return jsonify(success=True, message="Changing the users", host=self._options.host)

    def _update_user(self, locusts_own: View) -> Response:
        try:
            self._form.check_user_settings(set(msgspec.json.decode(request.data, type=dict)))
        except (InputError, msgspec.DecodeError) as error:
            return _plain(str(error), 400)
        return make_response(locusts_own())

    def _static(self, name: str) -> Response:
        return send_file(_STATIC[name]) if name in _STATIC else _plain("No such file.", 404)

    def _news(self) -> Response:
        state: dict[str, Any] = {"test": self._test, "error": self._hooks.error}
        if self._live:
            same_test = request.args.get("test") == self._test
            state |= page_state(self._live, request.args.get("after", 0, int) if same_test else 0)
        if folder := self._finished_folder():
            state["has_report"] = (folder / "report.html").is_file()
        response = Response(msgspec.json.encode(state), mimetype="application/json")
        response.cache_control.no_store = True
        return response

    def _report(self) -> Response:
        folder = self._finished_folder()
        if not (folder and (folder / "report.html").is_file()):
            return _plain("There is no report yet. It is written when a test ends.", 404)
        return send_file(folder.resolve() / "report.html")

    def _archive(self) -> Response:
        if not (folder := self._finished_folder()):
            return _plain("There is no run folder yet. It is complete when a test ends.", 404)
        name = folder_name(folder.resolve().name.encode("ascii", "replace").decode())
        headers = {"Content-Disposition": f'attachment; filename="{name}.zip"'}
        return Response(zipped(folder), mimetype="application/zip", headers=headers)

    def _finished_folder(self) -> Path | None:
        run = self._hooks.run
        folder = run.recorder.folder if run and run.recorder and run.stage == "over" else None
        return folder if folder and folder.is_dir() else None


def _refuse_other_sites() -> Response | None:
    """Locust allows every origin, so any site open in the same browser could send load."""
    origin, site = request.headers.get("Origin"), request.headers.get("Sec-Fetch-Site")
    if not origin or (request.method == "GET" and request.blueprint != "llm"):
        return None
    own_hosts = (request.host, request.headers.get("X-Forwarded-Host"))
    if site == "same-origin" or (not site and urlsplit(origin).netloc in own_hosts):
        return None
    return _plain("Another site may not use this page. A proxy must pass the Host header on.", 403)


def _plain(text: str, status: int) -> Response:
    return Response(text, status, mimetype="text/plain")
