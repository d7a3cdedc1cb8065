"""Whole sweeps in virtual time: the real master and analysis, against a modelled server."""

import itertools
import math
from collections import Counter

from locust_llm.analysis.answers import Answers
from locust_llm.analysis.questions import Failure
from locust_llm.client.target import Target
from locust_llm.master.cell.runner import CellRunner
from locust_llm.master.levels.sweep import Sweep
from locust_llm.master.options import RunCommandOptions
from locust_llm.master.plan import UserClass, plan_curves
from locust_llm.master.recorder import Recorder
from locust_llm.master.resume import carry_on, resumed_curves, resumed_options
from locust_llm.worker.protocol import SLOT_S, SetWorkload, WorkerReport
from locust_llm_core.model.queue_server import QueueServer, QueueTraits
from locust_llm_core.model.replay import Replay
from locust_llm_core.runfolder.keys import Users
from locust_llm_core.runfolder.reader import read_run
from locust_llm_core.runfolder.records import RunInfo, ServerRecord, read_run_info
from locust_llm_core.workload.conversations import Conversations
from locust_llm_core.workload.timing.arrivals import arrivals
from locust_llm_core.workload.timing.pacing import Ramp
from locust_llm_core.workload.timing.steady_start import first_requests
from locust_llm_reports.advice.results import analyze
from locust_llm_reports.options import AdviceOptions
from locust_llm_reports.sources.run_folder import summarize_run

STARTS_AT = 1000.0
TARGET = Target(host="http://virtual", model="model", timeout_s=1, api_key_env="")


def slots(seats, seconds=1.0, **more):
    """Serves `seats` at a time. A request takes `seconds`, a tenth of it before its first token."""
    phases = 0.1 * seconds, 0.9 * seconds
    return QueueServer(QueueTraits(**{"seats": seats, "idle_seconds": lambda _: phases} | more))


class VirtualWorkers:
    """The master's WorkersLink and ServerLink, over one replay for each cell."""

    count = 1

    def __init__(self, server, at_each_step=None):
        self.server, self._at_each_step = server, at_each_step
        server.run_until(max(server.now, STARTS_AT))
        self.reports, self.users_asked = [], 0
        self.recorder = self._listener = self._replay = None
        self._rows = self._sampled_at = 0

    def now(self):
        return self.server.now

    def listen(self, listener):
        self._listener = listener

    def sync(self, setup, connections):
        return []

    def begin(self, setup, order):
        (workload,) = setup.workloads.values()
        overheads = dict.fromkeys((part.name for part in workload.parts), 0)
        draw = Conversations(workload, overheads, seed=setup.seed, cell=order.cell).draw
        self._order, self._replay, self.reports = order, Replay(self.server, draw, order.cell), []
        self._began_at, level = self.now(), order.load.level
        if order.steady_start and (firsts := first_requests(workload, level)):
            self._replay.start_steady(firsts)
        elif isinstance(order.load, Users):
            self._replay.start_users(Ramp(level, self.now()))
        else:
            sequence = arrivals(
                workload, level, seed=setup.seed, worker=0, workers=1, period_s=order.window_s
            )
            self._replay.start_arrivals(sequence, order.max_in_flight)

    def set_users(self, users):
        self.users_asked = users

    def wait(self):
        # To save the tests' time, reports get rarer as a cell goes on, and skip quiet moments.
        least_s = 0 if self._at_each_step else (self.now() - self._began_at) / 20
        until, samples = self.now() + least_s, []
        for slots_passed in itertools.count(1):
            self._replay.run_until(self.now() + SLOT_S * (4 if until > self.now() + 1 else 1))
            if self._at_each_step:
                self._at_each_step(self)
            if self.now() >= self._sampled_at + 1 and (sample := self.server.sample()):
                self._sampled_at = self.now()
                samples.append(sample)
            has_news = self._replay.ended or slots_passed >= 4
            if self._replay.exhausted or (has_news and self.now() >= until):
                break
        self.recorder.take_samples(samples)
        self.reports = [self._report()]

    def halt(self):
        self._replay.stop()
        self._report()
        self.server.run_until(self.now() + SLOT_S)

    def _report(self):
        replay, order, now = self._replay, self._order, self.now()
        rows, replay.ended = [played.measurement() for played in replay.ended], []
        for row in rows:
            self._rows += 1
            row.request_id, row.cell, row.attempt = str(self._rows), order.cell, order.attempt
        unanswered = (job.arrived_at for job in replay.open if job.first_token_at is None)
        gaps = Counter(self.server.take_gaps())
        report = WorkerReport(
            cell=order.cell,
            attempt=order.attempt,
            rows=rows,
            rows_so_far=self._rows,
            gaps=[(math.floor(rows[0].sent_at / SLOT_S), rows[0].profile, gaps)] if rows else [],
            ramped_at=replay.ramped_at,
            ended_before=next(iter(replay.open)).arrived_at if replay.open else now,
            answered_before=next(unanswered, now),
            last_token_at=now,
            state="exhausted" if replay.exhausted else "running",
            halt_number=0,
            users=self.users_asked,
            llm_users=self.users_asked,
            in_flight=len(replay.open),
            input_tokens_so_far=0,
            frames_so_far=0,
            lag_ms=0.0,
            cpu_share=0.0,
            overloaded=replay.overloaded,
            rows_used=0,
            fault="",
        )
        self._listener(report)
        return report

    def spawned(self):
        return True

    def llm_users_asked(self):
        return self.users_asked

    def faults(self):
        return []

    def llm_share(self, users):
        return users

    def trouble(self):
        return ""

    exit_message = why_not_serving = why_not_answering = trouble


class DirectAnalysis:
    def __init__(self):
        self._answers = Answers()

    def wake(self):
        pass

    def ask(self, question, expected):
        answer = self._answers.to(question)
        assert not isinstance(answer, Failure), answer.message
        return answer


class VirtualRun:
    """Plays `locust-llm run` with these options, named as in run.json, into `folder`."""

    sweep = Sweep
    plan_curves = staticmethod(plan_curves)

    def __init__(self, folder, server, *, resume=False, at_each_step=None, **typed):
        given = {name: str(value) for name, value in typed.items()} | {"out": str(folder)}
        earlier = read_run_info(folder) if resume else None
        if earlier:
            options = resumed_options(given, earlier)
            server.run_until(max(server.now, earlier.cells[-1].started_at + 1000))
        else:
            options = RunCommandOptions.parse(
                {"host": TARGET.host, "profile": "generation"} | given
            )
        users = [UserClass("User")]
        curves = (
            resumed_curves(options, users, earlier) if earlier else self.plan_curves(options, users)
        )
        info = RunInfo(
            label=options.label or TARGET.model,
            seed=options.seed,
            options=options.saved,
            profiles=list({c.key[:3]: c.workload.describe() for c in curves}.values()),
            server=ServerRecord(host=options.host, model=TARGET.model),
        )
        workers = VirtualWorkers(server, at_each_step)
        workers.recorder = recorder = Recorder(folder, carry_on(earlier, info) if earlier else info)
        setups = {c: SetWorkload([TARGET], c.workloads, {}, options.seed, "key") for c in curves}
        self.folder, self.info, self.said, began_at = folder, recorder.info, [], workers.now()
        links = workers, DirectAnalysis(), workers, self.said.append
        self.sweep(CellRunner(setups, options.max_in_flight, recorder, *links), options).run()
        self.seconds, recorder.info.state = workers.now() - began_at, "finished"
        recorder.close()

    def source(self, **advice):
        return summarize_run(read_run(self.folder), AdviceOptions.parse(advice))

    def result(self, **advice):
        (result,) = analyze([self.source(**advice)])
        return result
