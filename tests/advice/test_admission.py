"""The admission limit from a sweep, applied to the server that was swept, in virtual time."""

from dataclasses import dataclass, replace

import pytest
from known_cells import VARIED, Batching, Case, Queue, truth
from virtual import VirtualRun

REQUESTS = 600


@dataclass(frozen=True)
class Limited:
    """Answers 503 past `most` requests, as vLLM does under --max-num-queued-reqs."""

    server: Queue | Batching
    most: int

    def __call__(self, seed=0):
        server, held = self.server(seed), []
        admit = server.submit

        def submit(job):
            held[:] = [each for each in held if each.ended_at is None]
            if len(held) < self.most:
                held.append(job)
                admit(job)
            else:
                job.refused_with = 503

        server.submit = submit
        return server


@pytest.mark.parametrize("server", [Queue(16, 4), Batching(24)], ids=["slots", "batching"])
def test_it_keeps_the_slo_under_overload_and_costs_nothing_at_the_cap(tmp_path, server):
    case, slo = Case(server, VARIED), "ttft_p95<3s"
    run = VirtualRun(tmp_path / "run", server(), profile=case.profile_in(tmp_path), users="4,16,64")
    result = run.result(slo=slo)
    limited = Limited(server, result.thresholds.admission.requests)

    def played(**changes):
        return truth(replace(case, **changes), tmp_path, REQUESTS)

    cap = result.shape.at_cap.users
    rate = played(users=cap)["requests_per_s"]
    assert played(server=limited, users=cap)["requests_per_s"] == rate
    assert played(server=limited, rate=2 * rate)["ttft_p95_ms"] < 3000
    assert played(rate=2 * rate)["ttft_p95_ms"] > 30_000
