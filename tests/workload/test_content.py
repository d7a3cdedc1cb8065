"""The requests of profiles with batches, images, schemas, tools, prefixes and models."""

import base64
import io
import itertools
import json
import operator
import random
from array import array

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from scipy import stats

from locust_llm_core.workload.content.prefixes import trace_prefixes
from locust_llm_core.workload.content.tiles import make_tiles
from locust_llm_core.workload.files.fitting import fit_profile
from locust_llm_core.workload.files.loading import builtin_names, load_workload
from locust_llm_core.workload.files.logs.reading import read_log
from locust_llm_core.workload.generator import RequestGenerator
from locust_llm_core.workload.profile import Profile
from locust_llm_core.workload.prompts import CANDIDATE_WORDS, Calibration
from locust_llm_core.workload.timing.arrivals import arrivals
from locust_llm_core.workload.workload import Workload

OVERHEAD = 5  # with the lead word
LENGTHS = {"input_tokens": 100, "output_tokens": 20}
TOOLS = [{"name": "search"}, {"name": "read"}]
SCHEMA = {"type": "object", "properties": {"label": {"enum": ["a", "b"]}}}


def loaded(**fields):
    return load_workload(Profile(name="test", **fields))


def generator(workload, **place):
    calibration = Calibration(list(CANDIDATE_WORDS), {p.name: OVERHEAD for p in workload.parts})
    place = {"seed": 0, "run_key": "run", "cell": 1, "worker": 0, "workers": 1} | place
    return RequestGenerator(workload, calibration, **place)


def first_turns(workload, count, **place):
    requests = generator(workload, **place)
    return [next(requests.conversation()) for _ in range(count)]


def tokens(text):
    return len(text.split()) - 1 + OVERHEAD


def common(one, other):
    """The length of the start that two lists share."""
    return len(list(itertools.takewhile(bool, map(operator.eq, one, other))))


def urls(request):
    content = request.body["messages"][0]["content"]
    return [piece["image_url"]["url"] for piece in content if piece["type"] == "image_url"]


def opened(url):
    return Image.open(io.BytesIO(base64.b64decode(url.partition(",")[2], validate=True)))


def write_lines(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


@pytest.mark.parametrize("name", builtin_names())
def test_a_worker_gets_each_built_in_whole(name):
    workload = load_workload(name)
    assert msgspec.msgpack.decode(msgspec.msgpack.encode(workload), type=Workload) == workload


def test_a_batch_has_unique_texts_of_the_lengths_drawn():
    lengths = {"distribution": "uniform", "min": 20, "max": 90}
    requests = first_turns(loaded(endpoint="embeddings", batch=8, input_tokens=lengths), 20)
    texts = [text for request in requests for text in request.body["input"]]
    assert len(set(texts)) == 160
    assert len(set(map(tokens, texts))) > 30
    for request in requests:
        assert sum(map(tokens, request.body["input"])) == request.asked_input_tokens
        assert (request.max_tokens, request.ignore_eos) == (None, False)


def test_a_datasets_batches_take_its_rows_in_order_and_say_when_they_repeat(tmp_path):
    (path := tmp_path / "texts.txt").write_text("a\nb\nc\nd\ne\n")
    requests = first_turns(loaded(endpoint="embeddings", batch=2, dataset=path), 3)
    assert [("".join(r.body["input"]), r.repeated) for r in requests] == [
        ("ab", False),
        ("cd", False),
        ("ea", True),
    ]


@settings(max_examples=15)
@given(st.integers(64, 1200), st.integers(64, 1200))
def test_a_synthetic_image_is_a_whole_jpeg_of_its_size(width, height):
    image = opened(make_tiles().unique_url(width, height))
    assert (image.format, image.size) == ("JPEG", (width, height))
    # A decoder that runs out of tiles, or loses its place, fills the rest with one grey.
    assert len(image.crop((width - 16, height - 16, width, height)).getcolors()) > 16


def test_synthetic_images_differ_in_their_pixels_and_count_in_the_length_asked():
    workload = loaded(**LENGTHS, images={"count": 2, "width": 64, "height": 64})
    workload.parts[0].image_tokens = {"64x64": 30}
    requests = first_turns(workload, 100)
    assert len({opened(url).tobytes() for request in requests for url in urls(request)}) == 200
    assert {(request.images, request.asked_input_tokens) for request in requests} == {(2, 160)}


def test_no_length_is_asked_for_where_an_images_cost_is_unknown():
    side = {"distribution": "uniform", "min": 100, "max": 900}
    workload = loaded(**LENGTHS, images={"width": side, "height": 64})
    workload.parts[0].image_tokens = {"64x64": 30}
    requests = first_turns(workload, 20)
    assert len({opened(urls(request)[0]).width for request in requests}) > 10
    assert {request.asked_input_tokens for request in requests} == {None}


def test_workers_and_cells_go_on_through_a_folders_images(tmp_path):
    for number in range(5):
        Image.new("RGB", (10 + number, 10)).save(tmp_path / f"{number}.PNG", "PNG")
    (tmp_path / "labels.csv").write_text("a")
    workload = loaded(**LENGTHS, images=tmp_path)
    assert "left out 1 file of other kinds, such as labels.csv" in workload.notes[0]
    workers = [generator(workload, worker=rank, workers=2) for rank in range(2)]
    requests = [next(each.conversation()) for _ in range(2) for each in workers]
    requests += first_turns(workload, 2, rows_used=max(each.rows_used for each in workers))
    assert [opened(urls(request)[0]).width for request in requests] == [10, 11, 12, 13, 14, 10]
    assert [request.repeated for request in requests] == [False] * 5 + [True]


def test_a_datasets_images_are_sent_once_the_profile_names_their_column(tmp_path):
    Image.new("RGB", (30, 20)).save(tmp_path / "cat.jpg")
    said = [{"from": "human", "value": "<image>\nWhat is it?"}, {"from": "gpt", "value": "A cat."}]
    path = write_lines(tmp_path / "rows.jsonl", [{"image": "cat.jpg", "conversations": said}])
    assert "add images: {column: image}" in loaded(dataset=path).notes[-1]
    (request,) = first_turns(loaded(dataset=path, images={"column": "image"}), 1)
    assert (opened(urls(request)[0]).size, request.images) == ((30, 20), 1)
    assert request.body["messages"][0]["content"][1] == {"type": "text", "text": "What is it?"}


@pytest.mark.parametrize(
    "fields",
    [
        {"response_format": SCHEMA},
        {"response_format": {"type": "json_schema", "json_schema": {"schema": SCHEMA}}},
        {"response_format": {"type": "json_object"}},
        {"extra_body": {"response_format": {"type": "json_object"}}},
        {"extra_body": {"structured_outputs": {"choice": ["a", "b"]}}},
        {"tools": TOOLS, "tool_choice": "required"},
    ],
)
def test_a_reply_that_a_grammar_ends_is_not_held_to_its_length(fields):
    workload = loaded(**LENGTHS, **fields)
    (request,) = first_turns(workload, 1)
    assert (request.ignore_eos, request.max_tokens) == (False, 20)
    assert "ignore_eos is off" in workload.notes[0]


def call(id, arguments):
    return {"id": id, "type": "function", "function": {"name": "read", "arguments": arguments}}


def test_an_agent_carries_the_models_calls_and_answers_each():
    agent = {"tools": TOOLS, "tool_calls": 3, "tool_result_tokens": 41, "tool_call_tokens": 9}
    workload = loaded(**LENGTHS, **agent, tool_time=2, think_time=7, response_format=SCHEMA)
    conversation = generator(workload).conversation()
    replies = [
        {"content": "", "tool_calls": [call("a", '{"path": "x"}'), call("b", "{}")]},
        {"content": "", "tool_calls": [call("c", '{"path": "cut sh')]},
        "I will not call anything.",
    ]
    requests = [next(conversation), *map(conversation.send, replies)]
    assert [
        (r.body["tool_choice"], r.max_tokens, r.think_s, "response_format" in r.body)
        for r in requests
    ] == [("required", 9, 2, False)] * 3 + [("none", 20, 7, True)]
    _, both, a, b, cut, c, added, last = requests[-1].body["messages"]
    assert both == {"role": "assistant", **replies[0]}
    assert [(m["role"], m["tool_call_id"], len(m["content"].split())) for m in (a, b, c)] == [
        ("tool", "a", 20),
        ("tool", "b", 21),
        ("tool", "c", 41),
    ]
    assert json.loads(cut["tool_calls"][0]["function"]["arguments"]) == {"text": '{"path": "cut sh'}
    assert (added["content"], added["tool_calls"][0]["id"]) == (replies[2], last["tool_call_id"])
    assert len({(request.conversation, request.turns) for request in requests}) == 1
    assert (workload.parts[0].mean_requests, workload.think_s) == (4, 13 / 4)


def test_with_no_choice_of_tool_every_turn_is_held_to_its_length():
    workload = loaded(**LENGTHS, tools=TOOLS, tool_calls=1, tool_choice="none", turns=2)
    conversation = generator(workload).conversation()
    requests = [next(conversation), *map(conversation.send, "abc")]
    assert {(request.body["tool_choice"], request.ignore_eos) for request in requests} == {
        ("none", True)
    }
    roles = [message["role"] for message in requests[-1].body["messages"]]
    assert roles == ["user", "assistant", "tool", "assistant", "user", "assistant", "tool"]


@given(st.lists(st.lists(st.integers(-1, 2), max_size=5), min_size=1, max_size=12))
def test_the_shared_part_is_the_longest_start_that_an_earlier_prompt_had(prompts):
    packed = [array("q", ids).tobytes() for ids in prompts]
    found = trace_prefixes(packed, [16 * len(ids) for ids in prompts], 16).shared_tokens
    assert found == [
        16 * max((common(ids, other) for other in prompts[:index]), default=0)
        for index, ids in enumerate(prompts)
    ]


def sessions(block, count=400, **more):
    """A trace whose prompts go on from earlier ones. The longer get the shorter replies."""
    chance, rows, fresh = random.Random(1), [], iter(range(10**6))
    for index in range(count):
        earlier = chance.choice(rows)["hash_ids"][:-1][:6] if rows and chance.random() < 0.6 else []
        ids = earlier + [next(fresh) for _ in range(chance.randint(2, 4))]
        length = block * len(ids) - chance.randrange(block // 2)
        output = 400 // len(ids) + chance.randrange(20)
        lengths = {"input_length": length, "output_length": output}
        rows.append({"timestamp": 100 * index, **lengths, "hash_ids": ids, **more})
    return rows


def replayed(workload, **place):
    requests = generator(workload, **place)
    share = {name: place.get(name, usual) for name, usual in (("worker", 0), ("workers", 1))}
    return [next(requests.conversation(a)) for a in arrivals(workload, 1, seed=0, **share)]


def words_of(request):
    return request.body["messages"][0]["content"].split()[1:]


@pytest.mark.parametrize(("block", "more"), [(512, {}), (16, {"parent_chat_id": -1}), (64, {})])
def test_a_replay_repeats_just_what_the_trace_repeats(tmp_path, block, more):
    rows = sessions(block, 40, **more)
    path = write_lines(tmp_path / "trace.jsonl", rows)
    workload = loaded(arrivals={"process": "trace", "path": path})
    assert workload.prefixes.block_tokens == block
    halves = [replayed(workload, worker=rank, workers=2) for rank in range(2)]
    requests = [request for pair in zip(*halves, strict=True) for request in pair]
    prompts = list(map(words_of, requests))
    assert [len(words) + OVERHEAD for words in prompts] == [row["input_length"] for row in rows]
    for index, request in enumerate(requests[1:], 1):
        repeated = max(common(prompts[index], p) for p in prompts[:index])
        assert repeated - 3 <= request.cacheable_tokens - OVERHEAD <= repeated  # words meet by luck
    for again in ({"cell": 2}, {"attempt": 2}, {"run_key": "other"}):
        assert words_of(replayed(workload, **again)[0])[:8] != prompts[0][:8]


def test_ids_that_a_data_frame_made_floats_are_the_same_ids(tmp_path):
    rows = sessions(512, 5)
    floats = [row | {"hash_ids": list(map(float, row["hash_ids"]))} for row in rows]
    logs = (read_log(write_lines(tmp_path / "t.jsonl", each)) for each in (rows, floats))
    assert next(logs).hash_ids == next(logs).hash_ids != []


def test_prefixes_that_cannot_be_replayed_are_named(tmp_path):
    trace = {"process": "trace", "path": write_lines(tmp_path / "t.jsonl", sessions(512, 5))}
    assert "no prefixes are replayed" in loaded(arrivals=trace, input_tokens=100).notes[-1]
    assert "With 512 they do" in loaded(arrivals=trace | {"block_tokens": 16}).notes[-1]
    assert loaded(arrivals=trace | {"prefixes": False}).prefixes is None


def fitted(tmp_path, rows):
    log = read_log(write_lines(tmp_path / "log.jsonl", rows))
    (path := tmp_path / "fitted.yaml").write_text(fit_profile(log, "fitted", str).yaml)
    return load_workload(path)


def test_a_fit_keeps_the_shared_part_and_the_tie_between_lengths(tmp_path):
    rows = sessions(512)
    workload = fitted(tmp_path, rows)
    requests = first_turns(workload, 1000)
    inputs, outputs = [r.asked_input_tokens for r in requests], [r.max_tokens for r in requests]
    logged = [row["input_length"] for row in rows], [row["output_length"] for row in rows]
    assert stats.spearmanr(*logged).statistic < -0.9
    assert stats.spearmanr(inputs, outputs).statistic == pytest.approx(
        stats.spearmanr(*logged).statistic, abs=0.03
    )
    assert stats.ks_2samp(outputs, workload.parts[0].output_tokens.spread()).statistic < 0.03
    ids = [block for row in rows for block in row["hash_ids"]]
    allowed = 512 * (len(ids) - len(set(ids))) / sum(logged[0])
    longest = max(map(words_of, requests), key=len)
    repeated = sum(common(words_of(r), longest) for r in requests)
    assert repeated / sum(inputs) == pytest.approx(allowed, abs=0.01)


def test_lengths_that_have_nothing_to_do_with_each_other_get_no_tie(tmp_path):
    chance = random.Random(2)
    rows = [{"input_tokens": chance.randint(50, 900), "output_tokens": 7} for _ in range(600)]
    assert fitted(tmp_path, rows).parts[0].length_tie is None
