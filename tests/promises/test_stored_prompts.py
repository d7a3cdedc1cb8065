"""A stored run resumes with the requests that it began with, however its files are read today.

first-reading/ was interrupted under the first release, which dropped the dataset's passage, system
prompt and tools, read the trace's times as milliseconds, and kept its row with no output.
"""

import shutil
from pathlib import Path

import pytest
import scripted
from processes import locust_llm, read_json

from locust_llm.master.plan import UserClass
from locust_llm.master.resume import carry_on, resumed_curves, resumed_options
from locust_llm_core.errors import InputError
from locust_llm_core.runfolder.records import RunInfo, read_run_info
from locust_llm_core.workload.files import data_file, datasets
from locust_llm_core.workload.files.loading import load_workload

HERE = Path(__file__).parent


@pytest.fixture
def stored(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(HERE / "first-reading", tmp_path / "stored"))
    return read_run_info(Path("run"))


def resumed_workloads(earlier):
    options = resumed_options({"out": "run"}, earlier)
    return [curve.workload for curve in resumed_curves(options, [UserClass("User")], earlier)]


def test_a_run_of_the_first_release_goes_on_with_the_same_requests(stored):
    with scripted.Server(lambda call: scripted.plain(call, ttft=0.1, gap=0)) as server:
        saved = Path("run/run.json")
        saved.write_text(saved.read_text().replace(stored.server.host, server.url))
        done = locust_llm("run", "--resume", "--out", "run")
    info = read_json("run/run.json")
    assert (info["state"], info["profiles"]) == ("finished", stored.profiles), done.output
    asked = [call for call in server.calls if "When" in call.text]
    assert {call.text for call in asked} == {f"When does van {n} leave?" for n in range(4)}
    assert not [call for call in asked if "tools" in call.body]
    assert [call.tokens for call in server.calls[-3:]] == [40, 60, 80]
    assert len([note for note in info["notes"] if "earlier release" in note]) == 1


def test_a_run_begun_today_resumes_with_todays_requests(stored):
    today = [load_workload(name) for name in ("questions.yaml", "replay.yaml")]
    assert not [workload for workload in today if workload.describe() in stored.profiles]
    stored.profiles = [workload.describe() for workload in today]
    assert resumed_workloads(stored) == today


def test_a_run_resumes_with_all_its_rows_however_few_are_taken_of_a_large_file(stored, monkeypatch):
    monkeypatch.setattr(datasets, "START_ROWS", 1)
    assert data_file.WHOLE_BYTES >= 200_000_000  # what the first release read whole
    assert len(load_workload("questions.yaml").parts[0].rows) == 4
    assert [workload.describe() for workload in resumed_workloads(stored)] == stored.profiles


def test_a_changed_dataset_is_still_refused(stored):
    path = Path("questions.jsonl")
    path.write_text(path.read_text().replace("When", "Why"))
    profiles = [workload.describe() for workload in resumed_workloads(stored)]
    with pytest.raises(InputError, match="dataset has changed"):
        carry_on(stored, RunInfo(label="", profiles=profiles))


def test_stored_parquet_and_gzip_files_give_the_requests_that_they_gave_then():
    described = load_workload(HERE / "data-files/profile.yaml").describe()
    assert described == read_json(HERE / "data-files/described.json")


def test_stored_images_embeddings_schemas_tools_and_prefixes_would_resume():
    for name, described in read_json(HERE / "workloads/described.json").items():
        assert load_workload(HERE / f"workloads/{name}.yaml").describe() == described
