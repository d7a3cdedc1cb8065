import json

import pytest

from locust_llm_core.errors import InputError
from locust_llm_core.model import roofline
from locust_llm_core.model.roofline import parse_hardware
from locust_llm_core.model.transformer import find_model
from locust_llm_core.runfolder.keys import Users, cell_key
from locust_llm_reports.cells.summary import CellSummary
from locust_llm_reports.diagnosis.utilization import apply_roofline

LLAMA_8B = {
    "num_hidden_layers": 32,
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "vocab_size": 128256,
    "tie_word_embeddings": False,
    "sliding_window": None,
}
MIXTRAL = LLAMA_8B | {"vocab_size": 32000, "num_local_experts": 8, "num_experts_per_tok": 2}


def saved(folder, config, encoding="utf-8"):
    (folder / "config.json").write_text(json.dumps(config), encoding)
    return str(folder / "config.json")


def judged(model="gemma-3-27b", lengths=(None, None), users=64, options=None, **figures):
    cell = CellSummary("label", cell_key("profile", Users(users), *lengths), figures)
    apply_roofline([cell], parse_hardware("v6e-2x2"), find_model(model), **(options or {}))
    return cell


@pytest.mark.parametrize(
    ("served", "total", "active"),
    [
        ("google/gemma-3-12b-it", 11.77, 11.77),
        ("Gemma3:27B", 27.01, 27.01),
        ("google/gemma-4-26B-A4B-it", 25.23, 3.82),
        ("gemma-4-31b-sweep", 30.70, 30.70),
    ],
)
def test_served_names_give_the_published_sizes(served, total, active):
    model = find_model(served)
    assert model.parameters / 1e9 == pytest.approx(total, abs=0.006)
    assert roofline.matmul_flops(model, 1, 1) / 2e9 == pytest.approx(active, abs=0.006)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(("config", "billions"), [(LLAMA_8B, 8.03), (MIXTRAL, 46.70)])
def test_a_config_file_gives_the_published_size(tmp_path, config, billions, encoding):
    model = find_model(saved(tmp_path, {"text_config": config}, encoding))
    assert model.parameters / 1e9 == pytest.approx(billions, abs=0.006)
    assert roofline.kv_bytes(model, 1) == 128 * 1024
    assert find_model(str(tmp_path)) == model


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ([], "no JSON object"),
        ({}, "num_hidden_layers"),
        (LLAMA_8B | {"hidden_size": "4096"}, "hidden_size"),
        (LLAMA_8B | {"num_attention_heads": 0}, "num_attention_heads"),
        (LLAMA_8B | {"kv_lora_rank": 512}, "does not model"),
    ],
)
def test_a_config_that_cannot_be_summed_is_refused(tmp_path, config, message):
    with pytest.raises(InputError, match=message):
        find_model(saved(tmp_path, config))


def test_attention_is_the_sum_over_tokens_of_what_each_can_see():
    model = find_model("gemma-3-12b")
    pairs = sum(8 * (n + 0.5) + 40 * min(n + 0.5, 1024) for n in range(500, 3000))
    assert roofline.attention_flops(model, 500, 3000) == pytest.approx(pairs * 4 * 16 * 256)


def test_a_topology_and_a_count_name_the_same_chips():
    names = ["v6e-2x2", "v6e-4", " TPU-V6E-4 "]
    assert {parse_hardware(name).flops_per_s for name in names} == {4 * 918e12}
    for name in ("v6e", "v6e-0", "v6e-2x", "tpu7x-3", "h100-80", "2xh100-2", "t4"):
        with pytest.raises(InputError, match="--hardware"):
            parse_hardware(name)


@pytest.mark.parametrize("name", ["v7-2x2x1", "v7-4", "tpu7x-8", "v7x-8", "tpu7x-2x2x1"])
def test_a_v7_chip_has_two_devices(name):
    hardware = parse_hardware(name)
    assert (hardware.chips, hardware.devices, hardware.flops_per_s) == (4, 8, 4 * 2307e12)


@pytest.mark.parametrize("name", ["h100-8", "8xH100", "H100x8", "nvidia-h100-80gb:8"])
def test_gpus_are_named_with_their_count(name):
    hardware = parse_hardware(name)
    assert (hardware.name, hardware.flops_per_s, hardware.is_tpu) == ("h100-8", 8 * 989e12, False)
    assert parse_hardware("a100-40gb").memory_bytes == 40e9


@pytest.mark.parametrize("figure", ["input_tokens_per_s", "total_tokens_per_s"])
def test_an_imported_throughput_past_the_peak_is_flagged(figure):
    fair, cached = judged(**{figure: 36_000}), judged(**{figure: 360_000})
    assert fair.figures["compute_share"] == pytest.approx(36_000 * 51.2e9 / 3672e12, rel=0.01)
    assert not fair.warnings and "bandwidth_share" not in fair.figures
    assert [warning.code for warning in cached.warnings] == ["beyond_hardware"]


@pytest.mark.parametrize(
    "excuse",
    [{"options": {"time_scale": 10}}, {"options": {"replicas": 10}}, {"shared_prefix_share": 0.9}],
)
def test_scaled_time_replicas_and_intended_hits_are_allowed_for(excuse):
    cell = judged(input_tokens_per_s=360_000, **excuse)
    assert cell.figures["compute_share"] == pytest.approx(0.5, rel=0.01)
    assert not cell.warnings


def test_one_user_cannot_decode_faster_than_the_weights_are_read():
    slow, fast = (judged(users=1, output_tokens_per_s=rate) for rate in (60, 240))
    assert slow.figures["bandwidth_share"] == pytest.approx(60 * 54e9 / 6552e9, rel=0.01)
    assert not slow.warnings and "memory bandwidth" in fast.warnings[0].evidence


def test_requests_a_second_need_lengths():
    assert "compute_share" not in judged(requests_per_s=9).figures
    known = judged(lengths=(4000, 10), requests_per_s=9)
    assert known.figures["compute_share"] == pytest.approx(0.52, abs=0.01)


def test_an_unknown_model_names_the_flag():
    with pytest.raises(InputError, match="--model-config"):
        judged("acme/unheard-of", total_tokens_per_s=1)
