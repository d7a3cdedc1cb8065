"""A profile's wrong images, schemas, tools and batches are named with their lines."""

import json

import pytest
from PIL import Image

from locust_llm_core.errors import InputError
from locust_llm_core.workload.files import image_files
from locust_llm_core.workload.files.loading import load_workload

TEXT = "name: a\ninput_tokens: 100\noutput_tokens: 10\n"
EMBEDDINGS = "name: a\ninput_tokens: 100\nendpoint: embeddings\n"
PROPERTY = "response_format:\n  type: object\n  properties:\n    label: "


@pytest.fixture
def load(tmp_path):
    def load(text):
        (tmp_path / "p.yaml").write_text(text)
        return load_workload(tmp_path / "p.yaml")

    return load


@pytest.mark.parametrize(
    ("text", "line", "said"),
    [
        (EMBEDDINGS + "output_tokens: 5", 4, "output_tokens: does not apply to endpoint"),
        (EMBEDDINGS + "images: a.png", 4, "images: does not apply to endpoint"),
        (EMBEDDINGS + "batch: 3000", 4, "Use 1 to 2,048"),
        (EMBEDDINGS + "slo: ttft_p95<1s", 4, "Limit e2e instead"),
        (EMBEDDINGS + "extra_body: {input: a}", 4, "locust-llm sets this"),
        (TEXT + "batch: 4", 4, "Add `endpoint: embeddings`"),
        (TEXT + "endpoint: completions\nimages: a.png", 5, "needs the chat endpoint"),
        (TEXT + "images: {width: 896}", 4, "give both width and height"),
        (TEXT + "images:\n  width: 20\n  height: 896", 5, "Use 64 or more"),
        (TEXT + "images: {width: 9000, height: 896}", 4, "out of range"),
        (TEXT + "images: {count: 9, width: 4000, height: 4000}", 4, "100 million pixels"),
        (TEXT + "images:\n  path: a\n  width: 896", 6, "cannot go with path"),
        (TEXT + "images:\n  count: 1\n  path: gone.png", 6, "there is no such file"),
        (TEXT + "images: p.yaml", 4, "is not a JPEG, PNG, WebP or GIF"),
        (TEXT + "images: .", 4, "holds no .jpg"),
        (TEXT + "images: {column: image}", 4, "needs a dataset"),
        (TEXT + "response_format: {label: string}", 4, "is not a JSON Schema"),
        (TEXT + "response_format: {type: json_schema}", 4, "json_schema is missing"),
        (TEXT + "response_format: gone.json", 4, "there is no such file"),
        (TEXT + PROPERTY + "{type: text}", 7, "label.type: is not valid JSON Schema: use object"),
        (TEXT + PROPERTY + "string", 7, "label: is not valid JSON Schema"),
        (TEXT + PROPERTY + "{enums: [a]}", 7, "Did you mean enum?"),
        (TEXT + PROPERTY + "{$ref: '#/$defs/label'}", 7, "names nothing in this schema"),
        (TEXT + PROPERTY + "{}\nignore_eos: true", 8, "a server may crash"),
        (TEXT + "tools:\n- name: a\n- name: a", 6, "two tools are named a"),
        (TEXT + "tools:\n- description: a", 5, "name is missing"),
        (TEXT + "tools:\n- name: a\n  parameters: {q: string}", 6, "is not a JSON Schema"),
        (TEXT + "tool_calls: 2", 4, "needs tools"),
        (TEXT + "tools: [{name: a}]\ntool_time: 1s", 5, "needs tool_calls"),
        (TEXT + "tools: [{name: a}]\ntool_calls: 99\nturns: 11", 5, "limit of 1,000 requests"),
        (TEXT + "shared_prefix: {tokens: 5, share: 0.5}", 4, "cannot go with tokens"),
        (TEXT + "length_tie:\n- [1, 0]\n- [1]", 6, "needs 2 weights"),
        (TEXT + "length_tie: [[1, 0], [1, 0]]", 4, "would change output_tokens"),
    ],
)
def test_a_wrong_field_is_named_with_its_line(load, text, line, said):
    with pytest.raises(InputError) as error:
        load(text)
    assert f"p.yaml, line {line}: " in str(error.value)
    assert said in str(error.value)


def test_a_huge_or_broken_image_is_refused_by_name(load, tmp_path, monkeypatch):
    Image.new("1", (11_000, 10_000)).save(tmp_path / "wide.png", compress_level=1)
    Image.effect_noise((200, 200), 50).save(whole := tmp_path / "whole.jpg")
    (tmp_path / "cut.jpg").write_bytes(whole.read_bytes()[:2000])
    for name, said in (("wide.png", "100 million pixels"), ("cut.jpg", "is cut short")):
        with pytest.raises(InputError, match=f"line 4: .*{name} .*{said}"):
            load(f"{TEXT}images: {name}")
    monkeypatch.setattr(image_files, "LARGEST_FILE_BYTES", 1000)
    with pytest.raises(InputError, match=r"whole\.jpg is over the limit"):
        load(f"{TEXT}images: whole.jpg")


def test_a_schemas_file_reads_as_editors_save_it_and_its_errors_have_its_own_lines(load, tmp_path):
    count = {"type": ["integer", "null"], "minimum": 0, "default": None, "title": "\U0001f4e6"}
    schema = {"type": "object", "properties": {"n": count}, "additionalProperties": False}
    path = tmp_path / "schema.json"
    path.write_text(json.dumps(schema, indent="\t"), "utf-8-sig", newline="\r\n")
    wanted = load(TEXT + "response_format: schema.json").parts[0].response_format
    assert wanted == {"type": "json_schema", "json_schema": {"name": "reply", "schema": schema}}
    path.write_text(json.dumps(schema, indent=2).replace(": 0", ': "none"'))
    with pytest.raises(InputError, match=r"p\.yaml, line 4: .*schema\.json, line 9: .*minimum"):
        load(TEXT + "response_format: schema.json")
