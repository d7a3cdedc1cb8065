"""Sends requests from a patched interpreter, as a Locust user would. Jobs in, rows out."""

from gevent import monkey

monkey.patch_all()

import gc  # noqa: E402
import json  # noqa: E402
import sys  # noqa: E402
from collections import Counter  # noqa: E402

import gevent  # noqa: E402
import msgspec  # noqa: E402

from locust_llm.client import skimming  # noqa: E402
from locust_llm.client.exchange import Exchange  # noqa: E402
from locust_llm.client.pool import Pool  # noqa: E402
from locust_llm.client.response import Response  # noqa: E402
from locust_llm.client.target import Target  # noqa: E402
from locust_llm_core.workload.request import Request  # noqa: E402

READS, take = Counter(), Response.take


def counted_take(response, data):
    READS[response._exchange.request_id] += 1
    take(response, data)


Response.take = counted_take


def send(name, host, transport, timeout_s=20, times=1, pause_s=0, ca_pem=None, **job):
    options = {"transport": transport, "timeout_s": timeout_s, "ca_pem": ca_pem}
    pool = Pool(Target(host=host, model="m", api_key_env="OPENAI_API_KEY", **options))
    endpoint, max_tokens = job.get("endpoint", "chat"), job.get("max_tokens", 8)
    body = {"messages": [{"content": "hi"}]} if endpoint == "chat" else {"prompt": "hi"}
    if endpoint == "embeddings":
        body = {"input": ["hi"] * job["inputs"]}
    request = Request(
        profile=name, endpoint=endpoint, body=body, max_tokens=max_tokens, needs_text=True
    )
    rows = []
    for _ in range(times):
        exchange = Exchange(request, name)
        if job.get("skimmed"):
            skim_next(name)
        if job.get("freeze_s"):
            gevent.spawn(freeze_once_sent, exchange, job["freeze_s"])
        pool.send(exchange)
        row, reply = exchange.measurement(), exchange.reply
        more = {"tpot_ms": row.tpot_ms, "text": reply.text[:100], "gaps": reply.gaps.total()}
        rows.append(msgspec.structs.asdict(row) | more | {"reads": READS.pop(name, 0)})
        gevent.sleep(pause_s)
    return rows


def skim_next(profile):
    """Make it as if the load were heavy, and all earlier replies had run to their limit."""
    skimming.FEWEST_STREAMS = 0
    habits = skimming.SKIMMER._habits[profile] = skimming.Habits()
    habits.reach, habits.draw_weight = 1.0, lambda: 0


def freeze_once_sent(exchange, seconds):
    while not exchange.sent_at:
        gevent.sleep(0.001)
    gevent.sleep(0.01)
    monkey.get_original("time", "sleep")(seconds)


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
