import contextlib
import gzip
import json
import re

import numpy as np
import pyarrow
import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st
from pyarrow import parquet

from locust_llm_core.errors import InputError
from locust_llm_core.workload.files import data_file
from locust_llm_core.workload.files.fitting import fit_profile
from locust_llm_core.workload.files.loading import load_workload
from locust_llm_core.workload.files.logs import reading
from locust_llm_core.workload.files.logs.reading import read_log
from locust_llm_core.workload.profile import Profile


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("logs")

    def saved(*lines, name="log.csv"):
        (folder / name).write_text("\n".join(lines), "utf-8")
        return folder / name

    saved.log = folder / "log.csv"
    return saved


def fit(path):
    return fit_profile(read_log(path), "fitted", "{}={}".format).yaml


def rate_in(text):
    return float(re.search(r"--rate (\S+)", text)[1])


def fitted(saved, times, inputs, outputs):
    rows = (f"{t:.6f},{i},{o}" for t, i, o in zip(times, inputs, outputs, strict=True))
    text = fit(saved("time_s,input_tokens,output_tokens", *rows))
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
        ['{"timestamp": 0.5, "hash_ids": [1]}', '{"timestamp": 90.5, "hash_ids": [2]}'],
        ['{"timestamp": 1, "hash_ids": [], "parent_chat_id": -1}', '{"timestamp": 91}'],
        ['{"timestamp": 1740837909, "hash_ids": [1]}', '{"timestamp": 1740837999}'],
        ["time", "20250301140500", "20250301140630"],
        ["time", "2025-03-01 14:05:00 +0000 UTC", '"Mar 1, 2025 2:06:30 PM"'],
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
        (["time", "14:05:00", "14:06:00"], "is not a date and time"),
        (["time", "2025-03-01 10:00 CST", "2025-03-01 11:00 CST"], "is not a date and time"),
        (["time_s", "1740837909250", "1740837999250"], "too large for its unit.*time_ms: time_s"),
        (["timestamp,hash_ids", "0,[1]", "1,[2]"], "1,000 requests a second.*time_s: timestamp"),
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
    for found in (workload.parts[0].input_tokens, workload.parts[0].output_tokens):
        assert [found.quantile(0.5), found.quantile(0.95), found.mean] == pytest.approx(
            [*np.percentile(lengths, [50, 95]), lengths.mean()], rel=0.02
        )


@settings(max_examples=50)
@given(st.lists(st.integers(1, 100_000), min_size=1))
def test_any_lengths_fit_a_valid_profile_with_the_same_range(saved, lengths):
    found = fitted(saved, range(len(lengths)), lengths, lengths)[1].parts[0].input_tokens
    assert (found.quantile(0), found.largest) == (min(lengths), max(lengths))


@pytest.mark.parametrize(
    ("cv", "process"), [(0.01, "constant"), (1, "poisson"), (0.5, "gamma"), (3, "gamma")]
)
@pytest.mark.parametrize("whole_seconds", [False, True])
def test_a_fit_finds_the_rate_and_burstiness_even_from_rounded_times(
    saved, cv, process, whole_seconds
):
    times = np.random.default_rng(1).gamma(cv**-2, cv**2 / 4, 10_000).cumsum()
    text, workload = fitted(saved, times // 1 if whole_seconds else times, *[[50] * 10_000] * 2)
    assert rate_in(text) == pytest.approx(4, rel=0.05)
    assert workload.process == process
    assert process != "gamma" or workload.cv == pytest.approx(cv, rel=0.12)


def test_no_rate_is_fitted_to_a_sweep_of_several_loads(saved):
    rows = (f"{n // 20},{n},50,5" for n in range(40))
    text = fit(saved("cell,sent_at,input_tokens,output_tokens", *rows))
    assert "No rate was fitted: the log mixes the loads of 2 cells" in text


USAGE = {"prompt_tokens": 300, "completion_tokens": 40}


@pytest.mark.parametrize(
    "lines",
    [
        ["arrived_at,num_prefill_tokens,num_decode_tokens", "0.0,300,40"],
        ["Timestamp,Model,Request tokens,Response tokens,Total tokens", "5,a,300,40,340"],
        ["id,usage", '1,"{}"'.format(json.dumps(USAGE).replace('"', '""'))],
        [json.dumps({"response": {"status_code": 200, "body": {"usage": USAGE}}, "error": None})],
        [json.dumps({"ts": 1, "message": json.dumps({"usage": USAGE})})],
        [json.dumps({"usageMetadata": {"promptTokenCount": 300, "candidatesTokenCount": 40}})],
        [json.dumps({"gen_ai.usage.input_tokens": 300, "gen_ai.usage.output_tokens": 40})],
        ["promptTokenCount,candidatesTokenCount,thoughtsTokenCount", "300,10,30"],
        ["input_tokens,output_tokens,requests", "300,40,1"],
        ["input_tokens,cache_read_input_tokens,output_tokens", "20,280,40"],
        ["input_tokens,cache_read_input_tokens,output_tokens", "300,280,40"],
    ],
    ids=lambda lines: lines[0][:40],
)
def test_lengths_are_found_wherever_gateways_put_them(saved, lines):
    log = read_log(saved(*lines))
    assert (log.input_tokens, log.output_tokens) == ([300], [40])


def test_a_usage_export_is_not_taken_for_single_requests(saved):
    with pytest.raises(InputError, match=r"line 2.* add up 120 requests"):
        read_log(saved("input_tokens,output_tokens,num_model_requests", "36000,4800,120"))


def test_a_log_reads_alike_gzipped_and_as_parquet(saved):
    start = np.datetime64("2025-03-01T14:05:09.250")
    times = start + np.array([0, 1500], "timedelta64[ms]")
    parquet.write_table(pyarrow.table({"ts": times, "usage": [USAGE] * 2}), saved(name="a.parquet"))
    text = "ts,isl,osl\n0,300,40\n1.5,300,40"
    (path := saved(name="a.csv.gz")).write_bytes(gzip.compress(text.encode()))
    for log in map(read_log, (path, path.with_name("a.parquet"))):
        assert (log.at_s, log.input_tokens, log.output_tokens) == ([0, 1.5], [300] * 2, [40] * 2)


@pytest.mark.parametrize(
    "failure",
    [
        {"output_tokens": 0},
        {"output_tokens": None},
        {"status": "done", "status_code": 429},
        {"status": "rate_limited"},
        {"error": {"message": "overloaded"}},
        {"success": False},
    ],
    ids=str,
)
def test_failed_requests_stay_out_of_the_lengths_the_rate_and_the_bursts(saved, failure):
    good = [{"ts": n / 2, "input_tokens": 50, "output_tokens": 5, "error": ""} for n in range(41)]
    bad = [
        {"ts": 30 + n / 100, "input_tokens": 9000, "output_tokens": 1} | failure for n in range(60)
    ]
    text = fit(saved(*map(json.dumps, good + bad)))
    assert yaml.safe_load(text) == {
        "name": "fitted",
        "input_tokens": 50,
        "output_tokens": 5,
        "arrivals": "constant",
    }
    assert (rate_in(text), "60 of 101 requests" in text) == (2, True)


@pytest.mark.parametrize("spell", [str, "2025-03-01 10:00:{:02}".format])
def test_a_few_bad_rows_are_skipped_and_counted(saved, spell):
    rows = [f"{spell(second)},50,5" for second in range(30)]
    bad = ["Total,1500,150", ",50,5", f"{spell(1)},many,5", f"{spell(2)},50,5,6"]
    log = read_log(saved("time_s,input_tokens,output_tokens", *bad, *rows))
    assert (log.at_s, log.input_tokens) == (list(range(30)), [50] * 30)
    assert "skipped 4 bad rows of 34" in log.notes[0]


@pytest.mark.parametrize(("cv", "process"), [(1, "poisson"), (3, "gamma")])
def test_a_clock_that_ticks_coarsely_neither_makes_bursts_nor_hides_them(saved, cv, process):
    generator = np.random.default_rng(2)
    ticks = generator.gamma(cv**-2, cv**2 / 3, 1500).cumsum() // 3
    times = ticks * 3 - 0.001 * (ticks % 3 == 2)
    text, workload = fitted(saved, times, *[[50] * 1500] * 2)
    assert (workload.process, "in steps of 3 s" in text) == (process, True)
    trace = load_workload(Profile(name="t", arrivals={"process": "trace", "path": saved.log}))
    assert "sent in bursts" in trace.notes[0]


def test_no_rate_is_fitted_to_times_that_look_like_milliseconds(saved):
    rows = (f"{500 * number},50,5" for number in range(30))
    text = fit(saved("timestamp,input_tokens,output_tokens", *rows))
    assert ("--rate" in text, "{time_ms: timestamp}" in text) == (False, True)


def test_a_trace_can_name_its_columns_and_their_unit(saved):
    path = saved("at,a,b,input_tokens", "1000,300,40,1", "2500,500,90,1")
    columns = {"time_ms": "at", "input_tokens": "a", "output_tokens": "b"}
    arrivals = {"process": "trace", "path": path, "columns": columns}
    trace = load_workload(Profile(name="t", arrivals=arrivals)).trace
    assert (trace.at_s, trace.input_tokens, trace.output_tokens) == ([0, 1.5], [300, 500], [40, 90])
    for mistake, message in (({"status": "c"}, "no column 'c'"), ({"inputs": "a"}, "not what")):
        with pytest.raises(InputError, match=message):
            read_log(path, columns | mistake)


def test_of_a_large_log_only_the_start_is_read(saved, monkeypatch):
    monkeypatch.setattr(data_file, "WHOLE_BYTES", 100)
    monkeypatch.setattr(reading, "START_ROWS", 3)
    log = read_log(saved(*(json.dumps({"time_s": second}) for second in range(20))))
    assert (log.at_s, "only its first 3 rows" in log.notes[0]) == ([0, 1, 2], True)


@pytest.mark.parametrize(
    "times",
    [
        ["1740837909000", "0", "1740837910000", "1740837911000"],
        ["2025-03-01T10:00:00", "1970-01-01", "2025-03-01T10:00:01", "2025-03-01T10:00:02"],
    ],
)
def test_a_zero_that_stands_for_no_time_does_not_stretch_the_log(saved, times):
    log = read_log(saved("timestamp", *times))
    assert (log.at_s, "skipped 1 bad row" in log.notes[0]) == ([0, 1, 2], True)


def test_no_rate_is_fitted_to_times_that_look_like_durations(saved):
    rows = (f"{took:.2f},50,5" for took in np.random.default_rng(1).uniform(0.5, 3, 100))
    text = fit(saved("time,input_tokens,output_tokens", *rows))
    assert ("--rate" in text, "may hold durations" in text) == (False, True)
