import contextlib
import csv
import gzip
import io
import json
import sys
import tracemalloc

import pyarrow
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pyarrow import parquet

from locust_llm_core.errors import InputError
from locust_llm_core.workload.files import data_file, datasets
from locust_llm_core.workload.files.dataset_rows import RowReader
from locust_llm_core.workload.files.datasets import read_dataset
from locust_llm_core.workload.files.loading import load_workload
from locust_llm_core.workload.generator import RequestGenerator
from locust_llm_core.workload.preview import preview
from locust_llm_core.workload.profile import Profile
from locust_llm_core.workload.prompts import Calibration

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
        ("a.CSV", 'Chat\n\nID;Prompt \n1;"Café, ""please"""\n;\n2;Two\n'),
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
        rows, _ = read_dataset(saved(name, text.replace("\n", ending), encoding))
        assert [row.messages for row in rows] == [[user(prompt)] for prompt in PROMPTS]


def test_a_named_column_and_a_rows_own_output_length_are_used(saved):
    path = saved("a.csv", 'text,ticket,Max Tokens\nx,A,"1,200"\nx,B,')
    rows, _ = read_dataset(path, RowReader(["ticket"]))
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
    assert [row.messages for row in read_dataset(saved("a.json", text))[0]] == [
        [user(prompt)] for prompt in prompts
    ]


WORDS = st.sampled_from(
    [
        "prompt",
        "messages",
        "role",
        "content",
        "from",
        "value",
        "user",
        "tool",
        "function_call",
        "max_tokens",
        "tools",
        "name",
        "function",
        "tool_calls",
        "system",
        "history",
        "turns",
        "body",
        "data",
        "type",
        "parts",
        "choices",
        "context",
    ]
)
JSON = st.recursive(
    st.one_of(WORDS, st.none(), st.integers(), st.floats(), st.just(user("a"))),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner, max_size=3),
    max_leaves=8,
)


@settings(max_examples=60)
@given(st.lists(JSON, max_size=2))
def test_any_json_gives_prompts_that_await_an_answer_or_a_message(saved, records):
    with contextlib.suppress(InputError):
        rows, _ = read_dataset(saved("a.jsonl", jsonl(*records)))
        assert rows
        assert {row.messages[-1]["role"] for row in rows} <= {"user", "tool"}


def assistant(text):
    return {"role": "assistant", "content": text}


def system(text):
    return {"role": "system", "content": text}


TRACK = {
    "name": "track",
    "parameters": {"type": "object", "properties": {"n": {"type": "integer"}}},
}
TOOLS = {"tools": [{"type": "function", "function": TRACK}]}
CALL = {"name": "track", "arguments": '{"n": 7}'}
CALLED = [
    user("Q"),
    assistant("") | {"tool_calls": [{"type": "function", "function": CALL, "id": "call00001"}]},
    {"role": "tool", "content": '{"at": 1}', "tool_call_id": "call00001"},
]
HERMES = f"<tools>{json.dumps(TRACK)}</tools>"
TALK = [user("Q"), assistant("A"), user("R")]
BRIEFLY = [system("S"), user("Q")]
PARTS = [{"type": "text", "text": "Q"}]
SHAPES = {
    "Dolly": ({"instruction": "Q", "context": "P", "response": "A"}, [user("P\n\nQ")], None),
    "Alpaca": ({"instruction": "Q 5", "input": "5", "output": "A"}, [user("Q 5\n\n5")], None),
    "Alpaca with history": (
        {"instruction": "R", "system": "S", "history": [["Q", "A"]]},
        [system("S"), *TALK],
        None,
    ),
    "SQuAD": (
        {"context": "P", "question": "Q", "answers": {"text": ["A"]}},
        [user("P\n\nQ")],
        None,
    ),
    "HotpotQA": (
        {"question": "Q", "context": {"title": ["T"], "sentences": [["P", "O"]]}},
        [user("T\n\nP\n\nO\n\nQ")],
        None,
    ),
    "retrieved passages": ({"query": "Q", "contexts": ["P", "O"]}, [user("P\n\nO\n\nQ")], None),
    "a prompt made of its passage": ({"prompt": "P: Q", "context": "P"}, [user("P: Q")], None),
    "MMLU": ({"question": "Q", "choices": ["x", "y"]}, [user("Q\n\nA. x\nB. y")], None),
    "OpenOrca": ({"system_prompt": "S", "question": "Q", "response": "A"}, BRIEFLY, None),
    "UltraChat": ({"id": "1", "data": ["Q", "A", "R", "B"]}, TALK, None),
    "UltraChat 200k": ({"prompt": "Q", "messages": [*TALK, assistant("B")]}, TALK, None),
    "exchanges": (
        {"conversation": [{"input": "Q", "output": "A"}, {"input": "R", "output": "B"}]},
        TALK,
        None,
    ),
    "a transcript": ({"chosen": "\n\nHuman: Q\n\nAssistant: A\n\nHuman: R"}, TALK, None),
    "content parts": ({"content": PARTS}, [user(PARTS)], None),
    "fine-tuning": ({"messages": [*CALLED, assistant("A")], **TOOLS}, CALLED, TOOLS),
    "preferences": ({"input": {"messages": [user("Q")], **TOOLS}}, [user("Q")], TOOLS),
    "Batch API": ({"custom_id": "1", "body": {"messages": BRIEFLY, **TOOLS}}, BRIEFLY, TOOLS),
    "Responses API": ({"body": {"instructions": "S", "input": "Q"}}, BRIEFLY, None),
    "Anthropic batch": (
        {
            "params": {
                "system": [{"type": "text", "text": "S", "cache_control": {"ttl": "1h"}}],
                "messages": [user("Q")],
                "tools": [{"name": "track", "input_schema": TRACK["parameters"]}],
            }
        },
        BRIEFLY,
        TOOLS,
    ),
    "Vertex batch": (
        {
            "request": {
                "systemInstruction": {"parts": [{"text": "S"}]},
                "contents": [{"role": "user", "parts": [{"text": "Q"}]}],
                "tools": [{"functionDeclarations": [TRACK]}],
            }
        },
        BRIEFLY,
        TOOLS,
    ),
    "xLAM": (
        {"query": "Q", "tools": '[{"name": "track", "parameters": {"n": {"type": "integer"}}}]'},
        [user("Q")],
        TOOLS,
    ),
    "tool roles": (
        sharegpt(
            ("human", "Q"),
            ("function_call", '{"name": "track", "arguments": {"n": 7}}'),
            ("observation", '{"at": 1}'),
            ("gpt", "A"),
        )
        | {"tools": json.dumps([TRACK])},
        CALLED,
        TOOLS,
    ),
    "functions": (
        {
            "messages": [
                user("Q"),
                assistant("") | {"function_call": CALL},
                {"role": "function", "content": '{"at": 1}'},
            ],
            "functions": [TRACK],
        },
        CALLED,
        TOOLS,
    ),
    "Glaive": (
        {
            "system": "SYSTEM: S\n",
            "chat": """USER: Q\n\nASSISTANT: <functioncall> {"name": "track", "arguments": """
            """'{"n": 7}'} <|endoftext|>\n\nFUNCTION RESPONSE: {"at": 1}\n\nASSISTANT: A""",
        },
        [system("S"), *CALLED],
        None,
    ),
    "Hermes": (
        sharegpt(("system", HERMES), ("human", "Q")) | {"tools": json.dumps(TOOLS["tools"])},
        [system(HERMES), user("Q")],
        None,
    ),
    "a prompt that is JSON": ({"prompt": '{"text": "Q"}'}, [user('{"text": "Q"}')], None),
}


def as_csv(record, spell):
    file = io.StringIO()
    cells = [value if isinstance(value, str) else spell(value) for value in record.values()]
    csv.writer(file).writerows([record, cells])
    return file.getvalue()


@pytest.mark.parametrize("shape", SHAPES)
def test_each_usual_shape_is_sent_whole_in_every_wrapping(saved, shape):
    record, messages, body = SHAPES[shape]
    paths = [saved("a.jsonl", jsonl(record)), saved("a.jsonl.gz", ""), saved("a.parquet", "")]
    paths[1].write_bytes(gzip.compress(jsonl(record).encode()))
    parquet.write_table(pyarrow.Table.from_pylist([record]), paths[2])
    paths.append(saved("listed.json", json.dumps({"rows": [{"row": record}]})))
    if shape != "content parts":  # in a cell, these could be a prompt's own text
        paths += [saved(f"{how.__name__}.csv", as_csv(record, how)) for how in (json.dumps, repr)]
    for path in paths:
        (row,), notes = read_dataset(path)
        assert (row.messages, row.body or None) == (messages, body), path.name
        assert not [note for note in notes if "not sent" in note], path.name


def test_squads_own_file_gives_each_question_its_passage(saved):
    paragraphs = [{"context": "P", "qas": [{"question": "Q"}, {"question": "R"}]}]
    rows, _ = read_dataset(saved("a.json", json.dumps({"data": [{"paragraphs": paragraphs}]})))
    assert [row.messages for row in rows] == [[user("P\n\nQ")], [user("P\n\nR")]]


def loaded(path, options=None, **fields):
    return load_workload(Profile(name="t", dataset={"path": path, **(options or {})}, **fields))


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.jsonl", jsonl({"turns": ["Q", "R"]})),
        ("a.jsonl", jsonl({"turns": [{"content": "Q"}, {"content": "R"}]})),
        ("a.csv", "turns\n\"['Q'\n 'R']\""),
    ],
)
def test_a_list_of_questions_is_played_turn_by_turn(saved, name, text):
    conversation = generator_of(loaded(saved(name, text))).conversation()
    assert next(conversation).body["messages"] == [user("Q")]
    assert conversation.send("A").body["messages"] == TALK


def generator_of(workload):
    place = {"seed": 0, "run_key": "", "cell": 0, "worker": 0, "workers": 1}
    return RequestGenerator(workload, Calibration([], {}), **place)


def test_a_forced_tool_turns_ignore_eos_off_for_its_row_alone(saved):
    records = [{"prompt": "Q", **TOOLS, "tool_choice": how} for how in ("required", "auto")]
    workload = loaded(saved("a.jsonl", jsonl(*records)), output_tokens=5)
    generator = generator_of(workload)
    sent = [next(generator.conversation()) for _ in records]
    assert [(r.body["tool_choice"], r.ignore_eos) for r in sent] == [
        ("required", False),
        ("auto", True),
    ]
    assert "ignore_eos is off for 1 row" in workload.notes[-1]


@pytest.mark.parametrize(
    ("options", "fields", "messages", "unsent"),
    [
        ({}, {}, [system("sys"), user("pas\n\nQ")], "'image'."),
        ({"column": "question"}, {}, [system("sys"), user("Q")], "'context', 'image'."),
        ({"column": ["question", "image"]}, {}, [system("sys"), user("Q\n\nimg")], "'context'."),
        ({"ignore": ["system", "context"]}, {}, [user("Q")], "'image'."),
        ({}, {"system_prompt": "own"}, [user("pas\n\nQ")], "'system', 'image'."),
        ({}, {"endpoint": "completions"}, [user("pas\n\nQ")], "'system', 'tools', 'image'."),
    ],
)
def test_a_field_that_is_not_sent_is_named(saved, options, fields, messages, unsent):
    record = {"system": "sys", "context": "pas", "question": "Q", **TOOLS, "image": "img"}
    workload = loaded(saved("a.jsonl", jsonl(record)), options, **fields)
    assert workload.parts[0].rows[0].messages == messages
    assert f"Note: a.jsonl: not sent: {unsent}" in preview(workload)


def test_a_few_bad_rows_are_skipped_and_counted_and_many_are_refused(saved):
    good = [json.dumps({"prompt": str(number)}) for number in range(20)]
    bad = ['{"prompt": "cut', '{"prompt": 5}', '{"prompt": "a", "max_tokens": "many"}']
    empty = json.dumps(sharegpt(("gpt", "A")))
    rows, notes = read_dataset(saved("a.jsonl", "\n".join([good[0], *bad, empty, *good[1:]])))
    assert [row.messages for row in rows] == [[user(str(number))] for number in range(20)]
    assert "skipped 3 bad rows of 23. The first: " in notes[0]
    assert "line 2: not JSON" in notes[0]
    assert "skipped 1 row with no message from a user" in notes[1]
    with pytest.raises(InputError, match=r"line 21: not JSON.* 6 of 26 rows are bad"):
        read_dataset(saved("a.jsonl", "\n".join(good + bad * 2)))
    rows, notes = read_dataset(saved("a.csv", "prompt,max_tokens\na,1\nb,x\nc,d,2\ne,3\nf,"))
    assert ([row.output_tokens for row in rows], "2 bad rows" in notes[0]) == ([1, 3, None], True)


def test_an_encoding_that_was_assumed_is_named(saved):
    assert "read as windows-1252" in read_dataset(saved("a.txt", "Café", "cp1252"))[1][0]


def test_parquet_without_its_extra_or_cut_short_gets_a_message(saved, monkeypatch):
    path = saved("a.parquet", "PAR1 and no more")
    with pytest.raises(InputError, match="may be cut short"):
        read_dataset(path)
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    with pytest.raises(InputError, match=r"pip install 'locust-llm\[parquet\]'"):
        read_dataset(path)


@pytest.mark.parametrize("name", ["a.json", "a.json.gz", "a.csv", "a.txt", "a.parquet"])
def test_of_a_large_file_only_the_first_rows_are_taken(saved, monkeypatch, name):
    monkeypatch.setattr(data_file, "WHOLE_BYTES", 2_000_000)
    monkeypatch.setattr(datasets, "START_BYTES", 100_000)
    line_break = " " if name == "a.txt" else "\n"
    prompts = [f"{number}{line_break}{'x' * 9900}{line_break}." for number in range(1500)]
    records = [{"prompt": prompt} for prompt in prompts]
    if name == "a.parquet":
        parquet.write_table(pyarrow.Table.from_pylist(records), path := saved(name, ""))
    elif name.endswith(".gz"):
        (path := saved(name, "")).write_bytes(gzip.compress(json.dumps(records).encode(), 1))
    else:
        table = "prompt\n" + "".join(f'"{prompt}"\n' for prompt in prompts)
        texts = {"a.json": json.dumps(records), "a.csv": table, "a.txt": "\n".join(prompts)}
        path = saved(name, texts[name])
    tracemalloc.start()
    rows, notes = read_dataset(path)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert [row.messages[0]["content"] for row in rows] == prompts[:11]
    assert "took only its first 11 rows" in notes[0]
    assert peak < 10_000_000  # of 15 MB
    assert len(loaded(path, {"rows": 30}).parts[0].rows) == 30


def test_a_context_with_an_empty_input_is_the_prompt(saved):
    records = {"input": "", "context": "Report."}, {"input": "Who?", "context": "Story."}
    rows, _ = read_dataset(saved("a.jsonl", jsonl(*records)))
    assert [row.messages for row in rows] == [[user("Report.")], [user("Story.\n\nWho?")]]


def test_geminis_output_limit_is_read_and_its_other_settings_are_named(saved):
    request = {
        "contents": [{"role": "user", "parts": [{"text": "Hi"}]}],
        "generationConfig": {"maxOutputTokens": 11, "topP": 0.9},
    }
    (row,), (note,) = read_dataset(saved("a.jsonl", jsonl({"request": request})))
    assert row.output_tokens == 11
    assert "not sent: 'topP'. To send the same with every row" in note


@pytest.mark.parametrize(
    ("name", "text", "notes"),
    [
        ("rows.csv", "```csv\nprompt\nOne\nTwo\n```\n", 0),
        ("rows.csv", "Here it is:\n```\nprompt,id\nOne,1\nTwo,2\n```\nAnything else?\n", 1),
        ("rows.txt", "```text\nOne\nTwo\n```\n", 0),
        ("rows.jsonl", '```json\n{"prompt": "One"}\n{"prompt": "Two"}\n```', 0),
    ],
)
def test_markdown_fences_are_not_rows(tmp_path, name, text, notes):
    (tmp_path / name).write_text(text)
    rows, said = read_dataset(tmp_path / name)
    assert ([row.messages[-1]["content"] for row in rows], len(said)) == (["One", "Two"], notes)
