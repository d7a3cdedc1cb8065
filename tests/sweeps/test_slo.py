"""Limits on each user's speed, and on the parts of a mix."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from virtual import VirtualRun, slots

from locust_llm_core.errors import InputError
from locust_llm_core.slo import parse_slo
from locust_llm_core.workload.files.loading import load_workload
from locust_llm_reports.content import tables
from locust_llm_reports.options import ReportOptions
from locust_llm_reports.sources.loading import load_sources

MIX = """
name: both
mix:
  - profile: {name: short, input_tokens: 50, output_tokens: 11, slo: e2e_p50<1s}
  - {profile: long.yaml}
  - {profile: long.yaml, weight: 0.001, slo: user_tps>5}
slo: ttft_p50<2s
"""


def by_length(job):
    """A first token after 0.1 s, and then 20 a second."""
    return 0.1, 0.05 * (job.max_tokens - 1)


@pytest.fixture(scope="module")
def mixed_run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mix")
    for name in ("long", "rare"):
        profile = f"name: {name}\ninput_tokens: 50\noutput_tokens: 41\nslo: e2e_p50<3s"
        (folder / f"{name}.yaml").write_text(profile)
    (folder / "mix.yaml").write_text(MIX.replace("long.yaml, w", "rare.yaml, w"))
    server = slots(8, idle_seconds=by_length)
    return VirtualRun(
        folder / "run", server, profile=folder / "mix.yaml", users="4,16", duration=20
    )


@pytest.mark.parametrize(
    ("typed", "read", "column"),
    [
        ("user_tps>20", "user_tps_mean>20", "tpot_mean_ms"),
        ("User-TPS p95 >= 20 tokens/s", "user_tps_p5>20", "tpot_p95_ms"),
        ("user_tps_p1>20", "user_tps_p1>20", "tpot_p99_ms"),
        (" llama3:8b chat : tpot_p50<50ms", "llama3:8b chat:tpot_p50<50ms", "tpot_p50_ms"),
    ],
)
def test_limits_are_read_as_people_type_them(typed, read, column):
    (limit,) = parse_slo(typed).limits
    assert (str(limit), limit.column, limit.limit_ms) == (read, column, 50)


@pytest.mark.parametrize(
    ("typed", "fix"),
    [
        ("user_tps<20", "like user_tps>20"),
        ("ttft_p95>1s", "like ttft_p95<2s"),
        ("user_tps>0", "above 0"),
        ("user_tp>20", "Did you mean user_tps?"),
        ("a:ttft_p95<1s,a:ttft_p95<2s", "a:ttft_p95 is limited twice"),
        ("ttft_p95<1s,", "is not a limit"),
        (",ttft_p95<1s", "is not a limit"),
    ],
)
def test_a_wrong_limit_gets_its_fix(typed, fix):
    with pytest.raises(InputError, match=fix):
        parse_slo(typed)


@settings(max_examples=60, derandomize=True)
@given(st.text('a ,:<>"\\é', min_size=1).map(str.strip).filter(bool))
def test_a_part_of_any_name_is_read_back(name):
    slo = parse_slo("ttft_p95<1s,user_tps>12.5").for_part(name)
    assert parse_slo(str(slo)) == slo


def test_each_part_has_its_own_slo_and_one_with_no_request_is_not_known_to_meet_it(mixed_run):
    result = mixed_run.result()
    assert str(result.slo) == "ttft_p50<2s,short:e2e_p50<1s,long:e2e_p50<3s,rare:user_tps_mean>5"
    assert [result.slo.met_in(cell) for cell in result.curve.cells] == [None, False]


def test_a_parts_limit_judges_that_part_alone_and_shows_in_the_table(mixed_run):
    result = mixed_run.result(slo="short:e2e_p50<1s,user_tps_p5>15")
    light, heavy = result.curve.cells
    assert light.figures["e2e_mean_ms"] > 1000
    assert list(result.slo.shares_used(light).values()) == pytest.approx([0.6, 0.75])
    assert light.figures["goodput_per_s"] == light.figures["requests_per_s"]
    (long,) = (part for part in heavy.parts if part.profile == "long")
    assert heavy.figures["goodput_per_s"] == pytest.approx(long.figures["requests_per_s"], rel=0.1)
    shown = {c.heading: c.values[0] for c in tables.figures(result).columns if not c.detail}
    assert (shown["E2E p50 of short"], shown["User speed p5"]) == ("600 ms", "20.0 tokens/s")
    assert mixed_run.result(slo="user_tps>21").misses_gate


def test_a_limit_on_a_part_that_is_not_there_is_refused(mixed_run, tmp_path):
    with pytest.raises(InputError, match=r"named 'shrot'\. Did you mean short"):
        load_sources([mixed_run.folder], ReportOptions.parse({"slo": "shrot:e2e_p50<1s"}))
    with pytest.raises(InputError, match="--slo: no profile or part"):
        VirtualRun(tmp_path, slots(1), slo="chat:e2e_p50<1s")
    (tmp_path / "mix.yaml").write_text("name: m\nmix: [{profile: rag}]\nslo: chat:e2e_p50<1s")
    with pytest.raises(InputError, match=r"slo: no profile or part .* The names are m, rag"):
        load_workload(tmp_path / "mix.yaml")
