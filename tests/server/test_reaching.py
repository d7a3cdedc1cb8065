"""Preflight finds the API behind any URL, and fails only where the profile's requests would."""

import json

import pytest
from gateways import Gateway, quick, socks_proxy
from scripted import MODEL, Server, response

from locust_llm.access.urls import parse_hosts
from locust_llm.server.launch.variants import variants
from locust_llm_core.errors import InputError

VERTEX = "/v1beta1/projects/p/locations/l/endpoints/7"
NO_LIST = {"/v1/models": None}


def target_of(done):
    return done.probes[0][0]


@pytest.mark.parametrize("transport", ["fast", "openai"])
@pytest.mark.parametrize(
    ("base", "typed", "elsewhere"),
    [
        ("/llm/v1", "/llm", 404),
        ("/llm/v1", "/llm/v1/chat/completions", 404),
        ("/v3", "/v3/", 404),
        ("/v1beta/openai", "/v1beta/openai", 403),
        ("/a@b,c", "/a@b,c", 302),
        ("", "", 200),
        (VERTEX, f"{VERTEX}/chat/completions", 404),
    ],
)
def test_any_base_url_works(preflight, base, typed, elsewhere, transport):
    with Gateway(base, query="api-version=1", elsewhere=elsewhere) as server:
        done = preflight(f"{server.url}{typed}?api-version=1", transport=transport)
    assert target_of(done).request_paths()["chat"] == f"{base}/chat/completions?api-version=1"
    assert (done.info.server.model, done.info.notes) == (MODEL, [])


def test_with_no_list_of_models_the_probe_finds_the_path_and_a_failure_names_both(preflight):
    with Gateway(VERTEX, routes=NO_LIST) as server:
        assert target_of(preflight(server.url + VERTEX, model="m")).api_path == ""
        with pytest.raises(InputError, match=r"/v2/v1/chat/completions .* tried: .*/v2/chat/comp"):
            preflight(f"{server.url}/v2", model="m")


def test_commas_part_urls_but_not_a_query():
    assert parse_hosts("a,b:81/v1, https://c/x?ids=1,2,http://d/v1/,e.example/v3,v1", "") == [
        "http://a",
        "http://b:81",
        "https://c/x?ids=1,2",
        "http://d",
        "http://e.example/v3,v1",
    ]


def test_a_profiles_headers_open_preflight_and_the_metrics_and_a_flag_replaces_one(preflight):
    page = {"/metrics": response(200, b"vllm:num_requests_running 0\n")}
    with Gateway(wants={"x-api-key": "k", "x-team": "ours"}, routes=page) as server:
        fields = "headers: {X-Api-Key: k, X-Team: theirs}"
        assert preflight(server.url, fields, header="x-team: ours").info.server.kind == "vllm"


def test_a_model_that_is_not_listed_or_a_closed_list_is_tried(preflight):
    with Server(quick) as server:
        (note,) = preflight(server.url, model="my-deployment").info.notes
    assert "'my-deployment'" in note and MODEL in note
    with Server(quick, routes={"/v1/models": response(401)}) as server:
        assert preflight(server.url, model="any").info.notes == []
        with pytest.raises(InputError, match=r"v1/models wants an API key.*--model"):
            preflight(server.url)


def refusing(objection):
    def script(call):
        said = objection(call)
        return [response(400, {"error": said})] if said else quick(call)

    return Server(script, script_probes=True, routes={"/tokenize": None})


def limit_of(call):
    return call.body.get("max_tokens") or call.body.get("max_completion_tokens")


def as_a_reasoning_model(call):
    unknown = {"ignore_eos", "max_tokens"} & call.body.keys()
    return f"unknown: {min(unknown)}" if unknown else limit_of(call) < 30 and "could not finish"


@pytest.mark.parametrize(
    ("objection", "limit", "rejected"),
    [
        # This one would take max_completion_tokens, and ignore it.
        (lambda call: call.body.get("max_tokens", 16) < 16 and "too low", 16, ()),
        (as_a_reasoning_model, 40, ("ignore_eos", "max_tokens")),
    ],
)
def test_a_probe_grows_until_it_is_answered(preflight, objection, limit, rejected):
    with refusing(objection) as server:
        done = preflight(server.url)
    ((target, probe),), (setup,) = done.probes, done.setups.values()
    assert (probe.max_tokens, target.rejected_fields) == (limit, rejected)
    assert setup.calibrations["User"].overheads == {"small": 8}


def test_a_server_that_takes_only_the_datasets_prompts_passes(preflight, tmp_path):
    (tmp_path / "own.txt").write_text("ticket 1\nticket 2\n")
    with refusing(lambda call: "ticket" not in call.text and "off topic") as server:
        assert preflight(server.url, "dataset: own.txt").info.notes == []


def no_system(call):
    return call.body.get("messages", [{}])[0].get("role") == "system" and "no such role"


@pytest.mark.parametrize(
    ("objection", "fields", "options", "advice"),
    [
        (no_system, "system_prompt: Be brief.", {}, "remove the profile's system_prompt"),
        (no_system, "dataset: system.jsonl", {}, "no system prompt, so remove the dataset's"),
        (lambda c: "seed" in c.body and "no", "sampling: {seed: 1, top_p: 1}", {}, "without seed"),
        (lambda c: "messages" in c.body and "no template", "", {}, "`endpoint: completions`"),
        (
            lambda c: "prompt" in c.body and "chat only",
            "endpoint: completions",
            {},
            "endpoint: chat",
        ),
        (lambda c: limit_of(c) < 16 and "too low", "", {"output_tokens": 6}, "raise output_tokens"),
        (
            lambda c: ("ignore_eos" in c.body and "first") or "last",
            "",
            {},
            "first.*last.*Check the",
        ),
    ],
)
def test_the_advice_fits_the_refusal(preflight, tmp_path, objection, fields, options, advice):
    messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Hi"}]
    (tmp_path / "system.jsonl").write_text(json.dumps({"messages": messages}))
    with refusing(objection) as server, pytest.raises(InputError, match=advice) as raised:
        preflight(server.url, fields, **options)
    assert str(raised.value).count("It answers") <= 1


def test_only_the_openai_transport_takes_a_proxy(preflight, monkeypatch):
    with Server(quick) as server, socks_proxy(server.port) as proxy:
        monkeypatch.setenv("all_proxy", proxy.url)
        preflight(server.url)
        assert proxy.asked == []
        assert preflight("http://localhost:1", transport="openai").info.server.model == MODEL
    assert set(proxy.asked) == {"localhost"}
    with pytest.raises(InputError, match=r"through the proxy.*no_proxy"):
        preflight(server.url, transport="openai")
    monkeypatch.setenv("all_proxy", "socks4://127.0.0.1:1")
    with pytest.raises(InputError, match="must begin with http://"):
        preflight("http://localhost:2", transport="openai")


CACHE = b'vllm:cache_config_info{block_size="32",engine="0",num_gpu_blocks="100"} 1\n'
SGLANG = {"internal_states": [], "version": "1.0.1", "page_size": 1, "max_running_requests": 48}
LLAMA = {"total_slots": 4, "default_generation_settings": {"n_ctx": 2048}}
TGI = {"max_concurrent_requests": 128, "max_total_tokens": 4096}
LOADED = {"models": [{"name": "m:latest", "context_length": 4096}]}


@pytest.mark.parametrize(
    ("pages", "command", "told"),
    [
        (
            {"/metrics": CACHE + b"vllm:num_requests_running 0\n"},
            "VLLM_TPU_BUCKET_PADDING_GAP=64 sh -c 'x --max_num_batched_tokens=8K --block-size 16'",
            {
                "kind": "vllm",
                "block_size": 32,
                "kv_cache_tokens": 3200,
                "max_num_batched_tokens": 8192,
                "padding_gap": 64,
                "data_parallel_size": 1,
            },
        ),
        (
            {"/server_info?config_format=json": SGLANG},
            "",
            {"kind": "sglang", "version": "1.0.1", "block_size": 1, "max_num_seqs": 48},
        ),
        ({"/props": LLAMA}, "", {"kind": "llama.cpp", "max_num_seqs": 4, "context_tokens": 2048}),
        ({"/info": TGI}, "", {"kind": "tgi", "max_num_queued": 128, "context_tokens": 4096}),
        (
            {"/api/version": {"version": "0.9"}, "/api/ps": LOADED},
            "OLLAMA_NUM_PARALLEL=2 ollama serve",
            {"kind": "ollama", "version": "0.9", "context_tokens": 4096, "max_num_seqs": 2},
        ),
        ({"/version": {"version": "3"}, "/props": [1]}, "", {"kind": "unknown", "version": "3"}),
    ],
)
def test_a_run_records_what_the_server_tells_of_itself(preflight, pages, command, told):
    routes = NO_LIST | {path: response(200, page) for path, page in pages.items()}
    launched = variants(command, None)[0] if command else None
    with Server(quick, routes=routes) as server:
        info = preflight(server.url, model="m", launched=launched).info
    names = set(info.server.__struct_fields__) - {"host", "model", "time_scale"}
    assert {name: value for name in names if (value := getattr(info.server, name))} == told
    switch = {"sglang": "--enable-metrics", "llama.cpp": "--metrics"}.get(told["kind"])
    assert [note.split()[-1] for note in info.notes] == ([f"{switch}."] if switch else [])


def test_hosts_must_serve_one_model_and_other_differences_are_noted(preflight):
    def wordy(call):
        call.body["messages"].append({"content": "a longer template"})
        return quick(call)

    with Server(quick) as one, Server(wordy, script_probes=True, context=999) as other:
        info = preflight("", hosts=f"{one.url},{other.url}").info
        with Server(quick, models=["b"]) as stranger, pytest.raises(InputError, match="b at http"):
            preflight("", hosts=f"{one.url},{stranger.url}")
    assert (info.server.context_tokens, info.options["replicas"]) == (999, "2")
    assert "differ in context_tokens" in info.notes[0] and "chat templates differ" in info.notes[1]
