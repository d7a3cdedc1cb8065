"""What vLLM, SGLang, Locust and `run --vary` write, made up here in their formats."""

import csv
import json
import math

import pytest
from made_up_cells import advantage
from recorded_runs import RecordedRun

from locust_llm_core.errors import InputError
from locust_llm_core.runfolder.records import write_run_info
from locust_llm_reports.advice.comparison import compare
from locust_llm_reports.advice.results import analyze
from locust_llm_reports.options import ReportOptions
from locust_llm_reports.report import write_report
from locust_llm_reports.sources.loading import load_sources


def column(source, figure):
    return [cell.figures.get(figure) for cell in source.cells]


def loaded(*paths):
    return load_sources(paths, ReportOptions())


def bench(done_per_s, users=None, rate="inf", model="org/m", prompt=1000, **more):
    return {
        "date": f"20260101-{users}{rate}",
        "label": None,
        "model_id": model,
        "num_prompts": 100,
        "request_rate": rate,
        "max_concurrency": users,
        "completed": 100,
        "total_input_tokens": 100 * prompt,
        "total_output_tokens": 100 * 101,
        "request_throughput": done_per_s,
        "output_throughput": done_per_s * 101,
        "total_token_throughput": done_per_s * (prompt + 101),
        "max_concurrent_requests": 999,
        "mean_ttft_ms": 500.0,
        "p99_ttft_ms": 900.0,
        "mean_tpot_ms": 20.0,
        "ttfts": [0.5, 0.5],
    } | more


def bench_files(folder, *results):
    folder.mkdir()
    paths = [folder / f"{index}.json" for index in range(len(results))]
    for path, result in zip(paths, results, strict=True):
        path.write_text(json.dumps(result))
    return paths


def test_an_empty_json_file_is_refused(load):
    with pytest.raises(InputError, match="is empty"):
        load("", "result.json")


def test_a_vllm_benchmark_keeps_its_figures(load):
    (cell,) = load(json.dumps(bench(2.0, completed=98, total_input_tokens=98000)), "r.json").cells
    assert (cell.label, cell.users, cell.input_tokens) == ("org/m", 100, 1000)  # all at once
    assert (cell.figures["requests"], cell.figures["failed"], cell.verdict) == (100, 2, "suspect")
    assert (cell.figures["total_tokens_per_s"], cell.figures["ttft_p99_ms"]) == (2202, 900)


def test_vllm_benchmarks_form_one_curve_as_files_a_folder_or_appended_lines(load, tmp_path):
    results = [bench(0.4, 1), bench(3, 8, prompt=1004), bench(3.1, 32)]
    paths = bench_files(tmp_path / "sweep", *results)
    for sources in (
        load_sources(paths, ReportOptions()),
        load_sources([tmp_path / "sweep"], ReportOptions()),
        [load("\n".join(map(json.dumps, results)), "all.json")],
    ):
        (result,) = analyze(sources)
        assert (result.shape.knee, result.curve.at(8).figures["e2e_mean_ms"]) == (8, 2500)


def test_vllm_benchmarks_of_one_level_or_of_two_tokenizers_are_compared(tmp_path):
    rivals = bench_files(tmp_path / "a", bench(2, 8), bench(3, 8))
    models = bench_files(tmp_path / "b", bench(2, 8), bench(3, 8, model="n", prompt=999))
    for paths in (rivals, models):
        (comparison,) = compare(analyze(load_sources(paths, ReportOptions())))
        assert advantage(comparison) == pytest.approx(1.5, abs=0.01)


def test_the_tail_of_a_short_benchmark_is_not_overload(load):
    # 100 requests at 10 a second take 10 s to send, and the last needs 2.5 s more.
    results = [bench(1.9, rate=2.0), bench(8, rate=10.0), bench(8.5, rate=40.0)]
    source = load(json.dumps(results), "rates.json")
    assert [cell.verdict for cell in source.cells] == ["valid", "valid", "suspect"]


def lines_of(*results):
    return "\n".join(map(json.dumps, results))


def test_a_limit_above_the_number_of_prompts_makes_no_knee(load):
    results = [bench(0.4 * min(users, 100) ** 0.9, users) for users in (1, 10, 100, 200, 400)]
    source = load(lines_of(*results), "all.json")
    assert [cell.users for cell in source.cells] == [1, 10, 100]
    assert (column(source, "requests"), column(source, "repeats")) == (
        [100, 100, 300],
        [None, None, 3],
    )
    assert analyze([source])[0].shape.kind == "still_scaling"
    assert "200 as 100, 400 as 100" in source.cautions[0]
    assert "At 100 users, each sent under 3 requests" in source.cautions[1]


@pytest.mark.parametrize(
    "changing", [bench(2, ramp_up_strategy="linear"), bench(2, max_concurrent_requests=9)]
)
def test_a_ramp_or_a_trace_is_no_level(load, changing):
    with pytest.raises(InputError, match="a ramp or a trace has no one level"):
        load(json.dumps(changing), "one.json")
    source = load(lines_of(bench(1, 4), changing), "two.json")
    assert [cell.users for cell in source.cells] == [4]
    assert "line 2: a ramp or a trace" in source.cautions[0]


@pytest.mark.parametrize(
    ("more", "arrivals", "cv"),
    [
        ({}, "poisson", None),
        ({"burstiness": 1.0}, "poisson", None),
        ({"burstiness": math.inf}, "constant", None),
        ({"burstiness": 0.25}, "gamma", 2),
    ],
)
def test_burstiness_gives_the_arrivals(load, more, arrivals, cv):
    rate, users = load(lines_of(bench(2, rate=2.0, **more), bench(2, 8, **more)), "a.json").cells
    assert (rate.arrivals, rate.figures.get("arrivals_cv"), users.arrivals) == (arrivals, cv, None)


def test_with_a_rate_and_a_limit_the_load_is_the_one_that_held(load):
    results = [bench(0.4, 1, 5.0), bench(3.2, 8, 5.0), bench(4.5, 64, 5.0), bench(4.5, 99, 5.0)]
    cells = load(lines_of(*results), "a.json").cells
    assert [(cell.users, cell.rate) for cell in cells] == [(1, None), (8, None), (None, 5)]
    source = load(lines_of(bench(1, 8, 1.0), bench(3.2, 8, 5.0)), "b.json")
    assert [cell.rate for cell in source.cells] == [1, 5]
    assert "At the rate 5, the benchmark reached its own limit of 8" in source.cautions[0]


def write_sweep(folder, seats=(8, 32), levels=(1, 8, 32)):
    everything = []
    for seqs in seats:
        for users in levels:
            inner = folder / f"SERVE--max_num_seqs={seqs}-BENCH--max-concurrency={users}"
            inner.mkdir(parents=True)
            own = {"backend": "openai", "duration": 9.5, "max_num_seqs": seqs}
            own["max-concurrency"] = users
            runs = [bench(min(users, seqs) + n / 5, users, run_number=n, **own) for n in (0, 1)]
            for number, run in enumerate(runs):
                (inner / f"run={number}.json").write_text(json.dumps(run, indent=4))
            (inner / "warmup.json").write_text(json.dumps(bench(99, users, run_number=-1, **own)))
            (inner / "summary.json").write_text(json.dumps(runs, indent=4))
            everything += runs
    with (folder / "summary.csv").open("w", newline="") as file:
        writer = csv.DictWriter(file, ["", *everything[0]])
        writer.writeheader()
        writer.writerows({"": number} | run for number, run in enumerate(everything))
    return folder


@pytest.mark.parametrize("named", ["sweep", "sweep/*", "sweep/*/*.json", "sweep/summary.csv", ""])
def test_a_vllm_sweep_reads_alike_however_it_is_named(tmp_path, named):
    write_sweep(tmp_path / "sweep")
    (source,) = loaded(*(tmp_path.glob(named) if named else [tmp_path]))
    curves = {result.curve.label: result.curve.cells for result in analyze([source])}
    assert {label: [c.figures["requests_per_s"] for c in curves[label]] for label in curves} == {
        "org/m, max_num_seqs 8": pytest.approx([1.1, 8.1, 8.1]),
        "org/m, max_num_seqs 32": pytest.approx([1.1, 8.1, 32.1]),
    }
    assert set(column(source, "requests")) == {200}


def test_a_sweep_of_settings_at_one_load_is_compared(tmp_path):
    (comparison,) = compare(analyze(loaded(write_sweep(tmp_path, levels=[32]))))
    assert advantage(comparison) == pytest.approx(32.1 / 8.1)


def test_a_sweep_that_failed_at_a_level_says_so(tmp_path):
    folder = write_sweep(tmp_path, levels=(1, 8))
    (inner := folder / "SERVE--max_num_seqs=32-BENCH--max-concurrency=64").mkdir()
    failure = {"error_type": "CalledProcessError", "serve_overrides": {"max_num_seqs": 32}}
    failure["bench_overrides"] = {"max-concurrency": 64}
    (inner / "run=0.failure.json").write_text(json.dumps(failure))
    assert [result.failed_levels for result in analyze(loaded(folder))] == [[], [64]]


def test_a_report_never_replaces_the_summary_of_a_sweep(tmp_path):
    with pytest.raises(InputError, match="would replace"):
        write_report([write_sweep(tmp_path)], tmp_path, ReportOptions())


def test_stray_files_in_a_folder_are_skipped_with_a_word(tmp_path):
    folder = tmp_path / "results"
    bench_files(folder, bench(0.4, 1), bench(3, 8))
    (folder / "0.pytorch.json").write_text('[{"benchmark": {"name": "vLLM"}}]')
    (folder / "cut.json").write_text('{"request_rate": 4, "reque')
    (folder / "server.log").write_text("started")
    for paths in ([folder], sorted(folder.glob("*.json"))):
        (source,) = loaded(*paths)
        assert [cell.users for cell in source.cells] == [1, 8]
        assert "0.pytorch.json" in source.notes[-1]
        assert "cut.json, line 1: not JSON" in source.cautions[0]
    assert "server.log" in loaded(folder)[0].notes[-1]


def test_a_folder_with_no_results_is_refused(tmp_path):
    (tmp_path / "config.json").write_text('{"concurrency": 8, "qps": 2}')
    with pytest.raises(InputError, match="no file in it is a table of results"):
        loaded(tmp_path)


def sglang(users, done_per_s, completed=64, rate=math.inf, **more):
    return {
        "tag": None,
        "backend": "sglang",
        "dataset_name": "random",
        "request_rate": rate,
        "max_concurrency": users,
        "random_input_len": 1024,
        "server_info": {"model_path": "org/m", "api_key": "sk-secret"},
        "completed": completed,
        "total_input_tokens": 500 * completed,
        "total_output_tokens": 50 * completed,
        "request_throughput": done_per_s,
        "input_throughput": 500 * done_per_s,
        "output_throughput": 50 * done_per_s,
        "total_throughput": 550 * done_per_s,
        "mean_e2e_latency_ms": 1900.0,
        "p99_e2e_latency_ms": 2500.0,
        "concurrency": 1.9 * done_per_s,
    } | more


def test_sglang_results_keep_their_figures(load):
    results = [
        sglang(4, 2),
        sglang(None, 10),
        sglang(None, 3, rate=3.0),
        sglang(8, 1, rate="trace"),
    ]
    source = load(lines_of(*results), "out.jsonl")
    assert [(c.label, c.users, c.rate, c.input_tokens) for c in source.cells] == [
        ("org/m", 4, None, 500),
        ("org/m", 64, None, 500),
        ("org/m", None, 3, 500),
    ]
    assert column(source, "mean_in_flight") == pytest.approx([3.8, 19, 5.7])
    assert column(source, "total_tokens_per_s") == [1100, 5500, 1650]
    assert column(source, "e2e_p99_ms") == [2500] * 3
    assert "sk-secret" not in repr(source)


@pytest.mark.parametrize(
    ("name", "more", "failed"),
    [
        ("out.jsonl", {}, [0, 24]),
        ("sglang_0412_80_1024_64.jsonl", {}, [16, 40]),
        ("out.jsonl", {"errors": [""] * 70}, [6, 30]),
    ],
)
def test_failures_that_sglang_does_not_count_are_found(load, name, more, failed):
    source = load(lines_of(sglang(4, 2, **more), sglang(16, 6, completed=40, **more)), name)
    assert column(source, "failed") == failed


def history(steps, *, extra=(), reset=False):
    """Each step is users, seconds, and the requests, failures and latency of each second."""
    header = "Timestamp,User Count,Type,Name,Requests/s,Failures/s,50%,Total Request Count,"
    lines = [header + "Total Failure Count,Total Average Response Time"]
    now, requests, failed, spent = 1_700_000_000, 0, 0, 0
    for users, seconds, each_second in steps:
        for second in range(seconds):
            if reset and second == 1:
                requests = failed = spent = 0
            ended, failing, ms = each_second(second)
            now, requests, failed = now + 1, requests + ended, failed + failing
            spent += ended * ms
            rest = f"{failed},{spent / (requests or 1)}"
            counts = dict.fromkeys(extra, requests) | {",Aggregated": requests * (len(extra) or 1)}
            lines += (f"{now},{users},{name},0.5,0,N/A,{n},{rest}" for name, n in counts.items())
    return "\n".join(lines)


STEPS = [
    (0, 1, lambda _: (0, 0, 0)),
    (2, 40, lambda _: (1, 0, 2000)),
    (9, 2, lambda _: (1, 0, 2000)),
    (16, 45, lambda second: (0 if second % 8 else 16, 0, 8000)),  # they end in waves
    (64, 40, lambda _: (20, 18, 3200)),
    (128, 40, lambda _: (50, 50, 10)),
    (256, 90, lambda _: (0, 0, 0)),
]


@pytest.mark.parametrize(
    "form", [{}, {"reset": True}, {"extra": ["POST,/chat", "POST,ttft", "METRIC,length"]}]
)
def test_locusts_history_gives_each_level_that_was_held(load, form):
    source = load(history(STEPS, **form), "test_stats_history.csv")
    assert [cell.users for cell in source.cells] == [2, 16, 64]
    assert column(source, "requests_per_s") == pytest.approx([1, 2, 2])
    assert column(source, "e2e_mean_ms") == pytest.approx([2000, 8000, 3200])
    shares = [cell.figures["failed"] / cell.figures["requests"] for cell in source.cells]
    assert shares == [0, 0, 0.9]
    assert analyze([source])[0].failed_levels == [128, 256]


def test_a_locust_ramp_is_no_level(load):
    with pytest.raises(InputError, match="A ramp is no level"):
        load(history([(users, 1, lambda _: (3, 0, 900)) for users in range(1, 60)]))


def test_locusts_folder_is_read_by_its_history(tmp_path):
    (tmp_path / "a_stats_history.csv").write_text(history(STEPS))
    (tmp_path / "a_stats.csv").write_text("Type,Name,Request Count,Requests/s\n,Aggregated,9,1\n")
    (source,) = loaded(tmp_path)
    assert (len(source.cells), source.notes[-1][-12:]) == (3, "a_stats.csv.")
    with pytest.raises(InputError, match=r"Name a_stats_history\.csv"):
        loaded(tmp_path / "a_stats.csv")


@pytest.mark.parametrize("inside", [".", "trials"])
def test_a_folder_of_runs_is_compared_in_the_order_of_their_starts(tmp_path, inside):
    for started, seats in enumerate((8, 4)):
        run = RecordedRun(tmp_path / inside / f"seqs-{seats}", f"SEQS={seats}", seats=seats)
        run.info.started_at += started
        run.sweep(16, window_s=4)
        write_run_info(run.folder, run.info)
    RecordedRun(tmp_path / inside / "seqs-2", "SEQS=2")
    (tmp_path / inside / "seqs-0").mkdir()
    (tmp_path / inside / "seqs-0" / "server.log").write_text("cannot start")
    (tmp_path / "summary.json").write_text('{"curves": []}')
    sources = loaded(tmp_path)
    assert [source.labels for source in sources] == [["SEQS=8"], ["SEQS=4"]]
    assert sources[0].cautions == ["Left out, with no finished cell: seqs-0, seqs-2."]
    (comparison,) = compare(analyze(sources))
    assert comparison.differences[0].ratios[comparison.figure].value == pytest.approx(0.5, rel=0.1)
