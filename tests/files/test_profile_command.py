import json
import re

import jsonschema
import pytest
import yaml
from processes import locust_llm

from locust_llm_core.workload.files.loading import builtin_names, find_profile, load_workload
from locust_llm_core.workload.profile import FIELDS


@pytest.fixture(scope="module")
def validator():
    schema = json.loads(locust_llm("profile", "schema").stdout)
    jsonschema.Draft7Validator.check_schema(schema)
    return jsonschema.Draft7Validator(schema)


def test_list_names_every_built_in_and_show_prints_its_yaml():
    lines = locust_llm("profile", "list").stdout.splitlines()
    assert [line.split()[0] for line in lines] == builtin_names()
    assert locust_llm("profile", "show", "rag").stdout == find_profile("rag").read_text()


def test_check_previews_lengths_and_a_request():
    done = locust_llm("profile", "check", "rag")
    assert done.returncode == 0
    assert re.search(r"min 1,200, median 3,000, mean \S+ p95 8,000, max 16,000", done.stdout)
    assert re.search(r"1200-2680 +42\.5% #{40}\n", done.stdout)
    assert "POST /v1/chat/completions" in done.stdout


def test_check_exits_2_on_a_mistake(tmp_path):
    (tmp_path / "p.yaml").write_text("name: p\ninput_tokens: 5\noutput_token: 5")
    done = locust_llm("profile", "check", "p.yaml", cwd=tmp_path)
    assert (done.returncode, done.stdout) == (2, "")
    assert "p.yaml, line 3: output_token: unknown field. Did you mean output_tokens?" in done.stderr


def test_a_datasets_text_cannot_steer_or_break_the_terminal(tmp_path):
    (tmp_path / "d.jsonl").write_text(json.dumps("\x1b[2J\x9b2J café"))
    (tmp_path / "p.yaml").write_text("name: p\ndataset: d.jsonl")
    done = locust_llm("profile", "check", tmp_path / "p.yaml", env={"PYTHONIOENCODING": "ascii"})
    assert r"\u001b[2J\x9b2J caf\xe9" in done.stdout


def test_new_writes_a_starter_whose_every_example_works_and_overwrites_nothing(tmp_path, validator):
    assert locust_llm("profile", "new", "a: b", cwd=tmp_path).returncode == 0
    path = tmp_path / "a: b.yaml"
    assert load_workload(path).name == "a: b"
    text = re.sub(r"(?m)^# (?=[a-z_]+: )", "", path.read_text())
    for lengths in re.findall(r"(?m)^#   (\{.*)", text):
        path.write_text(text.replace("input_tokens: 1200", f"input_tokens: {lengths}"))
        load_workload(path)
        validator.validate(json.loads(json.dumps(yaml.safe_load(path.read_text()))))
    assert set(FIELDS) - set(yaml.safe_load(text)) == {"dataset", "mix", "batch", "response_format"}
    edited = path.read_text()
    assert locust_llm("profile", "new", "a: b", cwd=tmp_path).returncode == 2
    assert path.read_text() == edited


def test_from_never_writes_over_its_log(tmp_path):
    (tmp_path / "log.csv").write_text(log := "input_tokens,output_tokens\n50,5\n")
    done = locust_llm("profile", "from", "log.csv", "--out", "log.csv", cwd=tmp_path)
    assert (done.returncode, (tmp_path / "log.csv").read_text()) == (2, log)
    printed = locust_llm("profile", "from", "log.csv", cwd=tmp_path).stdout
    assert yaml.safe_load(printed) == {"name": "log", "input_tokens": 50, "output_tokens": 5}


def test_the_schema_accepts_the_built_ins_and_describes_every_field(validator):
    for name in builtin_names():
        validator.validate(yaml.safe_load(find_profile(name).read_text()))
    described = {name: each["description"] for name, each in validator.schema["properties"].items()}
    assert described == {name: declared.purpose for name, declared in FIELDS.items()}


@pytest.mark.parametrize(
    "mistake",
    [
        {"input_token": 5},
        {"input_tokens": 0},
        {"input_tokens": {"distribution": "normal", "mean": 5}},
        {"arrivals": "poison"},
        {"arrivals": {"process": "gamma", "cv": 0.005}},
        {"turns": 1001},
        {"sampling": {"top_p": 2}},
        {"extra_body": {"stream": False}},
    ],
)
def test_the_schema_marks_mistakes(validator, mistake):
    valid = {"name": "p", "input_tokens": "4k", "output_tokens": 5}
    assert validator.is_valid(valid)
    assert not validator.is_valid(valid | mistake)


def test_from_takes_columns_and_says_what_it_left_out(tmp_path):
    (tmp_path / "log.csv").write_text("a,b\n300,40\n900,0\n")
    flags = "--column", "input_tokens=a", "--column", "output_tokens=b", "--out", "p.yaml"
    done = locust_llm("profile", "from", "log.csv", *flags, cwd=tmp_path)
    assert "1 of 2 requests" in done.stdout
    assert load_workload(tmp_path / "p.yaml").input_tokens == 300
