"""Sends requests from a patched interpreter, as a Locust user would. Jobs in, rows out."""

from gevent import monkey

monkey.patch_all()

import gc  # noqa: E402
import json  # noqa: E402
import sys  # noqa: E402

import gevent  # noqa: E402
import msgspec  # noqa: E402

from locust_llm.client.exchange import Exchange  # noqa: E402
from locust_llm.client.pool import Pool  # noqa: E402
from locust_llm.client.target import Target  # noqa: E402
from locust_llm_core.workload.request import Request  # noqa: E402


def send(name, host, transport, timeout_s=20, times=1, pause_s=0, endpoint="chat", ca_pem=None):
    options = {"transport": transport, "timeout_s": timeout_s, "ca_pem": ca_pem}
    pool = Pool(Target(host=host, model="m", api_key_env="OPENAI_API_KEY", **options))
    body = {"messages": [{"content": "hi"}]} if endpoint == "chat" else {"prompt": "hi"}
    request = Request(profile="p", endpoint=endpoint, body=body, max_tokens=8, needs_text=True)
    rows = []
    for _ in range(times):
        pool.send(exchange := Exchange(request, name))
        row = exchange.measurement()
        more = {"tpot_ms": row.tpot_ms, "text": exchange.reply.text[:100]}
        rows.append(msgspec.structs.asdict(row) | more | {"gaps": exchange.reply.gaps.total()})
        gevent.sleep(pause_s)
    return rows


def garbage_after(**job):
    """The objects that only a collection would free."""
    gc.collect()
    gc.disable()
    send(**job)
    gc.enable()
    return [{"objects": gc.collect()}]


for line in sys.stdin:
    jobs = json.loads(line)
    senders = [
        gevent.spawn_later(0.02 * n, garbage_after if job.pop("garbage", 0) else send, **job)
        for n, job in enumerate(jobs)
    ]
    print(json.dumps([sender.get() for sender in senders]), flush=True)
