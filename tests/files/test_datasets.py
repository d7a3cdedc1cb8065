import contextlib
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from locust_llm_core.errors import InputError
from locust_llm_core.workload.files.datasets import read_dataset
from locust_llm_core.workload.files.loading import load_workload
from locust_llm_core.workload.profile import Profile

PROMPTS = ['Café, "please"', "Two"]


def user(text):
    return {"role": "user", "content": text}


def jsonl(*records):
    return "\n".join(map(json.dumps, records))


def sharegpt(*turns):
    return {"conversations": [{"from": role, "value": text} for role, text in turns]}


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("datasets")

    def saved(name, text, encoding="utf-8"):
        (folder / name).write_bytes(text.encode(encoding))
        return folder / name

    return saved


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.txt", 'Café, "please"\n\n  Two \n'),
        ("a.csv", 'id,prompt\n1,"Café, ""please"""\n2,Two'),
        ("a.CSV", 'Tickets\n\nID;Prompt \n1;"Café, ""please"""\n;\n2;Two\n'),
        ("a.csv", 'prompt\nCafé, "please"\nTwo'),
        ("a.jsonl", jsonl(*PROMPTS)),
        ("a.txt", jsonl(*({"Prompt": prompt} for prompt in PROMPTS))),
        ("a.jsonl", jsonl(*([user(prompt)] for prompt in PROMPTS))),
        ("a.jsonl", jsonl(*({"body": {"messages": [user(prompt)]}} for prompt in PROMPTS))),
        ("a.json", json.dumps([sharegpt(("human", p), ("gpt", "A")) for p in PROMPTS], indent=1)),
        ("a.jsonl", jsonl(*(sharegpt(("gpt", "cut"), ("human", p)) for p in PROMPTS))),
    ],
)
def test_every_format_gives_the_same_prompts_however_it_was_saved(saved, name, text):
    for encoding, ending in (("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")):
        rows = read_dataset(saved(name, text.replace("\n", ending), encoding))
        assert [row.messages for row in rows] == [[user(prompt)] for prompt in PROMPTS]


def test_a_named_column_and_a_rows_own_output_length_are_used(saved):
    rows = read_dataset(saved("a.csv", 'text,ticket,Max Tokens\nx,A,"1,200"\nx,B,'), "ticket")
    assert [(r.messages, r.output_tokens) for r in rows] == [
        ([user("A")], 1200),
        ([user("B")], None),
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"prompt": "a"}\n{"prompt": "b', "line 2: not JSON"),
        ('{"prompt": "a"}\n\n{"promt": "b"}', "line 3: no field is named prompt"),
        ('{"prompt": 5}', "line 1: a prompt must be text"),
        ('{"messages": [{"role": "usr", "content": "a"}]}', "line 1: each message needs"),
        ('{"prompt": "a", "max_tokens": 0}', "line 1: output length: 0 is out of range"),
        ('{"prompt": "\\ud800"}', "line 1: holds a broken character"),
        ('[{"prompt": "a"},', "never closed"),
        ("\n", "holds no prompts"),
    ],
)
def test_a_bad_record_is_named_with_its_line(saved, text, message):
    with pytest.raises(InputError, match=rf"a\.jsonl.*{message}"):
        read_dataset(saved("a.jsonl", text))


@pytest.mark.parametrize(
    "field",
    [{"turns": 2}, {"system_prompt": "B"}, {"endpoint": "completions"}, {"ignore_eos": True}],
)
def test_a_field_that_the_dataset_contradicts_is_refused(saved, field):
    path = saved("a.jsonl", jsonl(sharegpt(("system", "A"), ("human", "Hi"))))
    with pytest.raises(InputError, match=f"Profile: {next(iter(field))}: "):
        load_workload(Profile(name="test", dataset=path, **field))


@given(st.lists(st.text().map(lambda text: f"<{text}>"), min_size=1), st.booleans())
def test_any_prompt_comes_back_from_json_as_it_was(saved, prompts, as_array):
    records = [{"prompt": prompt} for prompt in prompts]
    text = json.dumps(records, indent=1, ensure_ascii=False) if as_array else jsonl(*records)
    assert [row.messages for row in read_dataset(saved("a.json", text))] == [
        [user(prompt)] for prompt in prompts
    ]


WORDS = st.sampled_from(["prompt", "messages", "role", "content", "from", "user", "max_tokens"])
JSON = st.recursive(
    st.one_of(WORDS, st.none(), st.integers(), st.floats(), st.just(user("a"))),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner, max_size=3),
    max_leaves=6,
)


@given(st.lists(JSON, max_size=2))
def test_any_json_gives_prompts_that_await_an_answer_or_a_message(saved, records):
    with contextlib.suppress(InputError):
        rows = read_dataset(saved("a.jsonl", jsonl(*records)))
        assert {row.messages[-1]["role"] for row in rows} == {"user"}
