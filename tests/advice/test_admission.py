"""The admission limit from a sweep, applied to the server that was swept, in virtual time."""

import math
from dataclasses import dataclass, replace

import pytest
from known_cells import FIXED, Batching, Case, truth
from virtual import VirtualRun

REQUESTS = 400
LONG_PROMPTS = "input_tokens: 1000\noutput_tokens: 100\n"


@dataclass(frozen=True)
class Limited:
    """Answers 503 as vLLM does under --max-num-queued-reqs and --max-num-queued-tokens."""

    server: Batching
    most: int
    most_tokens: float = math.inf

    def __call__(self, seed=0):
        server, held = self.server(seed), []
        admit = server.submit

        def submit(job):
            held[:] = [each for each in held if each.ended_at is None]
            tokens = sum(each.prompt_tokens for each in held if each.first_token_at is None)
            if len(held) < self.most and tokens < self.most_tokens:
                held.append(job)
                admit(job)
            else:
                job.refused_with = 503

        server.submit = submit
        return server


@pytest.mark.parametrize(
    ("case", "limit_ms"),
    [
        (Case(Batching(32), FIXED), 1200),
        (Case(Batching(step_s=0.01, kv_tokens=40_000), LONG_PROMPTS), 240),
    ],
    ids=["replies that end together", "prompts that come together"],
)
def test_it_keeps_the_slo_under_overload_and_costs_nothing_at_the_cap(tmp_path, case, limit_ms):
    server, slo, profile = case.server, f"ttft_p95<{limit_ms}ms", case.profile_in(tmp_path)
    run = VirtualRun(tmp_path / "run", server(), profile=profile, users="16,32,64", slo=slo)
    result = run.result(slo=slo)
    admission = result.thresholds.admission
    limited = Limited(server, admission.requests, admission.prompt_tokens)

    def played(**changes):
        return truth(replace(case, **changes), tmp_path, REQUESTS)

    cap = result.shape.at_cap.users
    rate = played(users=cap)["requests_per_s"]
    assert played(server=limited, users=cap)["requests_per_s"] == pytest.approx(rate, rel=0.01)
    assert played(server=limited, rate=4 * rate)["ttft_p95_ms"] < limit_ms
