import contextlib
import json
import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from locust_llm_core.errors import InputError
from locust_llm_core.workload.files.fitting import fit_profile
from locust_llm_core.workload.files.loading import load_workload
from locust_llm_core.workload.files.logs import read_log
from locust_llm_core.workload.profile import Profile


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("logs")

    def saved(*lines, name="log.csv"):
        (folder / name).write_text("\n".join(lines), "utf-8")
        return folder / name

    return saved


def fitted(saved, times, inputs, outputs):
    rows = (f"{t:.6f},{i},{o}" for t, i, o in zip(times, inputs, outputs, strict=True))
    text = fit_profile(saved("time_s,input_tokens,output_tokens", *rows), "fitted")
    return text, load_workload(saved(text, name="fitted.yaml"))


@pytest.mark.parametrize(
    "lines",
    [
        ["timestamp", "10", "100"],
        ["sent_at", "1740837909.25", "1740837999.25"],
        ["Timestamp", "1740837909250", "1740837999250"],
        ["ts", "1740837909000000000", "1740837999000000000"],
        ["Time (ms)", "500", "90500"],
        ["time_days", "45717.5", "45717.50104166667"],
        ["created_at", "2025-03-01T23:59:00Z", "2025-03-02T01:00:30+01:00"],
        ["TIMESTAMP", "2023-11-16 18:15:46.6805900", "2023-11-16 18:17:16.6805900"],
        ["date;time", "2025/03/01;23:59:00", "2025/03/02;00:00:30"],
        ["time", "01.03.2025 14:05:00", "01.03.2025 14:06:30"],
        ["time", "12/03/2025 23:59:00", "13/03/2025 0:00:30"],
        ["time", "3/12/25 11:59:00 PM", "3/13/25 12:00:30 AM"],
        ["time", "01/Mar/2025:14:05:00 +0000", "1 March 2025 14:06:30"],
        ['{"timestamp": 0, "hash_ids": [1]}', '{"timestamp": 90000, "hash_ids": [2]}'],
    ],
    ids=lambda lines: lines[1],
)
def test_every_way_of_writing_times_gives_the_same_gap(saved, lines):
    assert read_log(saved(*lines)).at_s == pytest.approx([0, 90], abs=1e-3)


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (["time", "45717.5", "45717.6"], "Rename the column time_s or time_days"),
        (["time", "01/03/2025 10:00", "02/03/2025 10:00"], "may have the day or the month first"),
        (["time", "2025-03-01 10:00", "Total"], "line 3, column 'time': 'Total' is not a date"),
        (["time,input_tokens", "1,5", ",5"], "line 3, column 'time': the time is missing"),
        (["input_tokens", "5", "-5"], "line 3, column 'input_tokens': -5 is not a count"),
        (["input_tokens,Input Tokens", "5,6"], "mean the same"),
        (['{"a": 1}'], "no record has a column such as"),
    ],
)
def test_a_log_that_could_be_misread_says_why(saved, lines, message):
    with pytest.raises(InputError, match=message):
        read_log(saved(*lines))


def test_lengths_are_found_under_their_usual_names_and_failures_have_none(saved):
    usage = {"usage": {"prompt_tokens": 1200, "completion_tokens": 30}}
    for lines in (
        [json.dumps(usage | {"status": status}) for status in (200, 503)],
        ["Export", "ContextTokens;GeneratedTokens;Status", "1.200;30;OK", "9;2;timeout"],
    ):
        log = read_log(saved(*lines))
        assert (log.input_tokens, log.output_tokens) == ([1200, None], [30, None])


def test_a_trace_is_put_in_order_and_supplies_only_the_lengths_left_out(saved):
    path = saved("time,input_tokens,output_tokens", "7,300,3", "5,100,1", "6,200,2")
    arrivals = {"process": "trace", "path": path}
    workload = load_workload(Profile(name="t", arrivals=arrivals, output_tokens=9))
    assert (workload.trace.at_s, workload.trace.input_tokens) == ([0, 1, 2], [100, 200, 300])
    assert (workload.trace.output_tokens, workload.output_tokens) == ([], 9)


@given(st.lists(st.text("0123456789-/:. TZPMar+", max_size=22), min_size=1, max_size=3))
def test_any_times_start_at_zero_or_give_a_message(saved, texts):
    with contextlib.suppress(InputError):
        assert min(read_log(saved("time", *texts)).at_s) == 0


@pytest.mark.parametrize(
    "draw",
    [
        lambda rng, n: rng.lognormal(7, 1.2, n),
        lambda rng, n: np.where(rng.random(n) < 0.52, rng.normal(200, 20, n), 8000 + rng.random(n)),
        lambda rng, n: np.minimum(rng.exponential(200, n), 512),
        lambda rng, n: 100 * rng.pareto(1.5, n),
    ],
    ids=["lognormal", "two peaks", "cut at a limit", "heavy tail"],
)
def test_a_fit_keeps_the_median_the_p95_and_the_mean(saved, draw):
    lengths = np.ceil(draw(np.random.default_rng(1), 5000)).astype(int)
    _, workload = fitted(saved, range(5000), lengths, lengths[::-1])
    for fit in (workload.parts[0].input_tokens, workload.parts[0].output_tokens):
        assert [fit.quantile(0.5), fit.quantile(0.95), fit.mean] == pytest.approx(
            [*np.percentile(lengths, [50, 95]), lengths.mean()], rel=0.02
        )


@settings(max_examples=50)
@given(st.lists(st.integers(1, 100_000), min_size=1))
def test_any_lengths_fit_a_valid_profile_with_the_same_range(saved, lengths):
    fit = fitted(saved, range(len(lengths)), lengths, lengths)[1].parts[0].input_tokens
    assert (fit.quantile(0), fit.largest) == (min(lengths), max(lengths))


@pytest.mark.parametrize(
    ("cv", "process"), [(0.01, "constant"), (1, "poisson"), (0.5, "gamma"), (3, "gamma")]
)
@pytest.mark.parametrize("whole_seconds", [False, True])
def test_a_fit_finds_the_rate_and_burstiness_even_from_rounded_times(
    saved, cv, process, whole_seconds
):
    times = np.random.default_rng(1).gamma(cv**-2, cv**2 / 4, 10_000).cumsum()
    text, workload = fitted(saved, times // 1 if whole_seconds else times, *[[50] * 10_000] * 2)
    assert float(re.search(r"--rate (\S+)", text)[1]) == pytest.approx(4, rel=0.05)
    assert workload.process == process
    assert process != "gamma" or workload.cv == pytest.approx(cv, rel=0.12)


def test_no_rate_is_fitted_to_a_sweep_of_several_loads(saved):
    rows = (f"{n // 20},{n},50,5" for n in range(40))
    text = fit_profile(saved("cell,sent_at,input_tokens,output_tokens", *rows), "sweep")
    assert "No rate was fitted: the log mixes the loads of 2 cells" in text
