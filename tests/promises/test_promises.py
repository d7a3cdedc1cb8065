"""What users were promised: stored files open, the public names stay, and an install is whole."""

import shutil
import sys
import zipfile
from pathlib import Path

import pandas as pd
import pytest
from processes import ROOT, locust_llm, run

import locust_llm_reports

FORMATS = sorted(Path(__file__).parent.glob("format-*"))
PACKAGES = {
    "core": "",
    "plugin": "",
    "reports": "",
    "profiles": "locust_llm_core/profiles/",
    "locustfiles": "locust_llm/locustfiles/",
}


@pytest.mark.parametrize("stored", FORMATS, ids=lambda folder: folder.name)
def test_a_stored_run_gives_the_figures_that_it_gave_then(stored):
    then = pd.read_csv(stored / "run/summary.csv").drop(columns="warnings")
    tables = locust_llm_reports.load_run(stored / "run")
    pd.testing.assert_frame_equal(tables["summary"][then.columns], then, rtol=1e-6)
    for name in ("requests", "itl", "server"):
        saved = pd.read_csv(stored / f"run/{name}.csv")
        assert tables[name][saved.columns].shape == saved.shape


@pytest.mark.parametrize("stored", FORMATS, ids=lambda folder: folder.name)
def test_a_stored_profile_is_valid(stored):
    done = locust_llm("profile", "check", stored / "profile.yaml")
    assert (done.returncode, done.stdout.splitlines()[0]) == (0, "stored is valid.")


def test_the_public_names_are_these_five():
    names = run(
        "python", "-c", "import locust_llm as l; from locust_llm import *; print(*l.__all__)"
    )
    assert names.stdout.split() == ["LLMUser", "Measurement", "Profile", "Reply"]
    assert locust_llm_reports.__all__ == ["load_run"]


def test_the_wheel_holds_every_source_file(tmp_path):
    for name in PACKAGES:
        shutil.copytree(ROOT / name, tmp_path / name, ignore=shutil.ignore_patterns("__pycache__"))
    expected = {
        prefix + path.relative_to(tmp_path / name).as_posix()
        for name, prefix in PACKAGES.items()
        for path in (tmp_path / name).rglob("*")
        if path.is_file()
    }
    for name in ("setup.cfg", "pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, tmp_path)
    done = run(sys.executable, "-m", "build", "--wheel", "--no-isolation", cwd=tmp_path)
    assert done.returncode == 0, done.output
    with zipfile.ZipFile(next(tmp_path.glob("dist/*.whl"))) as wheel:
        assert {name for name in wheel.namelist() if ".dist-info/" not in name} == expected
