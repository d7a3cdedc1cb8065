import re
import shlex

import pytest
from processes import locust_llm

from locust_llm.server.launch.variants import variants
from locust_llm_core.model.accelerator import Accelerator
from locust_llm_core.model.buckets import token_buckets
from locust_llm_core.model.roofline import parse_hardware
from locust_llm_core.model.scheduler import Limits
from locust_llm_core.model.transformer import find_model
from locust_llm_reports.advice.padding import Lengths, estimate, recommend, replay

LIMITS = Limits(512, 8192, 1_000_000)
CHIPS = Accelerator(find_model("gemma-3-12b"), parse_hardware("v6e-4"), token_buckets(8192, 0))


def estimates(lengths, users, gaps):
    played = replay([Lengths(*lengths)], users, LIMITS, CHIPS)
    return [estimate([played], gap, LIMITS, CHIPS) for gap in gaps]


def test_buckets_are_those_of_tpu_inference():
    assert token_buckets(8192, 0) == [2**power for power in range(4, 14)]
    assert token_buckets(8192, 256) == [16, 32, 64, 128, *range(256, 8193, 256)]
    assert token_buckets(1000, 300) == [16, 32, 64, 128, 256, 556, 856, 1008]
    assert token_buckets(16640, 0)[-2:] == [16384, 16640]
    assert token_buckets(3, 0) == [16]


def test_a_lone_prompt_pays_for_its_own_bucket():
    doubling, fine, finer = found = estimates((4200, 1), 1, [0, 256, 128])
    assert doubling.padding_share == pytest.approx(1 - 4200 / 8192)
    assert fine.padding_share == pytest.approx(1 - 4200 / 4352)
    assert recommend(found) is finer


def test_the_same_prompts_under_load_fill_each_step_so_the_default_stays():
    doubling, _ = found = estimates((4200, 1), 32, [0, 128])
    assert doubling.padding_share == 0
    assert recommend(found) is doubling


def test_padding_a_decode_step_wastes_compute_but_no_time():
    (doubling,) = estimates((1, 500), 17, [0])
    assert doubling.padding_share == pytest.approx(15 / 32)
    assert doubling.time_share == 0


def test_the_command_recommends_a_gap_and_prints_how_to_measure_it(tmp_path):
    profile = tmp_path / "my profile.yaml"
    profile.write_text("name: awkward\ninput_tokens: 5100\noutput_tokens: 1\n")
    done = locust_llm("padding", "--profile", profile, "--users", 1)
    assert "estimate" in done.stdout
    assert re.search(r"\n +0 +10 +37\.7%", done.stdout)
    assert "Recommended: VLLM_TPU_BUCKET_PADDING_GAP=1024." in done.stdout
    words = shlex.split(done.stdout.splitlines()[-1])
    flags = dict(zip(words[2::2], words[3::2], strict=True))
    assert flags["--profile"] == str(profile)
    launches = variants(flags["--launch"], flags["--vary"])
    assert [launch.env["VLLM_TPU_BUCKET_PADDING_GAP"] for launch in launches] == ["0", "1024"]


def test_conversations_and_datasets_are_replayed_too(tmp_path):
    (tmp_path / "prompts.txt").write_text("Say something.\nSay something else.\n")
    (tmp_path / "own.yaml").write_text("name: own\ndataset: prompts.txt\n")
    done = locust_llm("padding", "--profile", "chat", "--profile", "own.yaml", cwd=tmp_path)
    assert done.returncode == 0
    assert "\nchat, the mean" in done.stdout and "\nown, the mean" in done.stdout


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("", "a run folder or --profile"),
        ("nowhere", "not a run folder"),
        ("--profile generation --gap 5", "--gap"),
        ("--profile generation --users 0", "--users"),
        ("--profile classification --kv-cache-tokens 1k", "does not fit"),
    ],
)
def test_bad_flags_are_named(flags, message):
    done = locust_llm("padding", *flags.split())
    assert done.returncode == 2 and message in done.stderr
