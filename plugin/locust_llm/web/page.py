"""Adds our fields and tab to Locust's page, and serves what they ask for."""

import functools
import secrets
from collections.abc import Callable
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import gevent
import msgspec
from flask import Blueprint, Response, jsonify, make_response, request, send_file
from locust import argument_parser
from locust.runners import STATE_INIT, STATE_STOPPED, MasterRunner

from locust_llm.client import clock
from locust_llm.master.options import MOST_USERS
from locust_llm.master.run import Run
from locust_llm.web import levels
from locust_llm.web.live_figures import LiveFigures
from locust_llm.web.page_state import PageState
from locust_llm.web.page_tests import PageTests
from locust_llm.web.run_routes import RunRoutes, as_json, plain
from locust_llm_core.errors import InputError
from locust_llm_core.units import parse_count
from locust_llm_reports.content.document import COLOURS, RANGE_COLOURS

View = Callable[[], Any]

_STATIC = {path.name: path for path in (Path(__file__).parent / "static").iterdir()}
_WORKER_PATIENCE_S = 2.0
_TABS = [{"title": "LLM", "key": "llm"}, {"title": "Runs", "key": "runs"}]
# Ahead of Locust's own script, which reads the tab to open from the address as it loads.
_HEAD = (
    '<link rel="stylesheet" href="./llm/static/style.css">'
    '<script type="module" src="./llm/static/main.js"></script>'
)


class Page:
    def __init__(self, hooks: PageTests) -> None:
        environment = hooks.environment
        assert environment.web_ui and environment.web_ui.app
        assert environment.parsed_options and environment.runner
        self._hooks, self._web_ui, self._runner = hooks, environment.web_ui, environment.runner
        self._options, self._form = environment.parsed_options, hooks.form
        self._routes = RunRoutes(hooks.saved, hooks)
        self._live: PageState | None = None
        self._test = ""  # tells the page that its samples are of an earlier test
        environment.events.test_start.add_listener(self._on_test_start)
        hooks.before_report = self._before_report

        # Locust parses the command line anew at each page load, stalling the loop for 20 ms.
        argument_parser.ui_extra_args_dict = functools.cache(argument_parser.ui_extra_args_dict)
        self._web_ui.update_template_args()

        app = environment.web_ui.app
        guarded: Callable[[Callable[..., Response]], View] = self._web_ui.auth_required_if_enabled
        blueprint = Blueprint("llm", __name__, url_prefix=f"{self._options.web_base_path}/llm")
        blueprint.get("/static/<name>")(guarded(self._static))
        blueprint.get("/live")(guarded(self._news))
        self._routes.add_to(blueprint, guarded)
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
        if self._live and self._live.run is run:
            return
        self._live = PageState(run, LiveFigures(run, self._hooks.workers)) if run else None
        self._test = secrets.token_hex(4)

    def _is_held_by_hand(self, run: Run) -> bool:
        return run.spec.manual and not self._hooks.environment.shape_class

    def _before_report(self, run: Run) -> None:
        assert run.runner and self._live
        recorder, held = run.runner.recorder, levels.held_levels(run)
        made_up_for = set(map(levels.dropped_note, held))
        recorder.info.notes = [note for note in recorder.info.notes if note not in made_up_for]
        if self._is_held_by_hand(run) and held:
            recorder.info.notes += levels.dropped(run, self._live.edits)
            recorder.info.command = self._hooks.command_for(run, held)
        recorder.save()
        self._routes.latest = recorder.folder
        self._live.answer.describe(run.runner, is_final=True)

    def _index(self, locusts_own: View) -> Response:
        arguments = self._web_ui.template_args
        others = [tab for tab in arguments.get("extended_tabs", []) if tab not in _TABS]
        arguments["extended_tabs"] = [*_TABS, *others]
        arguments["llm_form"] = self._form.layout()
        arguments["llm_colours"] = {"lines": COLOURS, "ranges": RANGE_COLOURS}
        response = make_response(locusts_own())
        response.set_data(response.get_data(as_text=True).replace("<title>", f"{_HEAD}<title>", 1))
        return response

    def _swarm(self, locusts_own: View) -> Response:
        try:
            self._form.check_names(request.form)
            if self._runner.state in (STATE_INIT, STATE_STOPPED):
                self._prepare_start()
            elif "resume_run" in request.form:
                raise InputError("A test is running. Add the levels when it has ended.")
            elif self._live:
                self._check_edit(self._live)
                if self._live.run.cells and not self._hooks.environment.shape_class:
                    return self._change_users(self._live)
        except InputError as error:
            return jsonify(success=False, message=str(error))
        return make_response(locusts_own())

    def _prepare_start(self) -> None:
        self._await_a_worker()
        self._hooks.resumed = None
        if "resume_run" in request.form:
            self._hooks.resumed = self._hooks.plan_more_levels(request.form)
        else:
            self._form.check_start(request.form, request.form.getlist("user_classes"))
        self._options.run_time = None  # Locust keeps the last test's if the field is empty

    def _await_a_worker(self) -> None:
        """With none, Locust answers "success" and starts nothing. Each leaves briefly at a stop."""
        if not isinstance(self._runner, MasterRunner):
            return
        give_up_at = clock.now() + _WORKER_PATIENCE_S + (self._hooks.environment.stop_timeout or 0)
        while not self._runner.worker_count:
            if clock.now() > give_up_at:
                raise InputError("No worker is connected to this master. Start one, and try again.")
            gevent.sleep(0.05)

    def _check_edit(self, live: PageState) -> None:
        if live.run.stage in ("report", "over"):
            raise InputError("The last test is still being saved. Try again in a moment.")
        if not live.run.spec.manual:
            raise InputError("A sweep is running, and sets the users itself. Stop it first.")
        if any(name.startswith("llm_") for name in request.form):
            raise InputError("A test is running. Stop it first, or wait for it to end.")

    def _change_users(self, live: PageState) -> Response:
        text = request.form.get("user_count", "")
        self._options.num_users = users = parse_count(text, "Users", low=0, high=MOST_USERS)
        self._hooks.change_users(users)
        live.edits.append(self._hooks.workers.llm_share(users))
        return jsonify(success=True, message="Changing the users", host=self._options.host)

    def _update_user(self, locusts_own: View) -> Response:
        try:
            self._form.check_user_settings(set(msgspec.json.decode(request.data, type=dict)))
        except (InputError, msgspec.DecodeError) as error:
            return plain(str(error), 400)
        return make_response(locusts_own())

    def _static(self, name: str) -> Response:
        return send_file(_STATIC[name]) if name in _STATIC else plain("No such file.", 404)

    def _news(self) -> Response:
        state: dict[str, Any] = {"test": self._test, "error": self._hooks.error}
        state["locust"] = {"state": self._runner.state, "host": self._hooks.environment.host}
        if self._live:
            after, version = request.args.get("after", 0, int), request.args.get("version", -1, int)
            is_same_test = request.args.get("test") == self._test
            state |= self._live.since(after, version) if is_same_test else self._live.since(0, -1)
            if recorder := self._live.run.recorder:
                state["run"] = self._hooks.saved.name_of(recorder.folder)
                if self._live.run.stage == "over" and recorder.folder.is_dir():
                    state["has_report"] = (recorder.folder / "report.html").is_file()
        return as_json(state)


def _refuse_other_sites() -> Response | None:
    """Locust allows every origin, so any site open in the same browser could send load."""
    origin, site = request.headers.get("Origin"), request.headers.get("Sec-Fetch-Site")
    if not origin or (request.method == "GET" and request.blueprint != "llm"):
        return None
    own_hosts = (request.host, request.headers.get("X-Forwarded-Host"))
    if site == "same-origin" or (not site and urlsplit(origin).netloc in own_hosts):
        return None
    return plain("Another site may not use this page. A proxy must pass the Host header on.", 403)
