"""The replay against a fleet of simulators that start late, on a clock 60 times as fast.

The test stands in for Kubernetes and for a gateway with the admission limit. It shares the HPA's
formula with the replay, and feeds it the simulators' own /metrics.
"""

import asyncio
import contextlib
import itertools
import re
import time
from pathlib import Path

import aiohttp
import pytest
from made_up_cells import cell
from processes import free_port, started

from locust_llm_reports.advice.autoscaling.autoscaler import Autoscaler, Metrics
from locust_llm_reports.advice.fleet.replay import Fleet
from locust_llm_reports.advice.fleet.replica import model_replica
from locust_llm_reports.advice.results import Source, analyze

STEP_S = 0.25
STARTUP_STEPS = 28
WINDOW, DELAY = 8, 2
REQUEST = {"prompt": "a b c", "max_tokens": 40, "ignore_eos": True}


class Pod:
    def __init__(self, stack, folder, step):
        port = free_port()
        flags = ("simulate", "--port", port, "--max-num-seqs", 2)
        stack.enter_context(started("locust-llm", *flags, log=folder / f"{port}.log"))
        self.url, self.asked_at, self.open = f"http://127.0.0.1:{port}", step, 0

    async def counters(self, http):
        """Return the seconds spent in requests and in the queue, and the requests ended."""
        try:
            page = await (await http.get(self.url + "/metrics")).text()
        except aiohttp.ClientConnectionError:
            return None
        names = ("e2e_request_latency_seconds_sum", "request_queue_time_seconds_sum")
        found = (re.search(rf"{name}\S* (\S+)\n(?!# TYPE vllm:{name})", page) for name in names)
        ended = re.search(r"^vllm:request_success_total\S* (\S+)", page, re.M)
        return [float(match[1]) for match in (*found, ended)]

    async def serve(self, http):
        reply = await http.post(self.url + "/v1/completions", json=REQUEST)
        await reply.read()
        self.open -= 1
        assert reply.status == 200


async def measure(pod, http, users):
    async def user():
        for _ in range(4):
            pod.open += 1
            await pod.serve(http)

    began = time.monotonic()
    await asyncio.gather(*(user() for _ in range(users)))
    rate = 4 * users / (time.monotonic() - began)
    return cell(users, 100 * rate, mean_in_flight=users, e2e_mean_ms=1e3 * users / rate)


async def play(pods, new_pod, http, scaler, rates):
    """Return the ready replicas at each step, and the requests refused."""
    replicas, wishes, ready_counts, totals = [1] * 20, [1] * 20, [], [[0.0] * 4] * 20
    ready, tasks, refused, due, turns = pods[:1], [], 0, 0.0, itertools.count()
    first, began = await pods[0].counters(http), time.monotonic()
    for step, rate in enumerate(rates):
        while due < (step + 1) * STEP_S:
            await asyncio.sleep(began + due - time.monotonic())
            due += 1 / rate
            pod = ready[next(turns) % len(ready)]
            if pod.open < scaler.thresholds.admission.requests:
                pod.open += 1
                tasks.append(asyncio.create_task(pod.serve(http)))
            else:
                refused += 1
        old_enough = [pod for pod in pods if step + 1 >= pod.asked_at + STARTUP_STEPS]
        scraped = {pod: seen for pod in old_enough if (seen := await pod.counters(http))}
        ready_counts.append(len(ready))
        ready = list(scraped)
        sums = [sum(each) - was for *each, was in zip(*scraped.values(), first, strict=True)]
        totals.append([*sums, refused])
        window = zip(totals[-1 - DELAY], totals[-1 - DELAY - WINDOW], strict=True)
        busy, queued, ended, turned_away = ((new - old) / WINDOW / STEP_S for new, old in window)
        metrics = Metrics(busy, queued, busy / (ended or 1), ended + turned_away)
        wishes.append(scaler.wish(metrics, replicas[-1], len(ready)))
        replicas.append(scaler.scale(replicas, wishes))
        pods += [new_pod(step + 1) for _ in range(replicas[-1] - len(pods))]
    await asyncio.gather(*tasks)
    return ready_counts, refused


async def compare(stack, folder):
    async with aiohttp.ClientSession() as http:
        pod = Pod(stack, folder, -STARTUP_STEPS)
        while not await pod.counters(http):
            await asyncio.sleep(0.1)
        (result,) = analyze([Source(Path("run"), [await measure(pod, http, n) for n in (1, 2, 4)])])
        thresholds, safe_rate = result.thresholds, result.safe_rate
        replica = model_replica(
            result.curve, result.planned, 1, thresholds.admission.requests, safe_rate
        )
        scaler = Autoscaler(thresholds, 1, 3, doubling_s=120)
        rates = [0.3 * safe_rate] * 12 + [2.4 * safe_rate] * 56
        fleet = Fleet(replica, scaler, STARTUP_STEPS * 15)
        course = fleet.settled_at(rates[0])
        fleet.play(course, rates)
        course = course.part(fleet.memory)
        real = await play([pod], lambda step: Pod(stack, folder, step), http, scaler, rates)
    return (course.ready, fleet.shed(course) * STEP_S / 15), real


def test_replicas_come_and_requests_are_shed_as_the_replay_says(tmp_path):
    with contextlib.ExitStack() as stack:
        (ready, shed), (real_ready, refused) = asyncio.run(compare(stack, tmp_path))
    print(f"replayed {ready}, {shed:.0f} shed\nreal {real_ready}, {refused} refused")
    assert ready[-1] == real_ready[-1] == 3
    assert [real_ready.index(n) for n in (2, 3)] == pytest.approx(
        [ready.index(n) for n in (2, 3)], abs=5
    )
    assert refused == pytest.approx(shed, rel=0.3)
