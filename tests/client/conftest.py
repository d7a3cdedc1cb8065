import json
import ssl
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import trustme
from processes import environment


@pytest.fixture(scope="session")
def send_fast():
    """Sends the jobs side by side, and returns each job's rows."""
    with subprocess.Popen(
        [sys.executable, Path(__file__).with_name("sender.py")],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        env=environment(OPENAI_API_KEY="sk-very-secret"),
    ) as sender:

        def send(*jobs):
            jobs = [{"name": "only", "transport": "fast", **job} for job in jobs]
            print(json.dumps(jobs), file=sender.stdin, flush=True)
            answers = json.loads(sender.stdout.readline())
            return [[SimpleNamespace(**row) for row in rows] for rows in answers]

        yield send
        sender.kill()


@pytest.fixture(scope="session", params=["fast", "openai"])
def send_all(request, send_fast):
    """The same, with each transport."""
    return lambda *jobs: send_fast(*({"transport": request.param, **job} for job in jobs))


@pytest.fixture(scope="session")
def certificate():
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    return SimpleNamespace(context=context, ca_pem=authority.cert_pem.bytes().decode())
