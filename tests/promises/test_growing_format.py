"""A stored run opens and resumes under a release that has a column more."""

import shutil
from pathlib import Path

import pandas as pd
from processes import ROOT, read_csv, read_json, run, simulator

STORED = Path(__file__).parent / "format-1/run"
LAST_FIELD = "    repeated: bool = False"
NEW_FIELDS = "    later_count: int = 7\n    later_flag: bool = True\n    later_text: str = 'new'\n"


def test_a_stored_run_resumes_whole_after_columns_are_added(tmp_path):
    later, folder = tmp_path / "later", shutil.copytree(STORED, tmp_path / "run")
    core = shutil.copytree(ROOT / "core/locust_llm_core", later / "locust_llm_core")
    shutil.copytree(ROOT / "profiles", core / "profiles")
    source = core / "runfolder/measurement.py"
    before, mark, after = source.read_text().partition("\n\n    @property\n    def failed")
    assert LAST_FIELD in before
    source.write_text(f"{before}\n{NEW_FIELDS}{mark}{after}")
    info = folder / "run.json"
    first, _, second = info.read_text().rpartition('"state": "finished"')
    text = first.replace('"finished"', '"interrupted"', 1) + '"state": "running"' + second

    with simulator("--model", "gemma-3-27b") as url:
        info.write_text(text.replace("http://127.0.0.1:18555", url))
        env = {"PYTHONPATH": str(later)}
        done = run("locust-llm", "run", "--resume", "--out", folder, env=env)
    assert read_json(info)["state"] == "finished", done.output
    rows, stored = read_csv(folder / "requests.csv"), read_csv(STORED / "requests.csv")
    assert [{name: row[name] for name in stored[0]} for row in rows[: len(stored)]] == stored
    assert {(row["later_count"], row["later_text"]) for row in rows} == {("", ""), ("7", "new")}
    now, then = (pd.read_csv(each / "summary.csv") for each in (folder, STORED))
    assert list(now["users"]) == [2, 4]
    assert now["total_tokens_per_s"][0] == then["total_tokens_per_s"][0]
