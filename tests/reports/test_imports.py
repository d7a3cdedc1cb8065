import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from made_up_cells import advantage

from locust_llm_core.errors import InputError
from locust_llm_reports.advice.comparison import compare
from locust_llm_reports.advice.regressions import check_gate
from locust_llm_reports.advice.results import analyze
from locust_llm_reports.sources.imported.table.headings import meaning_of

SWEEP = """concurrency,avg_ttft_s,prefill_tps
1,0.25,4000.5
8,0.5,16000
32,1.5,21000
64,3.125,20500
"""


def column(source, figure):
    return [cell.figures.get(figure) for cell in source.cells]


def test_a_level_that_failed_only_in_the_candidate_is_a_regression(load):
    table = "users,output tokens/s,status\n1,100,ok\n4,400,ok\n8,{}\nTotal,1,\n"
    before, after = load(table.format("800,ok"), "a.csv"), load(table.format(",failed"), "b.csv")
    (comparison,) = compare(analyze([before, after]))
    assert advantage(comparison) == 0.5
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
        ("Conc.", "users", 1),
        ("Rate (req/s)", "rate", 1),
        ("Avg Lat.(s)", "e2e_mean_ms", 1000),
        ("TTFT (med)", "ttft_p50_ms", None),
        ("TPOT (ms/tok)", "tpot_mean_ms", 1),
        ("Latency (ms/token)", "tpot_mean_ms", 1),
        ("Output tokens/s (mean ± SD)", "output_tokens_per_s", 1),
        ("Errors (%)", "failed_share", 1),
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


@pytest.mark.parametrize(
    ("heading", "cells", "figure", "expected"),
    [
        ("TTFT", ("850 µs", "90ms", "2.5 s"), "ttft_mean_ms", [0.85, 90, 2500]),
        ("TTFT (ms)", ("40", "1,250.5 ms", "1.5 min"), "ttft_mean_ms", [40, 1250.5, 90000]),
        ("TTFT (s)", ("~0.5", "0.75 ± 0.02", "3 (cold)"), "ttft_mean_ms", [500, 750, 3000]),
        ("TTFT", ("0,5 s", "n/a", "1.250,5 ms*"), "ttft_mean_ms", [500, None, 1250.5]),
        ("Throughput", ("2 req/s", "180 RPM", "4 qps"), "requests_per_s", [2, 3, 4]),
        (
            "Prefill speed",
            ("900 tok/s", "1.5k tok/s", "2K"),
            "input_tokens_per_s",
            [900, 1500, 2e3],
        ),
    ],
)
def test_units_in_cells_are_read(load, heading, cells, figure, expected):
    rows = map(";".join, zip(("c=1;50", "c=4;190", "16 users;600"), cells, strict=True))
    source = load(f"users;output tokens/s;{heading}\n" + "\n".join(rows))
    assert [cell.users for cell in source.cells] == [1, 4, 16]
    assert column(source, figure) == pytest.approx(expected)


def test_bare_cells_do_not_borrow_the_unit_of_their_neighbours(load):
    table = "users,output tokens/s,TTFT\n1,50,90\n4,190,2.5s\n"
    with pytest.raises(InputError, match=r"only some cells of 'TTFT'.*--latency-unit"):
        load(table)
    assert column(load(table, latency_unit="ms"), "ttft_mean_ms") == [90, 2500]


@pytest.mark.parametrize(
    ("table", "lengths"),
    [
        ("users,avg_input_tokens,osl,rps\n1,300.375,20,1.5", (300, 20)),
        ("users,input_tokens,osl,rps\n1,300.375,20,2", (300, 20)),
        ("users;input_tokens;osl;rps\n1;300,375;20;1,5", (300, 20)),
        ("users;input_tokens;osl;rps\n1;4.096;20;1,5", (4096, 20)),
        ("users;input_tokens;osl;rps\n1;4.096;20;2", (4096, 20)),
        ('users,avg_input_tokens,osl,rps\n1,"4,096",20,2', (4096, 20)),
        ("users,ISL/OSL,rps\n1,8k/1k,2", (8000, 1000)),
        ("users,Input,Output,rps\n1,1024 (1K),64 tokens,2", (1024, 64)),
    ],
)
def test_lengths_are_read_as_they_are_meant(load, table, lengths):
    assert load(table).cells[0].key.curve[1:3] == lengths


def test_a_percentage_of_errors_is_no_count(load):
    table = "users,requests,Errors,Errors (%),rps\n1,500,0,0,1\n8,500,30,6,7\n"
    assert column(load(table), "failed") == [0, 30]
    assert column(load(table, column="ignore=Errors"), "failed") == [0, 30]


PAGE = """# Our results

| Setting | Value |
|---|---|
| chip | v6e |

## Short prompts
Users | Output<br>tokens/s | `TTFT` p95
--: | :-: | --
1 | 50.5 | 80 ms
**8** | **[1,200](run.log)** 🏆 | 1.5 s

Throughput rises | then falls.
"""


def test_a_markdown_table_is_read_from_among_prose_and_other_tables(load):
    source = load(PAGE, "README.md")
    assert column(source, "output_tokens_per_s") == [50.5, 1200]
    assert column(source, "ttft_p95_ms") == [80, 1500]
    assert not source.cautions
    with pytest.raises(InputError, match="line 11, column 'TTFT p95': 'slow' is not a number"):
        load(PAGE.replace("1.5 s", "slow"), "README.md")
    with pytest.raises(InputError, match="The nearest has 'Threads'"):
        load(PAGE.replace("Users", "Threads"), "README.md")


def test_each_table_of_a_page_is_a_workload_of_its_own(load):
    more = "\n## {}\n| users | rps |\n|-|-|\n| 1 | {} |\n"
    source = load(PAGE + more.format("Long prompts", 2) + more.format("Draft", "tbd"), "a.md")
    assert [cell.profile for cell in source.cells] == [*["Short prompts"] * 2, "Long prompts"]
    assert "The table at line 21 was skipped" in source.cautions[0]


@pytest.mark.parametrize(("rule", "bar"), [("+-----+-----+", "|"), ("├─────┼─────┤", "│")])
def test_a_table_copied_from_a_terminal_is_read(load, rule, bar):
    lines = [rule, "| Conc. | RPS |", rule, "| 1 | 0.5 |", "| 4 | 1.9 |", rule]
    source = load("\n".join(lines).replace("|", bar), "out.txt")
    assert (column(source, "requests_per_s"), source.cautions) == ([0.5, 1.9], [])


def test_a_list_of_json_records_is_read_by_its_keys(load):
    records = [{"concurrency": users, "output_tps": 40 * users} for users in (1, 2)]
    assert column(load(json.dumps(records), "mine.json"), "output_tokens_per_s") == [40, 80]


def test_a_cell_keeps_how_it_was_run(load):
    table = "users,rate,arrivals,requests,rps\n2,,,16,1\n,2,Constant,90,2\n,4,poisson,80,3.9\n"
    cells = load(table).cells
    assert [(cell.users, cell.rate, cell.arrivals, cell.figures["requests"]) for cell in cells] == [
        (2, None, None, 16),
        (None, 2, "constant", 90),
        (None, 4, "poisson", 80),
    ]


def test_sweeps_with_other_arrivals_are_not_averaged(load):
    rows = (f"{rate},{kind},{rate}" for kind in ("constant", "poisson") for rate in (1, 2))
    curves = [result.curve for result in analyze([load("rate,arrivals,rps\n" + "\n".join(rows))])]
    assert [[cell.arrivals for cell in curve.cells] for curve in curves] == [
        ["constant"] * 2,
        ["poisson"] * 2,
    ]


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
        ("Errors", ("0", "0.5%", "8%", "9 %")),
        ("Failed %", ("0", "0.5", "8", "9")),
        ("Success", ("100%", "99.5%", "90%", "50%")),
        ("Completed", ("8/8", "32 / 32", "120/128 (94%)", "64/512")),
        ("Status", ("✅ 8/8", "✅ 32/32", "120/128", "64/512")),
        ("Errors", ("0/8", "0/32", "8/128", "64/512")),
        ("num_failure", ("0", "0", "7", "9")),
        ("Failures/s", ("0", "0.01", "1", "4")),
    ],
)
def test_a_files_failures_make_its_levels_unsafe(load, heading, values):
    rows = map(",".join, zip(("1,1", "4,4", "16,9", "64,9"), values, strict=True))
    source = load(f"users,rps,{heading}\n" + "\n".join(rows))
    assert [cell.warns("failures") for cell in source.cells] == [False, False, True, True]


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        ("", {}, "empty"),
        ("users,ttft_ms\n1,5\n", {}, "a throughput"),
        ("users,rps\n1,2\n2,fast\n", {}, "line 3, column 'rps'.*not a number"),
        ("users,rps\n1,2\n-2,3\n", {}, "line 3.*cannot be users"),
        ("users,rps\n1.5,2\n", {}, "cannot be users"),
        ("users,rps\n1,2 tok/s\n", {}, "'2 tok/s' is not a number"),
        ("users,rps\n1,2 (9 failed)\n", {}, "not a number"),
        ("users,rps,error rate\n1,2,130\n", {}, "cannot be a share"),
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


def test_throughput_that_the_chips_cannot_compute_is_flagged(load):
    # 27 billion parameters take about 52 GFLOP a token, and four v6e chips give 3,672 TFLOP/s.
    table = "model,users,prefill_tps\ngoogle/gemma-3-27b-it,1,7000\ngoogle/gemma-3-27b-it,64,350000"
    source = load(table, hardware="v6e-2x2")
    assert column(source, "compute_share") == pytest.approx([0.1, 5], rel=0.05)
    assert [[w.code for w in cell.warnings] for cell in source.cells] == [[], ["beyond_hardware"]]
