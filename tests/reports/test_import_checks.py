"""A table's columns are set against each other: a misread one stops the import, and no other."""

import heapq
import random
import re
import shlex
import statistics

import pytest

from locust_llm_core.errors import InputError
from locust_llm_reports.advice.results import analyze
from locust_llm_reports.content.outline import outline


def column(source, figure):
    return [cell.figures.get(figure) for cell in source.cells]


def play(seed):
    """Return the true figures of a sweep of finite runs on a server with a few seats."""
    draw = random.Random(seed)
    seats, turns = draw.choice([1, 8, 32]), draw.choice([1, 2, 10])
    spread, think_s = draw.choice([0, 0.3, 0.7]), draw.choice([0, 0, 1, 20])
    rows = []
    for users in draw.choice([(1, 4, 16, 64), (8, 16, 32), (1, 2, 4)]):
        ready, free, done = [0.0] * users, [0.0] * seats, []
        for _ in range(max(8, users * turns)):
            tokens, sent = 2 + round(100 * draw.lognormvariate(0, spread)), heapq.heappop(ready)
            first = max(sent, heapq.heappop(free)) + 0.05
            end = first + (tokens - 1) * (step := 0.02 + 0.0003 * min(users, seats))
            heapq.heappush(free, end)
            heapq.heappush(ready, end + think_s)
            done.append((tokens, first - sent, end - sent))
        tokens, ttft, e2e = zip(*done, strict=True)
        rate, length = len(done) / max(free), statistics.mean(tokens)
        rows.append(
            {
                "users": users,
                "output tokens/s": round(rate * length, 1),
                "requests": len(done),
                "rps": round(rate, 2),
                "input tokens": 400,
                "output tokens": round(length),
                "total tokens/s": round(rate * (400 + length)),
                "mean TTFT (s)": round(statistics.mean(ttft), 3),
                "TPOT (ms)": round(step * 1e3, 1),
                "mean latency (s)": round(statistics.mean(e2e), 2),
                "median latency (s)": round(statistics.median(e2e), 2),
                "p99 latency (s)": round(max(e2e), 2),
            }
        )
    names = [name for index, name in enumerate(rows[0]) if index < 2 or draw.random() < 0.6]
    return [{name: row[name] for name in names} for row in rows]


def as_csv(rows):
    return "\n".join(",".join(map(str, line)) for line in [rows[0], *(r.values() for r in rows)])


def test_a_consistent_table_is_never_refused_or_changed(load):
    for seed in range(150):
        rows = play(seed)
        cells = sorted(load(as_csv(rows)).cells, key=lambda cell: cell.users)
        read = [(cell.users, cell.figures["output_tokens_per_s"]) for cell in cells]
        assert read == [(row["users"], row["output tokens/s"]) for row in rows], seed


def flags_in(error):
    quoted = re.findall(r"--column ('[^']*'|[\w=/]+)", str(error.value))
    return [shlex.split(each)[0] for each in quoted]


@pytest.mark.parametrize(
    ("table", "flag", "figure", "right"),
    [
        (  # all tokens, under the heading of the output
            "users,isl,osl,rps,output tokens/s\n1,900,100,0.5,500\n8,900,100,3.5,3500",
            "total_tokens_per_s=output tokens/s",
            "total_tokens_per_s",
            [500, 3500],
        ),
        (  # the output of all users, called a total
            "users,isl,osl,latency_s,total tok/s\n1,900,100,2,50\n8,900,100,2.5,320",
            "output_tokens_per_s=total tok/s",
            "requests_per_s",
            [0.5, 3.2],
        ),
        (
            "users,rps,latency (s)\n1,0.5,2000\n8,3.2,2500",
            "e2e_mean_ms=latency (s)",
            "e2e_mean_ms",
            [2000, 2500],
        ),
        (
            "users,rps,latency (ms)\n1,0.5,2\n8,3.2,2.5",
            "e2e_mean_s=latency (ms)",
            "e2e_mean_ms",
            [2000, 2500],
        ),
        (
            "users,decode tok/s,osl,latency_s\n1,52,100,2\n8,42,100,2.5\n32,26,100,4",
            "tokens_per_s_per_user=decode tok/s",
            "output_tokens_per_s",
            [50, 320, 800],
        ),
        (
            "users,tok/s,tpot_ms,ttft_ms\n1,50,20,90\n8,40,25,120\n32,25,40,300",
            "tokens_per_s_per_user=tok/s",
            "output_tokens_per_s",
            [50, 320, 800],
        ),
        (
            "Threads,RPS,output tok/s\n1,0.5,50\n8,3.2,320",
            "users=Threads",
            "requests_per_s",
            [0.5, 3.2],
        ),
        (
            "N,RPS,output tok/s,latency_s\n1,0.5,50,2\n8,3.2,320,2.5",
            "users=N",
            "requests_per_s",
            [0.5, 3.2],
        ),
        (
            "batch,Request rate,output tok/s\n1,0.47,47\n8,3.21,321",
            "users=batch",
            "output_tokens_per_s",
            [47, 321],
        ),
        ("users,rps,Timeouts\n1,1,0\n8,7,12", "failed=Timeouts", "failed", [0, 12]),
        ("users,rps,HTTP 429\n1,1,0\n8,7,12", "failed=HTTP 429", "failed", [0, 12]),
        (
            "users,rps,timeout rate\n1,1,0\n8,7,5%",
            "failed_share=timeout rate",
            "failed_share",
            [0, 0.05],
        ),
        ("users,rps,Success\n1,1,100\n8,7,90", "success_share=Success", "failed_share", [0, 0.1]),
        ("users,rps,requests,ok\n1,1,8,8\n8,7,64,60", "completed=ok", "failed", [0, 4]),
        ("users,rps,error\n1,1,\n8,7,engine died", "status=error", "requests_per_s", [1]),
    ],
)
def test_the_flag_that_a_refusal_names_gives_the_right_figures(load, table, flag, figure, right):
    with pytest.raises(InputError) as error:
        load(table)
    suggested, *_, other = flags_in(error)
    assert suggested == flag
    assert column(load(table, column=flag), figure) == pytest.approx(right)
    assert load(table, column=other).cells  # the user's word that it was right settles it too


@pytest.mark.parametrize(
    ("table", "finding"),
    [
        ("users,osl,rps,output tokens/s\n1,100,0.5,6\n8,100,3.2,40", "make 320 tokens/s, not 40"),
        ("users,rps,latency_s\n1,4,2\n8,26,2.5", "keep 65 in flight, but the load is 8"),
        ("rate,rps\n1,8\n2,16", "16 requests/s were completed where 2 were offered"),
        ("users,output tok/s,tpot_ms\n1,500,20\n8,3200,25", "at most 320 tokens/s"),
        ("users,rps,ttft_ms,latency_ms\n1,0.5,90,20\n8,3.2,120,25", "first token comes after 120"),
        (
            "users,requests,rps,latency_s\n8,5000,4,2\n64,5000,8,2\n256,5000,8,2",
            "neither think time nor a finite run",
        ),
        ("users,requests,errors,rps\n1,10,0,1\n8,10,70,6", "more failed than were sent"),
    ],
)
def test_columns_that_contradict_each_other_stop_the_import(load, table, finding):
    with pytest.raises(InputError, match=f"disagree.*{finding}") as error:
        load(table)
    assert finding in " ".join(load(table, column=flags_in(error)[-1]).cautions)


def test_one_odd_row_among_many_gets_a_caution(load):
    rows = [f"{users},100,{users},{users * 100}" for users in (1, 2, 4, 8)]
    source = load("\n".join(["users,osl,rps,output tokens/s", *rows, "16,100,9,9000"]))
    assert "disagree on line 6" in source.cautions[0]


def test_one_users_speed_gives_way_to_the_servers_throughput(load):
    table = "users,Generation speed (tok/s),rps,osl\n1,40,0.2,200\n8,35,1.4,200\n32,12,1.9,200\n"
    source = load(table + "64,6,1.95,200")
    assert column(source, "output_tokens_per_s") == pytest.approx([40, 280, 380, 390])
    assert "speed of one user" in source.cautions[0]
    assert analyze([source])[0].shape.knee == 32


@pytest.mark.parametrize(
    ("lengths", "figure"), [("900,100", "output_tokens_per_s"), ("50,50", "total_tokens_per_s")]
)
def test_the_lengths_show_what_bare_tokens_a_second_count(load, lengths, figure):
    source = load(f"users,isl,osl,rps,tokens/s\n1,{lengths},0.5,50\n8,{lengths},3.2,320")
    assert column(source, figure) == [50, 320]


def test_think_time_is_told_and_keeps_the_servers_limit_true(load):
    source = load("users,rps,latency_s\n10,1,2\n50,4.9,2.2\n100,8,4.5\n200,8.2,16.4")
    assert "pause for about 8 s" in source.cautions[0]
    assert column(source, "mean_in_flight") == pytest.approx([2, 10.78, 36, 134.48])


@pytest.mark.parametrize(
    "table",
    [
        "users,rps,errors,timeouts\n1,1,0,0\n8,7,12,9",
        "users,rps,timeouts\n1,1,0\n8,7,0",
        "users,rps,timeout,std err\n1,1,600,0.1\n8,7,600,0.4",
        "users,rps,ok\n1,1,8\n8,7,64",
        "users,rps,peak batch size\n1,1,1\n8,7,8",
        "qps,output tok/s,workers\n1,100,2\n8,700,2",
        "rate,rps,concurrency\n1,1,1.9\n8,7.9,17.4",
    ],
)
def test_a_harmless_column_stops_nothing(load, table):
    assert [cell.level for cell in load(table).cells] == [1, 8]


def test_several_columns_of_failures_add_up(load):
    table = "users,rps,errors,timeouts\n1,1,0,0\n4,4,0,3\n8,7,2,9"
    with pytest.raises(InputError, match="--column failed=errors --column failed=timeouts"):
        load(table)
    assert column(load(table, column="failed=errors\nfailed=timeouts"), "failed") == [0, 3, 11]


def test_rows_that_are_no_repeats_are_not_averaged_in_silence(load):
    with pytest.raises(InputError, match="--column users=threads"):
        load("max_concurrency,threads,rps\n256,1,1\n256,8,7")
    assert "differ by more than half" in load("users,rps\n8,1\n8,7").cautions[0]
    source = load("users,chip,rps\n1,v5e,1\n8,v5e,3\n8,v6e,7")
    assert source.labels == ["results, chip v5e", "results, chip v6e"]


@pytest.mark.parametrize(
    ("heading", "latency_s", "levels"),
    [("num_prompts", "", [8, 32]), ("requests", 4, [8, 32]), ("requests", 16, [8, 128])],
)
def test_users_are_bounded_by_the_requests_of_a_finite_run(load, heading, latency_s, levels):
    source = load(f"users,{heading},rps,latency_s\n8,32,4,2\n128,32,8,{latency_s}")
    assert [cell.users for cell in source.cells] == levels
    assert "requests" in source.cautions[0]


@pytest.mark.parametrize(
    ("heading", "first", "second"), [("model", "a", "b"), ("ISL/OSL", "9/9", "90/9"), ("tp", 1, 2)]
)
def test_a_merged_cell_counts_for_the_rows_below_it(load, heading, first, second):
    table = f"{heading},users,rps\n{first},1,5\n{{0}},4,19\n{second},1,2\n{{1}},4,8"
    merged, whole = load(table.format("", "")), load(table.format(first, second))
    assert [(c.label, c.key) for c in merged.cells] == [(c.label, c.key) for c in whole.cells]
    assert "merged cells" in " ".join(merged.cautions)


@pytest.mark.parametrize("remark", ["40% of requests timed out", "no OOM, but 1.0% errors", "5xx"])
def test_a_remark_that_tells_of_failures_stops_the_import(load, remark):
    table = f'users,rps,notes\n1,5,\n4,19,"{remark}"'
    with pytest.raises(InputError, match=r"line 3: .* tells of failed requests") as error:
        load(table)
    assert len(load(table, column="\n".join(flags_in(error))).cells) == 2


@pytest.mark.parametrize("remark", ["no timeouts or errors", "0% failed", "500 prompts"])
def test_a_harmless_remark_does_not(load, remark):
    assert len(load(f"users,rps,notes\n1,5,\n4,19,{remark}").cells) == 2


def test_a_column_of_replicas_gets_a_caution_until_the_flag_is_given(load):
    table = "users,replicas,rps\n1,4,5\n4,4,19"
    assert "--replicas" in " ".join(load(table).cautions)
    assert not load(table, replicas="4").cautions


def test_sweeps_over_lengths_that_differ_in_their_replies_are_told_apart(load):
    rows = (f"1,{inputs},{outputs},2" for inputs in (64, 999) for outputs in (8, 80))
    source = load("\n".join(["users,isl,osl,rps", *rows]))
    shown = repr(outline([source], analyze([source]), [], None, {}).first_screen)
    assert "length (8 out, users)" in shown and "length (80 out, users)" in shown
