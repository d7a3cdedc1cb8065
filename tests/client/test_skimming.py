"""Which replies are skimmed, and whether ITL's sample is fair."""

import json
from collections import Counter
from types import SimpleNamespace

import pandas as pd
import pytest
from processes import locust_llm
from scripted import Server, plain

from locust_llm.client.exchange import Exchange
from locust_llm.client.skimming import FEWEST_STREAMS, Skimmer
from locust_llm.client.stamped_socket import HAS_STAMPS
from locust_llm_core.workload.request import Request

SOCKET = SimpleNamespace(kernel_stamped=True, read_at=1.0)


def begin(skimmer, profile="p", watched=False, answer_at=1.0, ignore_eos=True):
    request = Request(profile=profile, body={}, max_tokens=100, ignore_eos=ignore_eos)
    exchange = Exchange(request, "id")
    exchange.watched, exchange.reply.answer_at = watched, answer_at
    return exchange, skimmer.begin(exchange, SOCKET, print, deadline_at=99.0)


def end(skimmer, frames=100, reason="length", ended_at=2.0, count=1):
    """Let some replies come and go. Return how many frames the next would be left unread for."""
    for _ in range(count):
        exchange, skim = begin(skimmer)
        reply = exchange.reply
        reply.frames, reply.finish_reason, reply.finished_at = frames, reason, 2.0
        skimmer.end(skim, ended_at)
    exchange, skim = begin(skimmer)
    exchange.reply.answering, exchange.reply.frames = True, 70
    return skim.bytes_to_wait_for(200, 1) // 190


@pytest.fixture
def loaded():
    skimmer = Skimmer()
    weights = {begin(skimmer)[0].itl_weight for _ in range(FEWEST_STREAMS)}
    assert weights == {1}, "under light load every reply is read in full"
    for _ in range(400):
        begin(skimmer)
    return skimmer


def test_the_sample_stands_for_every_reply_of_each_part_and_a_rare_part_is_read_in_full(loaded):
    weights = {"p": [], "rare": []}
    for number in range(3000):
        exchange, skim = begin(loaded, profile := "p" if number % 50 else "rare")
        weights[profile].append(exchange.itl_weight)
        loaded.end(skim, None)
    assert Counter(weights["p"]).most_common(1)[0][0] == 0
    assert sum(weights["p"]) == pytest.approx(len(weights["p"]), abs=32)
    assert set(weights["rare"]) == {1}


@pytest.mark.parametrize("kind", [{"watched": True}, {"answer_at": None}, {"ignore_eos": False}])
def test_a_reply_whose_every_frame_may_matter_is_read_in_full(loaded, kind):
    assert {begin(loaded, **kind)[0].itl_weight for _ in range(50)} == {1}


def test_replies_are_left_unread_only_as_far_as_recent_ones_have_gone(loaded):
    assert end(loaded, count=15) == 0
    assert end(loaded) == 30
    assert end(loaded, frames=90) == 11
    assert end(loaded, reason="stop") == 0
    assert end(loaded, count=200) == 0
    assert end(loaded, count=320) == 30
    assert end(loaded, ended_at=2.05, count=5) == 0


@pytest.mark.skipif(not HAS_STAMPS, reason="only Linux has kernel timestamps")
def test_a_loaded_run_weighs_each_part_of_a_mix_rightly_and_says_that_itl_is_sampled(tmp_path):
    parts = [
        {"profile": {"name": name, "input_tokens": 40, "output_tokens": tokens}, "weight": weight}
        for name, weight, tokens in (("common", 9, 16), ("rare", 1, 32))
    ]
    (tmp_path / "mix.yaml").write_text(json.dumps({"name": "both", "mix": parts}))
    with Server(lambda call: plain(call, gap=1.6 / call.max_tokens)) as server:
        load = ("--profile", "mix.yaml", "--users", 200, "--duration", 2, "--out", "run")
        locust_llm("run", "--host", server.url, *load, cwd=tmp_path)
    rows, itl = (pd.read_csv(tmp_path / f"run/{name}.csv") for name in ("requests", "itl"))
    (record,) = json.loads((tmp_path / "run/run.json").read_text())["cells"]
    rows = rows[rows["sent_at"].between(record["window_start"], record["window_end"])]
    timed_gaps = rows["frames"] - 1 - rows["untimed_frames"]
    for part, count in itl.groupby("profile")["count"].sum().items():
        assert count == pytest.approx(timed_gaps[rows["profile"] == part].sum(), rel=0.3)
    summary = json.loads((tmp_path / "run/summary.json").read_text())
    (cell,) = summary["cells"]
    assert 0.1 < cell["itl_sample_share"] < 0.8
    assert cell["itl_p50_ms"] == pytest.approx(100, rel=0.1)
    assert any("sample" in note for note in summary["notes"])
