"""Secrets go to the hosts that they were given for, and into no file, log, page or message."""

import base64
import html
import json
import os
from urllib.parse import quote, quote_plus

import pytest
from gateways import Gateway
from hypothesis import given
from hypothesis import strategies as st

from locust_llm.access.hiding import hide, parts_of
from locust_llm.access.key_file import KeyFile
from locust_llm.client.reply.frames import message_in
from locust_llm.server.launch.variants import is_saved_as, redacted
from locust_llm_core.errors import InputError

ESCAPES = [
    str,
    repr,
    quote,
    quote_plus,
    html.escape,
    json.dumps,
    lambda text: json.dumps(text).replace("/", "\\/").replace("+", "\\u002B"),
    lambda text: json.dumps(json.dumps(text).replace("/", "\\/").replace("<", "\\u003c")),
    lambda text: message_in(text.encode()),
]


@given(st.text(st.characters(min_codepoint=32, max_codepoint=126), max_size=30))
def test_a_secret_is_hidden_however_it_is_escaped(middle):
    secret = f"open{middle}sesame"
    for escape in ESCAPES:
        said = hide(escape(f"bad key {secret} given"), [secret])
        assert "open" not in said and "sesame" not in said and "bad" in said and "given" in said


def test_pieces_of_a_secret_are_hidden_and_a_short_one_only_as_a_word():
    basic = "Basic " + base64.b64encode(b"me:sesame").decode()
    assert hide(f"{basic[6:]} is me:sesame, sesame", parts_of(basic)) == "*** is ***, ***"
    assert hide("no 0123456789abcdef01... here", ["0123456789abcdef0123456789"]) == "no *** here"
    assert hide("k is not a known key", ["k"]) == "*** is not a known key"


@pytest.mark.parametrize(
    "command",
    [
        "serve --api-key sesame1 sesame2",
        "serve --api_key=sesame --api-keys sesame2 --hf-token sesame3",
        "HF_TOKEN=sesame DB_PASS=sesame2 VLLM_API_KEYS=sesame3 ANYTHING='open sesame4' serve",
        "DB_PIN=1357 CODE=13579135 VLLM_SOMETHING_NEW=sesame serve",
        "docker run -e VLLM_API_KEY=sesame --env=X=sesame2 -eY=sesame3 image",
        'sh -c \'export A=sesame; B="open sesame2" serve --api-key "sesame3"\'',
        "serve --store redis://:sesame@db --model=https://me:ses%40me/sesame@hub/m",
        "HF_HOME=https://sesame@hub serve https://hub/m?X-Amz-Signature=sesame2&version=2",
        'serve --kv-transfer-config \'{"extra": {"password": "open sesame"}}\'',
        "serve --otlp-headers 'Authorization: Bearer sesame' -H 'X-Any: sesame2' -u me:sesame3",
        "serve hf_sesamesesamesesamesesame",
    ],
)
def test_a_saved_command_holds_no_secret(command):
    saved = redacted(f"{command} --max-tokens 8")
    assert "sesame" not in saved and "1357" not in saved and saved.endswith(" --max-tokens 8")
    assert is_saved_as(f"{command} --max-tokens 8", saved)
    assert not is_saved_as(f"{command} --max-tokens 9", saved)


def test_harmless_settings_stay_readable():
    command = (
        "VLLM_TPU_BUCKET_PADDING_GAP={GAP} CUDA_VISIBLE_DEVICES=0,1,2,3 HF_HUB_OFFLINE=1 SEQS=64 "
        "VLLM_ATTENTION_BACKEND=FLASH_ATTN vllm serve https://hub/org/model@main --tokenizer t "
        "--max-num-batched-tokens 8k --long-prefill-token-threshold 512 --api-key-file /keys "
        """--limit-mm-per-prompt '{"image": 0}' --speculative-config '{"num_tokens": 3}'"""
    )
    assert redacted(command) == command


def test_a_command_that_the_first_release_saved_is_recognized():
    command = "DB_PASS=open HF_TOKEN=sesame serve db://me:pass@x --port 1"
    saved = "DB_PASS=open 'HF_TOKEN=***' serve db://me:pass@x --port 1"
    assert is_saved_as(command, saved) and not is_saved_as(command, "")


@pytest.mark.parametrize("transport", ["fast", "openai"])
def test_a_refusal_that_echoes_everything_shows_nothing(preflight, monkeypatch, transport):
    monkeypatch.setenv("OPENAI_API_KEY", 'sesame/"key"')
    for name in ("OPENAI_ORG_ID", "OPENAI_PROJECT_ID"):
        monkeypatch.setenv(name, "elsewhere")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Other: elsewhere")
    options = {"header": "Cookie: a=sesame/1", "model": "m", "transport": transport}
    with Gateway() as server, pytest.raises(InputError, match=r"cookie.*\*\*\*") as raised:
        preflight(f"{server.url}?key=sesame%2F2", "headers: {X-Own: sesame3}", **options)
    assert "sesame" not in str(raised.value)
    assert "elsewhere" not in str(server.seen)


def test_a_key_file_is_read_again_but_never_half_written(tmp_path):
    path = tmp_path / "token"
    path.write_bytes("first\r\n".encode("utf-16"))
    key_file = KeyFile(str(path))
    path.write_text("")
    assert key_file.key == "first"
    path.unlink()
    assert key_file.key == "first"
    (tmp_path / "new").write_text("\ufeff second \n\n")
    os.symlink(tmp_path / "new", path)  # as Kubernetes renews a secret
    assert key_file.key == "second"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"header": "Bearer sesame"}, "--header: write a name, a colon and a value"),
        ({"header": "X-Key:"}, "X-Key needs a value"),
        ({"header": "X-Key: sesame\rHost: x"}, "one line of ASCII"),
        ({"header": "X-Key: sesame\nx-key: sesame"}, "given twice"),
        ({"header": "Content-Length: 1"}, "sets Content-Length itself"),
        ({"header": "X-Key: ***"}, "give again: --header 'x-key: VALUE'"),
        ({"header": "Authorization: sesame", "api_key_env": "HOME"}, "where the key goes"),
        ({"api_key_header": "api-key: sesame"}, "only the header's name"),
        ({"api_key_header": "api-key"}, "needs a key"),
        ({"api_key_file": "sesame"}, "does not exist"),
        ({"api_key_file": os.devnull}, "is empty"),
        ({"api_key_file": __file__}, "more than a key"),
        ({"api_key_file": __file__, "api_key_env": "HOME"}, "Give one of them"),
        ({"hosts": "localhost:2,localhost:3"}, "name different servers"),
        ({"hosts": "localhost:1,http://localhost:1/v1"}, "listed twice"),
        ({"hosts": "localhost:1,localhost:x?key=sesame"}, "--hosts: .* is not a URL"),
        ({"hosts": "localhost:1,me:sesame/x@localhost"}, "no user or password"),
        ({"metrics_url": "localhost:1/metrics?token=***"}, "give again: --metrics-url"),
    ],
)
def test_a_bad_value_is_named_and_never_shown(preflight, options, message):
    with pytest.raises(InputError, match=message) as raised:
        preflight("localhost:1", **options)
    assert "sesame" not in str(raised.value)


@pytest.mark.parametrize("text", ["export OPENAI_API_KEY=sesame", "api_key: sesame", '"sesame"'])
def test_a_key_file_with_a_name_or_quotes_is_refused(tmp_path, text):
    (tmp_path / "key").write_text(text)
    with pytest.raises(InputError, match="no name and no quotes"):
        KeyFile(str(tmp_path / "key"))
