import contextlib
import json
import re

import msgspec
import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from locust_llm_core.errors import InputError
from locust_llm_core.workload.files.loading import builtin_names, find_profile, load_workload
from locust_llm_core.workload.preview import preview
from locust_llm_core.workload.profile import FIELDS, Profile
from locust_llm_core.workload.workload import Workload

BASE = "name: test\ninput_tokens: 1200\noutput_tokens: 150\n"
LENGTH = "name: test\noutput_tokens: 150\n\ninput_tokens: "
FULL = {
    "name": "café",
    "input_tokens": {"distribution": "lognormal", "median": 1200, "p95": 4000, "max": 8000},
    "output_tokens": {"distribution": "histogram", "bins": {"10-99": 1, "100": 2.5}},
    "system_prompt": "Answer: briefly.",
    "shared_prefix": {"tokens": 100, "count": 4},
    "turns": 3,
    "followup_tokens": {"distribution": "uniform", "min": 5, "max": 50},
    "think_time": {"min": 0.5, "max": "2s"},
    "endpoint": "chat",
    "ignore_eos": False,
    "sampling": {"temperature": 0, "top_k": -1},
    "extra_body": {"stop": ["1", "no"], "a": {"b": None, "c": 1.5, "d": 2, "e": True}},
    "headers": {"X-Tenant": "blue"},
    "arrivals": {"process": "gamma", "cv": 2},
    "slo": "ttft_p95<1.2s",
}


@pytest.fixture(scope="module")
def load(tmp_path_factory):
    path = tmp_path_factory.mktemp("profiles") / "p.yaml"

    def load(content):
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_workload(path)

    return load


def test_the_built_ins_are_commented_and_go_by_their_own_names():
    expected = (
        "adapters agent bursty chat classification context embeddings generation images mixed "
        "prefixes rag structured summarization"
    )
    assert " ".join(builtin_names()) == expected
    for name in builtin_names():
        assert find_profile(name).read_text().startswith("# ")
        assert preview(load_workload(name)).startswith(f"{name} is valid.")


@pytest.mark.parametrize(
    ("name", "lengths"),
    [("classification", (4000, 10)), ("generation", (500, 1000)), ("context", (4096, 1))],
)
def test_the_studies_built_ins_keep_their_lengths(name, lengths):
    workload = load_workload(name)
    assert (workload.input_tokens, workload.output_tokens) == lengths


def test_yaml_json_and_python_give_one_workload_that_can_be_sent_to_a_worker(load):
    workload = load_workload(Profile(**FULL))
    assert workload.parts[0].body == FULL["sampling"] | FULL["extra_body"]
    assert load(yaml.safe_dump(FULL)) == load(json.dumps(FULL)) == workload
    assert msgspec.msgpack.decode(msgspec.msgpack.encode(workload), type=Workload) == workload


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_profile_saved_on_windows_reads_like_a_clean_one(load, encoding):
    text = yaml.safe_dump(FULL, allow_unicode=True)
    assert load(text.replace("\n", " \r\n").encode(encoding)) == load(text)


@pytest.mark.parametrize("spelling", ["4k", "4K", "4,000", "4_000", "'4000'", "04000"])
def test_thousands_may_be_spelt_in_any_usual_way_even_between_braces(load, spelling):
    uniform = f"{{distribution: uniform, min: {spelling}, max: {spelling}}}"
    histogram = f"{{distribution: histogram, bins: {{{spelling}: 1}}}}"
    for value in (spelling, uniform, histogram):
        assert load(LENGTH + value).input_tokens == 4000


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("name: m\nmix:\n- profile: chat\n  model: sql", "belongs in the part's profile"),
        (BASE + "think_tme: 2", "think_tme: unknown field. Did you mean think_time?"),
        (BASE + "input_tokens: 5", "'input_tokens' is set on line 2 too"),
        (BASE + "turns:", "turns: has no value"),
        (BASE + "turns: 0", "turns: 0 is out of range"),
        (BASE + "think_time: -1", "think_time: '-1' is not a duration"),
        (BASE + "think_time: {min: 2, max: 1}", "think_time.min: is above max"),
        (BASE + "followup_tokens: 9", "followup_tokens: needs turns above 1"),
        (BASE + "turns: 2\nendpoint: completions", "turns: a conversation needs the chat"),
        (BASE + "shared_prefix: {tokens: 1200}", "shared_prefix: 1,200 tokens do not fit"),
        (BASE + "arrivals: poison", "Did you mean poisson?"),
        (BASE + "arrivals: gamma", "arrivals: cv is missing"),
        (BASE + "arrivals: {process: constant, cv: 2}", "cv: applies only to process: gamma"),
        (BASE + "arrivals: {process: trace, path: no.csv}", "no.csv: there is no such file"),
        (BASE + "sampling: {top_p: 2}", "sampling.top_p: '2' is not a number from"),
        (BASE + "sampling: {temperature: 0,7}", "'0,7' is not a number"),
        (BASE + "extra_body: {max_tokens: 5}", "Use output_tokens"),
        (BASE + "headers: {Authorization: x}", "The key comes from OPENAI_API_KEY"),
        (BASE + 'headers: {A: "x\\r\\nB: y"}', "must be one line of ASCII"),
        (BASE + "slo: ttft_p96<1s", "slo: unknown figure 'ttft_p96'. Did you mean"),
        (BASE + "\tturns: 2", "Use spaces, not tabs"),
        (BASE + "```", "Remove the ``` lines"),
        (BASE + "turns: !!python/name:len", "YAML tags (!) are not allowed"),
        (BASE + "extra_body: " + "[" * 5000, "past the limit of 32 levels"),
        (BASE + "extra_body: &a {b: *a}", "past the limit of 32 levels"),
        (LENGTH + "-5", "input_tokens: -5 is out of range"),
        (LENGTH + "4.000", "'4.000' is not a whole number"),
        (LENGTH + "5\ndataset: a.txt", "input_tokens: cannot go with dataset"),
        (LENGTH + "{min: 1, max: 2}", "distribution is missing"),
        (LENGTH + "{distribution: uniform, min: 9, max: 2}", "min: 9 is above max"),
        (LENGTH + "{distribution: normal, mean: 9}", "stddev is missing"),
        (LENGTH + "{distribution: normal, mean: 9, p95: 20}", "takes mean and stddev"),
        (LENGTH + "{distribution: normal, mean: 9, stddev: 1, min: 10}", "9 lies outside"),
        (LENGTH + "{distribution: lognormal, median: 9, p95: 9}", "must be above the median"),
        (LENGTH + "{distribution: histogram, bins: {1-9: 1, 5-20: 1}}", "overlap"),
        (LENGTH + "{distribution: histogram, bins: {1-9: 0}}", "is not a number above 0"),
        (LENGTH + "{distribution: histogram, bins: {1-9: 1}, min: 50}", "lies outside"),
        ("name: m\n\n\nturns: 2\nmix: [{profile: rag}]", "does not apply to a mix"),
        ("name: m\nmix:\n- profile: rag\n- profile: rag", "two parts are named rag"),
        ("name: m\nmix:\n- profile: rag\n- profile: p.yaml", "a mix cannot hold a mix"),
        ("name: m\nmix:\n- profile: rag\n- profile: chatt", "Did you mean chat?"),
        ("name: m\nmix:\n- profile: rag\n  weight: 0", "mix.1.weight: '0' is not a number"),
    ],
    ids=lambda value: value[-30:],
)
def test_a_mistake_is_named_with_its_file_and_line(load, text, message):
    with pytest.raises(InputError, match=rf"p\.yaml, line 4: .*{re.escape(message)}"):
        load(text)


def test_a_no_break_space_is_named_as_the_cause(load):
    with pytest.raises(InputError, match="Line 1 has a no-break space"):
        load(BASE.replace("name: ", "name:\xa0"))


def test_aliases_work_until_they_expand_past_the_limit(load):
    def lists(levels):
        rows = [f"  a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 10)}]" for n in range(1, levels)]
        return "\n".join([BASE, "extra_body:", "  a0: &a0 x", *rows])

    assert load(lists(2)).parts[0].body["a1"] == ["x"] * 10
    with pytest.raises(InputError, match="over the limit of 20,000 values"):
        load(lists(12))


def test_python_is_held_to_the_same_rules():
    with pytest.raises(InputError, match=r"Profile: input_token: .* Did you mean input_tokens\?"):
        Profile(name="test", input_token=5, output_tokens=5)
    with pytest.raises(InputError, match="output_tokens: True is not a whole number"):
        Profile(name="test", input_tokens=5, output_tokens=True)


def test_paths_are_relative_to_the_profile_that_names_them(tmp_path):
    (tmp_path / "parts").mkdir()
    (tmp_path / "parts/rows.txt").write_text("Hello")
    (tmp_path / "parts/own.yaml").write_text("name: own\ndataset: rows.txt")
    (tmp_path / "mix.yaml").write_text("name: m\nmix:\n- profile: parts\\own.yaml")
    assert len(load_workload(tmp_path / "mix.yaml").parts[0].rows) == 1


def test_no_header_value_is_described_or_previewed():
    workload = load_workload(Profile(**FULL))
    shown = json.dumps(workload.describe()) + preview(workload)
    assert shown.count("X-Tenant") == 2
    assert "blue" not in shown


KEYS = st.sampled_from(
    [*FIELDS, *(key for value in FULL.values() if isinstance(value, dict) for key in value)]
)
VALUES = st.recursive(
    st.one_of(
        st.sampled_from([*FULL.values(), "normal", "trace", "rag", None, True]),
        st.integers(-1, 20_000),
        st.floats(),
        st.text(max_size=5),
    ),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=4,
)


@settings(max_examples=150)
@given(st.dictionaries(KEYS, VALUES, max_size=2))
def test_any_fields_give_a_workload_that_plays_or_a_message(changes):
    with contextlib.suppress(InputError):
        assert "Sample request" in preview(load_workload(Profile(**FULL | changes)))


@settings(max_examples=150)
@given(st.integers(0, 500), st.integers(0, 5), st.text(":,-{}[]&*!|>'\"#%<\\\n 0U", max_size=4))
def test_any_damage_to_the_yaml_gives_a_workload_or_names_the_file(load, at, cut, inserted):
    text = yaml.safe_dump(FULL, default_flow_style=None)
    try:
        assert load(text[:at] + inserted + text[at + cut :]).parts
    except InputError as error:
        assert "p.yaml" in str(error)
