import json
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from processes import environment


@pytest.fixture(scope="session", params=["fast", "openai"])
def send_all(request):
    """Sends the jobs side by side with one transport, and returns each job's rows."""
    with subprocess.Popen(
        [sys.executable, Path(__file__).with_name("sender.py")],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        env=environment(OPENAI_API_KEY="sk-very-secret"),
    ) as sender:

        def send_all(*jobs):
            jobs = [{"name": "only", "transport": request.param, **job} for job in jobs]
            print(json.dumps(jobs), file=sender.stdin, flush=True)
            answers = json.loads(sender.stdout.readline())
            return [[SimpleNamespace(**row) for row in rows] for rows in answers]

        yield send_all
        sender.kill()
