"""What cannot work is refused before any load, with one message and nothing written."""

import ssl

import pytest
import trustme
from processes import free_port, locust_llm, read_json
from runs import cells, sweep
from scripted import Server, plain, response

from locust_llm.master.options import RunOptions
from locust_llm.server.connection import targets_of
from locust_llm_core.errors import InputError

TWO_MODELS = {"/v1/models": response(200, {"data": [{"id": "gemma"}, {"id": "qwen"}]})}
BRIEF = ("--users", "2", "--duration", "0.5")


def assert_refused(done, out, *words):
    assert (done.returncode, len(done.output.splitlines())) == (2, 1), done.output
    assert all(word in done.stderr for word in words), done.stderr
    assert not out.exists()


def test_an_unreachable_server(tmp_path):
    url, out = f"http://127.0.0.1:{free_port()}", tmp_path / "out"
    assert_refused(sweep(url, out), out, url, "--host")


@pytest.mark.parametrize(
    ("habits", "flags", "words"),
    [
        ({"key": "right"}, (), ("refused the API key", "OPENAI_API_KEY")),
        (
            {"models": ["gemma", "qwen"]},
            ("--model", "gema"),
            ("Did you mean gemma?", "gemma, qwen"),
        ),
        ({"routes": TWO_MODELS}, (), ("gemma, qwen", "--model")),
        ({"routes": {"/v1/models": None}}, (), ("--model",)),
        ({"context": 65}, (), ("66 tokens", "context is 65")),
        ({}, ("--input-tokens", "9"), ("too short", "at least")),
        ({"script": lambda _: [response(404)], "script_probes": True}, (), ("HTTP 404",)),
    ],
    ids=["key", "model", "several", "no list", "context", "short input", "no endpoint"],
)
def test_a_server_that_cannot_play_the_profile(tmp_path, habits, flags, words):
    with Server(**habits) as server:
        done = sweep(server.url, tmp_path / "out", *flags, env={"OPENAI_API_KEY": "sk-wrong"})
    assert_refused(done, tmp_path / "out", *words)
    assert "sk-wrong" not in done.output
    assert server.calls == []


def test_a_private_authority_is_refused_until_its_file_is_given(tmp_path):
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    pem, out = tmp_path / "ca.pem", tmp_path / "out"
    pem.write_bytes(authority.cert_pem.bytes().decode().replace("\n", "\r\n").encode("utf-16"))
    metrics = {"/metrics": response(200, b"vllm:num_requests_running 1\n")}
    with Server(tls=context, prefix="/llm", routes=metrics) as server:
        assert_refused(sweep(server.url, out), out, "not trusted", "--ca-file")
        done = sweep(
            server.url, out, "--ca-file", pem, *BRIEF, env={"PYTHONPROFILEIMPORTTIME": "1"}
        )
    assert "urllib3" in done.stderr and "openai._client" not in done.stderr
    assert (out / "server.csv").exists()
    assert cells(out)[0]["failed"] == "0" != cells(out)[0]["requests"]


@pytest.mark.parametrize("tokenize", [None, response(200, {"tokens": []})], ids=["404", "empty"])
def test_a_bare_and_fussy_server_works_and_the_cost_is_stated(tmp_path, tokenize):
    def fussy(call):
        if {"ignore_eos", "stream_options"} & call.body.keys():
            return [response(400, {"error": "extra inputs are not permitted"})]
        return plain(call, ttft=0.01)

    routes = {"/v1/models": None, "/tokenize": tokenize}
    with Server(fussy, script_probes=True, routes=routes) as server:
        done = sweep(server.url, tmp_path, "--model", "any", *BRIEF)
    assert "rejects ignore_eos" in done.stdout
    assert len(read_json(tmp_path / "run.json")["notes"]) == 2
    assert cells(tmp_path)[0]["failed"] == "0"
    assert {call.tokens for call in server.calls} == {60}


def test_words_of_several_tokens_are_left_out_of_prompts(tmp_path):
    def splits_b_words(call):
        extra = sum(word.startswith("b") for word in call.text.split())
        call.body["messages"].append({"content": "piece " * extra})
        return plain(call, ttft=0.01)

    with Server(splits_b_words, script_probes=True, routes={"/tokenize": None}) as server:
        sweep(server.url, tmp_path, *BRIEF)
    assert {call.tokens for call in server.calls} == {60}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"users": "4,0"}, "--users"),
        ({"users": "4,many"}, "--users"),
        ({"users": "1,024"}, "Write 4000 or 4k"),
        ({"users": "4", "rate": "2"}, "two kinds of load"),
        ({"rate": "nan"}, "--rate"),
        ({"duration": "soon"}, "--duration"),
        ({"duration": "0"}, "--duration"),
        ({"slo": "ttft<1s"}, "--slo"),
        ({"transport": "curl"}, "--transport"),
        ({"host": "ftp://x"}, "--host"),
        ({"host": "http://x:99999"}, "--host"),
        ({"host": "http://me:sk-key@x"}, "no user or password"),
        ({"api_key_env": "sk-key"}, "not the key"),
        ({"ca_file": __file__}, "no certificate"),
        ({"replicas": "0"}, "--replicas"),
        ({"hardware": "v9"}, "--hardware"),
        ({"hardware": "v6e-2x2", "model_config": "absent.json"}, "absent.json"),
        ({"input_tokens": "16,384"}, "one length or two"),
        ({"input_tokens": "32,768"}, "one length or two"),
        ({"input_tokens": "1,024,4,096"}, "Write 4000 or 4k"),
    ],
)
def test_a_bad_value_names_its_flag(options, message):
    with pytest.raises(InputError, match=message) as raised:
        targets_of(RunOptions.parse({"host": "localhost:8000", **options}))
    assert "sk-key" not in str(raised.value)


def test_values_as_people_type_them():
    typed = {"users": "16, 4,4,1k", "input_tokens": "4,000", "duration": "2m30s", "warmup": "0"}
    options = RunOptions.parse({"host": "localhost:8000/v1/", **typed})
    assert (options.host, options.users) == ("http://localhost:8000", (4, 16, 1000))
    assert (options.input_tokens, options.duration, options.warmup) == ((4000,), 150, 0)
    assert RunOptions.parse({"input_tokens": "64,512"}).input_tokens == (64, 512)


def test_an_empty_value_is_not_taken_for_the_default():
    done = locust_llm("run", "--host", "localhost:1", "--users", "")
    assert (done.returncode, "--users" in done.stderr) == (2, True)
