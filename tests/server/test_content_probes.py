"""Preflight finds what images and tools cost, and refuses a server that would lose them."""

import json

import pytest
from scripted import END, HEAD, Server, delta, event, response, usage

from locust_llm.master.cell.phases import Timing
from locust_llm.master.cell.runner import requests_of
from locust_llm.master.options import RunOptions
from locust_llm.master.plan import UserClass, plan_curves
from locust_llm_core.errors import InputError
from locust_llm_core.runfolder.keys import Users

IMAGES = "images: {count: 2, width: 64, height: 64}"
AGENT = "tools: [{name: go}]\ntool_calls: 2"


def serving(image_tokens=100, most_images=9, roles=("user", "tool"), **habits):
    def script(call):
        messages = call.body["messages"]
        if (images := json.dumps(messages).count("data:image")) > most_images:
            return [response(400, {"error": {"message": "too many images"}})]
        contents = [each["content"] for each in messages if each["role"] in roles]
        texts = [each if isinstance(each, str) else each[0]["text"] for each in contents]
        counts = usage(4 + len(" ".join(texts).split()) + image_tokens * images, 1)
        return [HEAD, event(delta("length", content="a")), event(counts), event("[DONE]") + END]

    return Server(script, script_probes=True, **habits)


def test_an_images_cost_reaches_the_notes_and_the_workers(preflight):
    with serving() as server:
        found = preflight(server.url, IMAGES)
    assert "small: an image costs 100 tokens at 64x64, on top of the text." in found.info.notes
    (setup,) = found.setups.values()
    assert setup.workloads["User"].parts[0].image_tokens == {"64x64": 100}


def test_a_template_that_leaves_the_tools_out_is_noted(preflight):
    with serving() as server:
        assert "leaves the tools out" in " ".join(preflight(server.url, AGENT).info.notes)


@pytest.mark.parametrize(
    ("habits", "fields", "said"),
    [
        ({"image_tokens": 0}, IMAGES, "seems to drop them"),
        ({"most_images": 0}, IMAGES, "Use a model that takes images"),
        ({"most_images": 1}, IMAGES, "--limit-mm-per-prompt"),
        ({"context": 299}, IMAGES, "needs up to 300 tokens"),
        ({"roles": ["user"]}, AGENT, "drops a tool's result"),
    ],
)
def test_a_server_that_would_lose_them_is_refused(preflight, habits, fields, said):
    with serving(**habits) as server, pytest.raises(InputError, match=said):
        preflight(server.url, fields)


def test_the_warm_up_lasts_until_an_agents_last_turn():
    options = RunOptions.parse({"host": "http://127.0.0.1:1", "profile": "agent"})
    (curve,) = plan_curves(options, [UserClass("User")])
    assert requests_of(curve, Users(4), Timing()).turns == 5 + 1
