import contextlib
import json
import urllib.error
import urllib.parse
import urllib.request

import pytest
from browsers import chromium
from playwright.sync_api import expect
from processes import free_port, started, wait_until

PATIENCE_MS = 60_000


class Site:
    """A running web UI, as seen by a client that is not a browser."""

    def __init__(self, url, process, folder):
        self.url, self.process, self.folder = url, process, folder

    def ask(self, path, body=None, headers=None):
        request = urllib.request.Request(self.url + path, body, headers or {})
        try:
            with urllib.request.urlopen(request) as response:
                return response.status, response.read()
        except urllib.error.HTTPError as error:
            return error.code, error.read()

    def start(self, **fields):
        body = urllib.parse.urlencode({"user_count": 2, "spawn_rate": 100, **fields}).encode()
        return json.loads(self.ask("swarm", body)[1])

    def state(self):
        return json.loads(self.ask("llm/live")[1])

    def until_stopped(self):
        wait_until(lambda: self.state().get("stage") == "over")
        wait_until(lambda: b'"state": "stopped"' in self.ask("")[1])
        return self.state()

    def listens(self):
        assert self.process.poll() is None, (self.folder / "web.log").read_text()
        with contextlib.suppress(OSError):
            return self.ask("llm/live")


@pytest.fixture(scope="session")
def serve():
    @contextlib.contextmanager
    def serving(folder, *command, base_path="", env=None):
        port, log = free_port(), folder / "web.log"
        flags = ["--web-port", port, *(["--web-base-path", base_path] if base_path else [])]
        with started(*command, *flags, log=log, cwd=folder, env=env) as process:
            site = Site(f"http://127.0.0.1:{port}{base_path}/", process, folder)
            wait_until(site.listens)
            yield site
        assert "Traceback" not in log.read_text()

    return serving


@pytest.fixture
def page():
    """Fails its test on any console error, or any request that leaves the page's own server."""
    with chromium() as browser:
        context = browser.new_context(viewport={"width": 1280, "height": 900})
        context.set_default_timeout(PATIENCE_MS)
        expect.set_options(timeout=PATIENCE_MS)
        errors, hosts = [], set()
        context.on("console", lambda message: message.type == "error" and errors.append(message))
        context.on("weberror", lambda error: errors.append(error.error))
        context.on("request", lambda request: hosts.add(urllib.parse.urlsplit(request.url).netloc))
        yield context.new_page()
    # A page goes on asking for a moment after its test has ended the server.
    assert [str(error) for error in errors if "net::ERR_" not in str(error)] == []
    assert len(hosts - {""}) == 1
