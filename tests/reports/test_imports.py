import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from locust_llm_core.errors import InputError
from locust_llm_reports.advice.comparison import compare
from locust_llm_reports.advice.regressions import check_gate
from locust_llm_reports.advice.results import analyze
from locust_llm_reports.options import ReportOptions
from locust_llm_reports.sources.imported.headings import meaning_of
from locust_llm_reports.sources.loading import load_sources

SWEEP = """concurrency,avg_ttft_s,prefill_tps
1,0.25,4000.5
8,0.5,16000
32,1.5,21000
64,3.125,20500
"""


@pytest.fixture
def load(tmp_path):
    def load(content, name="results.csv", **options):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        (source,) = load_sources([path], ReportOptions.parse(options))
        return source

    return load


def column(source, figure):
    return [cell.figures.get(figure) for cell in source.cells]


def test_a_level_that_failed_only_in_the_candidate_is_a_regression(load):
    table = "users,output tokens/s,status\n1,100,ok\n4,400,ok\n8,{}\nTotal,1,\n"
    before, after = load(table.format("800,ok"), "a.csv"), load(table.format(",failed"), "b.csv")
    (comparison,) = compare(analyze([before, after]))
    assert comparison.advantage.value == 0.5
    assert regressions(before, after) == [(8, "failed")]
    assert regressions(after, before) == []


def regressions(*sources):
    gate = check_gate(sources, findings := analyze(sources), compare(findings), 0.1)
    return [(found.candidate.level, found.figure) for found in gate.regressions]


@pytest.mark.parametrize("label", ["", "mine"])
@pytest.mark.parametrize(
    ("heading", "own", "other", "failed", "levels"),
    [
        ("model", "big", "small", "big", [8]),
        ("workload", "rag", "chat", "rag", [8]),
        ("context length", "4096", "8192", "4k", [8]),
        ("context length", "1200", "1400", "1199", [8]),
        ("chip", "v5e", "v6e", "v5e", [8]),
        ("model", "big", "small", "huge", []),
        ("context length", "4096", "8192", "16384", []),
        ("model", "big", "small", "", []),
    ],
)
def test_a_failed_row_belongs_to_its_own_curve(load, label, heading, own, other, failed, levels):
    rows = [f"{name},{users},{users * 100}" for name in (own, other) for users in (1, 4)]
    table = "\n".join([f"{heading},users,output tokens/s", *rows, f"{failed},8,OOM"])
    findings = analyze([load(table, label=label)])
    assert [result.failed_levels for result in findings] == [levels, []]
    assert [result.next_levels for result in findings] == [() if levels else (8, 16), (8, 16)]


@pytest.mark.parametrize(("heading", "share"), [("error_rate", 0.5), ("error rate %", 0.005)])
def test_an_error_rate_that_could_be_percent_is_a_stated_guess(load, heading, share):
    source = load(f"users,output tokens/s,{heading}\n1,100,0\n4,400,0.5\n")
    assert column(source, "failed_share") == [0, share]
    assert any("as a fraction" in caution for caution in source.cautions) == (share == 0.5)


@pytest.mark.parametrize(
    ("heading", "figure", "scale"),
    [
        ("Concurrent Users", "users", 1),
        ("max_concurrency", "users", 1),
        ("Request rate", "rate", 1),
        ("Context Length", "input_tokens", 1),
        ("avg_output_tokens", "output_tokens", 1),
        ("Output tokens/s", "output_tokens_per_s", 1),
        ("Output token throughput (tok/s)", "output_tokens_per_s", 1),
        ("Total Token throughput (tok/s)", "total_tokens_per_s", 1),
        ("totalTokensPerSecond", "total_tokens_per_s", 1),
        ("PREFILL_TPS", "input_tokens_per_s", 1),
        ("Requests/s", "requests_per_s", 1),
        ("Throughput (req/s)", "requests_per_s", 1),
        ("requests per minute", "requests_per_s", 1 / 60),
        ("Avg TTFT (s)", "ttft_mean_ms", 1000),
        ("avgTtftS", "ttft_mean_ms", 1000),
        ("ttft_p95_ms", "ttft_p95_ms", 1),
        ("Time to first token, 99th percentile [sec]", "ttft_p99_ms", 1000),
        ("Inter-token latency (µs)", "itl_mean_ms", 0.001),
        ("median_e2el_ms", "e2e_p50_ms", 1),
        ("p95E2eMs", "e2e_p95_ms", 1),
        ("p95_latency", "e2e_p95_ms", None),
    ],
)
def test_usual_headings_are_understood(heading, figure, scale):
    meaning = meaning_of(heading)
    assert (meaning.figure, meaning.scale) == (figure, scale)


@pytest.mark.parametrize(
    "heading",
    [
        *("tokens/s per user", "tokens/s/chip", "max_output_tokens_per_s", "std_ttft_ms"),
        *("p75_ttft_ms", "p99.9_ttft_ms", "normalized_throughput", "total_tokens_per_s_low"),
        *("max_concurrent_requests", "batch_duration", "p50 tokens/s", "ttft_min"),
    ],
)
def test_a_near_miss_is_not_taken_for_the_figure(heading):
    assert meaning_of(heading) is None


@given(st.lists(st.sampled_from(["ttft", "p95", "/", "s", "tok", "req", "%", "é", "per", "mean"])))
def test_no_heading_breaks_the_reader(words):
    meaning = meaning_of(" ".join(words))
    assert meaning is None or meaning.figure


@pytest.mark.parametrize(
    "saved",
    [
        SWEEP,
        "Load test, May;;\r\n;;\r\n" + SWEEP.upper().replace(",", ";").replace(".", ","),
        SWEEP.replace(",", "\t").encode("utf-16"),
        "\ufeff" + SWEEP.replace("16000", '"16,000"') + ",,\nAverage,1.3,15375\n",
    ],
)
def test_a_table_reads_alike_however_it_was_saved(load, saved):
    source = load(saved)
    assert [cell.users for cell in source.cells] == [1, 8, 32, 64]
    assert column(source, "ttft_mean_ms") == [250, 500, 1500, 3125]
    assert column(source, "input_tokens_per_s") == [4000.5, 16000, 21000, 20500]
    shape = analyze([source])[0].shape
    assert (shape.knee, shape.interactive, shape.avoid_from) == (32, (1, 8), 64)


def test_a_missing_ttft_costs_only_its_own_level(load):
    assert analyze([load(SWEEP.replace("0.25", "n/a"))])[0].shape.interactive == (8, 8)


def test_lengths_may_be_written_in_thousands(load):
    assert load("users,context,rps\n1,16K,2\n").cells[0].input_tokens == 16000


def test_curves_are_listed_by_their_lengths_as_numbers(load):
    source = load("isl,osl,users,rps\n128,8,1,2\n16,64,1,2\n1024,8,1,2\n16,8,1,2\n")
    lengths = [result.curve.key[1:3] for result in analyze([source])]
    assert lengths == [(16, 8), (16, 64), (128, 8), (1024, 8)]


def test_failed_rows_are_skipped_with_a_note(load):
    source = load("users,output_tps,Status\n1,50,OK.\n2,90,success\n4,,OOM\n8,0,\n16,7,Failed\n")
    assert [cell.users for cell in source.cells] == [1, 2]
    assert any("'OOM'" in note and "line 4, 5, 6" in note for note in source.cautions)


@pytest.mark.parametrize(
    ("table", "figure", "milliseconds"),
    [
        ("users,rps,latency\n1,0.5,2\n8,2,4\n", "e2e_mean_ms", [2000, 4000]),
        ("users,rps,latency\n1,0.5,2000\n8,2,4000\n", "e2e_mean_ms", [2000, 4000]),
        ("users,rps,latency\n1,50,20\n8,200,40\n", "e2e_mean_ms", [20, 40]),
        ("users,rps,ttft\n1,0.5,150\n8,2,300\n", "ttft_mean_ms", [150, 300]),
        (
            "users,isl,prefill_tps,ttft\n1,800,4000,0.2\n8,800,8000,0.5\n",
            "ttft_mean_ms",
            [200, 500],
        ),
        ("users,output_tps,tpot\n1,50,20\n8,200,40\n", "tpot_mean_ms", [20, 40]),
    ],
)
def test_littles_law_settles_a_missing_unit(load, table, figure, milliseconds):
    source = load(table)
    assert column(source, figure) == milliseconds
    assert any("Little's law" in note for note in source.notes)


@pytest.mark.parametrize(
    "table",
    [
        "users,output_tps,ttft\n1,50,20\n8,200,25\n",  # nothing gives a request's length
        "users,rps,ttft\n1,0.03,20\n8,0.2,25\n",  # in 30 s, both 20 s and 20 ms would fit
    ],
)
def test_a_unit_that_stays_open_is_asked_for(load, table):
    with pytest.raises(InputError, match=r"'ttft' names no unit.*--latency-unit"):
        load(table)
    assert column(load(table, latency_unit="ms"), "ttft_mean_ms") == [20, 25]
    assert column(load(table, column="ttft_p95_s=ttft"), "ttft_p95_ms") == [20000, 25000]


@pytest.mark.parametrize(
    ("table", "figure"),
    [
        ("users,throughput,latency_s\n1,0.5,2\n8,2,4\n", "requests_per_s"),
        ("users,throughput,latency\n1,0.5,2\n8,2,4\n", None),
        ("users,throughput,latency_s\n1,50,2\n8,200,4\n", "total_tokens_per_s"),
    ],
)
def test_a_throughput_with_no_unit_is_a_stated_guess_that_settles_nothing_else(load, table, figure):
    if figure is None:
        with pytest.raises(InputError, match="names no unit"):
            load(table)
    else:
        source = load(table)
        assert all(column(source, figure))
        assert "'throughput'" in source.cautions[0]


def test_columns_can_be_named_and_chosen_between(load):
    table = "Threads,rps,qps,wait (ms)\n1,2,3,40\n2,4,5,50\n"
    with pytest.raises(InputError, match="--column users="):
        load(table)
    with pytest.raises(InputError, match="both 'rps' and 'qps'"):
        load(table, column="users=threads")
    source = load(table, column="users=threads\nrequests_per_s=qps\nttft_p95_ms=wait (ms)")
    assert (column(source, "requests_per_s"), column(source, "ttft_p95_ms")) == ([3, 5], [40, 50])


def test_models_lengths_and_other_settings_each_get_their_curve(load):
    rows = (
        f"{model},{length},{tp},{users},{100 * users * tp}"
        for model in "ab"
        for length in (1000, 1100)
        for tp in (1, 4)
        for users in (1, 2)
    )
    findings = analyze([load("model,prompt_tokens,tp,users,prefill_tps\n" + "\n".join(rows))])
    assert {(f.curve.label, f.curve.key.input_tokens) for f in findings} == {
        (f"{model}, tp {tp}", length) for model in "ab" for tp in (1, 4) for length in (1000, 1100)
    }


def test_repeated_trials_are_averaged_and_measured_lengths_do_not_split_a_curve(load):
    source = load("run,users,isl,rps\n1,1,498,2\n2,1,498,4\n1,2,503,5\n2,2,503,7\n")
    assert column(source, "requests_per_s") == [3, 6]
    assert len(analyze([source])) == 1
    assert any("averaged" in note for note in source.notes)


@pytest.mark.parametrize(
    ("heading", "values"),
    [
        ("success_rate", ("1", "1.0", "0.8", "0.5")),
        ("success_rate", ("100%", "100%", "80%", "50%")),
        ("Error rate (%)", ("0", "0.5", "20", "50")),
        ("errors", ("0", "0", "7", "9")),
    ],
)
def test_a_files_failures_lower_the_cap(load, heading, values):
    rows = map(",".join, zip(("1,1", "4,4", "16,9", "64,9"), values, strict=True))
    assert analyze([load(f"users,rps,{heading}\n" + "\n".join(rows))])[0].shape.cap == 4


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        ("", {}, "empty"),
        ("users,ttft_ms\n1,5\n", {}, "a throughput"),
        ("users,rps\n1,2\n2,fast\n", {}, "line 3, column 'rps'.*not a number"),
        ("users,rps\n1,2\n-2,3\n", {}, "line 3.*cannot be users"),
        ("users,rps\n1.5,2\n", {}, "cannot be users"),
        ("users,rps\n1,2\n,3\n", {}, "line 3.*no load"),
        ("users,rps,status\n1,2,failed\n", {}, "no row has a result"),
        ("users,rps\n" + "1,2\n" * 5001, {}, "limit of 5,000"),
        ('{"cells": []}', {}, "not a result of `vllm bench serve`"),
        ('{"request_throughput": 1', {}, "line 1: not JSON"),
        (SWEEP, {"column": ("users=nope",)}, "--column"),
        (SWEEP, {"column": ("user=concurrency",)}, "Did you mean users"),
        (SWEEP, {"latency_unit": "weeks"}, "--latency-unit"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_file_or_flag_is_named_with_its_fix(load, table, options, message):
    with pytest.raises(InputError, match=message):
        load(table, **options)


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
        assert (result.shape.knee, result.thresholds.latency.at_cap_s) == (8, 2.5)


def test_vllm_benchmarks_of_one_level_or_of_two_tokenizers_are_compared(tmp_path):
    rivals = bench_files(tmp_path / "a", bench(2, 8), bench(3, 8))
    models = bench_files(tmp_path / "b", bench(2, 8), bench(3, 8, model="n", prompt=999))
    for paths in (rivals, models):
        (comparison,) = compare(analyze(load_sources(paths, ReportOptions())))
        assert comparison.advantage.value == pytest.approx(1.5, abs=0.01)


def test_the_tail_of_a_short_benchmark_is_not_overload(load):
    # 100 requests at 10 a second take 10 s to send, and the last needs 2.5 s more.
    results = [bench(1.9, rate=2.0), bench(8, rate=10.0), bench(8.5, rate=40.0)]
    source = load(json.dumps(results), "rates.json")
    assert [cell.verdict for cell in source.cells] == ["valid", "valid", "suspect"]
    assert analyze([source])[0].shape.cap == 10


def test_throughput_that_the_chips_cannot_compute_is_flagged(load):
    # 27 billion parameters take about 52 GFLOP a token, and four v6e chips give 3,672 TFLOP/s.
    table = "model,users,prefill_tps\ngoogle/gemma-3-27b-it,1,7000\ngoogle/gemma-3-27b-it,64,350000"
    source = load(table, hardware="v6e-2x2")
    assert column(source, "compute_share") == pytest.approx([0.1, 5], rel=0.05)
    assert [[w.code for w in cell.warnings] for cell in source.cells] == [[], ["beyond_hardware"]]
