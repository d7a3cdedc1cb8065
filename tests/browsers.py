"""A real browser, for the web UI and for the report's page."""

import contextlib
import os
import shutil
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright


@contextlib.contextmanager
def chromium():
    with sync_playwright() as playwright:
        program = shutil.which("chromium") or playwright.chromium.executable_path
        if not Path(program).exists():
            give_up = pytest.fail if os.environ.get("CI") else pytest.skip
            give_up("No browser. Run `apt install chromium` or `playwright install chromium`.")
        with playwright.chromium.launch(executable_path=program) as browser:
            yield browser
